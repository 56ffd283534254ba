"""All that a store in this process knows: sheets, which hold tables of immutable rows.

The file store writes rows by position and tables by name, so read file/formats.py before changing either.
"""

from __future__ import annotations

from collections import OrderedDict
from typing import ClassVar, NamedTuple

from ...protocol.records import (
    LimitSpec,
    LogEntry,
    Member,
    MessageKind,
    RunRecord,
    Status,
    TaskState,
    ThreadRecord,
    Value,
)

ONLY = ""
"""The key in a table of one row."""


class Head(NamedTuple):
    digest: str
    updated: float
    status: Status = Status.PENDING
    version: int = 0
    summary: str | None = None
    frozen: bool = False
    cleared: int = 0
    """How much news was ever cleared, and so the key of the oldest that is left."""
    expires: float | None = None


class Inbox(NamedTuple):
    """A run that is woken, leased or both. It is on offer unless `until` holds it back."""

    woken: bool
    until: float | None = None
    token: str | None = None
    owner: str | None = None


class Task(NamedTuple):
    spec: str
    queue: str | None
    node: tuple[str, ...]
    step: int
    started: str | None
    group: str | None
    urgent: bool
    quotas: tuple[LimitSpec, ...]
    born: int
    """The version of the run that started it, which tells it from a task that it replaced."""
    state: TaskState = "waiting"
    parked: str | None = None
    """The quota that it is waiting for."""
    sent_at: float = 0.0
    resends: int = 0
    until: float = 0.0
    """When it is overdue, if sent, or lost, if running."""
    owner: str | None = None
    """The store object that sent or claimed it."""
    token: str | None = None
    """Kept by a final report, so that a repeat is recognised, and erased by fencing."""
    worker: str | None = None
    counted: bool = False
    """Whether its claim uses its quotas."""
    reports: int = 0


class Note(NamedTuple):
    """News as it is stored."""

    kind: MessageKind
    text: str = ""
    task: str | None = None
    born: int = 0
    token: str | None = None


class Alarm(NamedTuple):
    due: float
    text: str


class Turns(NamedTuple):
    updated: float
    state: str | None = None
    turn: str | None = None
    last_turn: str | None = None
    queued: tuple[str, ...] = ()


class Use(NamedTuple):
    """A claim that still counts against a rate."""

    quota: str
    until: float


class Listing(NamedTuple):
    member: Member
    until: float


class Run:
    TABLES: ClassVar = (
        *("heads", "tasks", "inbox", "timers", "questions", "news"),
        *("values", "records", "log", "history", "requests", "replies"),
    )

    def __init__(self, id: str, graph: str, thread: str | None, created: float) -> None:
        self.id = id
        self.graph = graph
        self.thread = thread
        self.created = created
        """Also tells the run from a deleted one that had the same id."""

        self.heads: dict[str, Head] = {}
        self.tasks: dict[str, Task] = {}
        self.inbox: dict[str, Inbox] = {}
        self.timers: dict[str, Alarm] = {}
        self.questions: dict[str, str] = {}
        self.news: dict[int, Note] = {}
        self.values: dict[str, Value] = {}
        self.records: dict[str, str] = {}
        self.log: dict[int, LogEntry] = {}
        self.history: dict[int, str] = {}
        self.requests: dict[str, bool] = {}
        self.replies: dict[str, str] = {}

        # Indexes of `tasks`. A dict without values is a set whose order does not depend on hashing.
        self.ready: dict[str | None, OrderedDict[str, None]] = {}
        """Tasks that wait for a queue's window. Those under None go out whatever the windows hold."""
        self.sent: dict[str, int] = {}
        self.running: dict[str, None] = {}
        self.unreported: dict[str | None, dict[str, None]] = {}
        """By group."""

    @property
    def head(self) -> Head:
        return self.heads[ONLY]

    def record(self) -> RunRecord:
        _, updated, status, version, summary, *_ = self.head
        return RunRecord(
            self.id, self.graph, self.thread, status, self.created, updated, version, summary, len(self.log)
        )


class Thread:
    TABLES: ClassVar = ("turns", "values")

    def __init__(self, graph: str, id: str) -> None:
        self.graph = graph
        self.id = id
        self.turns: dict[str, Turns] = {}
        self.values: dict[str, Value] = {}

    @property
    def head(self) -> Turns:
        return self.turns[ONLY]

    def record(self) -> ThreadRecord:
        head = self.head
        return ThreadRecord(
            self.graph, self.id, head.state, head.turn, list(head.queued), head.last_turn, head.updated
        )


class Fleet:
    TABLES: ClassVar = ("graphs", "members", "uses")

    def __init__(self) -> None:
        self.graphs: dict[str, bool] = {}
        self.members: dict[str, Listing] = {}
        self.uses: dict[str, Use] = {}


Sheet = Run | Thread | Fleet
