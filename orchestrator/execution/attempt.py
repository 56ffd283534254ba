"""One attempt of a task: its writes to the store, and the ways in which it is stopped."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from ..errors import StoreUnavailable, UnreadableRecord
from ..logs import log
from ..protocol.format import read, write
from ..protocol.messages import Outcome, TaskSpec
from ..protocol.records import TAKEOVER_SEQ, Claim, Value
from ..store.roles import RETRY_SECONDS, Store
from ..streams import background
from ..streams.routines import Routine, Wait, Wakeup
from .time_limit import TimeLimit

T = TypeVar("T")


BATCH = 1000
"""The most log entries in one write."""


class Stopped(BaseException):
    """Raised inside a node to end it, once its attempt was cancelled, timed out or lost its claim."""


class Attempt:
    """The store's side of one attempt. Any thread may use it.

    Its writes arrive in the order in which they were made, and are repeated through an outage of the store.
    """

    def __init__(self, store: Store, claim: Claim, spec: TaskSpec) -> None:
        self.store, self.claim, self.spec = store, claim, spec
        self.stopped = False
        self.time_limit: TimeLimit | None = None
        self._lock = threading.Lock()
        self._writing = threading.Lock()
        self._on_stop: list[Callable[[], object]] = []
        self._pending: deque[str] = deque()
        self._message: str | None = None
        self._flushing = self._ended = False
        self._seq = 0
        self._waiting: list[Wakeup] = []

    def stop(self) -> None:
        """Mark the attempt as no longer wanted, and call what was passed to `on_stop`."""
        with self._lock:
            self.stopped = True
            callbacks, self._on_stop = self._on_stop, []
        for callback in callbacks:
            callback()
        self.wake()

    def on_stop(self, callback: Callable[[], object]) -> None:
        """Call `callback` when the attempt is stopped, or at once if it already is."""
        with self._lock:
            if not self.stopped:
                return self._on_stop.append(callback)
        callback()

    def check(self) -> None:
        """Raise `Stopped` if the attempt has been stopped."""
        if self.stopped:
            raise Stopped

    def retrying(self, call: Callable[[], T]) -> T:
        """Repeat a call to the store until it gets through, or the attempt is stopped."""
        logged = False
        while True:
            try:
                return call()
            except StoreUnavailable as error:
                if not logged:
                    log.warning("task is waiting for the store", error=str(error))
                logged = True
                self.check()
                time.sleep(RETRY_SECONDS)

    def confirmation(self) -> Routine[bool]:
        """Wait until this attempt, if provisional, is confirmed. False if it must give up its slot."""
        wakeup = Wakeup()
        self._waiting.append(wakeup)
        while not self.is_confirmed():
            if self.spec.must_not_wait:
                return False
            yield from self.idle(Wait(wakeup, 1))
        return True

    def idle(self, wait: Wait) -> Routine[None]:
        """Wait for the tasks before this one. The time does not count towards the node's timeout."""
        yield from self.time_limit.excluding(wait) if self.time_limit else [wait]

    def is_confirmed(self) -> bool:
        """Whether the attempt is not provisional, or no longer. Only a provisional one asks the store."""
        if self.spec.provisional:
            found = self.retrying(lambda: self.store.tasks(self.claim.run_id, [self.claim.task_id]))
            spec = read(TaskSpec, found[0].spec) if found else None
            if spec is None or spec.attempt_id != self.spec.attempt_id:
                self.stop()
            self.check()
            assert spec
            with self._lock:  # Another thread may have read a later spec in the meantime.
                self.spec = spec if self.spec.provisional else self.spec
        return not self.spec.provisional

    def wake(self) -> None:
        """Have each `confirmation` look again, as when the planner has changed the task's spec."""
        for wakeup in self._waiting:
            wakeup.set()

    def post(self, entry: str | None = None, outcome: Outcome | None = None) -> None:
        """Write an event or an outcome in the background. What is posted during a write goes in the next."""
        with self._lock:
            if entry is not None:
                self._pending.append(entry)
            if outcome is not None:
                self._message = write(outcome)
            if self._flushing:
                return
            self._flushing = True
        background.spawn(self._flush)

    def store_now(self, values: Mapping[str, Value]) -> None:
        """Store values before returning. Raises `Stopped` if the attempt no longer counts."""
        with self._writing:
            self._write([], values)
        self.check()

    def end(
        self, outcome: Outcome, entries: Sequence[str] = (), values: Mapping[str, Value] | None = None
    ) -> bool:
        """Report how the attempt ended, after everything that was posted.

        Only the first call counts. Returns whether the store accepted the outcome.
        """
        with self._writing:
            while (len(self._pending) > BATCH or self._message) and self._write_posted():
                pass
            quiet = outcome.kind == "done" and self.spec.group is not None
            counted = self._write([*self._pending, *entries], values, write(outcome), True, quiet)
            self._ended = True
            return counted

    def take_over(self) -> None:
        """Number the coming reports after any that a subprocess made under the same claim."""
        self._seq = TAKEOVER_SEQ

    def _flush(self) -> None:
        while True:
            with self._writing:
                going = self._write_posted()
            with self._lock:
                if not going or not (self._pending or self._message):
                    self._flushing = not going
                    return

    def _write_posted(self) -> bool:
        with self._lock:
            entries = [self._pending.popleft() for _ in range(min(BATCH, len(self._pending)))]
            message, self._message = self._message, None
        return not (entries or message) or self._write(entries, None, message)

    def _write(
        self,
        entries: Sequence[str],
        values: Mapping[str, Value] | None,
        message: str | None = None,
        final: bool = False,
        quiet: bool = False,
    ) -> bool:
        if self._ended:
            return False
        self._seq += 1
        try:
            current = self.retrying(
                lambda: self.store.report(
                    self.claim,
                    self._seq,
                    log=entries,
                    values=values,
                    message=message,
                    final=final,
                    quiet=quiet,
                )
            )
        except (Stopped, UnreadableRecord):  # The run is unreadable once a newer release has upgraded it.
            current = False
        if not current:
            self._ended = True
            self.stop()
        return current
