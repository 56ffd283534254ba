"""What a client gives back about runs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ..protocol.records import Status

EVENT_KINDS = (
    *(f"run_{verb}" for verb in ("started", "paused", "resumed", "succeeded", "failed", "cancelled")),
    *("node_started", "node_finished", "node_failed", "chunk", "progress"),
    *("attempt_retracted", "attempt_lost", "scope_started", "scope_finished", "work_dropped"),
    *("interrupt_opened", "interrupt_answered"),
)


@dataclass(frozen=True, slots=True)
class Event:
    """Something that happened in a run. Pass `cursor` to `events(after=)` to go on from here."""

    cursor: str
    kind: str
    time: float
    """Seconds since the epoch, on the store's clock."""
    node: str | None = None
    step: int | None = None
    attempt: int | None = None
    worker: str | None = None
    data: Any = None
    task: str | None = None
    """Tells the items of an `Each` apart."""
    stream: str | None = None
    """Shared by an attempt's chunks and by the `attempt_retracted` that makes them void."""


@dataclass(frozen=True, slots=True)
class Interrupt:
    """An open question."""

    id: str
    run_id: str
    node: str
    info: Any = None
    deadline: float | None = None
    """When the default answer applies, in seconds since the epoch."""
    refusal: str | None = None
    """Why the node refused the previous answer, if it did."""


@dataclass(frozen=True, slots=True)
class Checkpoint:
    """One step of a run's top graph. `run.state(step)` is the state after it."""

    step: int
    time: float
    nodes: list[str]
    """The nodes that ran."""
    next: list[str]
    """The nodes that they triggered."""


@dataclass(frozen=True, slots=True)
class RunSummary:
    id: str
    graph: str
    thread: str | None
    status: Status
    created: float
    updated: float
    step: int | None
    """None if the run's record cannot be read."""
