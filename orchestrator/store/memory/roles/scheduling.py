"""The role `Scheduler`. Leases, commits and sweeps."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Sequence

from ....protocol.records import (
    Commit,
    Dispatch,
    Lease,
    RunRecord,
    Sweep,
)
from ...roles import Committed, Unsubscribe
from .. import inbox, limits, runs, tasks
from ..watchers import DUE, INBOX
from .base import MemoryBase, or_error


class MemoryScheduling(MemoryBase):
    def watch_inbox(self, callback: Callable[[], None]) -> Unsubscribe:
        """Call whenever a run can newly be leased."""
        return self._watch(INBOX, callback)

    def watch_due(self, callback: Callable[[], None]) -> Unsubscribe:
        return self._watch(DUE, callback)

    def lease(self, graphs: Sequence[str], wait: float) -> Lease | None:
        return next(iter(self.leases(graphs, wait, 1)), None)

    def leases(self, graphs: Sequence[str], wait: float, most: int, holder: str = "") -> list[Lease]:
        if wait <= 0:
            with self._state as state:
                return inbox.take(state, graphs, most, holder)
        deadline = time.monotonic() + wait
        woken = threading.Event()
        unsubscribe = self.watch_inbox(woken.set)
        try:
            while (
                not (leases := self.leases(graphs, 0, most, holder))
                and (left := deadline - time.monotonic()) > 0
            ):
                woken.wait(min(left, self._look_every))
                woken.clear()
            return leases
        finally:
            unsubscribe()

    def extend(self, lease: Lease) -> None:
        with self._state as state:
            if run := state.run(lease.run.id):
                inbox.extend(state, run, lease)

    def commit(self, lease: Lease, commit: Commit) -> list[Dispatch] | None:
        with self._state as state:
            return runs.commit(state, run, lease, commit) if (run := state.run(lease.run.id)) else None

    def commits(self, batch: Sequence[tuple[Lease, Commit]]) -> list[Committed]:
        return [or_error(self.commit, lease, commit) for lease, commit in batch]

    def release(self, lease: Lease, delay: float) -> None:
        with self._state as state:
            if run := state.run(lease.run.id):
                inbox.release(state, run, lease, delay)

    def release_all(self, holder: str) -> None:
        with self._state as state:
            inbox.release_all(state, holder)

    def note(self, lease: Lease, text: str | None) -> None:
        with self._state as state:
            if run := state.run(lease.run.id):
                inbox.note(state, run, lease, text)

    def strand(self, run: RunRecord, reason: str | None) -> None:
        with self._state as state:
            if found := state.run(run.id):
                runs.strand(state, found, run, reason)

    def sweep(self) -> Sweep:
        with self._state as state:
            return runs.sweep(state)

    def resend(self, queue: str, sent_before: float | None) -> list[Dispatch]:
        with self._state as state:
            sent = tasks.resend(state, queue, sent_before)
            limits.refill(state)
            return sent

    def check_room(self) -> None:
        """Memory has no limit, and only a write shows that a disk is full."""
