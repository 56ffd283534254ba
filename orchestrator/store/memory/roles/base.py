"""What all the roles of a `MemoryStore` share."""

from __future__ import annotations

import threading
import time
from bisect import bisect_right
from collections.abc import Callable
from typing import TypeVar

from ....errors import OrchestratorError
from ....streams.forking import ForkAware
from ...roles import Unsubscribe
from ..forking import leave_work_to_parent
from ..state import StoreState
from ..watchers import INBOX, Topic

T = TypeVar("T")


class MemoryBase(ForkAware):
    connection_epoch = 0

    _look_every = threading.TIMEOUT_MAX
    """How long `lease` may block without looking for writes that signal nothing."""

    def __init__(
        self, *, lease_seconds: float = 10, window: int = 32, clock: Callable[[], float] = time.time
    ) -> None:
        if not lease_seconds > 0:
            raise ValueError(f"lease_seconds must be more than 0, not {lease_seconds!r}.")
        if window < 1:
            raise ValueError(f"window must be at least 1, not {window!r}.")
        self.lease_seconds, self.clock = lease_seconds, clock
        self._state = self._open(window, clock)
        self._watch_forks()

    def _open(self, window: int, clock: Callable[[], float]) -> StoreState:
        return StoreState(self.lease_seconds, window, clock)

    def _before_fork(self) -> None:
        self._state._lock.acquire()  # The child must not inherit half an operation.

    def _after_fork_in_parent(self) -> None:
        self._state._lock.release()

    def _after_fork_in_child(self) -> None:
        driven = self._state.watchers.has(INBOX)
        self._state.reset_after_fork()
        if driven:
            with self._state as state:
                leave_work_to_parent(state)

    def _watch(self, topic: Topic, callback: Callable[..., None]) -> Unsubscribe:
        return self._state.watchers.add(topic, callback)

    def close(self) -> None:
        """There is nothing to free, and the store stays usable."""


def page_of(ordered: list[str], after: str | None, limit: int) -> list[str]:
    start = 0 if after is None else bisect_right(ordered, after)
    return ordered[start : start + max(limit, 0)]


def or_error(call: Callable[..., T], *arguments: object, **options: object) -> T | OrchestratorError:
    try:
        return call(*arguments, **options)
    except OrchestratorError as error:
        return error
