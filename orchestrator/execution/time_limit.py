"""The timer behind a node's `timeout`."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ..streams import background
from ..streams.routines import Routine, Wait

_SHORTEST_CHECK_SECONDS = 0.05
"""Keeps the timer from spinning while a node waits with almost no time left."""


class TimeLimit:
    """Calls `on_expiry` once a node has worked for `seconds`, unless the limit is cancelled first.

    A provisional task also waits for its producers, as it would not in a run that does not stream. That time
    is left out, so that the node times out in both kinds of run or in neither. So is the time that
    `held_up` gives, which is how long other nodes have kept this one from running so far.
    """

    def __init__(self, seconds: float, on_expiry: Callable[[], None], held_up: Callable[[], float]) -> None:
        self._left, self._held_up = seconds - held_up(), held_up
        self._on_expiry: Callable[[], None] | None = on_expiry
        """None once the limit is cancelled, since it refers to the attempt, which refers to the limit."""
        self._counted_until = time.monotonic()
        self._waits: list[float] = []
        """When each current wait ends at the latest. A node may abandon a read, and never resume its wait."""
        self._lock = threading.Lock()
        with self._lock:
            self._timer = background.after(seconds, self._check)

    def excluding(self, wait: Wait) -> Routine[None]:
        """Wait without spending any of the time."""
        with self.paused(wait.seconds or 0):
            yield wait

    @contextmanager
    def paused(self, most_seconds: float) -> Iterator[None]:
        with self._lock:
            self._count()
            self._waits.append(end := self._counted_until + most_seconds)
        try:
            yield
        finally:
            with self._lock:
                self._count()
                self._waits.remove(end)

    def cancel(self) -> None:
        with self._lock:
            self._on_expiry = None
            self._timer.cancel()

    def _count(self) -> None:
        now = time.monotonic()
        self._left -= max(0, now - max([self._counted_until, *self._waits]))
        self._counted_until = now

    def _check(self) -> None:
        with self._lock:
            self._count()
            if (on_expiry := self._on_expiry) is None:
                return
            if (left := self._left + self._held_up()) > 0:
                self._timer = background.after(max(left, _SHORTEST_CHECK_SECONDS), self._check)
                return
        on_expiry()
