"""The thread that finds stranded runs, and logs them."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from contextlib import suppress

from ..engine.stranding import review, unfinished_ids
from ..errors import UnreadableRecord
from ..graph.plan import Plan
from ..logs import log
from ..process.waiting import stranded_runs
from ..store.roles import Store
from .outage import Outage

RUNS_PER_SECOND = 200
"""How fast unfinished runs are reviewed, so that a million paused runs do not load Redis."""


class StrandedRunWatcher:
    """The planner sees only the runs that are woken. So this reviews all the others when the deployed code
    may have changed: as this coordinator starts, and whenever another has left.
    """

    def __init__(self, store: Store, plans: Mapping[str, Plan], stopping: threading.Event) -> None:
        self._store, self._plans, self._stopping = store, plans, stopping
        self._outage = Outage(store, stopping)
        self._coordinators: set[str] | None = None
        self._logged: set[tuple[str, str]] = set()

    def serve(self) -> None:
        while not self._stopping.is_set():
            self._outage.retrying(self._look)
            self._stopping.wait(min(self._store.lease_seconds, 5))

    def _look(self) -> None:
        members, found = self._store.members(), set()
        for graph, total, reasons in stranded_runs(self._store, members):
            for run_id, reason in reasons.items():
                if (graph, reason) not in self._logged and (graph, reason) not in found:
                    log.warning("runs are stranded", graph=graph, runs=total, run=run_id, reason=reason)
                found.add((graph, reason))
        self._logged = found
        coordinators = {member.id for member in members if member.role == "coordinator"}
        if self._coordinators is None or self._coordinators - coordinators:
            self._review()
        self._coordinators = coordinators

    def _review(self) -> None:
        for run_id in unfinished_ids(self._store):
            if self._stopping.wait(1 / RUNS_PER_SECOND):
                return
            with suppress(UnreadableRecord):
                if (run := self._store.run(run_id)) and run.graph in self._plans:
                    review(self._store, self._plans[run.graph], run)
