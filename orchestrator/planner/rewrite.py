"""Changing the state under a run that is standing still: for `state=`, for a deploy, and for a fork."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any

from ..errors import InvalidInput, MergeConflict, UnreadableRecord
from ..graph.lookups import ROOT_LAYER, layer_types
from ..graph.plan import show_path
from ..protocol import expressions
from ..protocol.format import as_json, write
from ..protocol.messages import Request
from ..protocol.records import THREAD_VALUE, Submission, Value
from ..values.codec import Tree, dumps
from ..values.merge import Change, merge_changes, refuse_unknown_fields
from ..values.patches import Patch, apply, diff
from ..values.trees import TAG, digest, has_keys, same
from . import tasks
from .checkpoint import Result, Scope
from .transition import Transition

Rewrite = Callable[[Tree], Tree]


def replacing(transition: Transition, version: str | None, given: Tree) -> Rewrite:
    """The edit that turns this version's top state into `given`, for use on every live version."""
    plan = transition.plan
    if version is None or plan.state_type is None:
        raise InvalidInput(f"Graph {plan.name!r} has no state to replace.")
    refuse_unknown_fields(given, plan.state_type)
    new = transition.call("The state's validation", (), lambda: plan.codec.coerce(given, plan.state_type))
    old = transition.reads.tree(version)[ROOT_LAYER]
    return lambda tree: {**tree, ROOT_LAYER: _edited(old, new, tree[ROOT_LAYER])}


def _edited(old: Tree, new: Tree, own: Tree) -> Tree:
    """`own`, a scope's or a task's version of `old`, with the edit from `old` to `new`. The edit wins."""
    if same(old, new):
        return own
    if all(has_keys(tree) and tree.get(TAG) == old.get(TAG) for tree in (old, new, own)):
        merged = {key: item for key, item in own.items() if key in new or key not in old}
        for key, item in new.items():
            if key in old and key in own:
                merged[key] = _edited(old[key], item, own[key])
            elif key not in old or not same(old[key], item):
                merged[key] = item
        return {key: merged[key] for key in (*new, *merged) if key in merged}
    if type(old) is type(new) is type(own) is list and same(own[: len(old)], old):
        return [*new, *own[len(old) :]]
    return new


def rewrite_run(transition: Transition, rewrite: Rewrite, *, by_user: bool) -> None:
    """Rewrite the state of every scope and task. If `rewrite` raises, nothing has changed."""
    scopes, specs = transition.scopes(), transition.tasks()
    versions = [version for scope in scopes for version in _versions(scope, by_user)]
    versions += [spec.state for spec in specs if spec.state]
    finished = [each for each in _unmerged(transition, scopes) if each[2].get("state")] if by_user else []
    versions += [entry["seen"] for _, _, entry in finished]
    transition.reads.load(versions)
    patches = {
        old: diff(tree := transition.reads.tree(old), rewrite(tree)) for old in dict.fromkeys(versions)
    }
    results = [
        (entry, _replayed(transition, rewrite, scope, node, entry["seen"], entry["state"]))
        for scope, node, entry in finished
    ]
    renamed = {old: transition.put_state(patch, old) if patch else old for old, patch in patches.items()}
    if not any(patches.values()):
        return
    for entry, patch in results:
        entry["seen"] = renamed[entry["seen"]]
        entry["state"] = transition.put_state(patch, entry["seen"])
    for scope in scopes:
        _rebase(scope, renamed.__getitem__, by_user)
        scope.rewritten = scope.kind == "dag"
    for spec in specs:
        if spec.state and (spec.asking or by_user or not spec.id):
            spec.state = renamed[spec.state]
            tasks.amend(transition, spec)


def _unmerged(transition: Transition, scopes: list[Scope]) -> Iterator[tuple[Scope, str, dict[str, Any]]]:
    """The results of nodes and items that are finished, and wait for their siblings."""
    for scope in scopes:
        if scope.kind == "pregel":
            yield from ((scope, show_path([*scope.path, key]), entry) for key, entry in scope.done.items())
        for name in transition.fetch([f"item:{scope.id}/{index}" for index in range(scope.started)]):
            yield scope, show_path(scope.path), vars(transition.record(Result, name))


def _replayed(
    transition: Transition, rewrite: Rewrite, scope: Scope, node: str, seen: str, left: str
) -> Patch:
    """What a finished node did, as a patch on the edited state. A field's rule combines it with the edit."""
    old, done = transition.reads.tree(seen), transition.reads.patch(seen, left)
    edit = diff(old, new := rewrite(old))
    types = layer_types(transition.plan, scope.path)
    shared = {tuple(op[1][:2]) for op in edit} & {tuple(op[1][:2]) for op in done}
    for field in sorted(shared):
        changes = [
            Change(name, [op for op in patch if tuple(op[1][:2]) == field])
            for name, patch in (("the new state", edit), (node, done))
        ]
        with suppress(MergeConflict):  # Then the node's change goes on top of the edit.
            merge = partial(merge_changes, old, changes, types, transition.plan.codec)
            both = apply(old, transition.call("A merge rule", scope.path, merge))
            done = [op for op in done if op not in changes[1].patch]
            done += diff(apply(old, changes[0].patch), both)
    try:
        apply(new, done)
    except UnreadableRecord:
        raise InvalidInput(
            f"The new state removes a part that {node!r} has changed, in a step that is not over. "
            "Keep that part, or fork the run from an earlier step.",
            node=node,
        ) from None
    return done


def fork(transition: Transition, request: Request, scope: Scope) -> Submission:
    """A new run that starts from a past top scope, with its own copy of every value that it needs."""
    rewrite = replacing(transition, scope.state, request.state[0]) if request.state else None
    uid = digest(transition.job.uid, request.id)
    values: dict[str, Value] = {}

    @cache
    def copied(value_id: str, edited: bool = False) -> str:
        tree = transition.reads.tree(value_id)
        name = digest(uid, value_id.removeprefix(THREAD_VALUE), edited)
        values[name] = Value(dumps(rewrite(tree) if rewrite and edited else tree))
        return name

    _rebase(scope, lambda version: copied(version, True), True)
    for received in scope.ready.values():
        received.update(
            {source: flow and expressions.renamed(flow, copied) for source, flow in received.items()}
        )
    for entry in scope.done.values():
        if entry.get("output"):
            entry["output"] = expressions.renamed(entry["output"], copied)
    job = replace(transition.job, uid=uid, input=None, update=None, fork=as_json(scope))
    text = write(Request("submit", job=as_json(job)))
    return Submission(request.target, transition.lease.run.graph, uid, text, values)


def _entries(scope: Scope, by_user: bool) -> list[dict[str, Any]]:
    """The nodes whose versions change with the scope's. The others' patches will apply on the new ones.

    The state that a user edited had the patches of a DAG's finished nodes in it, so the edit goes over them.
    """
    return [*scope.running.values(), *(scope.done.values() if by_user and scope.kind == "dag" else ())]


def _versions(scope: Scope, by_user: bool) -> list[str]:
    of_nodes = [entry.get(name) for entry in _entries(scope, by_user) for name in ("seen", "state")]
    return [version for version in (scope.entry, scope.state, scope.base, *of_nodes) if version]


def _rebase(scope: Scope, renamed: Callable[[str], str], by_user: bool) -> None:
    scope.entry, scope.state, scope.base = (
        version and renamed(version) for version in (scope.entry, scope.state, scope.base)
    )
    for entry in _entries(scope, by_user):
        entry.update({name: renamed(entry[name]) for name in ("seen", "state") if entry.get(name)})
    for entry in scope.done.values():
        if "base" in entry:
            entry["base"] = scope.base
