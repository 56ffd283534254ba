"""kombu's Redis transport, on connections that follow the namespace's primary as the store's do."""

from __future__ import annotations

import time
import weakref
from collections.abc import Callable
from functools import cached_property
from queue import Empty
from typing import Any

import redis
from kombu.transport import redis as kombu_redis
from kombu.utils.json import loads

from ..logs import log
from ..store.redis.connection import connection_arguments, connection_class
from ..store.redis.primary import Primary
from .lanes import Lanes, tokens_key
from .task_message import complete

TRANSPORT = f"{__name__}:Transport"

MOST_MESSAGES = 128
"""The most messages that a worker takes in one round trip."""

_PRIMARIES: weakref.WeakValueDictionary[int, Primary] = weakref.WeakValueDictionary()


def primary_option(primary: Primary) -> dict[str, int]:
    """The transport option that names a primary, for as long as the caller keeps that alive.

    Celery shows its URL and its options in logs and to Flower, so neither holds the login.
    """
    _PRIMARIES[id(primary)] = primary
    return {"primary": id(primary)}


class Channel(kombu_redis.Channel):  # type: ignore[misc]
    _in_poll: Any
    _popping: dict[str, str]
    """The lists of the latest pop, each with its queue."""
    _room: Callable[[], int] | None = None
    _batch_size = _asked = 1
    _most_messages = MOST_MESSAGES

    def take_up_to(self, room: Callable[[], int]) -> None:
        """Take only as many messages as `room()` says can be started."""
        self._room = room
        # Without room, kombu would leave the reply to a pop unread, and so hide its messages.
        self.qos.can_consume = lambda: bool(self._in_poll) or room() > 0

    @cached_property
    def lanes(self) -> Lanes:
        return Lanes(self.pool, self.namespace)

    def _brpop_start(self, timeout: float | None = None) -> None:
        queues = self._queue_cycle.consume(len(self.active_queues))
        if self._room is None or not queues:
            super()._brpop_start(timeout)
            return
        self._asked = max(1, min(self._batch_size, self._most_messages, self._room()))
        urgent, normal = self.priority_steps
        # Tokens come before the plain list, which they also serve when its turn comes.
        self._popping = {self._list_key(queue, urgent): queue for queue in queues}
        for queue in queues:
            self._popping |= {tokens_key(self.namespace, queue): queue, self._list_key(queue, normal): queue}
        keys, seconds = list(self._popping), self.brpop_timeout
        self._in_poll, self._brpop_sent_at = self.client.connection, time.monotonic()
        if self._asked == 1:
            self._in_poll.send_command("BRPOP", *keys, seconds or 0)
        else:
            self._in_poll.send_command("BLMPOP", seconds, len(keys), *keys, "RIGHT", "COUNT", self._asked)

    def _list_key(self, queue: str, priority: int) -> str:
        return f"{self.global_keyprefix}{self._q_for_pri(queue, priority)}"

    def _brpop_read(self, **options: Any) -> Any:
        if self._room is None:
            return super()._brpop_read(**options)
        key, messages = self._read_pop()
        if not messages:
            self._batch_size = 1
            raise Empty
        queue = self._popping[key]
        self._queue_cycle.rotate(queue)
        room = max(0, self._room()) if queue in self.active_queues else 0
        if key == tokens_key(self.namespace, queue):
            messages = self.lanes.take(queue, min(self._batch_size, room))
        elif messages[room:]:  # The worker has changed since it asked.
            with self.conn_or_acquire() as client:
                client.rpush(key.removeprefix(self.global_keyprefix), *reversed(messages[room:]))
        # The batch grows only while the queue keeps filling it, so that idle workers share a burst.
        grown = 2 * self._batch_size if len(messages) >= self._asked else len(messages)
        self._batch_size = max(1, min(grown, MOST_MESSAGES))
        for message in messages[:room]:
            self._deliver(message, queue)
        return True

    def _deliver(self, text: bytes, queue: str) -> None:
        try:
            message = loads(text)
            has_envelope = "delivery_tag" in message["properties"]
        except (LookupError, TypeError, ValueError):
            has_envelope = False
        if has_envelope:
            complete(message, queue)
            self.connection._deliver(message, queue)
        else:  # kombu would end the worker, and lose the rest of the batch.
            log.warning("dropped a message that is not Celery's", queue=queue)

    def _read_pop(self) -> tuple[str, list[bytes]]:
        """The list, and the messages or tokens that the pending pop took from it."""
        try:
            key, popped = self.client.connection.read_response() or (b"", [])
        except redis.ResponseError:
            if self._asked == 1:
                raise
            self._most_messages = 1  # BLMPOP came with Redis 7, and an ACL may leave it out.
            return "", []
        except self.connection_errors:
            self.client.connection.disconnect()
            raise
        finally:
            self._in_poll = None
        return key.decode(), popped if isinstance(popped, list) else [popped]

    def _get_client(self) -> Any:
        """kombu calls this as the channel opens, before it names any key."""
        primary = self._primary = _PRIMARIES[self.connection.client.transport_options["primary"]]
        if primary.clustered is None:
            primary.locate()
        self.namespace = primary.prefix
        self.global_keyprefix = f"{primary.prefix}:celery:"
        self.connection_class = connection_class(primary)
        return super()._get_client()

    def _get_pool(self, asynchronous: bool = False) -> redis.ConnectionPool:
        primary = self._primary
        self.keyprefix_fanout: str = self.keyprefix_fanout.format(db=primary.address.db)
        return redis.ConnectionPool(
            # kombu derives a class that tells its event loop when a connection ends.
            self._connparams(asynchronous)["connection_class"],
            health_check_interval=self.health_check_interval,
            **connection_arguments(primary, self.socket_timeout),
        )

    def _has_queue(self, queue: str, **_options: Any) -> bool:
        """kombu's own leaves the prefix off the key, which an ACL or a cluster refuses."""
        return bool(self._size(queue))


class Transport(kombu_redis.Transport):  # type: ignore[misc]
    Channel = Channel
