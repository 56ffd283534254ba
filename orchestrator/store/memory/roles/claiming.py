"""The role `TaskStore`. Claims tasks and takes their reports."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Literal

from ....errors import OrchestratorError
from ....protocol.records import (
    TAKEOVER_SEQ,
    Charge,
    Claim,
    Report,
    Value,
)
from ...roles import Claimed, Unsubscribe
from .. import counters, limits, tasks, threads
from .base import MemoryBase, or_error


class MemoryClaiming(MemoryBase):
    def watch_claims(
        self, worker: str, callback: Callable[[str, Literal["fenced", "amended"]], None]
    ) -> Unsubscribe:
        return self._watch(("claims", worker), callback)

    def claim(self, claim: Claim, worker: str, *, log_start: bool = True) -> tuple[str, int] | None:
        with self._state as state:
            run = state.run(claim.run_id)
            claimed = tasks.claim(state, run, claim, worker, log_start) if run else None
            limits.refill(state)
            return claimed

    def claims(self, claims: Sequence[Claim], worker: str) -> list[Claimed | OrchestratorError]:
        return [or_error(self.claim, claim, worker) for claim in claims]

    def reports(self, reports: Sequence[Report]) -> list[bool | OrchestratorError]:
        return [or_error(self.report, **report._asdict()) for report in reports]

    def charge(self, run_id: str, charge: Charge) -> str | None:
        with self._state as state:
            return counters.charge(state, run, charge) if (run := state.run(run_id)) else None

    def renew(self, claims: Sequence[Claim]) -> list[Claim]:
        stale = []
        with self._state as state:
            until = state.now + state.lease_seconds
            for claim in claims:
                # Not `state.run`: one unreadable run must not cost the other claims their leases.
                run = state.runs.get(claim.run_id)
                if run and (task := tasks.current(run, claim)):
                    state.put(run, "tasks", claim.task_id, task._replace(until=until, owner=state.owner))
                else:
                    stale.append(claim)
        return stale

    def report(
        self,
        claim: Claim,
        seq: int,
        *,
        log: Sequence[str] = (),
        values: Mapping[str, Value] | None = None,
        message: str | None = None,
        final: bool = False,
        quiet: bool = False,
    ) -> bool:
        with self._state as state:
            run = state.run(claim.run_id)
            task = run.tasks.get(claim.task_id) if run else None
            if run is None or task is None or task.token != claim.token:
                return False
            if seq <= task.reports:
                return True
            if task.state != "running":
                return False
            if task.reports + 1 < seq < TAKEOVER_SEQ:
                tasks.fence(state, run, claim.task_id, "lost")
                limits.refill(state)
                return False
            tasks.append_log(state, run, task.worker, log)
            if values:
                threads.write_values(state, run, values)
            tasks.reported(state, run, claim.task_id, seq, message, final, quiet)
            limits.refill(state)
            return True
