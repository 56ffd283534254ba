"""What goes into and comes out of a store. Fields called `text`, `spec` or `summary` are opaque to it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal, NamedTuple

from .attributes import NO_ATTRIBUTES, Attributes

THREAD_VALUE = "~"
"""A value whose id starts with this belongs to the run's thread, and outlives the run."""

DEFAULT_RETENTION_SECONDS = 7 * 24 * 3600
"""How long a finished run is kept, unless the settings say otherwise."""

DEFAULT_BLOB_THRESHOLD = 256 * 2**10
DEFAULT_BLOB_GRACE_SECONDS = 24 * 3600.0

MAX_LEASE_MESSAGES = 500
"""The most inbox messages that one lease carries."""

QUIET_LEASES = 0.2
"""A quiet report wakes a run that has had no commit for this part of a lease."""

TAKEOVER_SEQ = 2**30
"""A report numbered from here on may follow a gap: it comes from a process that took over another's claim."""


class Status(StrEnum):
    PENDING = "pending"
    RUNNING = "running"
    PAUSED = "paused"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"

    @property
    def finished(self) -> bool:
        return self in ("succeeded", "failed", "cancelled")


class Value(NamedTuple):
    """An immutable value. One with a `base` is a patch on the value of that id."""

    text: str
    base: str | None = None


class LogEntry(NamedTuple):
    """One entry of a run's log. `seq` counts from 1 without gaps; `time` is the store's, in seconds."""

    seq: int
    time: float
    worker: str | None
    text: str


Joining = Literal["enqueue", "cancel", "dismiss"]
"""The values of `if_busy` with which a turn always gets a place on its thread."""


@dataclass(frozen=True, slots=True)
class Submission:
    run_id: str
    graph: str
    digest: str
    """Tells a repeat of this submission from another use of its run id."""
    text: str
    """The run's first inbox message."""
    values: Mapping[str, Value] = field(default_factory=dict)
    thread: str | None = None
    if_busy: Literal["enqueue", "reject", "cancel", "dismiss"] | None = None
    """None queues behind a running turn and rejects behind a paused one."""
    attributes: Attributes = NO_ATTRIBUTES
    delayed: bool = False
    """The run takes no place on its thread until a commit has `join_thread`."""


class Outgoing(NamedTuple):
    """A run that a write creates in the same atomic step. If its id is taken, it is left out."""

    submission: Submission
    request_id: str | None = None
    refusal: str | None = None
    """If the run is left out, this replaces the commit's reply to the request."""


class Admission(NamedTuple):
    verdict: Literal["created", "repeated", "conflict", "unknown_graph", "busy"]
    busy_run: str | None = None


@dataclass(frozen=True, slots=True)
class RunRecord:
    id: str
    graph: str
    thread: str | None
    status: Status
    created: float
    updated: float
    version: int
    """0 until the first commit."""
    summary: str | None
    log_length: int
    stranded: str | None = None
    """Why the deployed code cannot advance the run, if a coordinator has found that it cannot."""
    attributes: Attributes = NO_ATTRIBUTES


class StrandedRuns(NamedTuple):
    """Runs of one graph that no live process can advance."""

    graph: str
    total: int
    reasons: Mapping[str, str]
    """Some of those runs, each with its reason."""


@dataclass(frozen=True, slots=True)
class ThreadRecord:
    space: str
    """See `tenants.space_of`."""
    id: str
    state: str | None
    """The id of the value that is the thread's state."""
    turn: str | None
    """The run that holds the thread."""
    queued: Sequence[str]
    last_turn: str | None
    """The run that most recently came to hold the thread."""
    updated: float


class LimitSpec(NamedTuple):
    """At most `concurrency` tasks running, and at most `rate` claims in any `per` seconds."""

    name: str
    concurrency: int | None
    rate: int | None
    per: float


@dataclass(frozen=True, slots=True)
class TaskStart:
    """Creates a task as waiting, or replaces one and fences off its earlier claim."""

    id: str
    spec: str
    queue: str | None
    """None is for a task that a client performs: it is claimable at once and is never dispatched."""
    node: Sequence[str]
    step: int
    started: str | None
    """The log entry that claiming the task appends."""
    group: str | None = None
    """Tasks whose results are needed together. Of their `quiet` reports, only the last wakes the run.

    See also `QUIET_LEASES`."""
    urgent: bool = False
    """Dispatched at once, whatever the window holds, and ahead of the queue's backlog."""
    limits: Sequence[LimitSpec] = ()


TaskState = Literal["waiting", "sent", "running", "done"]


@dataclass(frozen=True, slots=True)
class TaskRecord:
    id: str
    spec: str
    queue: str | None
    state: TaskState
    worker: str | None
    limit: str | None = None
    """The name of the limit that the task is waiting for."""


@dataclass(frozen=True, slots=True)
class Dispatch:
    """A hint for a worker that a task can be claimed. It carries ids only."""

    run_id: str
    task_id: str
    graph: str
    node: Sequence[str]
    step: int
    queue: str
    sent_at: float
    """On the store's clock."""
    urgent: bool = False
    priority: int = 0


MAX_TOTALS = 1000
"""A graph's totals take no new counter once they have this many. A run's options can name any model."""


class Charge(NamedTuple):
    """An addition to a run's counters."""

    id: str
    """A charge counts once for each id."""
    amounts: Mapping[str, int]
    ceilings: Mapping[str, int] = {}
    """The charge is refused if any of these counters has reached its ceiling."""


class Claim(NamedTuple):
    """One attempt's right to write. The claimer makes up the token, which is unique."""

    run_id: str
    task_id: str
    token: str


class Report(NamedTuple):
    """One write of an attempt: the arguments of `TaskStore.report`."""

    claim: Claim
    seq: int
    log: Sequence[str]
    values: Mapping[str, Value] | None
    message: str | None
    final: bool
    quiet: bool


MessageKind = Literal["text", "lost", "evicted", "admitted", "superseded", "dismissed"]


@dataclass(frozen=True, slots=True)
class InboxMessage:
    """Something that happened to a run, for the planner.

    `text` came from `submit`, `post`, `report` or a timer. The store itself makes the other kinds:
    "lost" (a lease ran out), "evicted" (see `Commit.evict`), "admitted" (the run now holds its thread),
    and "superseded" and "dismissed" (a later turn has joined it with `if_busy` "cancel" or "dismiss").
    """

    kind: MessageKind
    text: str = ""
    spec: str | None = None
    """For a message about a task, the task's spec as it is now."""
    token: str | None = None
    """For a message about a task, its claim. None if a client's task was never claimed."""


@dataclass(frozen=True, slots=True)
class Lease:
    """A coordinator's right to advance one run, with what was true when the lease was taken."""

    run: RunRecord
    token: str
    now: float
    messages: Sequence[InboxMessage]
    consumed: int
    """How many of the run's inbox messages a commit clears, counting stale ones that were left out."""
    records: Mapping[str, str]
    """Those of `HOT_RECORDS` that exist."""
    running: int
    """Tasks that are claimed and not yet reported."""
    thread: ThreadRecord | None = None
    connection_epoch: int = 0
    """`Store.connection_epoch` when the lease was taken."""
    suspect: bool = False
    """The run may be what ended an earlier lease's process: that lease ran out, or left a note."""
    notes: Sequence[str] = ()
    """What earlier leases have left with `Scheduler.note` since the run's last commit, oldest first."""
    values: Mapping[str, Value] = field(default_factory=dict)
    """Stored values that the planner is likely to read next. A store hands them over to save a round trip."""


HOT_RECORDS = ("head", "scope:")
"""The checkpoint records that every transition needs, and so come with the lease."""


class Timer(NamedTuple):
    delay: float
    text: str


@dataclass(slots=True)
class Commit:
    """One atomic change to a run. In a mapping, None deletes."""

    status: Status
    """Becoming finished halts the run: every unreported task is fenced off and left as "done", timers are
    dropped, and the run leaves `interrupted_runs`. Inbox messages that are not yet consumed stay."""
    summary: str | None = None
    """None keeps the current one."""
    records: dict[str, str | None] = field(default_factory=dict)
    values: dict[str, Value] = field(default_factory=dict)
    drop: list[str] = field(default_factory=list)
    """Tasks to delete, fencing off their claims. Applied before `start`."""
    start: list[TaskStart] = field(default_factory=list)
    amend: dict[str, str] = field(default_factory=dict)
    """New specs for tasks, which keep their state and claim. Applied after `start`.

    A claim that a worker of an older release may hold is evicted, since that worker cannot read the spec."""
    log: list[str] = field(default_factory=list)
    history: list[str] = field(default_factory=list)
    interrupts: dict[str, str | None] = field(default_factory=dict)
    timers: dict[str, Timer | None] = field(default_factory=dict)
    replies: dict[str, str] = field(default_factory=dict)
    suspended: bool = False
    """While the latest commit says so, nothing is dispatched, a claim puts its task back to waiting and is
    refused, and every report wakes the run."""
    evict: bool = False
    """End every running task's claim, with an inbox message of the kind "evicted"."""
    again: bool = False
    """Put the run back in the inbox even if nothing else woke it."""
    thread_state: str | None = None
    """The thread's new state. Ignored unless the run holds the thread."""
    hold_thread: bool | None = None
    """False lets go of the thread and admits the next turn. True takes it back for a retry, and the commit
    is refused unless the thread is free and this run was its last turn."""
    join_thread: Joining | None = None
    """Gives a run that was `Submission.delayed` its place on its thread, with this for `if_busy`."""
    outbox: list[Outgoing] = field(default_factory=list)
    retention: float | None = None
    """Seconds until the run and all that names it are gone. None keeps it, and cancels an earlier expiry."""
    stranded: str | None = None
    """The run's new `RunRecord.stranded`. None clears it."""


class Cancellation(NamedTuple):
    """What a client writes to a run that it cancels without a coordinator."""

    summary: str
    entry: str
    """For the log."""
    message: str
    """The inbox message that has a coordinator do the rest."""
    retention: float | None


class Sweep(NamedTuple):
    next_due: float | None
    """Seconds until anything may need a sweep, give or take a tenth of a lease."""
    stale_queues: Sequence[str]
    """Queues that have a task which is overdue for a claim."""
    lost: int = 0
    """How many task leases ran out."""
    schedules_due: bool = False


class Entry(NamedTuple):
    """A text in a table, which belongs to no run."""

    text: str
    expires: float | None = None


class ScheduleRecord(NamedTuple):
    id: str
    """The schedule's name, scoped by its tenant."""
    version: str
    """The writer makes it up, and never uses it again."""
    text: str
    due: float | None
    """When the schedule next needs a coordinator."""


@dataclass(frozen=True, slots=True)
class Member:
    """A live process."""

    id: str
    role: Literal["coordinator", "worker"]
    graphs: Sequence[str]
    queues: Sequence[str] = ()
    slots: int = 0
    trouble: str | None = None
    """Why a worker has fewer slots than it was given, in a sentence for the operator."""
    schedules: Sequence[str] = ()
    """The digests of the schedules that a coordinator's app declares."""
    webhook_prefixes: Sequence[str] = ()
