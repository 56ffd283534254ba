"""Carries out pending actions.

Each action runs users' code first and changes the checkpoint last. So an action that raises has changed
nothing, and can be repeated.
"""

from __future__ import annotations

from typing import assert_never

from ..errors import OrchestratorError, StoreUnavailable, UnreadableRecord
from ..protocol.actions import (
    Action,
    Advance,
    AdvanceEach,
    ApplyOutcome,
    BeginRun,
    DropConditionTask,
    EndStep,
    EnterTopGraph,
    ReadItems,
    Receive,
    StartItem,
    StartNode,
    Succeed,
)
from ..protocol.ids import TOP_SCOPE, ChildId, offloaded_task, parent_of
from . import each, lifecycle, outcomes, parking, pregel, provisional, scopes
from .offloading import NeedsWorker
from .transition import GraphEvent, Transition
from .workspace import Calls

_ACTIONS_PER_TRANSITION = 20_000
"""A loop of passthroughs never waits for a task, and must not keep a coordinator to itself."""


def perform(transition: Transition, action: Action) -> None:
    if type(action) is ApplyOutcome:
        outcomes.apply(transition, action)
    elif type(action) is StartItem:
        each.start_item(transition, action.subject)
    elif type(action) is BeginRun:
        lifecycle.begin(transition)
    elif type(action) is EnterTopGraph:
        lifecycle.enter_top_graph(transition, action.input)
    elif type(action) is Succeed:
        lifecycle.succeed(transition, action)
    elif (scope := transition.scope(action.subject)) is None:
        return  # The scope was abandoned after this action was pushed.
    elif type(action) is Receive:
        receive = each.receive if scope.kind == "each" else scopes.receive
        receive(transition, scope, action.name, action.result)
    elif type(action) is Advance:
        scopes.advance(transition, scope)
    elif type(action) is StartNode:
        scopes.start_node(transition, scope, action)
    elif type(action) is EndStep:
        pregel.end_step(transition, scope)
    elif type(action) is AdvanceEach:
        each.advance(transition, scope)
    elif type(action) is ReadItems:
        each.read_items(transition, scope)
    elif type(action) is DropConditionTask:
        provisional.drop_condition_task(transition, scope, action.task)
    else:
        assert_never(action)


def perform_pending(transition: Transition) -> None:
    """Carry out actions until there are none, or the run is over."""
    while transition.pending and not transition.status.finished:
        action = transition.pending.popleft()
        try:
            _perform_or_park(transition, action)
        except (StoreUnavailable, UnreadableRecord):
            raise
        except OrchestratorError as error:
            _handle_failure(transition, action, error)
        transition.actions_done += 1
        if transition.actions_done >= _ACTIONS_PER_TRANSITION:
            return


def _perform_or_park(transition: Transition, action: Action) -> None:
    if transition.reads.blobs is None:
        return perform(transition, action)
    if type(action) is Advance and parking.find(transition, offloaded_task(action.subject)):
        return  # The one that is parked will see all that this one would.
    unparked, transition.unparked = transition.unparked, None
    transition.calls = Calls(unparked.outcomes if unparked and unparked.action is action else {})
    try:
        perform(transition, action)
    except NeedsWorker as need:
        parking.park(transition, action, need)
    finally:
        transition.calls = None


def _handle_failure(transition: Transition, action: Action, error: OrchestratorError) -> None:
    """Fail the nearest item whose `Each` collects errors, or else the run."""
    enclosing = []
    child: ChildId = action.subject
    while child:
        enclosing += [scope] if (scope := transition.scope(child)) else []
        child = parent_of(child)
    if error.step is None and (nearest := enclosing[0] if enclosing else transition.scope(TOP_SCOPE)):
        error.step = nearest.step
    collected = each.collect_failure(transition, action.subject, error)
    for scope in enclosing:
        if scope.kind != "each" and not (collected and transition.scope(scope.id)):
            transition.graph_events.append(GraphEvent("error", scope.path, error=error, scope=scope.id))
    if not collected:
        # `retry()` repeats the action. For a failed task it needs none: it starts the task's record again.
        if not isinstance(action, ApplyOutcome):
            transition.pending.appendleft(action)
        lifecycle.fail(transition, error)
