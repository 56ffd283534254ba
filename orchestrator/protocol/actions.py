"""Actions: the planner's units of work. `planner.perform` says which function carries out each.

Actions are data, and not calls, because a checkpoint stores those that are pending. When an action fails the
run, it stays first among them, so that `retry()` repeats it. The first field of each is the id of the scope,
task or item that the action is about.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar, final

from .expressions import ValueExpr
from .ids import AttemptId, ChildId, ScopeId, TaskId, ValueId
from .messages import Outcome
from .scopes import Result


@final
@dataclass(slots=True)
class BeginRun:
    """The first action of every run."""

    TAG: ClassVar = "begin"
    subject: ScopeId


@final
@dataclass(slots=True)
class EnterTopGraph:
    """Validate an input that a client fed as a stream, make the first state from it, and enter the graph."""

    TAG: ClassVar = "open_top"
    subject: ScopeId
    input: ValueExpr


@final
@dataclass(slots=True)
class Advance:
    """Look at what is ready in a graph, and end the graph, pause it or launch nodes."""

    TAG: ClassVar = "advance"
    subject: ScopeId


@final
@dataclass(slots=True)
class StartNode:
    """Start one node of a graph, as a task or as a scope."""

    TAG: ClassVar = "start"
    subject: ScopeId
    key: str
    input: ValueExpr
    state: ValueId | None
    step: int


@final
@dataclass(slots=True)
class ApplyOutcome:
    """Act on what an attempt has reported."""

    TAG: ClassVar = "outcome"
    subject: TaskId
    attempt_id: AttemptId | None
    """None if the attempt was provisional, and was retracted before its task was confirmed."""
    outcome: Outcome


@final
@dataclass(slots=True)
class Receive:
    """Hand a scope the result of one of its nodes or items."""

    TAG: ClassVar = "receive"
    subject: ScopeId
    name: str
    """The node's key, or the item's index."""
    result: Result


@final
@dataclass(slots=True)
class EndStep:
    """Merge the results of a Pregel step, and follow the edges and branches."""

    TAG: ClassVar = "close"
    subject: ScopeId


@final
@dataclass(slots=True)
class ReadItems:
    """Read the list that an `Each` was given."""

    TAG: ClassVar = "unpack"
    subject: ScopeId


@final
@dataclass(slots=True)
class AdvanceEach:
    """Start as many items as may run, or join the results once all are in."""

    TAG: ClassVar = "fill"
    subject: ScopeId


@final
@dataclass(slots=True)
class StartItem:
    """Start one item of an `Each`."""

    TAG: ClassVar = "item"
    subject: ChildId


@final
@dataclass(slots=True)
class DropConditionTask:
    """Remove the provisional task that evaluated a branch condition on a stream."""

    TAG: ClassVar = "forget_route"
    subject: ScopeId
    task: TaskId


@final
@dataclass(slots=True)
class Succeed:
    """The last action of a run."""

    TAG: ClassVar = "succeed"
    subject: ScopeId
    output: ValueExpr
    state: ValueId | None
    step: int = 0


Action = (
    BeginRun
    | EnterTopGraph
    | Advance
    | StartNode
    | ApplyOutcome
    | Receive
    | EndStep
    | ReadItems
    | AdvanceEach
    | StartItem
    | DropConditionTask
    | Succeed
)
