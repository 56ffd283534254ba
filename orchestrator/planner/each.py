"""`Each`: a child for every item. Its scope holds only counts, so an item costs the same at any width."""

from __future__ import annotations

from typing import Any

from ..errors import InvalidBranch, InvalidInput, LimitExceeded, NodeFailed, OrchestratorError
from ..graph.each import Failure
from ..graph.plan import EachBody, show_path
from ..limits import MAX_FAN_OUT
from ..protocol import expressions
from ..values.codec import Tree
from . import scopes, state
from .checkpoint import Result, Scope, parent_of, slot_of
from .transition import NeedsCommit, Transition

ITEMS_PER_TURN = 500
"""A commit is one Redis script, during which Redis serves nobody else."""


def unpack(transition: Transition, scope: Scope) -> None:
    """The move that reads the list."""
    assert scope.items
    if transition.preview:
        raise NeedsCommit
    name, items = show_path(scope.path), transition.whole(scope.items, scope.path)
    if isinstance(items, dict) and items.get("$") == ":tuple":
        items, scope.items = items["v"], ["lit", None]
    if not isinstance(items, list):
        kind = type(transition.plan.codec.decode(items)).__name__
        raise InvalidInput(f"Each {name!r} needs a list, and got {kind}.", node=name)
    if len(items) > MAX_FAN_OUT:
        raise LimitExceeded(
            f"Each {name!r} got {len(items):,} items, and takes at most {MAX_FAN_OUT:,}. Batch them.",
            node=name,
        )
    if scope.items[0] != "ref":
        scope.items = transition.put(items)
    scope.size = len(items)
    transition.log("scope_started", {"items": scope.size}, name, scope.step)
    transition.push("fill", scope.id)


def fill(transition: Transition, scope: Scope) -> None:
    """The move that starts as many items as may run, or joins the results once all are in."""
    if scope.finished == scope.size:
        _join(transition, scope)
        return
    limit = min(scope.size, scope.finished + (_fanout(transition, scope).max_concurrency or scope.size))
    while scope.started < limit:
        if transition.items_started >= ITEMS_PER_TURN:
            transition.later.append(["fill", scope.id])
            return
        transition.push("item", f"{scope.id}/{scope.started}")
        transition.items_started += 1
        scope.started += 1


def start_item(transition: Transition, item: str) -> None:
    """The move that starts one item."""
    scope = transition.scope(parent_of(item))
    if scope is not None and scope.items:
        tree = transition.whole(scope.items, scope.path)[int(slot_of(item))]
        path = [*scope.path, _route(transition, scope, tree)]
        scopes.start_child(transition, scope, item, path, transition.put(tree), scope.state, scope.step)


def receive(transition: Transition, scope: Scope, index: str, fields: dict[str, Any]) -> None:
    if not transition.preview:
        transition.keep(f"item:{scope.id}/{index}", Result(**fields))
        scope.finished += 1
        transition.push("fill", scope.id)


def collect_failure(transition: Transition, inside: str, error: OrchestratorError) -> bool:
    """Make a failure the result of the nearest enclosing item whose `Each` collects errors."""
    item = inside
    while item:
        scope = transition.scope(parent_of(item))
        if scope and scope.kind == "each":
            fanout = _fanout(transition, scope)
            if fanout.collect_errors and (
                fanout.max_failures is None or scope.failures < fanout.max_failures
            ):
                raised = isinstance(error, NodeFailed) and error.type
                kind, message = (
                    (raised, vars(error)["message"]) if raised else (type(error).__name__, str(error))
                )
                failure = transition.plan.codec.encode(Failure(int(slot_of(item)), kind, message))
                scopes.abandon(transition, item)
                scope.failures += 1
                scopes.deliver(transition, item, Result(transition.put(failure)))
                return True
        item = parent_of(item)
    return False


def _fanout(transition: Transition, scope: Scope) -> EachBody:
    body = transition.node(scope.path).body
    assert isinstance(body, EachBody)
    return body


def _route(transition: Transition, scope: Scope, item: Tree) -> str:
    fanout = _fanout(transition, scope)
    route = fanout.route
    if route is None:
        return next(iter(fanout.routes))

    def run() -> Any:
        extra = [state.decoded(transition, scope, scope.state)] if route.takes_state else []
        return transition.reads.settle(route.fn(state.admitted(transition, route, item), *extra))

    key, name = transition.call("The route", scope.path, run), show_path(scope.path)
    if not isinstance(key, str) or key not in fanout.routes:
        raise InvalidBranch(
            f"The route of {name!r} chose {key!r:.80}, "
            f"but its nodes are {', '.join(map(repr, fanout.routes))}.",
            node=name,
        )
    return next(known for known in fanout.routes if known == key)


def _join(transition: Transition, scope: Scope) -> None:
    names = [f"item:{scope.id}/{index}" for index in range(scope.size)]
    transition.fetch(names)
    results = [transition.record(Result, name) or Result() for name in names]
    outputs = [result.output or ["lit", None] for result in results]
    transition.reads.load([value_id for flow in outputs for value_id in expressions.stored(flow)])
    joined = transition.put([transition.whole(flow, scope.path) for flow in outputs])
    edits = [
        state.Edit(f"{scope.path[-1] or 'item'}[{index}]", result.seen, result.state)
        for index, result in enumerate(results)
        if result.seen and result.state
    ]
    version = state.merged(transition, scope, scope.state, edits)
    for name in (*names, f"scope:{scope.id}"):
        transition.keep(name, None)
    transition.log("scope_finished", {"items": scope.size}, show_path(scope.path), scope.step)
    scopes.deliver(
        transition, scope.id, Result(joined, scope.entry, None if version == scope.entry else version)
    )
