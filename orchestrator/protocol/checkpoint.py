"""The records of a checkpoint that are about the run as a whole. `scopes` has the others.

A transition reads and writes only the records that it touches.
"""

from __future__ import annotations

from collections.abc import MutableMapping
from dataclasses import dataclass, field

from .actions import Action
from .expressions import ValueExpr
from .format import stored_as
from .ids import TOP_SCOPE, AttemptId, ChildId, ScopeId, TaskId
from .messages import Outcome, RunSpec, TaskSpec
from .scopes import Result


@dataclass
class Stranding:
    """The deployed code cannot advance the run."""

    reason: str = ""
    since: float = 0
    until: float | None = None
    """When the finding lapses. None if it holds until a coordinator's graph fits the run."""


@dataclass
class Head:
    """Stored as "head"."""

    spec: RunSpec = stored_as("job", RunSpec())
    shape: str = ""
    """The `Plan.shape` of the code that last advanced the run."""
    begun: bool = False
    """False while the run is queued on its thread."""
    pending: list[Action] = stored_as("agenda", [])
    """The actions that the next transition starts with."""
    live_tasks: int = stored_as("live", 0)
    """How many tasks will go on without a person. Provisional tasks do not count."""
    open_interrupts: int = stored_as("questions", 0)
    suspended: bool = stored_as("frozen", False)
    """A `pause()` is in force."""
    superseded: bool = False
    """A later turn of the thread was submitted with `if_busy="cancel"`."""
    expires: float | None = None
    """When the finished run is forgotten. It is set once, so that a later request does not extend it."""
    output: dict[str, ValueExpr] = field(default_factory=dict)
    """The single-source expressions whose chunks are the output of a streaming run, each under a name."""
    has_large_output: bool = False
    stranding: Stranding | None = None
    starts: float | None = None
    """When the run's delay ends, for as long as it has not."""
    kept_signals: int = 0
    """How many signals are in the run's mailbox."""
    dismissed: bool = False
    """A later turn of the thread was submitted with `if_busy="dismiss"`, so questions get their defaults."""
    parked: int = 0
    """How many `Parked` records the run has."""


@dataclass
class Parked:
    """An action that waits for a worker to make an offloaded call. Stored as "parked:TASK"."""

    action: Action | None = None
    """None if it is the run's adoption by a deploy that waits."""
    awaited: str = ""
    """The key of that call."""
    outcomes: dict[str, Outcome] = field(default_factory=dict)
    """By key, those of the calls that the action has made so far."""
    requests: list[str] = field(default_factory=list)
    """The clients' requests that cannot be answered before the adoption."""


@dataclass
class LargeOutput:
    """`Head.output`, if it is too large for a record that every transition reads. Stored as "output"."""

    parts: dict[str, ValueExpr] = field(default_factory=dict)


@dataclass
class StreamTables:
    """The tables of `OpenStreams`. Some entries of large ones are stored as "pipes-bucket:NUMBER:DOMAIN"."""

    producing: MutableMapping[TaskId, AttemptId] = stored_as("open", {})
    """For each task that is producing a stream, the attempt that does it."""
    log_starts: MutableMapping[AttemptId, int] = field(default_factory=dict)
    """The `Outcome.log_start` of the streams in `producing`."""
    provisional: MutableMapping[TaskId, TaskSpec] = stored_as("early", {})
    outcomes: MutableMapping[TaskId, Outcome] = field(default_factory=dict)
    """How provisional tasks ended. An outcome is applied once its task is confirmed."""
    spent_attempts: MutableMapping[TaskId, int] = stored_as("attempts", {})
    """For each provisional task that was discarded, its attempts so far, so that numbering goes on."""
    counts: MutableMapping[str, int] = field(default_factory=dict)
    """With buckets: how many provisional tasks have each attempt id, and how many are inside each scope."""
    copies: MutableMapping[ScopeId, int] = field(default_factory=dict)
    """The scopes of which the kept preview has a copy, each with its number of buckets."""
    blocked: MutableMapping[ChildId, Action] = field(default_factory=dict)
    """The actions that the kept preview could not carry out, by the call of users' code that each awaits."""


@dataclass
class OpenStreams(StreamTables):
    """The uncommitted streams of one domain, and the tasks that read them. Stored as "pipes:DOMAIN".

    The fields below are set only while the domain has many.
    """

    id: ScopeId = TOP_SCOPE
    buckets: int = 0
    spilled: dict[str, int] = field(default_factory=dict)
    kept_for: str | None = None
    """If the last preview was kept and still holds, the `Plan.shape` under which it was made."""
    news: dict[ChildId, Result | None] = field(default_factory=dict)
    """What the kept preview has yet to play."""


@dataclass
class RecordCopy:
    """A scope or one of its buckets, as the kept preview has it. Stored as "preview:NAME"."""

    text: str = ""
