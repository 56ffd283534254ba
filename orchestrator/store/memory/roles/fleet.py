"""The role `Fleet`. Lists processes, and counts their work."""

from __future__ import annotations

from ....protocol.records import (
    Member,
    Status,
    StrandedRuns,
)
from ..limits import use_of
from ..rows import MemberRow
from .base import MemoryBase


class MemoryFleet(MemoryBase):
    def counts(self, graph: str | None = None) -> dict[Status, int]:
        with self._state as state:
            return {status: len(state.by_age.get((status, graph, None), ())) for status in Status}

    def register(self, member: Member) -> None:
        with self._state as state:
            state.put(
                state.fleet, "members", member.id, MemberRow(member, state.now + 3 * state.lease_seconds)
            )
            for graph in member.graphs if member.role == "coordinator" else ():
                if graph not in state.fleet.graphs:
                    state.put(state.fleet, "graphs", graph, True)

    def retire(self, member_id: str) -> None:
        with self._state as state:
            state.put(state.fleet, "members", member_id, None)

    def members(self) -> list[Member]:
        with self._state as state:
            return [member for _, (member, until) in sorted(state.fleet.members.items()) if until > state.now]

    def graphs(self) -> list[str]:
        with self._state as state:
            return sorted(state.fleet.graphs)

    def backlog(self) -> dict[str, int]:
        with self._state as state:
            counts: dict[str, int] = {}
            for run in state.runs.values():
                for queue, sent in run.sent.items():
                    if sent:
                        held_back = 0 if run.head.suspended else len(run.ready.get(queue, ()))
                        counts[queue] = counts.get(queue, 0) + sent + held_back
            return counts

    def limit_use(self, name: str) -> tuple[int, int]:
        with self._state as state:
            return use_of(state, name)

    def totals(self, graph: str) -> dict[str, int]:
        with self._state as state:
            return dict(state.totals.get(graph, {}))

    def stranded(self, examples: int) -> list[StrandedRuns]:
        with self._state as state:
            return [
                StrandedRuns(
                    graph,
                    len(listed),
                    {id: state.runs[id].head.stranded or "" for _, id in listed[:examples]},
                )
                for graph, listed in sorted(state.stranded.items())
                if listed
            ]

    def warnings(self) -> list[str]:
        return []
