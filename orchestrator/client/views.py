"""What a client gives back about runs and schedules."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

from ..protocol.summaries import ErrorInfo
from ..protocol.tenants import scoped

EVENT_KINDS = (
    *(f"run_{verb}" for verb in ("started", "paused", "resumed", "succeeded", "failed", "cancelled")),
    *("node_started", "node_finished", "node_failed", "chunk", "progress"),
    *("attempt_retracted", "attempt_lost", "scope_started", "scope_finished", "work_dropped"),
    *("interrupt_opened", "interrupt_answered", "answer_unread"),
    *("wait_started", "wait_ended", "signal_sent", "signal_refused", "signals_unread", "requested"),
)


@dataclass(frozen=True, slots=True)
class Event:
    """Something that happened in a run."""

    cursor: str
    """The event's position in the log. Pass it to `events(after=)` to go on from here."""
    kind: str
    """What happened, such as `node_started` or `chunk`."""
    time: float
    """When it happened, in seconds since the epoch, on the store's clock."""
    node: str | None = None
    """The path of the node, or None if the event is about the whole run."""
    step: int | None = None
    """The number of the step, in the node's own graph."""
    attempt: int | None = None
    """The number of the attempt, from 1."""
    worker: str | None = None
    """The name of the worker that logged the event, if a worker did."""
    data: Any = None
    """The details, which depend on the kind. For a `chunk`, this is the chunk."""
    task: str | None = None
    """The id of the task, which tells the items of an `Each` apart."""
    stream: str | None = None
    """An id that an attempt's chunks share with the `attempt_retracted` event that makes them void."""


@dataclass(frozen=True, slots=True)
class Interrupt:
    """A point at which a run waits for a person."""

    id: str
    """The id under which `resume(answers=)` takes the answer."""
    run_id: str
    """The id of the run that waits."""
    node: str
    """The path of the node that asked, or that has the breakpoint."""
    info: Any = None
    """The question, as the node passed it to `ctx.interrupt`."""
    deadline: float | None = None
    """When the default answer applies, in seconds since the epoch."""
    refusal: str | None = None
    """Why the node refused the previous answer, if it did."""
    graph: str | None = field(default=None, repr=False, compare=False)
    """The name of the run's graph. It is None in an agent's `interrupt` event, as `answer_schema` is."""
    answer_schema: dict[str, Any] | None = field(default=None, repr=False, compare=False)
    """The JSON schema of the answer's `type`, or None if any answer will do."""

    @property
    def cursor(self) -> str:
        """Pass it to `client.interrupts(after=)` for the next page."""
        return f"{self.run_id}/{self.id}"


@dataclass(frozen=True, slots=True)
class Checkpoint:
    """One step of a run's top graph. `run.state(step)` is the state after it."""

    step: int
    """The number of the step."""
    time: float
    """When the step finished, in seconds since the epoch."""
    nodes: list[str]
    """The keys of the nodes that ran."""
    next: list[str]
    """The keys of the nodes that they triggered."""


@dataclass(frozen=True, slots=True)
class FailedItem:
    """An item whose failure an `Each` has collected."""

    number: int
    """Its place among the run's failures, from 1. Pass it to `failures(after=)` for the next page."""
    node: str
    """The path of the `Each`."""
    index: int
    """The item's index in its list."""
    outer_indexes: list[int]
    """The index of each item that the `Each` is inside, the outermost first."""
    item: Any
    """The item itself."""
    error: ErrorInfo
    """What was raised and at which node, with the traceback."""


@dataclass(frozen=True, slots=True)
class ScheduleSummary:
    """The main facts about a schedule. Times are seconds since the epoch."""

    name: str
    tenant: str | None
    graph: str
    cron: str | None
    zone: str
    every: float | None
    overlap: str
    missed: str
    declared: bool
    """Whether it comes from an app's code, and not from `put_schedule`."""
    status: Literal["active", "paused", "undeclared"]
    """It is `undeclared`, and does not tick, while no live coordinator has the code that declared it."""
    next: float | None
    """Its next tick, if it is active."""
    queued: int
    """How many ticks wait for the previous run to end."""
    last_run: str | None
    """The id of its latest run."""
    last_tick: float | None
    """When that run was due."""
    last_skipped: float | None
    """The latest tick that started no run, because it overlapped or was missed."""

    @property
    def cursor(self) -> str:
        """Pass it to `client.schedules(after=)` for the next page."""
        return scoped(self.tenant, self.name)
