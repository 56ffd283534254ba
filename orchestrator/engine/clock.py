"""A clock for users' tests."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from ..protocol.durations import deadline_of

Settle = Callable[[float], float | None]
"""Waits, for at most so many seconds, until a client is idle. Gives the seconds until it next has work."""


class Clock:
    """A clock that a test can move forward. Pass it as `clock=` to `Client.local`, or to that client's store.

    It runs at the usual speed from `start`, which is now by default. It times sleeps, delays, schedules, the
    timeouts of runs, questions and signals, retries, rates and retention. A node's own timeout, and what a
    node reads from `time` or `datetime`, stay in real time.
    """

    def __init__(self, start: datetime | None = None) -> None:
        first = None if start is None else deadline_of(start, "Clock").time
        self._offset = 0.0 if first is None else first - time.time()
        self._clients: list[Settle] = []

    def __call__(self) -> float:
        """The time in seconds since the epoch."""
        return time.time() + self._offset

    def now(self) -> datetime:
        """The time in UTC."""
        return datetime.fromtimestamp(self(), UTC)

    def advance(self, duration: float | timedelta | datetime, *, timeout: float = 60) -> None:
        """Skip some seconds or a timedelta, or skip to an aware datetime.

        The clock stops at everything that falls due on the way, and lets the runs go as far as they can. So
        they have done all that they would have by then when this returns. It raises `TimeoutError` if nodes
        keep a client busy for `timeout` real seconds at one stop.
        """
        seconds, end = deadline_of(duration, "Clock.advance")
        due = self._settle(timeout)  # A sleep that is about to begin must do so before the time is counted.
        end = self() + (seconds or 0) if end is None else end
        while (left := end - self()) > 0:
            self._offset += min(left, max(due, 0.001))
            due = self._settle(timeout)

    async def aadvance(self, duration: float | timedelta | datetime, *, timeout: float = 60) -> None:
        """Like `advance`, for a test whose event loop also runs async nodes."""
        await asyncio.to_thread(self.advance, duration, timeout=timeout)

    def _watch(self, settle: Settle) -> Callable[[], None]:
        self._clients.append(settle)
        return lambda: self._clients.remove(settle)

    def _settle(self, timeout: float) -> float:
        dues = [settle(timeout) for settle in list(self._clients)]
        return min((due for due in dues if due is not None), default=float("inf"))
