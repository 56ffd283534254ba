"""The Celery app, and the sending of the messages that tell workers about tasks.

A message is a hint: it carries ids only, and may be lost or doubled. The store has the truth.
"""

from __future__ import annotations

import secrets
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from celery import Celery
from celery.loaders.app import AppLoader
from kombu import Connection, Producer
from kombu.exceptions import KombuError
from redis import RedisError

from ..errors import StoreUnavailable
from ..graph.plan import DEFAULT_QUEUE
from ..protocol.records import Dispatch
from ..protocol.tenants import prefix_of
from ..store.redis.connection import reply_seconds
from ..store.redis.primary import primary_of
from ..store.redis.url import masked
from .lanes import LaneMessage
from .redis_transport import TRANSPORT, primary_option
from .settings import Settings
from .task_message import NORMAL, URGENT, sent_at, write_message

T = TypeVar("T")

CONTROL_PATTERN, EVENTS_PATTERN = ":celery:/{db}.celery.pidbox", ":celery:/{db}.celeryev/*"
"""What a worker and Flower subscribe to, after the namespace. An ACL must name a pattern exactly."""

_SEPARATOR = "\x06\x16"


def queue_key(namespace: str, queue: str, *, urgent: bool = False) -> str:
    """The list of a queue's messages that are in no `Lanes`. In cluster mode, put the namespace in braces."""
    return f"{namespace}:celery:{queue}" + (f"{_SEPARATOR}{URGENT}" if urgent else "")


class _Loader(AppLoader):  # type: ignore[misc]
    def read_configuration(self, env: str = "") -> None:
        """`CELERY_CONFIG_MODULE` is for the user's own app."""


class CeleryApp(Celery):  # type: ignore[misc]
    """An app that can share a process and a Redis with the user's own.

    It never becomes the current app, `CELERY_*` variables do not redirect it, and every key and channel
    that it uses starts with the namespace.
    """

    def __init__(self, settings: Settings, **options: Any) -> None:
        super().__init__(
            "orchestrator", loader=_Loader, backend="disabled", fixups=[], set_as_current=False, **options
        )
        self.backend_cls = "disabled"
        self.settings = settings
        self._primary = primary_of(settings.url, settings.namespace)
        # The transport ignores this URL, which is only for show.
        host, port = self._primary.address.hosts[0]
        self._broker_url = f"redis://{f'[{host}]' if ':' in host else host}:{port}/{self._primary.address.db}"
        patience = reply_seconds(settings.lease_seconds)
        self.conf.update(
            broker_url=self._broker_url,
            broker_transport_options={
                **primary_option(self._primary),
                "global_keyprefix": queue_key(settings.namespace, ""),
                "ack_emulation": False,  # Leases do this job, and kombu's redelivery doubles long tasks.
                "priority_steps": [URGENT, NORMAL],
                "sep": _SEPARATOR,
                "socket_timeout": patience,
                # kombu replaces a silent connection after two or three of these.
                "health_check_interval": patience / 2,
            },
            task_default_queue=DEFAULT_QUEUE,
            task_ignore_result=True,
            accept_content=["json"],
        )

    def set_current(self) -> None:
        """A node that calls one of the user's own tasks must reach the user's own app."""

    def set_default(self) -> None:
        """See `set_current`."""

    def connection_for_read(self, url: str | None = None, **options: Any) -> Connection:
        return super().connection_for_read(self._broker_url, **options | {"transport": TRANSPORT})

    def connection_for_write(self, url: str | None = None, **options: Any) -> Connection:
        return super().connection_for_write(self._broker_url, **options | {"transport": TRANSPORT})

    def connection(self, hostname: str | None = None, **options: Any) -> Connection:
        return self.connection_for_write(**options)


class Broker:
    """A coordinator's side of the queues. Thread-safe. Each method may raise `StoreUnavailable`."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._app = CeleryApp(settings)
        self._lock = threading.Lock()
        self._connection: Connection | None = None
        self._producer: Producer | None = None

    def send(self, dispatches: Sequence[Dispatch]) -> None:
        """Send one Celery task for each dispatch, in one batch. After an error, any of them may be sent."""

        lists: dict[str, list[str]] = {}
        lanes: dict[str, list[LaneMessage]] = {}
        for dispatch in dispatches:
            tenant, text = prefix_of(dispatch.run_id), write_message(dispatch)
            if dispatch.urgent:
                lists.setdefault(f"{dispatch.queue}{_SEPARATOR}{URGENT}", []).append(text)
            elif tenant or dispatch.priority:
                message = LaneMessage(tenant, dispatch.priority, dispatch.sent_at, secrets.token_hex(6), text)
                lanes.setdefault(dispatch.queue, []).append(message)
            else:
                lists.setdefault(dispatch.queue, []).append(text)

        def publish(producer: Producer) -> None:
            if lists:
                with producer.channel.conn_or_acquire() as redis, redis.pipeline(transaction=False) as batch:
                    for name, texts in lists.items():
                        batch.lpush(name, *texts)  # kombu's client adds the namespace.
                    batch.execute()
            for queue, messages in lanes.items():
                producer.channel.lanes.push(queue, messages)

        if dispatches:
            self._use(publish)

    def oldest(self, queue: str) -> float | None:
        """When the oldest message that is next in any lane was sent, or None if the queue is empty.

        A sweep asks this about a queue whose tasks are overdue, so it also replaces tokens that were lost.
        """

        def peek(producer: Producer) -> list[float]:
            channel = producer.channel
            with channel.conn_or_acquire() as redis:
                keys = [queue_key(channel.namespace, queue, urgent=urgent) for urgent in (True, False)]
                times = [sent_at(message) for key in keys if (message := redis.lindex(key, -1)) is not None]
            if (in_lanes := channel.lanes.oldest(queue)) is not None:
                channel.lanes.take(queue, 0)
                times.append(in_lanes)
            return times

        return min(self._use(peek), default=None)

    def length(self, queue: str) -> int:
        """How many messages wait in a queue."""
        return int(self._use(lambda each: each.channel._size(queue) + each.channel.lanes.length(queue)))

    def close(self) -> None:
        with self._lock:
            self._disconnect()

    def _use(self, action: Callable[[Producer], T]) -> T:
        with self._lock:
            if self._producer is not None:
                # The connection may be silent or lead to a former primary, and a doubled message is harmless.
                with suppress(KombuError, RedisError, OSError):
                    return action(self._producer)
                self._disconnect()
            try:
                self._connection = self._app.connection_for_write()
                self._producer = Producer(self._connection.channel(), auto_declare=False)
                return action(self._producer)
            except (KombuError, RedisError, OSError) as error:
                self._disconnect()
                cause = error.__cause__ or error
                raise StoreUnavailable(
                    f"The queues at {masked(self._settings.url)} failed: {cause}"
                ) from error

    def _disconnect(self) -> None:
        connection, self._connection, self._producer = self._connection, None, None
        if connection is not None:
            connection.release()
