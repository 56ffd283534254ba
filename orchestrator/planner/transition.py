"""One transition: a working copy of a run's checkpoint, and the commit that the planner is building."""

from __future__ import annotations

from collections import ChainMap, deque
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, Protocol, TypeVar

from ..errors import OrchestratorError
from ..graph.plan import NodePath, Plan
from ..protocol.actions import Action, AdvanceEach
from ..protocol.checkpoint import Head, OpenStreams, Parked, StreamTables
from ..protocol.events import EventRecord
from ..protocol.expressions import ValueExpr
from ..protocol.format import read, write
from ..protocol.ids import TOP_SCOPE, ChildId, ScopeId, TaskId, ValueId
from ..protocol.messages import RunSpec, Summary, TaskSpec
from ..protocol.records import HOT_RECORDS, Commit, Lease, Status, TaskStart, Value
from ..protocol.scopes import Bucket, Result, Scope
from ..values.codec import Tree
from ..values.trees import digest
from . import buckets
from .workspace import NeedsCommit as NeedsCommit
from .workspace import ValueReads, Workspace

T = TypeVar("T")


class PlannerReads(ValueReads, Protocol):
    """All that the planner may ask of the outside. What is stored is as it was when the transition began."""

    deadline: float | None
    """The seconds that each `call` has."""

    def chain(self, value_id: ValueId) -> list[tuple[str, Value]]:
        """The value as it is stored, and then each base under it."""

    def sizes(self, value_ids: Sequence[ValueId]) -> list[int]:
        """About how many bytes each value takes, without reading it."""

    def records(self, names: Sequence[str] | None) -> dict[str, str]:
        """Those of the named checkpoint records that exist, or all."""

    def specs(self, task_ids: Sequence[TaskId] | None) -> dict[str, str]:
        """The specs of those of the named tasks that exist, or of all."""

    def interrupts(self, ids: Sequence[str] | None) -> dict[str, str]: ...

    def history(self) -> list[str]: ...


class GraphEvent(NamedTuple):
    """A graph started, ended, failed or paused, which its handlers are to be told."""

    hook: Literal["start", "end", "error", "pause"]
    path: NodePath
    value: ValueExpr | None = None
    error: OrchestratorError | None = None
    scope: ScopeId = TOP_SCOPE


class NeedsCall(NeedsCommit):
    """A preview could carry out this action if it knew what one call of users' code gives."""

    def __init__(self, call: ChildId) -> None:
        self.call = call


class Transition(Workspace):
    reads: PlannerReads
    stopped_short = False
    """In a preview, whether it has left out something that a real transition would do."""

    def __init__(self, plan: Plan, lease: Lease, reads: PlannerReads, head: Head, summary: Summary) -> None:
        self.lease, self.head, self.summary = lease, head, summary
        self.commit = Commit(lease.run.status)
        super().__init__(plan, reads, self.commit.values, lease.token[-16:], lease.run.thread is not None)
        self.pending = deque(head.pending)
        """The actions still to carry out, in order."""
        self.left_for_next: dict[ScopeId, AdvanceEach] = {}
        """Actions that are left for the next transition, to keep this commit small."""
        self.items_started = 0
        self.unmeasured: dict[ScopeId, list[Result]] = {}
        """For each `Each`, the results that have arrived and are not yet counted in its sizes."""
        self.actions_done = 0
        self.graph_events: list[GraphEvent] = []
        self.waits_changed = False
        self.dirty_domains: dict[ScopeId, None] = {}
        """An ordered set of the domains whose pipelining must be worked out again."""
        self.wanted: dict[TaskId, TaskSpec] = {}
        """In a preview, the tasks that could start provisionally."""
        self.output: ValueExpr | None = None
        """What reached the END of the top graph."""
        self.starts: dict[TaskId, TaskStart] = {}
        self.specs: dict[TaskId, TaskSpec | None] = {}
        """The tasks that this transition has read or changed. None stands for a task that it removed."""
        self._records: dict[str, Any] = {}
        self._stored: dict[str, str | None] = {}
        """The text of each record that was read, or None if the store has no such record."""
        self.unparked: Parked | None = None
        """The record whose offloaded call has just ended. Its action is the first of those pending."""

    @classmethod
    def begin(cls, plan: Plan, lease: Lease, reads: PlannerReads) -> Transition:
        summary = read(Summary, lease.run.summary) if lease.run.summary else Summary()
        # A client may have cancelled the run before its first transition.
        is_new = not lease.run.version or (lease.run.version == 1 and lease.run.status is Status.CANCELLED)
        text = lease.records.get("head") if is_new else lease.records["head"]
        head = Head(shape=plan.shape) if text is None else read(Head, text)
        transition = cls(plan, lease, reads, head, summary)
        transition._stored = {**dict.fromkeys(HOT_RECORDS), **lease.records}
        return transition

    @property
    def status(self) -> Status:
        return self.commit.status

    @property
    def run_spec(self) -> RunSpec:
        return self.head.spec

    @property
    def stream(self) -> bool:
        return self.head.spec.stream

    def push(self, action: Action) -> None:
        """Add an action, to be carried out after those that are pending."""
        self.pending.append(action)

    def log(self, kind: str, data: Tree = None, node: str | None = None, step: int | None = None) -> None:
        self.commit.log.append(EventRecord(kind, node, step, data=data).text())

    def jittered(self, seconds: float) -> float:
        """From half of `seconds` to all of it, as the delay of work that another process should pick up.

        Processes poll at fixed intervals, so after a fixed delay the same process would get the work again.
        """
        return seconds * (1 - int(digest(self.lease.token)[:4], 16) / 0x20000)

    # The checkpoint's records

    def fetch(self, names: Sequence[str] | None) -> list[str]:
        """Read these records, or all, in one round trip. Gives the names of those that exist."""
        stored, records = self._stored, self._records
        wanted = None if names is None else [n for n in names if n not in stored and n not in records]
        if wanted != []:
            for name, text in {**dict.fromkeys(wanted or ()), **self.reads.records(wanted)}.items():
                stored.setdefault(name, text)
        known = ChainMap(records, stored)
        return [name for name in (known if names is None else names) if known[name] is not None]

    def record(self, kind: type[T], name: str) -> T | None:
        """A record to read, or to change in place: `finish` writes whatever has changed."""
        if name not in self._records:
            text = self._stored_text(name)
            self._records[name] = record = None if text is None else read(kind, text)
            if isinstance(record, buckets.HOLDERS) and record.buckets:
                buckets.attach(self, record)
        found: T | None = self._records[name]
        return found

    def set_record(self, name: str, record: object | None) -> None:
        """Add a record, or delete one with None."""
        self._records[name] = record

    def assume_absent(self, names: Sequence[str]) -> None:
        """Save the reading of records that are known not to be stored."""
        for name in names:
            self._records.setdefault(name, None)

    def record_text(self, name: str) -> str | None:
        """A record with this transition's changes so far, as text."""
        if name not in self._records:
            return self._stored_text(name)
        record = self._records[name]
        if isinstance(record, buckets.HOLDERS) and record.buckets:
            record = buckets.detached(record)
        text = None if record is None else write(record)
        return None if text == _EMPTY and type(record) in (OpenStreams, StreamTables, Bucket) else text

    def _stored_text(self, name: str) -> str | None:
        if name not in self._stored:
            self._stored[name] = self.reads.records([name]).get(name)
        return self._stored[name]

    def scope(self, child: ChildId) -> Scope | None:
        """None if the child is a task, or a scope that has ended."""
        return self.record(Scope, f"scope:{child}")

    def scopes(self) -> list[Scope]:
        names = sorted(name for name in self.fetch(None) if name.startswith("scope:"))
        return [scope for name in names if (scope := self.record(Scope, name))]

    def streams(self, domain: ScopeId) -> OpenStreams:
        name = f"pipes:{domain}"
        self.set_record(name, streams := self.record(OpenStreams, name) or OpenStreams())
        return streams

    def tasks(self, task_ids: Sequence[TaskId] | None = None) -> list[TaskSpec]:
        """Those of these tasks that exist, or all."""
        wanted = None if task_ids is None else [task for task in task_ids if task not in self.specs]
        if wanted != []:
            for name, text in self.reads.specs(wanted).items():
                if name not in self.specs:
                    spec = read(TaskSpec, text)
                    self.specs[spec.task] = spec
        found = map(self.specs.get, sorted(self.specs) if task_ids is None else task_ids)
        return [spec for spec in found if spec]

    def finish(self) -> None:
        """Complete the commit with every record that this transition changed."""
        self.head.pending = [*self.pending, *self.left_for_next.values()]
        self._records["head"] = self.head
        for record in list(self._records.values()):
            if isinstance(record, buckets.HOLDERS):
                buckets.spill(self, record)
        for name in self._records:
            text = self.record_text(name)
            if name not in self._stored or text != self._stored[name]:
                self.commit.records[name] = text
        self.commit.start = list(self.starts.values())
        self.commit.summary = write(self.summary)
        self.commit.suspended = self.head.suspended


_EMPTY = write(Bucket())
