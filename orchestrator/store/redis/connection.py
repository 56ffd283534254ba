"""redis-py connections that lead to a namespace's primary, wherever it is."""

from __future__ import annotations

import socket
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from typing import Any

import redis
from redis.exceptions import AskError, ClusterDownError, MovedError, ResponseError, TryAgainError

from .nodes import CONNECT_SECONDS, connection_options, connection_type, greet
from .primary import Primary, primary_of

REPLY_SECONDS = 5.0
"""The longest that a connection waits for a reply. A blocking command must block for less."""

SLICE_BYTES = 2**16
"""A socket's timeout covers a whole send, so a large value goes in slices."""

BUFFERED_BYTES, SLOWEST_BYTES_PER_SECOND = 2**23, 2**17
"""How much of what was sent may still be on its way, and the rate at which that is given time to arrive."""


def reply_seconds(lease_seconds: float) -> float:
    """How long to wait for a reply, so that a silent connection is replaced before a lease runs out."""
    return min(max(lease_seconds / 2, 2.0), REPLY_SECONDS)


class _Following(redis.connection.AbstractConnection):
    """Raises `redis.ConnectionError` for every reply that means "not here" or "not now".

    So whoever reconnects after a break, as the store and Celery do, also follows failovers and redirections.
    """

    busy = False
    _patient = False

    def __init__(self, *, primary: Primary, **options: Any) -> None:
        self.primary = primary
        self._node = primary.address.hosts[0]
        super().__init__(**options)

    def connect_check_health(self, check_health: bool = True, retry_socket_connect: bool = True) -> None:
        if self._sock is not None:
            return
        self._node = self.primary.locate()
        self.host, self.port = self._node
        usual, self.socket_timeout = self.socket_timeout, CONNECT_SECONDS
        try:
            super().connect_check_health(False, retry_socket_connect)
            if greet(self).replica and (self.primary.clustered or self.primary.address.scheme == "sentinel"):
                raise redis.ConnectionError(f"{self.host}:{self.port} is no longer the primary")
            self.primary.join(self, self._node)
        except BaseException:
            self.disconnect()
            self.primary.distrust(self._node)
            raise
        finally:
            self.socket_timeout = usual
        self._wait_longer(0)

    def disconnect(self, *args: Any, **kwargs: Any) -> None:
        self.primary.leave(self)
        super().disconnect(*args, **kwargs)  # type: ignore[no-untyped-call]

    def cut(self) -> None:
        """Break the connection from any thread. Whoever uses it gets a `redis.ConnectionError`."""
        if (sock := self._sock) is not None:
            with suppress(OSError):
                # A TLS socket's own method would take its state from under the thread that is reading.
                socket.socket.shutdown(sock, socket.SHUT_RDWR)

    def send_packed_command(self, command: Iterable[Any], check_health: bool = True) -> None:
        self.connect_check_health()
        if check_health:
            self.check_health()  # type: ignore[no-untyped-call]
        if (size := sum(map(len, command))) > SLICE_BYTES:
            views = [memoryview(part) for part in command]
            command = [
                view[at : at + SLICE_BYTES] for view in views for at in range(0, len(view), SLICE_BYTES)
            ]
            self._wait_longer(min(size, BUFFERED_BYTES) / SLOWEST_BYTES_PER_SECOND)
        elif self._patient:
            self._wait_longer(0)
        self.busy = True
        try:
            super().send_packed_command(command, False)  # type: ignore[no-untyped-call]
        finally:
            self.busy = False

    def read_response(self, *args: Any, **options: Any) -> Any:
        self.busy = True
        try:
            return super().read_response(*args, **{**options, "disconnect_on_error": False})
        except ResponseError as error:
            if (reason := self._reason_to_leave(error)) is None:
                raise
            self.disconnect()
            raise redis.ConnectionError(reason) from None
        except BaseException as error:
            if isinstance(error, redis.TimeoutError):
                self.give_up()
            self.disconnect()
            raise
        finally:
            self.busy = False

    def give_up(self) -> None:
        """Tell the other connections that this one has gone silent, or has been left on a replica."""
        self.primary.cut_idle(self)
        self.primary.distrust(self._node)

    def _reason_to_leave(self, error: ResponseError) -> str | None:
        text = str(error)
        if isinstance(error, MovedError | ClusterDownError):
            self.primary.distrust(self._node)
            return f"the namespace has moved to {text.split()[-1]}" if isinstance(error, MovedError) else text
        # ASK is not followed. While a slot's keys are on two nodes, no script could reach all that it needs.
        if isinstance(error, AskError | TryAgainError):
            return "the namespace's hash slot is being moved to another node"
        # Redis 6 wraps the code of an error that a script has met.
        if error.status_code in ("READONLY", "UNBLOCKED") or "-READONLY " in text:
            self.give_up()
            return text
        return text if error.status_code == "BUSY" else None

    def _wait_longer(self, seconds: float) -> None:
        self._patient = seconds > 0
        self._sock.settimeout((self.socket_timeout or REPLY_SECONDS) + seconds)  # type: ignore[attr-defined]


@cache
def _following(base: Any) -> type[Any]:
    return type(base.__name__, (_Following, base), {})


def connection_class(primary: Primary) -> type[Any]:
    base: Any = connection_type(primary.address)
    return _following(base)


def connection_arguments(primary: Primary, reply_seconds: float) -> dict[str, Any]:
    return connection_options(primary.address) | {"primary": primary, "socket_timeout": reply_seconds}


def connect(url: str, namespace: str = "orchestrator", **options: Any) -> redis.Redis:
    """A client of a namespace's primary. It connects on first use and never repeats a command by itself.

    `options` go to redis-py. Raises `StoreUnavailable` if the URL is malformed.
    """
    primary = primary_of(url, namespace)
    arguments = connection_arguments(primary, REPLY_SECONDS) | options
    return redis.Redis.from_pool(redis.ConnectionPool(connection_class(primary), **arguments))
