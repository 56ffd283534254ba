"""One attempt of a task: its writes to the store, and the ways in which it is stopped."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from typing import TypeVar

from ..errors import StoreUnavailable, UnreadableRecord
from ..graph.plan import show_path
from ..logs import log
from ..protocol.format import read, write
from ..protocol.messages import Outcome, TaskSpec
from ..protocol.records import TAKEOVER_SEQ, Charge, Claim, Report, Value
from ..store.blobs.access import Holder, TenantBlobs, value_texts
from ..store.roles import RETRY_SECONDS, Store
from ..streams import background
from ..streams.routines import Routine, Wait, Wakeup, at_once, run_detached, run_sync
from .batching import Batcher
from .time_limit import TimeLimit

T = TypeVar("T")


BATCH = 1000
"""The most log entries in one write."""

SMALL_REPORT = 16_000
"""A report with more characters than this travels alone, so that others do not wait behind it."""


class Stopped(BaseException):
    """Raised inside a node to end it, once its attempt was cancelled, timed out or lost its claim."""


class Attempt:
    """The store's side of one attempt. Any thread may use it.

    Its writes arrive in the order in which they were made, and are repeated through an outage of the store.
    They go through `reports`, if that is given.
    """

    def __init__(
        self, store: Store, claim: Claim, spec: TaskSpec, reports: Batcher[Report, bool] | None = None
    ) -> None:
        self.store, self.claim, self.spec, self._reports = store, claim, spec, reports
        self.stopped = False
        self.blobs: TenantBlobs | None = None
        self.graph = ""
        self.log_start = 0
        """The length of the run's log when the attempt began."""
        self.time_limit: TimeLimit | None = None
        self.held_up: Callable[[], float] = _never_held_up
        """See `TimeLimit`. Only a worker measures it."""
        self._lock = threading.Lock()
        self._writers: list[Wakeup] = []
        """The routine that is writing, and then those that wait for their turn."""
        self._on_stop: list[Callable[[], object]] = []
        self._pending: list[str] = []
        self._message: str | None = None
        self._flushing = self._ended = False
        self._seq = 0
        self._waiting: list[Wakeup] = []

    def log_fields(self) -> dict[str, str | int]:
        spec = self.spec
        return {
            "run": self.claim.run_id,
            "step": spec.step,
            "node": show_path(spec.blamed_path),
            "attempt": spec.attempt,
        }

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

    def close(self) -> None:
        """Call when the attempt is over. Drops what refers back to it, so that it is freed at once."""
        self._on_stop, self.time_limit, self.held_up, self.blobs = [], None, _never_held_up, None

    def check(self) -> None:
        """Raise `Stopped` if the attempt has been stopped."""
        if self.stopped:
            raise Stopped

    def waiting_for(self, call: Callable[[], T]) -> T:
        """Like `retrying`, for a call that may take long."""
        background.about_to_block()
        return self.retrying(call)

    def retrying(self, call: Callable[[], T]) -> T:
        """Repeat a call to the store until it gets through, or the attempt is stopped."""
        # As on a coordinator, a slow store does not count towards the deadline of an offloaded call.
        limit = self.time_limit if self.spec.offloaded else None
        with limit.paused(math.inf) if limit else nullcontext():
            return run_sync(self._retrying(lambda: at_once(call)))

    def _retrying(self, call: Callable[[], Routine[T]]) -> Routine[T]:
        logged = False
        while True:
            try:
                return (yield from call())
            except StoreUnavailable as error:
                if not logged:
                    log.warning("task is waiting for the store", error=str(error))
                logged = True
            self.check()
            yield Wait(Wakeup(), RETRY_SECONDS)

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
        yield from limit.excluding(wait) if (limit := self.time_limit) else [wait]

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
        run_detached(self._flush())

    def store_now(self, values: Mapping[str, Value]) -> None:
        """Store values before returning. Raises `Stopped` if the attempt no longer counts."""
        run_sync(self.storing(values))

    def storing(self, values: Mapping[str, Value], entries: Sequence[str] = ()) -> Routine[None]:
        """Like `store_now`, as a routine, and with log entries in the same write."""
        yield from self._in_turn(self._write(entries, values))
        self.check()

    def charge(self, charge: Charge) -> str | None:
        """See `TaskStore.charge`. A stopped attempt tries once."""
        return self.retrying(lambda: self.store.charge(self.claim.run_id, charge))

    def end(
        self, outcome: Outcome, entries: Sequence[str] = (), values: Mapping[str, Value] | None = None
    ) -> Routine[bool]:
        """Report how the attempt ended, after everything that was posted.

        Only the first report of an outcome counts. Returns whether the store accepted this one.
        """
        return self._in_turn(self._write_outcome(outcome, entries, values))

    def evict(self) -> Routine[None]:
        """Leave the task to another attempt, which spends none of its retries, and stop this one."""
        yield from self.end(Outcome("evicted"))
        self.stop()

    def take_over(self) -> None:
        """Number the coming reports after any that a subprocess made under the same claim."""
        self._seq = TAKEOVER_SEQ

    def _in_turn(self, writing: Routine[T]) -> Routine[T]:
        """Run `writing` once those before it are done. A lock would hold a thread for the wait."""
        with self._lock:
            self._writers.append(turn := Wakeup())
            first = self._writers[0] is turn
        try:
            if not first:
                yield Wait(turn)
            return (yield from writing)
        finally:
            with self._lock:
                self._writers.remove(turn)
                if self._writers:
                    self._writers[0].set()

    def _flush(self) -> Routine[None]:
        while True:
            going = yield from self._in_turn(self._write_posted())
            with self._lock:
                if not going or not (self._pending or self._message):
                    self._flushing = not going
                    return

    def _write_posted(self) -> Routine[bool]:
        with self._lock:
            entries, self._pending[:BATCH] = self._pending[:BATCH], []
            message, self._message = self._message, None
        return not (entries or message) or (yield from self._write(entries, None, message))

    def _write_outcome(
        self, outcome: Outcome, entries: Sequence[str], values: Mapping[str, Value] | None
    ) -> Routine[bool]:
        while (len(self._pending) > BATCH or self._message) and (yield from self._write_posted()):
            pass
        quiet = outcome.kind == "done" and self.spec.group is not None
        counted = yield from self._write([*self._pending, *entries], values, write(outcome), True, quiet)
        self._ended = True
        return counted

    def _write(
        self,
        entries: Sequence[str],
        values: Mapping[str, Value] | None,
        message: str | None = None,
        final: bool = False,
        quiet: bool = False,
    ) -> Routine[bool]:
        if self._ended:
            return False
        self._seq += 1
        report = Report(self.claim, self._seq, entries, values, message, final, quiet)
        try:
            current = yield from self._retrying(lambda: self._send(report))
        except (Stopped, UnreadableRecord):  # The run is unreadable once a newer release has upgraded it.
            current = False
        if not current:
            self._ended = True
            self.stop()
        return current

    def _send(self, report: Report) -> Routine[bool]:
        if (blobs := self.blobs) and (holds := blobs.holds(self._texts_of(report))):
            return blobs.holding(holds, lambda: send_report(self.store, report))
        if self._reports and _size(report) <= SMALL_REPORT:
            return (yield from self._reports.call(report))
        return send_report(self.store, report)

    def _texts_of(self, report: Report) -> Iterator[tuple[Holder, str]]:
        run_id = self.claim.run_id
        yield from value_texts(run_id, self.graph, self.spec.thread, report.values)
        yield ("run", run_id), "".join(report.log)


def _never_held_up() -> float:
    return 0


def send_report(store: Store, report: Report) -> bool:
    claim, seq, entries, values, message, final, quiet = report
    return store.report(claim, seq, log=entries, values=values, message=message, final=final, quiet=quiet)


def _size(report: Report) -> int:
    stored = sum(len(value.text) for value in report.values.values()) if report.values else 0
    return stored + sum(map(len, report.log)) + len(report.message or "")
