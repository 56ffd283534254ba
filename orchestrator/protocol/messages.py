"""What clients, the planner and task runners say to each other through a store, and its stored form."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeVar

from ..errors import UnreadableRecord
from ..graph.plan import show_path
from ..values.codec import Tree, dumps, loads
from .expressions import ValueExpr

T = TypeVar("T")

INPUT_TASK = "/0:start"
"""The task that a client performs by feeding the run's input stream."""


@dataclass
class RunSpec:
    """What a run was submitted with."""

    uid: str = ""
    """Unlike a run id, never used again."""
    input: ValueExpr | None = None
    """None if the client feeds a stream."""
    stream: bool = False
    chunks_only: bool = False
    """Its caller reads chunks, so joining them is left to whoever does ask for the result."""
    options: Tree = None
    node_options: dict[str, Tree] = field(default_factory=dict)
    max_steps: int | None = None
    timeout: float | None = None
    update: Literal["merge", "replace"] | None = None
    """Run no node: the input is a change to the thread's state."""
    fork: dict[str, Any] | None = None
    """The top scope to start from."""
    trace: dict[str, str] = field(default_factory=dict)
    """Trace context, passed on to every task."""


@dataclass
class TaskSpec:
    """All that a worker needs to run one attempt of a task."""

    task: str = ""
    id: str = ""
    """Names this attempt: its stream, and the values that it stores. Empty between attempts."""
    uid: str = ""
    thread: str | None = None
    path: list[str] = field(default_factory=list)
    step: int = 0
    input: ValueExpr | None = None
    state: str | None = None
    layer: str | None = None
    on_state: bool = False
    stream: bool = False
    """The run streams, so this task's chunks are events."""
    chunky: bool = False
    """It logs chunks before it has finished."""
    opens: bool = False
    """Tell the planner when the stream opens, so that successors can start."""
    domain: str = ""
    group: str | None = None
    options: Tree = None
    trace: dict[str, str] = field(default_factory=dict)
    branch: int | None = None
    """Evaluate this stream condition of the node at `path`, and not the node."""
    provisional: bool = False
    stranded: bool = False
    """Provisional, and behind a task that may need its slot: it must not wait for confirmation."""
    attempt: int = 1
    failures: int = 0
    crashes: int = 0
    crashes_alone: int = 0
    handed_back: int = 0
    answers: list[Tree] = field(default_factory=list)
    carry: Tree = None
    saved: Tree = None
    asking: str | None = None
    """The id of the question that it waits on."""

    @property
    def alone(self) -> bool:
        """Suspected of killing its worker, so it runs in a process of its own."""
        return self.crashes >= 2


@dataclass
class Outcome:
    """A task's news. All kinds but "opened" end the attempt.

    "again" is `RetryTask`. A provisional task is "deferred" if it cannot go on until it is confirmed, and
    "starved" if a producer failed. "unknown" comes from a worker that lacks the node.
    """

    kind: Literal[
        "opened",
        "done",
        "failed",
        "again",
        "asked",
        "deferred",
        "starved",
        "unknown",
        "crashed",
        "lost",
        "evicted",
    ]
    output: ValueExpr | None = None
    state: str | None = None
    """The state as the task left it, if it changed anything."""
    error: dict[str, Any] | None = None
    retryable: bool = False
    delay: float = 0
    carry: Tree = None
    question: dict[str, Any] | None = None


@dataclass
class InterruptRecord:
    id: str = ""
    node: str = ""
    step: int = 0
    info: Tree = None
    task: str | None = None
    """None for `interrupt_before` and `interrupt_after`, which hold `scope` and take no answer."""
    scope: str = ""
    ordinal: int = 0
    schema: dict[str, Any] | None = None
    timeout: float | None = None
    deadline: float | None = None
    default: Tree = None
    saved: Tree = None
    refusal: str | None = None
    """Why the node refused the previous answer."""


@dataclass
class Request:
    """News that is not a task's: from a client, which gets a `Reply` under `id`, or from a timer."""

    kind: Literal[
        "submit", "resume", "pause", "cancel", "retry", "fork", "wake", "due", "expired", "evict", "timeout"
    ]
    id: str | None = None
    job: dict[str, Any] | None = None
    target: str = ""
    """The task, the question or the new run that it is about."""
    value: list[Tree] = field(default_factory=list)
    """An answer that names no question, if there is one."""
    answers: dict[str, Tree] = field(default_factory=dict)
    seen: list[str] = field(default_factory=list)
    """The questions that the client believes are open."""
    state: list[Tree] = field(default_factory=list)
    """A new state, if there is one."""
    step: int = 0
    seconds: float | None = None


@dataclass
class Reply:
    error: dict[str, Any] | None = None
    settled: list[str] = field(default_factory=list)


@dataclass
class Summary:
    """What a client needs to know about a run, without the graph's code."""

    step: int = 0
    state: str | None = None
    result: ValueExpr | None = None
    error: dict[str, Any] | None = None
    """Why the run failed or, if it succeeded, why its chunks do not join into one value."""
    void: list[str] = field(default_factory=list)
    """The strands that were once bound to the output and are no longer."""


@dataclass
class HistoryEntry:
    """One entry of a run's history."""

    step: int = 0
    time: float = 0
    nodes: list[str] = field(default_factory=list)
    state: str | None = None
    ready: dict[str, Any] = field(default_factory=dict)
    done: dict[str, Any] = field(default_factory=dict)
    """For a DAG, what this entry adds to the earlier ones."""


class EventRecord(NamedTuple):
    """One entry of a run's log. The kind "output" binds strands to the run's output, and is no event."""

    kind: str
    node: str | None = None
    step: int | None = None
    attempt: int | None = None
    task: str | None = None
    stream: str | None = None
    data: Tree = None

    def text(self) -> str:
        items = list(self)
        while items[-1] is None:
            items.pop()
        return dumps(items)

    @classmethod
    def read(cls, text: str) -> EventRecord:
        return cls.read_all([text])[0]

    @classmethod
    def read_all(cls, texts: Sequence[str]) -> list[EventRecord]:
        """Many entries in one call of the parser, which costs more to start than to run."""
        try:
            return [cls(*items) for items, _ in zip(loads(f"[{','.join(texts)}]"), texts, strict=True)]
        except (ValueError, TypeError) as error:
            raise UnreadableRecord(f"An entry of the run's log is damaged: {error}") from error


def attempt_event(kind: str, spec: TaskSpec, data: Tree = None) -> str:
    """A log entry about one attempt."""
    stream = spec.id if spec.stream else None
    return EventRecord(kind, show_path(spec.path), spec.step, spec.attempt, spec.task, stream, data).text()


def stream_start(stream: str) -> int | None:
    """A place in the log before all of a stream's chunks. None if they were never logged."""
    _, logged, seq = stream.partition("@")
    return int(seq) if logged else None
