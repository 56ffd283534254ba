"""One turn of the planner: a working copy of a run's checkpoint, and the commit that it is building."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

from ..errors import (
    InvalidInput,
    NodeFailed,
    OrchestratorError,
    StoreUnavailable,
    UnreadableRecord,
    known_class,
)
from ..graph.plan import Node, Plan, show_path
from ..protocol import expressions
from ..protocol.expressions import ValueExpr
from ..protocol.format import read, write
from ..protocol.messages import EventRecord, RunSpec, Summary, TaskSpec
from ..protocol.records import THREAD_VALUE, Commit, Lease, Status, Submission, TaskStart, Value
from ..values.codec import Tree, dumps
from ..values.trees import digest
from .checkpoint import Head, OpenStreams, Scope

T = TypeVar("T")


class PlannerReads(expressions.Values, Protocol):
    """What the planner may ask for. Stored things are as they were when the turn began."""

    def add(self, value_id: str, value: Value) -> None:
        """Make a value of this turn readable."""

    def records(self, names: Sequence[str] | None) -> dict[str, str]: ...

    def specs(self, task_ids: Sequence[str] | None) -> dict[str, str]: ...

    def interrupts(self) -> dict[str, str]: ...

    def history(self) -> list[str]: ...

    def call(self, thunk: Callable[[], T]) -> T:
        """Run users' code. Raises `TimeoutError` if it overruns its deadline."""

    def settle(self, result: Any) -> Any:
        """Inside `call`, the value of what a user's function returned, which may be a coroutine."""


class GraphEvent(NamedTuple):
    """A graph started, ended or failed, for its handlers."""

    hook: str
    path: Sequence[str]
    flow: ValueExpr | None = None
    error: OrchestratorError | None = None
    scope: str = ""


class NeedsCommit(Exception):
    """A preview came to something that needs a committed value, state or users' code."""


class Transition:
    preview = False

    def __init__(self, plan: Plan, lease: Lease, reads: PlannerReads) -> None:
        self.plan, self.lease, self.reads = plan, lease, reads
        self.reader = expressions.Reader(reads, plan)
        self.commit = Commit(lease.run.status)
        self.summary = read(Summary, lease.run.summary) if lease.run.summary else Summary()
        self.head = read(Head, lease.records["head"]) if lease.run.version else Head(shape=plan.shape)
        self.job = RunSpec(**self.head.job)
        self.agenda = deque(self.head.agenda)
        self.later: list[list[Any]] = []
        """Moves for the next turn."""
        self.items_started = 0
        self.moves_made = 0
        self.graph_events: list[GraphEvent] = []
        self.forks: dict[str, Submission] = {}
        """By the id of the request for each."""
        self.stirred: dict[str, None] = {}
        """The domains whose pipelining may have changed."""
        self.wanted: dict[str, TaskSpec] = {}
        """In a preview, the tasks that could start provisionally."""
        self.output: ValueExpr | None = None
        """What reached the END of the top graph."""
        self.starts: dict[str, TaskStart] = {}
        self.specs: dict[str, TaskSpec | None] = {}
        """Tasks as this turn knows them. None is one that is gone."""
        self._records: dict[str, Any] = {}
        self._stored: dict[str, str | None] = {"scope:": None, **lease.records}
        self._ids = 0

    @property
    def status(self) -> Status:
        return self.commit.status

    def push(self, *move: Any) -> None:
        """Add a move: its name, the id of the scope that it is about, and JSON arguments."""
        self.agenda.append(list(move))

    def log(self, kind: str, data: Tree = None, node: str | None = None, step: int | None = None) -> None:
        self.commit.log.append(EventRecord(kind, node, step, data=data).text())

    def new_id(self) -> str:
        self._ids += 1
        return f"{self.lease.token[-16:]}.{self._ids}"

    def off_beat(self, seconds: float) -> float:
        """From half of `seconds` to all of it, for work that is to be offered to another process.

        Processes poll at fixed intervals, so after a fixed wait the same one would be first in line again.
        """
        return seconds * (1 - int(digest(self.lease.token)[:4], 16) / 0x20000)

    # Records

    def fetch(self, names: Sequence[str] | None) -> list[str]:
        """Read these records, or all, in one go. Gives the names of those that exist."""
        wanted = None if names is None else [name for name in names if name not in self._stored]
        if wanted != []:
            self._stored = {**dict.fromkeys(wanted or ()), **self.reads.records(wanted), **self._stored}
        known = {**self._stored, **self._records}
        return [name for name in (known if names is None else names) if known[name] is not None]

    def record(self, kind: type[T], name: str) -> T | None:
        """A record to read or to change in place."""
        if name not in self._records:
            if name not in self._stored:
                self._stored[name] = self.reads.records([name]).get(name)
            text = self._stored[name]
            self._records[name] = None if text is None else read(kind, text)
        found: T | None = self._records[name]
        return found

    def keep(self, name: str, record: object | None) -> None:
        """Add a record, or delete one with None."""
        self._records[name] = record

    def scope(self, scope_id: str) -> Scope | None:
        return self.record(Scope, f"scope:{scope_id}")

    def scopes(self) -> list[Scope]:
        names = sorted(name for name in self.fetch(None) if name.startswith("scope:"))
        return [scope for name in names if (scope := self.record(Scope, name))]

    def pipes(self, domain: str) -> OpenStreams:
        name = f"pipes:{domain}"
        self.keep(name, pipes := self.record(OpenStreams, name) or OpenStreams())
        return pipes

    def tasks(self, task_ids: Sequence[str] | None = None) -> list[TaskSpec]:
        """Those of these tasks that exist, or all."""
        wanted = None if task_ids is None else [task for task in task_ids if task not in self.specs]
        if wanted != []:
            for task, text in self.reads.specs(wanted).items():
                if task not in self.specs:
                    self.specs[task] = read(TaskSpec, text)
        found = map(self.specs.get, sorted(self.specs) if task_ids is None else task_ids)
        return [spec for spec in found if spec]

    # The plan

    def node(self, path: Sequence[str]) -> Node:
        trail = self.plan.trail(path)
        assert trail, path  # A run is advanced only by a plan that it fits.
        return trail[-1]

    def graph(self, scope: Scope) -> Plan:
        body = self.node(scope.path).body if scope.path else self.plan
        assert isinstance(body, Plan), scope.path
        return body

    # Values and users' code

    def put(self, tree: Tree) -> ValueExpr:
        text = dumps(tree)
        return (
            ["lit", tree] if len(text) <= expressions.INLINE_BYTES else ["ref", self._store("", Value(text))]
        )

    def store(self, tree: Tree) -> str:
        return self._store("", Value(dumps(tree)))

    def put_state(self, tree: Tree, base: str | None = None) -> str:
        """Store a version of the state: a whole tree, or a patch on `base`."""
        return self._store("" if self.lease.run.thread is None else THREAD_VALUE, Value(dumps(tree), base))

    def _store(self, owner: str, value: Value) -> str:
        value_id = owner + self.new_id()
        self.commit.values[value_id] = value
        self.reads.add(value_id, value)
        return value_id

    def whole(self, flow: ValueExpr, path: Sequence[str]) -> Tree:
        """A flow as one value, for the node at `path`."""
        if flow[0] in ("lit", "ref") or (flow[0] == "pick" and flow[1][0] == "ref"):
            return self.reader.whole(flow)
        return self.call("A merge or concat function", path, lambda: self.reader.whole(flow))

    def call(self, label: str, path: Sequence[str], thunk: Callable[[], T]) -> T:
        """Run code that is or may call a user's. The thunk must change nothing: it may be abandoned."""
        node = show_path(path) or None
        try:
            return self.reads.call(thunk)
        except (StoreUnavailable, UnreadableRecord):
            raise
        except (Exception, SystemExit) as error:
            # One that extends only the root, such as a `ToolError`, would reach the client without its name.
            if isinstance(error, OrchestratorError) and known_class(error) is not OrchestratorError:
                if isinstance(error, InvalidInput) and node and not error.node:
                    error.args = (f"{label} at {node!r}: {error}",)
                error.node = error.node or node
                raise
            raise NodeFailed.wrap(error, f"{label} at {node!r}" if node else label, node=node) from error

    def finish(self) -> Commit:
        """The commit, with every record that this turn changed."""
        later = {tuple(move): move for move in self.later}
        self.head.agenda = [*self.agenda, *later.values()]
        self._records["head"] = self.head
        for name, record in self._records.items():
            text = None if record is None or record == _NO_PIPES else write(record)
            if name not in self._stored or text != self._stored[name]:
                self.commit.records[name] = text
        self.commit.start = list(self.starts.values())
        self.commit.summary = write(self.summary)
        self.commit.suspended = self.head.frozen
        return self.commit


_NO_PIPES = OpenStreams()
