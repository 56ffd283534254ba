"""Keeps the counts of a run's items, which are in its summary."""

from __future__ import annotations

from ..protocol.actions import ApplyOutcome, Receive
from ..protocol.ids import ChildId, item_id, parent_of
from ..protocol.messages import ItemCounts
from ..protocol.scopes import Result, Scope
from .transition import Transition


def counts(transition: Transition, scope: Scope) -> ItemCounts:
    """The run's counts, which from now on include this `Each`."""
    items = transition.summary.items = transition.summary.items or ItemCounts()
    if not scope.counted:
        scope.counted = True
        items.total += scope.size
        items.succeeded += scope.finished - scope.failures
        items.failed += scope.failures
    return items


def count_unapplied(transition: Transition) -> None:
    if transition.summary.items:
        transition.summary.items.unapplied = len(unapplied(transition)) if transition.status.finished else 0


def unapplied(transition: Transition) -> dict[ChildId, Result]:
    """The results of items that are still among the pending actions, where a run that has ended has them."""

    def is_item(child: ChildId) -> bool:
        return (scope := transition.scope(parent_of(child))) is not None and scope.kind == "each"

    found = {
        item: action.result
        for action in transition.pending
        if isinstance(action, Receive) and is_item(item := item_id(action.subject, action.name))
    }
    done = {
        action.subject: action
        for action in transition.pending
        if isinstance(action, ApplyOutcome) and action.outcome.kind == "done" and is_item(action.subject)
    }
    for spec in transition.tasks(list(done)):
        if not spec.offloaded and spec.attempt_id == (action := done[spec.task]).attempt_id:
            found[spec.task] = Result(action.outcome.output, spec.state, action.outcome.state)
    return found
