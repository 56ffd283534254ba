"""Connections to one given server, and what such a server says about itself and its cluster."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import redis
from redis.exceptions import AuthenticationError, ResponseError

from .url import Address, Node

CONNECT_SECONDS = 1.5
"""How long a server may take to accept a connection, and to answer each of its first commands."""

OLDEST_VERSION = (6, 2)
OLDEST_CLUSTER_VERSION = (7, 0)
"""Earlier clusters send every published message to every node."""


class Unsuitable(redis.ConnectionError):
    """The server answers, but cannot be used. The message says why and what to do."""


class Greeting(NamedTuple):
    clustered: bool
    replica: bool


def connection_type(address: Address) -> type[Any]:
    special = {"unix": redis.UnixDomainSocketConnection, "rediss": redis.SSLConnection}
    return special.get(address.scheme, redis.Connection)


def connection_options(address: Address) -> dict[str, Any]:
    """redis-py's arguments for a connection that speaks RESP2 and never repeats a command by itself."""
    return {
        "db": address.db,
        "username": address.username,
        "password": address.password,
        "protocol": 2,
        "driver_info": None,
        "socket_timeout": CONNECT_SECONDS,
        "socket_connect_timeout": CONNECT_SECONDS,
        **({"path": address.name} if address.scheme == "unix" else {}),
        **(address.options if address.scheme == "rediss" else {}),
    }


@contextmanager
def connected_to(address: Address, node: Node) -> Iterator[Any]:
    """A connection that gives text."""
    place = {} if address.scheme == "unix" else {"host": node[0], "port": node[1]}
    connection = connection_type(address)(**connection_options(address), **place, decode_responses=True)
    try:
        connection.connect()
        yield connection
    finally:
        connection.disconnect()


def ask(connection: Any, *command: str) -> Any:
    connection.send_command(*command, check_health=False)
    return connection.read_response()


def fields(flat: list[Any]) -> dict[str, Any]:
    items = [item.decode() if isinstance(item, bytes) else item for item in flat]
    return dict(zip(items[::2], items[1::2], strict=True))


def info_fields(text: str | bytes) -> dict[str, str]:
    lines = (text.decode() if isinstance(text, bytes) else text).splitlines()
    return dict(line.split(":", 1) for line in lines if ":" in line)


def greet(connection: Any) -> Greeting:
    """Raises `Unsuitable` for a server that is too old, and for a sentinel."""
    facts: dict[str, Any] = {}
    try:
        facts = fields(ask(connection, "HELLO", "2"))  # No ACL can forbid this command.
        if str(facts.get("version")).startswith(tuple(f"{major}." for major in range(6))):
            del facts["version"]  # HELLO came with Redis 6, so this is the version of another program.
    except AuthenticationError:
        raise AuthenticationError("Authentication required") from None
    except ResponseError:
        # Redis 5 and some proxies lack HELLO. A server that tells nothing gets the benefit of the doubt.
        with suppress(ResponseError):
            info = info_fields(ask(connection, "INFO", "server"))
            facts = {"version": info.get("redis_version"), "mode": info.get("redis_mode")}
    if facts.get("mode") == "sentinel":
        raise Unsuitable("it is a sentinel. Write the URL as sentinel://host:port/service")
    clustered = facts.get("mode") == "cluster"
    oldest = OLDEST_CLUSTER_VERSION if clustered else OLDEST_VERSION
    version = tuple(int(part) for part in (facts.get("version") or "").split(".") if part.isdecimal())
    if version and version < oldest:
        raise Unsuitable(
            f"it is version {facts['version']}, and Orchestrator needs {oldest[0]}.{oldest[1]} or later"
            f"{' in cluster mode' if clustered else ''}. Upgrade Redis"
        )
    return Greeting(clustered, facts.get("role") == "replica")


def slot_owner(connection: Any, slot: int) -> tuple[Node, list[Node]]:
    """The primary that has a hash slot, and every node of the cluster, as far as this node knows."""
    try:
        ranges = ask(connection, "CLUSTER", "SLOTS")
    except ResponseError as error:
        raise Unsuitable(f"it is in cluster mode, and refuses CLUSTER SLOTS ({error}). Allow that") from None
    owner, nodes = None, []
    for first, last, *servers in ranges:
        # A node leaves out a host that it does not know, or that is the one we used to reach it.
        found = [(connection.host if host in (None, "", "?") else host, port) for host, port, *_ in servers]
        nodes += found
        if first <= slot <= last:
            owner = found[0]
    if owner is None:
        raise redis.ConnectionError(f"no node of the cluster serves hash slot {slot}")
    return owner, nodes
