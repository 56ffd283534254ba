"""The messages of a queue that have a tenant or a priority, which workers take in the order of a fair line.

Redis cannot block on a line, so a queue also has a list with a *token* for each such message. A worker blocks
on that list, and when it gets tokens it calls `take`. Celery's own list is the line's plain lane, so messages
without a tenant get their turns too. A token is only a hint: every script leaves the right number of them.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import redis
from redis.exceptions import NoScriptError

from ..store.redis.keys import slot_key
from ..store.redis.pages import PAGE
from ..store.redis.scripts import script


class LaneMessage(NamedTuple):
    tenant: str
    priority: int
    sent_at: float
    tag: str
    """Unique to the message."""
    text: str


def tokens_key(namespace: str, queue: str) -> str:
    """The Redis list of a queue's tokens. In cluster mode, give the namespace in braces."""
    return f"{namespace}:queue:tokens:{queue}"


class Lanes:
    """`namespace` is as it is written in keys. Methods raise what redis-py does."""

    def __init__(self, pool: redis.ConnectionPool, namespace: str) -> None:
        self._redis, self._namespace = redis.Redis(connection_pool=pool), namespace

    def push(self, queue: str, messages: Sequence[LaneMessage]) -> None:
        for start in range(0, len(messages), PAGE):
            lanes: dict[tuple[str, int], list[str | float]] = {}
            for each in messages[start : start + PAGE]:
                lanes.setdefault((each.tenant, each.priority), []).extend((each.sent_at, each.tag, each.text))
            words = [word for lane, fields in lanes.items() for word in (*lane, len(fields) // 3, *fields)]
            self._call("queue_push", queue, len(lanes), *words)

    def take(self, queue: str, most: int) -> list[bytes]:
        """The next messages, from any lane. Even with `most` at 0, it replaces tokens that were lost."""
        return list(self._call("queue_take", queue, most))

    def oldest(self, queue: str) -> float | None:
        """When the oldest message outside the plain lane was sent."""
        first: Any = self._redis.zrange(self._sent_key(queue), 0, 0, withscores=True)
        return float(first[0][1]) if first else None

    def length(self, queue: str) -> int:
        """How many messages wait outside the plain lane."""
        return int(self._redis.zcard(self._sent_key(queue)))

    def _sent_key(self, queue: str) -> str:
        return f"{self._namespace}:queue:sent:{queue}"

    def _call(self, name: str, *arguments: str | float) -> Any:
        sha, source = script(name)
        common = f"{self._namespace}:queue:", f"{self._namespace}:celery:", 0, 0
        try:
            return self._redis.evalsha(sha, 1, slot_key(self._namespace), *common, *arguments)
        except NoScriptError:
            return self._redis.eval(source, 1, slot_key(self._namespace), *common, *arguments)
