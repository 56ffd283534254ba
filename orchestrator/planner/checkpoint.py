"""The records that make up a run's checkpoint. Each is read and written only when a move touches it.

Tasks and child scopes share one space of ids. The top scope is "". A node's id is its scope's id, then
"/STEP:KEY", with a STEP of 0 in a DAG. An item's id is the id of its `Each`, then "/INDEX".
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from ..protocol.expressions import ValueExpr


@dataclass
class Head:
    """Stored as "head"."""

    job: dict[str, Any] = field(default_factory=dict)
    shape: str = ""
    """Of the plan that last advanced the run."""
    begun: bool = False
    agenda: list[list[Any]] = field(default_factory=list)
    """Moves still to make. When a run fails, the move that failed stays first, for `retry()`."""
    live: int = 0
    """Tasks that will go on without a person. Provisional ones do not count."""
    questions: int = 0
    frozen: bool = False
    superseded: bool = False
    expires: float | None = None
    """Set once it has finished and let go of its thread, so that no later request moves it."""
    output: dict[str, ValueExpr] = field(default_factory=dict)
    """The strands that are bound to the output of a streaming run, by id."""


@dataclass
class Scope:
    """One execution of a graph or of an `Each`. Stored as "scope:ID"."""

    id: str = ""
    path: list[str] = field(default_factory=list)
    kind: str = "pregel"
    """Or "dag", or "each"."""
    domain: str = ""
    """The item that it is inside, or "". Streams never cross from one domain into another."""
    step: int = 0
    entry: str | None = None
    """The state that its parent gave it."""
    state: str | None = None
    layer: str | None = None
    """The layer of the state that its nodes see."""

    ready: dict[str, dict[str, ValueExpr | None]] = field(default_factory=dict)
    """Triggered nodes, with what each source sent."""
    running: dict[str, dict[str, Any]] = field(default_factory=dict)
    done: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Pregel: this step's results. DAG: every node that finished or was skipped."""
    base: str | None = None
    """DAG: the state before any node."""
    rewritten: bool = False
    """DAG: `done` has new versions of the state, which the next entry of the history must have too."""
    counted_from: int = 0
    """The step limit counts steps after this one."""
    stops: list[str] = field(default_factory=list)
    """Finished nodes whose `interrupt_after` is yet to fire."""
    passed: list[str] = field(default_factory=list)
    """Ready nodes whose `interrupt_before` has fired."""
    held: list[str] = field(default_factory=list)
    """The ids of the static interrupts that are open."""

    items: ValueExpr | None = None
    size: int = 0
    started: int = 0
    finished: int = 0
    failures: int = 0


@dataclass
class Result:
    """What a finished node or item gave. An item's is stored as "item:ID" until its `Each` is over."""

    output: ValueExpr | None = None
    seen: str | None = None
    state: str | None = None
    """`seen` as it left it. None if it changed nothing."""


@dataclass
class OpenStreams:
    """The streams of one domain that are not yet committed. Stored as "pipes:DOMAIN"."""

    open: dict[str, str] = field(default_factory=dict)
    """By task, the stream that it is producing."""
    early: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The specs of provisional tasks."""
    outcomes: dict[str, dict[str, Any]] = field(default_factory=dict)
    """How provisional tasks ended, held until they are confirmed."""
    attempts: dict[str, int] = field(default_factory=dict)
    """The attempts that were spent by provisional tasks which were then dropped."""


def parent_of(child_id: str) -> str:
    return child_id.rpartition("/")[0]


def slot_of(child_id: str) -> str:
    """A node's key, or an item's index."""
    tail = child_id.rpartition("/")[2]
    return tail.partition(":")[2] or tail


def node_id(scope: Scope, key: str) -> str:
    return f"{scope.id}/{0 if scope.kind == 'dag' else scope.step}:{key}"
