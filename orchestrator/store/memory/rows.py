"""All that a store in this process knows: entities, such as runs and threads, and their rows.

The file store writes rows by position and tables by name, so read file/formats.py before changing either.
"""

from __future__ import annotations

from collections import OrderedDict, deque
from typing import ClassVar, NamedTuple

from ...protocol.attributes import Attributes, read_attributes
from ...protocol.records import (
    Entry,
    LimitSpec,
    LogEntry,
    Member,
    MessageKind,
    RunRecord,
    ScheduleRecord,
    Status,
    TaskState,
    ThreadRecord,
    Value,
)
from ...protocol.tenants import space_of

ONLY = ""
"""The key in a table of one row."""


class RunRow(NamedTuple):
    """The part of a run's record that changes."""

    digest: str
    updated: float
    status: Status = Status.PENDING
    version: int = 0
    summary: str | None = None
    suspended: bool = False
    cleared: int = 0
    """How many inbox messages were ever cleared, and so the key of the oldest that is left."""
    expires: float | None = None
    stranded: str | None = None
    notes: tuple[tuple[str, str], ...] = ()
    """The token and the text of each lease that has left a note since the last commit."""


class InboxRow(NamedTuple):
    """A run that is woken, leased or both. It is on offer unless `until` holds it back."""

    woken: bool
    """Whether the run was woken since its last lease began, and so must be offered again after a commit."""
    until: float | None = None
    token: str | None = None
    owner: str | None = None


class TaskRow(NamedTuple):
    spec: str
    queue: str | None
    node: tuple[str, ...]
    step: int
    started: str | None
    group: str | None
    urgent: bool
    limits: tuple[LimitSpec, ...]
    started_version: int
    """The run's version when the task was started. Tells the task from an earlier one of the same id."""
    state: TaskState = "waiting"
    parked: str | None = None
    """The name of the limit that the task is waiting for."""
    sent_at: float = 0.0
    resends: int = 0
    until: float = 0.0
    """When the task is overdue, if sent, or lost, if running. If waiting, when a kept place is given up."""
    owner: str | None = None
    """The store object that sent or claimed the task."""
    token: str | None = None
    """Kept by a final report, so that a repeat is recognised, and erased by fencing."""
    worker: str | None = None
    counted: bool = False
    """Whether the claim counts against the task's limits or, before a claim, a place is kept for the task."""
    reports: int = 0


class MessageRow(NamedTuple):
    """An inbox message as it is stored. `task`, `started_version` and `token` name its attempt, if any."""

    kind: MessageKind
    text: str = ""
    task: str | None = None
    started_version: int = 0
    token: str | None = None


class TimerRow(NamedTuple):
    due: float
    text: str


class ThreadRow(NamedTuple):
    updated: float
    state: str | None = None
    turn: str | None = None
    last_turn: str | None = None
    queued: tuple[str, ...] = ()
    undismissed: int | None = None
    """How many turns have joined since the last that dismissed, itself included."""


class RateUseRow(NamedTuple):
    """A claim that still counts against a rate."""

    limit: str
    until: float


class MemberRow(NamedTuple):
    """A live process, and until when it is listed."""

    member: Member
    until: float


class RunEntity:
    """Each table is an attribute under its stored name: `news` has inbox messages, `questions` interrupts."""

    TABLES: ClassVar = (
        *("heads", "submitted", "tasks", "inbox", "timers", "questions", "news"),
        *("values", "records", "log", "history", "requests", "replies", "counters", "charges"),
    )

    def __init__(self, id: str, graph: str, thread: str | None, created: float) -> None:
        self.id = id
        self.graph = graph
        self.space = space_of(id, graph)
        self.thread = thread
        self.created = created
        """Also tells the run from a deleted one that had the same id."""

        self.heads: dict[str, RunRow] = {}
        self.submitted: dict[str, str] = {}
        """The text of the run's `Attributes`, if it has any."""
        self.tasks: dict[str, TaskRow] = {}
        self.inbox: dict[str, InboxRow] = {}
        self.timers: dict[str, TimerRow] = {}
        self.questions: dict[str, str] = {}
        self.news: dict[int, MessageRow] = {}
        self.values: dict[str, Value] = {}
        self.records: dict[str, str] = {}
        self.log: dict[int, LogEntry] = {}
        self.history: dict[int, str] = {}
        self.requests: dict[str, bool] = {}
        self.replies: dict[str, str] = {}
        self.counters: dict[str, int] = {}
        self.charges: dict[str, bool] = {}

        # Indexes of `tasks`. A dict without values is a set whose order does not depend on hashing.
        self.ready: dict[str | None, OrderedDict[str, None]] = {}
        """Tasks that wait for a queue's window. Those under None go out whatever the windows hold."""
        self.sent: dict[str, int] = {}
        self.running: dict[str, None] = {}
        self.unreported: dict[str | None, dict[str, None]] = {}
        """Tasks that have not reported, by group."""
        self.lease_tokens: deque[str] = deque(maxlen=64)
        """The latest leases since the last commit. A lease that ran out or was released may still commit."""

    @property
    def head(self) -> RunRow:
        return self.heads[ONLY]

    @property
    def attributes(self) -> Attributes:
        return read_attributes(self.submitted.get(ONLY))

    def record(self) -> RunRecord:
        _, updated, status, version, summary, *_ = self.head
        facts = status, self.created, updated, version, summary, len(self.log), self.head.stranded
        return RunRecord(self.id, self.graph, self.thread, *facts, self.attributes)


class ThreadEntity:
    TABLES: ClassVar = ("turns", "values")

    def __init__(self, space: str, id: str) -> None:
        self.space = space
        self.id = id
        self.turns: dict[str, ThreadRow] = {}
        self.values: dict[str, Value] = {}

    @property
    def head(self) -> ThreadRow:
        return self.turns[ONLY]

    def record(self) -> ThreadRecord:
        head = self.head
        return ThreadRecord(
            self.space, self.id, head.state, head.turn, list(head.queued), head.last_turn, head.updated
        )


class ScheduleEntity:
    TABLES: ClassVar = ("schedule",)

    def __init__(self, id: str) -> None:
        self.id = id
        self.schedule: dict[str, ScheduleRecord] = {}


class TableEntity:
    """One of the store's `Tables`."""

    TABLES: ClassVar = ("entries",)

    def __init__(self, id: str) -> None:
        self.id = id
        self.entries: dict[str, Entry] = {}
        self.keys: list[str] = []
        """In order."""


class FleetEntity:
    TABLES: ClassVar = ("graphs", "members", "uses")

    def __init__(self) -> None:
        self.graphs: dict[str, bool] = {}
        self.members: dict[str, MemberRow] = {}
        self.uses: dict[str, RateUseRow] = {}


Entity = RunEntity | ThreadEntity | ScheduleEntity | TableEntity | FleetEntity
