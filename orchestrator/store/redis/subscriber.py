"""One pub/sub connection, and the one thread that uses it, for any number of watchers."""

from __future__ import annotations

import contextlib
import selectors
import socket
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import redis

from ...logs import log
from ..roles import Unsubscribe
from .connection import REPLY_SECONDS
from .wire import encode

Watcher = Callable[[bytes | None], None]
"""Gets each message, and None when some may have been missed."""


@dataclass(eq=False, slots=True)
class _Channel:
    watchers: dict[object, Watcher] = field(default_factory=dict)
    ready: threading.Event = field(default_factory=threading.Event)
    """Set once Redis has confirmed the subscription, or `missed` is."""
    missed: bool = False


class Subscriber:
    """Starts its thread at the first `watch`. Only that thread touches the connection, as TLS requires."""

    def __init__(self, new_connection: Callable[[], Any], prefix: Callable[[], str]) -> None:
        """`prefix` gives what goes before each channel's name. It is called once there is a connection."""
        self._new_connection, self._prefix = new_connection, prefix
        self._refused = False
        # Reentrant, because the garbage collector may close a reader, which unsubscribes, at any point.
        self._lock = threading.RLock()
        self._channels: dict[bytes, _Channel] = {}
        self._changed: deque[bytes] = deque()
        self._closed = threading.Event()
        self._thread: threading.Thread | None = None
        self._wakeup_sender: socket.socket | None = None

    def watch(self, channel_name: str, watcher: Watcher) -> Unsubscribe:
        """Returns once subscribed. If Redis is away it returns too, and the watcher gets None later."""
        name, handle = encode(channel_name), object()
        with self._lock:
            if self._closed.is_set():
                return lambda: None
            if self._thread is None:
                self._wakeup_sender, wakeups = socket.socketpair()
                self._wakeup_sender.setblocking(False)
                self._thread = threading.Thread(
                    target=self._run, args=(wakeups,), name="orchestrator-subscriber", daemon=True
                )
                self._thread.start()
            channel = self._channels.get(name) or _Channel()
            channel.watchers[handle] = watcher
            if self._channels.get(name) is not channel:
                self._channels[name] = channel
                self._mark_changed(name)

        # A watcher that watches from its callback would be waiting for itself.
        if not channel.ready.wait(0 if threading.current_thread() is self._thread else REPLY_SECONDS):
            with self._lock:
                channel.missed |= not channel.ready.is_set()

        def unsubscribe() -> None:
            with self._lock:
                if channel.watchers.pop(handle, None) is not None and not channel.watchers:
                    del self._channels[name]
                    self._mark_changed(name)

        return unsubscribe

    def close(self) -> None:
        with self._lock:
            self._closed.set()
            if self._wakeup_sender is not None:
                self._wakeup_sender.close()
        if self._thread is not None and self._thread is not threading.current_thread():
            self._thread.join(REPLY_SECONDS)

    def _mark_changed(self, name: bytes) -> None:
        self._changed.append(name)
        # A full socket will wake the thread anyway, and a closed one means that the thread is ending.
        with contextlib.suppress(OSError):
            if self._wakeup_sender is not None:
                self._wakeup_sender.send(b"!")

    def _run(self, wakeups: socket.socket) -> None:
        connection, pause = self._new_connection(), 0.0
        with wakeups:
            while not self._closed.wait(pause):
                pause = min(pause * 2 + 0.02, 0.5)
                with contextlib.suppress(redis.RedisError, OSError):
                    connection.connect()
                    pause = 0.05
                    try:
                        self._listen(connection, wakeups)
                    except redis.ResponseError as error:
                        if not self._refused:
                            log.warning("Redis refuses a subscription, so updates are slow", error=str(error))
                        self._refused, pause = True, 1.0
                connection.disconnect()
                with self._lock:
                    self._changed.clear()
                    for name, channel in list(self._channels.items()):
                        channel.missed = True
                        channel.ready.set()
                        self._changed.append(name)

    def _listen(self, connection: Any, wakeups: socket.socket) -> None:
        """Returns when closed, when Redis has stopped answering, or when it has ended a subscription."""
        unconfirmed: deque[_Channel] = deque()
        prefix, sharded = encode(self._prefix()), "S" if connection.primary.clustered else ""
        patience, heard_at, asked_at = connection.socket_timeout, time.monotonic(), None
        with selectors.DefaultSelector() as selector:
            selector.register(wakeups, selectors.EVENT_READ)
            selector.register(connection._sock, selectors.EVENT_READ)
            while not self._closed.is_set():
                while self._changed:
                    name = self._changed.popleft()
                    if channel := self._channels.get(name):
                        unconfirmed.append(channel)
                    connection.send_command(
                        sharded + ("SUBSCRIBE" if channel else "UNSUBSCRIBE"), prefix + name
                    )
                    asked_at = asked_at or time.monotonic()
                if connection.can_read():
                    kind, name, *rest = connection.read_response(disable_decoding=True)
                    heard_at, asked_at = time.monotonic(), None
                    name = name[len(prefix) :] if isinstance(name, bytes) else b""
                    if kind == b"sunsubscribe" and self._was_subscribed(name):
                        return  # The namespace has moved to another node.
                    self._handle(kind, name, rest, unconfirmed)
                    continue
                if asked_at and time.monotonic() > asked_at + patience:
                    return connection.give_up()  # type: ignore[no-any-return]
                if not asked_at and self._channels and time.monotonic() > heard_at + patience:
                    connection.send_command("PING")
                    asked_at = time.monotonic()
                if any(key.fileobj is wakeups for key, _ in selector.select(patience / 4)):
                    wakeups.recv(4096)

    def _was_subscribed(self, name: bytes) -> bool:
        channel = self._channels.get(name)
        return channel is not None and channel.ready.is_set()

    def _handle(self, kind: Any, name: bytes, rest: list[Any], unconfirmed: deque[_Channel]) -> None:
        if kind in (b"message", b"smessage"):
            if channel := self._channels.get(name):
                self._deliver(channel, rest[0])
        elif kind in (b"subscribe", b"ssubscribe"):
            channel = unconfirmed.popleft()
            with self._lock:
                missed, channel.missed = channel.missed, False
                channel.ready.set()
            if missed:
                self._deliver(channel, None)

    def _deliver(self, channel: _Channel, message: bytes | None) -> None:
        for watcher in channel.watchers.copy().values():
            try:
                watcher(message)
            except Exception:
                log.exception("store watcher raised")
