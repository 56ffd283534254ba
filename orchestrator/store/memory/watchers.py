"""Callbacks, gathered while the store is locked and called once it is not."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

from ...logs import log
from ...protocol.records import LogEntry
from ..roles import Unsubscribe

Topic = tuple[str, str]
Call = tuple[Callable[..., None], tuple[Any, ...]]

INBOX: Topic = ("inbox", "")
DUE: Topic = ("due", "")


class Watchers:
    def __init__(self) -> None:
        # Reentrant, because the garbage collector may close a reader, which unsubscribes, at any point.
        self._lock = threading.RLock()
        self._callbacks: dict[Topic, dict[object, Callable[..., None]]] = {}
        self._signals: dict[tuple[Topic, tuple[Any, ...]], None] = {}
        self._entries: dict[Topic, list[LogEntry]] = {}

    def add(self, topic: Topic, callback: Callable[..., None]) -> Unsubscribe:
        key = object()
        with self._lock:
            self._callbacks.setdefault(topic, {})[key] = callback

        def unsubscribe() -> None:
            with self._lock:
                callbacks = self._callbacks.get(topic, {})
                if callbacks.pop(key, None) is not None and not callbacks:
                    del self._callbacks[topic]

        return unsubscribe

    def has(self, topic: Topic) -> bool:
        return topic in self._callbacks

    def signal(self, topic: Topic, *arguments: str) -> None:
        """Equal signals of one operation make one call."""
        if topic in self._callbacks:
            self._signals[topic, arguments] = None

    def logged(self, run_id: str, entry: LogEntry) -> None:
        if (topic := ("log", run_id)) in self._callbacks:
            self._entries.setdefault(topic, []).append(entry)

    def take(self) -> list[Call]:
        """The calls that are owed, log entries first."""
        if not self._signals and not self._entries:
            return []
        owed = [*((topic, (entries,)) for topic, entries in self._entries.items()), *self._signals]
        self._signals, self._entries = {}, {}
        with self._lock:
            return [
                (callback, arguments)
                for topic, arguments in owed
                for callback in list(self._callbacks.get(topic, {}).values())
            ]


def deliver(calls: list[Call]) -> None:
    for callback, arguments in calls:
        try:
            callback(*arguments)
        except Exception:
            # The write is done, and its caller is not the one at fault.
            log.exception("store watcher raised")
