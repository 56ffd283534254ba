"""Keeps an action aside while a worker makes a call for it. See `offloading`.

The rest of the run goes on meanwhile. A parked action belongs to the node, item or scope that it is about,
which has at most one, and is dropped with it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ..graph.plan import START
from ..protocol.actions import Action, Receive, StartNode
from ..protocol.checkpoint import Parked
from ..protocol.ids import TOP_SCOPE, ChildId, TaskId, item_id, offloaded_task, parent_of
from ..protocol.messages import Outcome, TaskSpec
from . import kept_preview, tasks
from .offloading import NeedsWorker
from .transition import Transition


def park(transition: Transition, action: Action, need: NeedsWorker) -> None:
    calls = transition.calls
    assert calls
    outcomes = calls.earlier | {key: outcome() for key, outcome in calls.made.items()}
    owner = _owner(transition, action)
    send(transition, offloaded_task(owner), Parked(action, need.key, outcomes), need)
    _preview_afresh(transition, action)


def send(
    transition: Transition, task: TaskId, parked: Parked, need: NeedsWorker, *, urgent: bool = False
) -> None:
    run, call = transition.lease.run, replace(need.call, seconds=transition.reads.deadline)
    transition.set_record(_name(task), parked)
    transition.head.parked += 1
    transition.head.live_tasks += 1
    spec = TaskSpec(task, uid=transition.run_spec.uid, thread=run.thread, path=[START], offloaded=call)
    tasks.dispatch(transition, spec, urgent=urgent)


def find(transition: Transition, task: TaskId) -> Parked | None:
    return transition.record(Parked, _name(task)) if transition.head.parked else None


def fetch(transition: Transition, owners: Sequence[ChildId]) -> None:
    """Read in one round trip what these may have parked."""
    if transition.head.parked:
        transition.fetch([_name(offloaded_task(owner)) for owner in owners])


def withdraw(transition: Transition, task: TaskId) -> Parked | None:
    """Forget the task and its parked action, if there is one."""
    if parked := find(transition, task):
        transition.set_record(_name(task), None)
        transition.head.parked -= 1
        transition.head.live_tasks -= 1
        tasks.remove(transition, task)
    return parked


def unpark(transition: Transition, task: TaskId, outcome: Outcome | None = None) -> None:
    """Have the task's action repeated next: with the outcome of its call, or else from nothing."""
    parked = withdraw(transition, task)
    assert parked
    if outcome:
        parked.outcomes[parked.awaited], transition.unparked = outcome, parked
    if parked.action:
        transition.pending.appendleft(parked.action)
        _preview_afresh(transition, parked.action)


def actions(transition: Transition) -> dict[TaskId, Action]:
    """All of the run's parked actions."""
    found = [spec.task for spec in transition.tasks() if spec.offloaded] if transition.head.parked else []
    transition.fetch([_name(task) for task in found])
    return {task: parked.action for task in found if (parked := find(transition, task)) and parked.action}


def _name(task: TaskId) -> str:
    return f"parked:{task}"


def _owner(transition: Transition, action: Action) -> ChildId:
    if not isinstance(action, StartNode | Receive):
        return action.subject
    scope = transition.scope(action.subject)
    assert scope
    name = action.key if isinstance(action, StartNode) else action.name
    return item_id(scope.id, name) if scope.kind == "each" else scope.child(name)


def _preview_afresh(transition: Transition, action: Action) -> None:
    """A provisional task that waits for this action must give up its slot, which the call may need."""
    if transition.stream:
        scope = transition.scope(action.subject) or transition.scope(parent_of(action.subject))
        domain = scope.domain if scope else TOP_SCOPE
        kept_preview.drop(transition.streams(domain))
        transition.dirty_domains[domain] = None
