"""The status of the fleet: its processes, its queues, and what keeps it from working."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from queue import Empty, SimpleQueue

from ..errors import OrchestratorError
from ..process.membership import queue_loads
from ..process.waiting import EXAMPLES, stranded_runs, unserved_queues
from ..protocol.records import Member, Status
from ..protocol.summaries import WEBHOOK_GRAPH
from ..store.blobs.location import Location
from ..streams import background
from .graphs import serving
from .session import Session

BLOB_CHECK_SECONDS = 10.0


@dataclass(frozen=True, slots=True)
class ProcessInfo:
    """A live coordinator or worker."""

    id: str
    role: str
    graphs: list[str]
    queues: list[str]
    slots: int
    trouble: str | None
    """Why a worker has fewer slots than it was given."""


@dataclass(frozen=True, slots=True)
class QueueInfo:
    """A queue that has a task or a worker."""

    name: str
    waiting: int
    """How many tasks wait for a worker."""
    slots: int
    """The slots of the workers that serve the queue."""


@dataclass(frozen=True, slots=True)
class StrandedInfo:
    """The runs of one graph that no live process can advance."""

    graph: str
    total: int
    reasons: dict[str, str]
    """The ids of a few of them, each with its reason."""


@dataclass(frozen=True, slots=True)
class BlobStoreInfo:
    """Where large values go."""

    url: str
    threshold: int
    grace_seconds: float
    root: str
    """The folder under `url` that is this cluster's."""
    error: str | None
    """Why this process cannot reach the blob store, if it cannot."""


@dataclass(frozen=True, slots=True)
class FleetStatus:
    """What `orchestrator status` prints."""

    members: list[ProcessInfo]
    queues: list[QueueInfo]
    runs: dict[str, int]
    """How many runs have each status."""
    webhooks: dict[str, int] | None
    """How many `coordinators` and `workers` allow webhooks. None if none ever has."""
    blobs: BlobStoreInfo | None
    problems: list[str]
    """A sentence for each thing that keeps work from being done."""
    warnings: list[str]
    """A sentence for each thing that puts runs at risk."""
    stranded: list[StrandedInfo]


def status(session: Session) -> FleetStatus:
    store = session.store
    members = sorted(store.members(), key=lambda member: (member.role, member.id))
    backlog, counts, warnings = store.backlog(), store.counts(), store.warnings()
    in_process = session.served is not None
    found = store.stranded(EXAMPLES) if in_process else stranded_runs(store, members)
    stranded = [StrandedInfo(graph, total, dict(reasons)) for graph, total, reasons in found]
    problems = [] if in_process else _missing_processes(members, backlog)
    problems += [text for each in stranded for text in _describe(each)]
    location = session.locator and session.locator.find(urgent=True)
    if (blobs := _blob_store(location) if location else None) and blobs.error:
        problems.append(f"This process cannot reach the blob store. {blobs.error}")
    for member in members:
        if member.trouble and member.slots:
            warnings.append(f"The worker {member.id} has lost slots. {member.trouble}")
        elif member.trouble:
            problems.append(f"The worker {member.id} takes no tasks. {member.trouble}")
    webhooks = {f"{role}s": serving(members, WEBHOOK_GRAPH, role) for role in ("coordinator", "worker")}
    return FleetStatus(
        members=list(map(_process, members)),
        queues=[QueueInfo(*load) for load in queue_loads(members, backlog)],
        runs={each.value: counts.get(each, 0) for each in Status},
        webhooks=webhooks if WEBHOOK_GRAPH in store.graphs() else None,
        blobs=blobs,
        problems=problems,
        warnings=warnings,
        stranded=stranded,
    )


def _process(member: Member) -> ProcessInfo:
    """This leaves out the member's webhook prefixes, which may hold tokens."""
    graphs = [name for name in member.graphs if name != WEBHOOK_GRAPH]
    return ProcessInfo(member.id, member.role, graphs, list(member.queues), member.slots, member.trouble)


def _blob_store(location: Location) -> BlobStoreInfo:
    """The check has a thread of its own, since a silent server or a hung mount would hold it for minutes."""
    answers: SimpleQueue[str | None] = SimpleQueue()

    def check_store() -> None:
        try:
            location.backend.check()
        except OrchestratorError as error:
            return answers.put(str(error))
        answers.put(None)

    background.spawn(check_store)
    try:
        error = answers.get(timeout=BLOB_CHECK_SECONDS)
    except Empty:
        error = f"It gave no answer within {BLOB_CHECK_SECONDS:g} s."
    return BlobStoreInfo(location.url, location.threshold, location.grace_seconds, location.root, error)


def _missing_processes(members: Sequence[Member], backlog: Mapping[str, int]) -> list[str]:
    found = []
    if not any(member.role == "coordinator" for member in members):
        found.append("No coordinator is alive. Start one: orchestrator coordinator -A MODULE")
    return found + [
        f"No worker serves the queue {queue}. Start one: orchestrator worker -A MODULE -Q {queue}"
        for queue in unserved_queues(backlog, members)
        if backlog[queue]
    ]


def _describe(stranded: StrandedInfo) -> Iterator[str]:
    """A problem for each reason, which names its runs."""
    graph, total, reasons = stranded.graph, stranded.total, stranded.reasons
    hint = " (Only a process with --webhook-prefixes has this graph.)" if graph == WEBHOOK_GRAPH else ""
    for reason in dict.fromkeys(reasons.values()):
        named = [run_id for run_id in reasons if reasons[run_id] == reason][:EXAMPLES]
        which = ", ".join(named) if len(named) == total else f"among them {', '.join(named)}"
        yield f"The graph {graph} has {total:,} stranded run{'s' * (total > 1)}: {which}. {reason}{hint}"
