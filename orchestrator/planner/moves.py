"""The agenda. A move runs users' code first and changes the checkpoint last, so a failed one can repeat."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..errors import OrchestratorError, StoreUnavailable, UnreadableRecord
from . import each, lifecycle, outcomes, pregel, provisional, scopes
from .checkpoint import Scope, parent_of
from .transition import GraphEvent, Transition


def _receive(transition: Transition, scope: Scope, slot: str, result: dict[str, Any]) -> None:
    (each if scope.kind == "each" else scopes).receive(transition, scope, slot, result)


_ON_A_SCOPE: dict[str, Callable[..., None]] = {
    "start": scopes.start,
    "receive": _receive,
    "close": pregel.close,
    "advance": scopes.advance,
    "unpack": each.unpack,
    "fill": each.fill,
    "forget_route": provisional.forget_route,
}
_ON_AN_ID: dict[str, Callable[..., None]] = {
    "begin": lifecycle.begin,
    "open_top": lifecycle.open_top,
    "item": each.start_item,
    "outcome": outcomes.settle,
    "succeed": lifecycle.succeed,
}


def make(transition: Transition, move: list[Any]) -> None:
    name, subject, *arguments = move
    if name in _ON_AN_ID:
        _ON_AN_ID[name](transition, subject, *arguments)
    elif scope := transition.scope(subject):  # A scope that is gone was abandoned.
        _ON_A_SCOPE[name](transition, scope, *arguments)


def drain(transition: Transition) -> None:
    """Make moves until there are none, or the run is over."""
    while transition.agenda and not transition.status.finished:
        move = transition.agenda.popleft()
        try:
            make(transition, move)
        except (StoreUnavailable, UnreadableRecord):
            raise
        except OrchestratorError as error:
            _contain(transition, move, error)
        transition.moves_made += 1
        if transition.moves_made >= _MOVES_PER_TURN:
            return


_MOVES_PER_TURN = 20_000
"""A loop of passthroughs never waits for a task, and must not keep a coordinator to itself."""


def _contain(transition: Transition, move: list[Any], error: OrchestratorError) -> None:
    """Fail the nearest item that collects errors, or else the run."""
    name, subject = move[:2]
    enclosing, scope_id = [], subject
    while scope_id:
        enclosing += [scope] if (scope := transition.scope(scope_id)) else []
        scope_id = parent_of(scope_id)
    if error.step is None and (nearest := enclosing[0] if enclosing else transition.scope("")):
        error.step = nearest.step
    collected = each.collect_failure(transition, subject, error)
    for scope in enclosing:
        if scope.kind != "each" and not (collected and transition.scope(scope.id)):
            transition.graph_events.append(GraphEvent("error", scope.path, error=error, scope=scope.id))
    if not collected:
        if name != "outcome":  # A failed task is kept by its record, which `retry()` starts again.
            transition.agenda.appendleft(move)
        lifecycle.fail(transition, error)
