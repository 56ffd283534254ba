"""Changing the state under a run that is standing still: for `state=`, for a deploy, and for a fork."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cache

from ..errors import InvalidInput
from ..store.records import THREAD_VALUE, Submission, Value
from ..values.codec import Tree, dumps
from ..values.patches import apply, diff
from . import flows, history, tasks
from .checkpoint import Scope
from .messages import ROOT_LAYER, Request, as_json, digest, write
from .turn import Turn

Rewrite = Callable[[Tree], Tree]


def replacing(turn: Turn, version: str | None, given: Tree) -> Rewrite:
    """The edit that turns this version's top state into `given`, for use on every live version."""
    plan = turn.plan
    if version is None or plan.state_type is None:
        raise InvalidInput(f"Graph {plan.name!r} has no state to replace.")
    new = turn.call("The state's validation", (), lambda: plan.codec.coerce(given, plan.state_type))
    patch = diff({ROOT_LAYER: turn.world.tree(version)[ROOT_LAYER]}, {ROOT_LAYER: new})

    def rewrite(tree: Tree) -> Tree:
        try:
            return apply(tree, patch)
        except (LookupError, TypeError, AttributeError) as error:
            raise InvalidInput("The new state changes a part that an unfinished node has removed.") from error

    return rewrite


def rewrite_run(turn: Turn, rewrite: Rewrite, *, collapse: bool) -> None:
    """Rewrite the state of every scope and task. If `rewrite` raises, nothing has changed."""
    scopes, specs = turn.scopes(), turn.tasks()
    versions = [version for scope in scopes for version in _versions(scope)]
    versions += [spec.state for spec in specs if spec.state]
    turn.world.load(versions)
    patches = {old: diff(tree := turn.world.tree(old), rewrite(tree)) for old in dict.fromkeys(versions)}
    renamed = {old: turn.put_state(patch, old) if patch else old for old, patch in patches.items()}
    if not any(patches.values()):
        return
    for scope in scopes:
        _rebase(scope, renamed.__getitem__, collapse)
    for spec in specs:
        if spec.state and (spec.asking or collapse or not spec.id):
            spec.state = renamed[spec.state]
            tasks.amend(turn, spec)


def fork(turn: Turn, request: Request) -> Submission:
    """A new run that starts from a step of this one, with its own copy of every value that it needs."""
    scope = history.top_scope_at(turn, request.step)
    scope.layer = None if scope.state is None else ROOT_LAYER
    rewrite = replacing(turn, scope.state, request.state[0]) if request.state else None
    uid = digest(turn.job.uid, request.id)
    values: dict[str, Value] = {}

    @cache
    def copied(value_id: str, edited: bool = False) -> str:
        tree = turn.world.tree(value_id)
        name = digest(uid, value_id.removeprefix(THREAD_VALUE), edited)
        values[name] = Value(dumps(rewrite(tree) if rewrite and edited else tree))
        return name

    _rebase(scope, lambda version: copied(version, True), collapse=rewrite is not None)
    for received in scope.ready.values():
        received.update({source: flow and flows.renamed(flow, copied) for source, flow in received.items()})
    for entry in scope.done.values():
        entry.update({name: copied(entry[name], True) for name in ("seen", "state") if entry.get(name)})
        if entry.get("output"):
            entry["output"] = flows.renamed(entry["output"], copied)
    job = replace(turn.job, uid=uid, input=None, update=None, fork=as_json(scope))
    text = write(Request("submit", job=as_json(job)))
    return Submission(request.target, turn.lease.run.graph, uid, text, values)


def _versions(scope: Scope) -> list[str]:
    seen = [entry.get("seen") for entry in scope.running.values()]
    return [version for version in (scope.entry, scope.state, scope.base, *seen) if version]


def _rebase(scope: Scope, renamed: Callable[[str], str], collapse: bool) -> None:
    """Finished nodes keep their own versions: their patches will be applied on the new ones."""
    if scope.kind == "dag" and collapse:
        # The user edited the state with every finished node's patch in it, so all start from that.
        scope.base = scope.state
        for entry in (*scope.done.values(), *scope.running.values()):
            entry.pop("saw", None)
        for entry in scope.done.values():
            entry.pop("state", None)
            entry.pop("seen", None)
    scope.entry, scope.state, scope.base = (
        version and renamed(version) for version in (scope.entry, scope.state, scope.base)
    )
    for entry in scope.running.values():
        if entry.get("seen"):
            entry["seen"] = renamed(entry["seen"])
    for entry in scope.done.values():
        if "base" in entry:
            entry["base"] = scope.base
