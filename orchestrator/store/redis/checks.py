"""What is wrong with a server: permissions that are missing, and settings that put runs at risk."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from redis.exceptions import NoPermissionError

from ...errors import StoreUnavailable
from .keys import slot_key
from .nodes import info_fields
from .transport import Command, Refused, Transport

NEARLY_FULL = 0.9
"""The share of Redis's maxmemory from which `server_warnings` speaks up."""

KEY_COMMANDS = {
    0: "DEL EXISTS HGETALL HKEYS HLEN LLEN LPOP PERSIST RPOP SCARD SMEMBERS SRANDMEMBER UNLINK XLEN ZCARD",
    1: "BLPOP BRPOP HDEL HEXISTS HGET HMGET HSCAN HSTRLEN LINDEX LPOS LPUSH PEXPIRE RENAME RPUSH SADD "
    "SISMEMBER SREM ZREM ZSCAN ZSCORE",
    2: "HINCRBY HSET LRANGE LREM LTRIM XRANGE ZADD ZCOUNT ZRANGE ZRANGEBYLEX ZRANGEBYSCORE ZREMRANGEBYSCORE "
    "ZREVRANGEBYSCORE",
    3: "XADD",
}
"""The commands that the store and Celery use on keys, by the fewest arguments that follow the key."""


def check_permissions(transport: Transport, patterns: Sequence[str] = ()) -> None:
    """Raise `StoreUnavailable` unless the user may do all that a coordinator or a worker does.

    Redis does not undo a script that it has stopped halfway, so this must be known before any script runs.
    `patterns` are those that the process subscribes to, without the namespace.
    """
    prefix, sharded = transport.prefix(), "S" if transport.primary.clustered else ""
    key, db = slot_key(prefix), transport.primary.address.db
    channel = f"{prefix}:store:{db}:due:"
    # Each probe is a command, with the rule that it lacks if Redis refuses its key or its channel.
    keys: list[tuple[str, Command]] = [
        (f"~{prefix}:*", ("EXISTS", name)) for name in (key, f"{prefix}:celery:default")
    ]
    channels: list[tuple[str, Command]] = [
        (f"&{prefix}:*", (f"{sharded}PUBLISH", channel, "")),
        (f"&{prefix}:*", (f"{sharded}SUBSCRIBE", channel)),
        *((f"&{prefix}{pattern}", ("PSUBSCRIBE", prefix + pattern)) for pattern in patterns),
        *((f"&{prefix}:*", ("PUBLISH", prefix + pattern, "")) for pattern in patterns),
    ]
    others: list[Command] = [
        *((name, key, *[key] * count) for count, names in KEY_COMMANDS.items() for name in names.split()),
        *[("EVAL", "return", 0), ("EVALSHA", "0" * 40, 0), ("TIME",), ("PING",)],
        (f"{sharded}UNSUBSCRIBE", channel),
        *([("SCRIPT", "LOAD", "return"), ("SCRIPT", "EXISTS", "0" * 40)] if patterns else []),
        *([("WAIT", 0, 1)] if transport.min_replicas else []),
    ]
    transactions = [("", (name,)) for name in ("MULTI", "EXEC", "MULTI", "DISCARD")]
    missing = _missing(transport, transactions, queued=False)
    missing = missing or _missing(transport, [*keys, *channels, *(("", command) for command in others)])
    if missing:
        raise StoreUnavailable(
            f"Redis at {transport.primary.shown} does not allow this user all that Orchestrator needs. "
            f"Add to the user's ACL: {' '.join(missing)}"
        )


def _missing(transport: Transport, probes: Sequence[tuple[str, Command]], queued: bool = True) -> list[str]:
    """Redis checks permissions as it queues a transaction's commands, so none of them has to run."""
    commands = [command for _, command in probes]
    if queued:
        replies = transport.replies([("MULTI",), *commands, ("DISCARD",)], None, False)[1:-1]
    else:
        replies = transport.replies(commands, None, False)
    rules = [
        _rule_for(command) if "to run the" in str(reply) else rule
        for (rule, command), reply in zip(probes, replies, strict=True)
        # A forbidden EXEC is reported as a transaction that was discarded.
        if isinstance(reply, NoPermissionError) or "NOPERM" in str(reply)
    ]
    return list(dict.fromkeys(filter(None, rules)))


def _rule_for(command: Command) -> str:
    return "+" + "|".join(map(str, command[: 2 if command[0] == "SCRIPT" else 1])).lower()


def is_nearly_full(transport: Transport) -> bool:
    with suppress(Refused):
        return bool(_memory_warnings(_info(transport, "memory")))
    return False


def _info(transport: Transport, *sections: str) -> dict[str, str]:
    return info_fields("\n".join(transport.send(*(("INFO", name) for name in sections), replicated=False)))


def _memory_warnings(facts: dict[str, str]) -> list[str]:
    used, most = (int(facts.get(name, 0)) for name in ("used_memory", "maxmemory"))
    if not most or used < NEARLY_FULL * most:
        return []
    return [
        f"Redis is using {used / 2**20:.1f} MB, and at its maxmemory of {most / 2**20:.1f} MB no run can "
        "advance. Raise maxmemory, or delete runs."
    ]


def server_warnings(transport: Transport) -> list[str]:
    """Reads INFO, because most hosted services refuse CONFIG."""
    try:
        facts = _info(transport, "memory", "persistence")
    except Refused as error:
        if "permission" not in str(error):
            return []  # The server has no such command, and nothing can be done about that.
        return ["Redis refuses INFO, so its memory, eviction and persistence go unchecked. Allow +info."]
    found = _memory_warnings(facts)
    if (policy := facts.get("maxmemory_policy", "noeviction")) != "noeviction":
        found.append(
            f"Redis has maxmemory-policy {policy}, so it may drop keys of live runs when it is full. "
            "Set maxmemory-policy to noeviction."
        )
    if facts.get("aof_enabled") == "0":
        found.append(
            "Redis has no append-only file, so a crash loses every run, or all that happened since its last "
            "snapshot. Set appendonly to yes."
        )
    return found
