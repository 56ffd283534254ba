"""Which runs no live process can advance, and why.

`status`, `runs show`, a waiting client, the coordinator's log and its metrics all take the answer from here.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

from ..protocol.records import Member, RunRecord, Status, StrandedRuns
from ..store.roles import Store

EXAMPLES = 10
"""How many stranded runs of a graph are named."""

_NEEDED_BY = {
    "coordinator": (Status.PENDING, Status.RUNNING, Status.PAUSED),
    "worker": (Status.PENDING, Status.RUNNING),
}
"""The runs that are stranded if no process of a role has their graph."""


def stranded_runs(store: Store, members: Sequence[Member]) -> list[StrandedRuns]:
    """By graph. A role with no live process at all is a fault of the fleet, and is not reported here."""
    found = {each.graph: each for each in store.stranded(EXAMPLES)}
    graphs = set(store.graphs())
    for role in sorted({member.role for member in members}, reverse=True):  # Coordinators have the last word.
        for graph in graphs.difference(*(member.graphs for member in members if member.role == role)):
            counts = store.counts(graph)
            statuses = [status for status in _NEEDED_BY[role] if counts[status]]
            runs = [run for each in statuses for run in store.runs(status=each, graph=graph, limit=EXAMPLES)]
            total = sum(counts[status] for status in statuses)
            if total and (graph not in found or total >= found[graph].total):
                reasons = {run.id: _nobody_has(role, graph) for run in runs[:EXAMPLES]}
                found[graph] = StrandedRuns(graph, total, reasons)
    return [found[graph] for graph in sorted(found)]


def why_stranded(store: Store, run: RunRecord, members: Sequence[Member]) -> str | None:
    """Why no live coordinator can advance this run, or None if one can."""
    if run.status.finished:
        return None
    if reason := missing_coordinator(run, members):
        return reason
    return run.stranded or next(
        (each.reasons.get(run.id) for each in store.stranded(1) if each.graph == run.graph), None
    )


def missing_coordinator(run: RunRecord, members: Sequence[Member]) -> str | None:
    """Even a finished run needs one, to answer a request such as a retry."""
    served = any(member.role == "coordinator" and run.graph in member.graphs for member in members)
    return None if served else _nobody_has("coordinator", run.graph)


def missing_workers(store: Store, run: RunRecord, members: Sequence[Member]) -> list[str]:
    """A sentence for each queue in which the run has a task that no live worker can take."""
    capable = [member for member in members if run.graph in member.graphs]
    if run.status is not Status.RUNNING or not (unserved := unserved_queues(store.backlog(), capable)):
        return []
    needed = {task.queue for task in store.tasks(run.id) if task.state == "sent"}
    return [
        f"No worker that has the graph {run.graph!r} serves the queue {queue!r}. "
        f"Start one: orchestrator worker -A MODULE -Q {queue}"
        for queue in unserved
        if queue in needed
    ]


def unserved_queues(queues: Collection[str], members: Sequence[Member]) -> list[str]:
    return sorted(set(queues).difference(*(member.queues for member in members)))


def _nobody_has(role: str, graph: str) -> str:
    return f"No {role} that has the graph {graph!r} is alive. Start one: orchestrator {role} -A MODULE"
