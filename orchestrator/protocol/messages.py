"""What clients, the planner and task runners send each other through a store. `format` stores them."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

from ..values.codec import Tree, loads
from .expressions import ValueExpr
from .format import stored_as
from .ids import TOP_SCOPE, AttemptId, ChildId, InterruptId, ScopeId, TaskId, ValueId
from .scopes import Scope

ErrorJson = dict[str, Any]
"""An error, as `errors.error_to_json` writes it."""

UpdateKind = Literal["merge", "replace", "compact"]


@dataclass(frozen=True)
class RunSpec:
    """What a run was submitted with."""

    uid: str = ""
    """A random id of this run. Unlike a run id, which a user may choose, it is never used again."""
    input: ValueExpr | None = None
    """None if the client feeds a stream."""
    stream: bool = False
    chunks_only: bool = False
    """The caller reads chunks, so they are joined into a result only if some client asks for one."""
    options: Tree = None
    node_options: dict[str, Tree] = field(default_factory=dict)
    stored_options: ValueId | None = None
    """If the options are large, the value that holds `[options, node_options]` in place of those fields."""
    max_steps: int | None = None
    timeout: float | None = None
    update: UpdateKind | None = None
    """Set for `Thread.update`: no node runs, and the input is a change to the thread's state.

    "compact" is for `Thread.prune`: the state is stored whole, and unchanged."""
    fork: Scope | None = None
    """Set for a fork that has not begun: the top scope to start from."""
    trace: dict[str, str] = field(default_factory=dict)
    """The trace context, which is passed on to every task."""
    delay: float | None = None
    """Seconds from the submission to the run's start."""
    start: float | None = None
    """The same as a time since the epoch."""
    supersedes: bool = False
    """The run is a delayed turn, and joins its thread with `if_busy="cancel"`."""
    dismisses: bool = False
    """The same for `if_busy="dismiss"`."""
    follows: bool = False
    """The run was started by `then=`, so its input is a `RunSummary` as plain JSON."""
    saved: ValueId | None = None
    """Set for a fork of failed items: the value that lists its tables of saved results."""
    by: str | None = None
    """Who submitted the run, as the client states it."""


WaitKind = Literal["question", "sleep", "signal"]


@dataclass
class WaitPoint:
    """Describes a call at which a task waits, so that a later attempt can give it its own answer.

    `execution.answers` has the rules.
    """

    key: str | None = None
    question_digest: str = ""
    code: str = ""
    """The fingerprint of the node's code. It is empty if the call has a key, and so is `place`."""
    place: str = ""
    """The fingerprint of that code and of the place in it from which the call was made."""
    source: str = ""
    """A digest of the app's source."""
    wording: str = ""
    """A digest of the question without its timestamps and ids."""
    position: int = 0
    """How many calls the attempt had made from that place before this one."""
    question: ValueExpr | None = None
    """The question itself, if the call has a key. The planner adds it along with the answer."""
    expired: bool = False
    """The deadline passed, so the answer is the call's default."""
    kind: WaitKind = "question"
    """A signal's name is the `key`."""
    signal: ValueExpr | None = None
    """The signal that the call was given. It is kept here, since an answer would have to be inline."""
    deadline: float | None = None
    """When the wait for that signal would have ended."""


@dataclass
class InterruptRecord:
    """An open interrupt. A task that sleeps or waits for a signal is described in the same way."""

    id: InterruptId = InterruptId("")
    node: str = ""
    step: int = 0
    info: Tree = None
    task: TaskId | None = None
    """None for `interrupt_before` and `interrupt_after`, which hold up `scope` and take no answer."""
    scope: ScopeId = TOP_SCOPE
    ordinal: int = 0
    """The index that the answer will have in `TaskSpec.answers`."""
    point: WaitPoint | None = None
    schema: dict[str, Any] | None = None
    """The JSON schema of the answer's type."""
    schema_by_name: dict[str, Any] | None = None
    """The same with the fields' names in place of their aliases, if that makes a difference."""
    secrets: list[str] | None = field(default_factory=list)
    """The `secret_keys` of the answer's type. Format 1 did not store them."""
    timeout: float | None = None
    deadline: float | None = None
    default: Tree = None
    saved: Tree = None
    refusal: str | None = None
    """Why the node refused the previous answer."""


@dataclass(frozen=True)
class OffloadedCall:
    """A call that the planner leaves to a worker, because it needs a blob. See `planner.offloading`."""

    function: str = ""
    arguments: dict[str, Tree] = field(default_factory=dict)
    stream: bool = False
    """The run streams."""
    seconds: float | None = None
    """The coordinator's deadline for users' code."""


@dataclass
class TaskSpec:
    """All that a worker needs to run one attempt of a task."""

    task: TaskId = TaskId(ChildId(""))
    attempt_id: AttemptId | None = stored_as("id", None)
    """None between attempts."""
    uid: str = ""
    """The run's `RunSpec.uid`."""
    thread: str | None = None
    path: list[str] = field(default_factory=list)
    step: int = 0
    input: ValueExpr | None = None
    state: ValueId | None = None
    layer: str | None = None
    on_state: bool = False
    """The node belongs to a StateGraph, so it takes the state and gives the state."""
    stream: bool = False
    """The run streams, so this task's chunks are events."""
    logs_chunks: bool = stored_as("chunky", False)
    """The node is a generator in a run that streams, so it logs chunks before it has finished."""
    reports_open: bool = stored_as("opens", False)
    """The worker tells the planner when the stream opens, so that the node's successors can start."""
    domain: ScopeId = TOP_SCOPE
    """The `Scope.domain` of the task's scope."""
    group: str | None = None
    """See `TaskStart.group`."""
    options: Tree = None
    stored_options: ValueId | None = None
    """See `RunSpec.stored_options`."""
    log_start: int = 0
    """For a provisional task, a position in the log before all the chunks that it will read."""
    trace: dict[str, str] = field(default_factory=dict)
    branch: int | None = None
    """If set, the task evaluates this branch condition of the node at `path`, and not the node."""
    offloaded: OffloadedCall | None = None
    """If set, the task makes this call, and runs no node."""
    provisional: bool = False
    """The task was started on a stream that is not committed yet. See `planner.pipelining`."""
    must_not_wait: bool = stored_as("stranded", False)
    """The task is provisional, and must not wait to be confirmed: an earlier task may need its slot."""
    only_looks_up: bool = False
    """The attempt takes none of the node's limits, so it is "deferred" unless the cache has the result."""
    attempt: int = 1
    extra_starts: int = 0
    """How many of the attempts so far were due only to pipelining or a lookup. `ctx.attempt` omits them."""
    failures: int = 0
    """How many of the attempts that `Retry` allows are spent."""
    crashes: int = 0
    crashes_alone: int = 0
    """The crashes that happened in a subprocess which ran nothing else."""
    handed_back: int = 0
    """How often a worker has returned the task, because it lacks the node or is of an older release."""
    answers: list[Tree] = field(default_factory=list)
    """The answers to the task's interrupts and other waits, in the order in which those began."""
    points: list[WaitPoint | None] = field(default_factory=list)
    """The call that each of `answers` belongs to. It is None, or absent, if format 1 asked the question."""
    stored_answers: ValueId | None = None
    """If there are many answers, the value that holds them in place of those two. See `protocol.answers`."""
    carry: Tree = None
    """What the last attempt gave to `RetryTask`, which this one reads as `ctx.carry`."""
    saved: Tree = None
    """What the last attempt gave to `ctx.interrupt(save=)`, which this one reads as `ctx.saved`."""
    recorded: list[ValueId] = field(default_factory=list)
    """Records of `ctx.once` with users' classes, one for each set of classes. New code must read them."""
    interrupt: InterruptId | None = stored_as("asking", None)
    """The open interrupt that the task waits for."""
    wait: InterruptRecord | None = None
    """The sleep or the signal that the task waits for."""
    tenant: str | None = None
    labels: dict[str, str] = field(default_factory=dict)
    tick: float | None = None
    """These three are the run's `Attributes`."""

    @property
    def blamed_path(self) -> list[str]:
        """The node that the task runs, or that its offloaded call is about."""
        return (self.offloaded and self.offloaded.arguments["path"]) or self.path

    @property
    def alone(self) -> bool:
        """Whether the task is suspected of killing its worker, and so runs in a subprocess."""
        return self.crashes >= 2


OutcomeKind = Literal[
    "opened",  # The task's stream has begun. Only this kind does not end the attempt.
    "done",
    "failed",
    "again",  # The node raised `RetryTask`.
    "asked",  # The node stopped at `ctx.interrupt`, `ctx.sleep` or `ctx.receive`.
    "deferred",  # The task is provisional and must first be confirmed, or its lookup has missed.
    "starved",  # The task is provisional, and the producer of its input failed.
    "unknown",  # The worker lacks the node, or cannot read the task.
    "crashed",  # The task's own subprocess died.
    "lost",  # The task's lease ran out.
    "evicted",  # The attempt was stopped from outside, as by `pause(seconds)`.
]


@dataclass
class Outcome:
    """What a worker, or the store, reports about an attempt."""

    kind: OutcomeKind
    output: ValueExpr | None = None
    state: ValueId | None = None
    """The version of the state that the task left, or None if it changed nothing."""
    error: ErrorJson | None = None
    retryable: bool = False
    delay: float = 0
    carry: Tree = None
    interrupt: InterruptRecord | None = stored_as("question", None)
    recorded: list[ValueId] = field(default_factory=list)
    """See `TaskSpec.recorded`."""
    log_start: int = 0
    """For a stream that has opened, a position in the log just before its chunks."""
    unread_signals: list[int] = field(default_factory=list)
    """The ordinals of the signals that the task was given, and that its last attempt did not receive."""


@dataclass
class Request:
    """An inbox message from a client, which gets a `Reply` under `id`, or from a timer, which has no id."""

    kind: Literal[
        "submit",
        "resume",
        "pause",
        "cancel",
        "retry",
        "fork",
        "signal",
        "wake",
        "start",
        "deliver",
        "due",
        "expired",
        "evict",
        "timeout",
        "cancelled",  # A client has cancelled the run in the store. It has no id either.
    ]
    id: str | None = None
    spec: RunSpec | None = stored_as("job", None)
    target: str = ""
    """The id of the task, the interrupt or the new run that the request is about, or a signal's name."""
    value: list[Tree] = field(default_factory=list)
    """A signal, or an answer that names no interrupt. There is one item or none, since None is a value."""
    answers: dict[str, Tree] = field(default_factory=dict)
    seen: list[str] = field(default_factory=list)
    """The ids of the interrupts that the client believes are open."""
    state: list[Tree] = field(default_factory=list)
    """A new state. The list has one item or none."""
    step: int = 0
    seconds: float | None = None
    by: str | None = None
    """Who makes the request, as the client states it."""
    signal_id: str | None = None
    failed: bool = False
    """The fork is of the failed items, and has no `step`."""


@dataclass
class Reply:
    error: ErrorJson | None = None
    settled: list[InterruptId] = field(default_factory=list)


@dataclass(frozen=True)
class Waiting:
    """Something other than a person's answer that a run is waiting for."""

    kind: Literal["delay", "sleep", "signal"] = "delay"
    """Whether it is the `delay` of `submit`, a call of `ctx.sleep` or a call of `ctx.receive`."""
    node: str | None = None
    """The path of the node that waits."""
    name: str | None = None
    """The name of the signal."""
    until: float | None = None
    """When the wait ends at the latest, in seconds since the epoch. None if it has no timeout."""


@dataclass
class ItemCounts:
    """Over all of a run's `Each` scopes."""

    total: int = 0
    succeeded: int = 0
    failed: int = 0
    unapplied: int = 0
    """In a run that has ended, the items that succeeded too late for their `Each` to receive the result."""
    fork_step: int | None = None
    """The last step that the top graph had finished at the first failure."""


@dataclass
class Summary:
    """What a client needs to know about a run, without the graph's code."""

    step: int = 0
    state: ValueId | None = None
    result: ValueExpr | None = None
    error: ErrorJson | None = None
    """Why the run failed or, if it succeeded, why its chunks do not join into one value."""
    void: list[str] = field(default_factory=list)
    """The names that `Head.output` once had, and whose chunks were retracted."""
    waiting: list[Waiting] = field(default_factory=list)
    """The oldest few of the run's waits."""
    announced: bool = False
    """The run's `then` and `webhook` have been started for its latest ending."""
    items: ItemCounts | None = None


def request_id_of(text: str) -> str | None:
    """The id under which a stored request wants its reply. It is found even in a newer format."""
    try:
        request_id = loads(text).get("id")
    except (ValueError, AttributeError):
        return None
    return request_id if isinstance(request_id, str) else None
