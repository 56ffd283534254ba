"""Changing the state under a run that is standing still: for `state=`, for a deploy, and for a fork.

Several versions of the state are in use at once, by scopes, by waiting tasks and by results that are not
merged yet. The same rewrite is applied to each.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from ..errors import InvalidInput
from ..graph.lookups import ROOT_LAYER
from ..graph.plan import show_path
from ..protocol import expressions
from ..protocol.actions import Receive, StartNode
from ..protocol.format import write
from ..protocol.ids import ValueId
from ..protocol.messages import Request
from ..protocol.records import THREAD_VALUE, Submission, Value
from ..protocol.scopes import NodeRecord, Result, Scope
from ..protocol.tenants import space_of
from ..values.blobs import BlobNeeded, Blobs, pack
from ..values.codec import Tree
from ..values.merge import refuse_unknown_fields
from ..values.patches import Patch, diff
from ..values.trees import TAG, digest, has_keys, same
from . import each, parking, saved_results, state, tasks
from .transition import Transition
from .workspace import Workspace

Rewrite = Callable[[Tree], Tree]


class _Unmerged(NamedTuple):
    """A finished node or item that changed the state, and whose result waits for its siblings."""

    scope: Scope
    node: str
    result: Result
    before: ValueId
    after: ValueId


def replacing(transition: Transition, version: ValueId | None, given: Tree) -> Rewrite:
    """The rewrite that turns this version's top state into `given`, and makes the same edit to any other."""
    plan = transition.plan
    if version is None or plan.state_type is None:
        raise InvalidInput(f"Graph {plan.name!r} has no state to replace.")
    refuse_unknown_fields(given, plan.state_type)
    new = transition.call("The state's validation", (), lambda: plan.codec.coerce(given, plan.state_type))
    old = transition.reads.tree(version)[ROOT_LAYER]
    return lambda tree: {**tree, ROOT_LAYER: _three_way_merge(old, new, tree[ROOT_LAYER])}


def _three_way_merge(old: Tree, new: Tree, own: Tree) -> Tree:
    """Combine two changes of `old`: the user's, giving `new`, and a scope's or a task's, giving `own`.

    Where both changed the same thing the user wins, but items that `own` appended to a list are kept.
    """
    if same(old, new):
        return own
    if all(has_keys(tree) and tree.get(TAG) == old.get(TAG) for tree in (old, new, own)):
        merged = {key: item for key, item in own.items() if key in new or key not in old}
        for key, item in new.items():
            if key in old and key in own:
                merged[key] = _three_way_merge(old[key], item, own[key])
            elif key not in old or not same(old[key], item):
                merged[key] = item
        return {key: merged[key] for key in (*new, *merged) if key in merged}
    if type(old) is type(new) is type(own) is list and same(own[: len(old)], old):
        return [*new, *own[len(old) :]]
    return new


def rewrite_run(transition: Transition, rewrite: Rewrite) -> None:
    """Make a user's rewrite of the state of every scope and task. If it raises, nothing has changed."""
    unmerged = list(_unmerged(transition, transition.scopes()))
    versions = [*versions_in_use(transition, by_user=True), *(finished.before for finished in unmerged)]
    patches = patches_of(transition, versions, rewrite)
    replays = [_replayed(transition, rewrite, finished) for finished in unmerged]
    if renamed := put_patches(transition, patches):
        for finished, patch in zip(unmerged, replays, strict=True):
            finished.result.state_before = before = renamed[finished.before]
            finished.result.state_after = transition.put_state(patch, before)
        rename_run(transition, renamed, by_user=True)


def versions_in_use(transition: Transition, *, by_user: bool) -> list[ValueId]:
    versions = [version for scope in transition.scopes() for version in _versions(scope, by_user)]
    versions += [spec.state for spec in transition.tasks() if spec.state]
    for action in parking.actions(transition).values():
        given = action.state if isinstance(action, StartNode) else None
        given = action.result.state_before if isinstance(action, Receive) else given
        versions += [given] if given else []
    return list(dict.fromkeys(versions))


def patches_of(space: Workspace, versions: list[ValueId], rewrite: Rewrite) -> dict[ValueId, Patch]:
    space.reads.load(versions)
    return {old: diff(tree := space.reads.tree(old), rewrite(tree)) for old in dict.fromkeys(versions)}


def put_patches(space: Workspace, patches: dict[ValueId, Patch]) -> dict[ValueId, ValueId]:
    """The new version for each old one. Empty if none has changed."""
    renamed = {old: space.put_state(patch, old) if patch else old for old, patch in patches.items()}
    return renamed if any(patches.values()) else {}


def rename_run(transition: Transition, renamed: dict[ValueId, ValueId], *, by_user: bool) -> None:
    """Replace the `versions_in_use`."""
    for task, action in parking.actions(transition).items():
        if isinstance(action, StartNode) and action.state:
            action.state = renamed[action.state]
        elif isinstance(action, Receive) and not action.result.state_after and action.result.state_before:
            action.result.state_before = renamed[action.result.state_before]
        parking.unpark(transition, task)  # What a worker makes of the old state is of no use.
    scopes, specs = transition.scopes(), transition.tasks()
    for scope in scopes:
        _rename_versions(scope, renamed.__getitem__, by_user)
        if scope.kind == "dag":
            scope.rewritten, scope.epoch = True, scope.epoch + 1
        elif scope.matches:
            scope.rewritten = True
    for spec in specs:
        if spec.state and (spec.interrupt or by_user or not spec.attempt_id):
            spec.state = renamed[spec.state]
            # The `node_started` event of an attempt that is still in its queue names the state.
            (tasks.dispatch if spec.attempt_id and not spec.provisional else tasks.amend)(transition, spec)


def _unmerged(transition: Transition, scopes: list[Scope]) -> Iterator[_Unmerged]:
    parked = [action for action in parking.actions(transition).values() if isinstance(action, Receive)]
    for scope in scopes:
        results: list[tuple[list[str], Result | None]] = [
            ([*scope.path, each.name], each.result) for each in parked if each.subject == scope.id
        ]
        if scope.kind == "pregel":
            results += [([*scope.path, key], node) for key, node in scope.done.items()]
        results += [
            (scope.path, transition.record(Result, name))
            for name in transition.fetch(each.result_names(scope))
        ]
        for path, result in results:
            if result and result.state_before and result.state_after:
                yield _Unmerged(scope, show_path(path), result, result.state_before, result.state_after)


def _replayed(transition: Transition, rewrite: Rewrite, finished: _Unmerged) -> Patch:
    """A finished node's change, as a patch on the rewritten state."""
    scope, node, _, before, after = finished
    new = rewrite(transition.reads.tree(before))
    if (patch := state.rebased(transition, scope, state.Edit(node, before, after), new)) is None:
        raise InvalidInput(
            f"The new state removes a part that {node!r} has changed, in a step that is not over. "
            "Keep that part, or fork the run from an earlier step.",
            node=node,
        )
    return patch


def fork(transition: Transition, request: Request, scope: Scope) -> Submission:
    """A new run that starts from a past top scope, with its own copy of every value that it needs."""
    rewrite = replacing(transition, scope.state, request.state[0]) if request.state else None
    uid = digest(transition.run_spec.uid, request.id)
    values: dict[str, Value] = {}

    @cache
    def copied(value_id: ValueId, is_state: bool = False) -> ValueId:
        def name(old: str) -> ValueId:
            return ValueId(digest(uid, old.removeprefix(THREAD_VALUE), is_state))

        reads = transition.reads
        try:
            if rewrite and is_state:
                tree = rewrite(reads.tree(value_id))
            else:
                tree = Blobs.refusing(lambda: reads.packed(value_id))
            values[name(value_id)] = Value(pack(tree, reads.blobs))
        except BlobNeeded:  # A version that cannot be rebuilt here is copied patch by patch.
            for old, (text, base) in reversed(reads.chain(value_id)):
                values[name(old)] = Value(text, base and name(base))
        return name(value_id)

    _rename_versions(scope, lambda version: copied(version, True), True)
    for inputs in scope.ready.values():
        inputs.update({sender: sent and expressions.renamed(sent, copied) for sender, sent in inputs.items()})
    for node in scope.done.values():
        node.output = node.output and expressions.renamed(node.output, copied)
    options = copied(stored) if (stored := transition.run_spec.stored_options) else None
    spec = replace(transition.run_spec, uid=uid, input=None, update=None, fork=scope, stored_options=options)
    saved = saved_results.copy(transition, uid, values) if request.failed else None
    text = write(Request("submit", spec=replace(spec, delay=None, start=None, saved=saved, by=request.by)))
    run = transition.lease.run
    thread = run.attributes.forked_from if run.thread is None else [space_of(run.id, run.graph), run.thread]
    attributes = replace(run.attributes, parent=run.id, forked_from=thread, then=None, webhook=None)
    return Submission(request.target, run.graph, uid, text, values, attributes=attributes)


def needed_by(scope: Scope) -> list[ValueId]:
    """The versions of the state and the other values that a fork from this scope copies."""
    sent = [each for inputs in scope.ready.values() for each in inputs.values()]
    sent += [node.output for node in scope.done.values()]
    return [*_versions(scope, True), *(name for each in sent if each for name in expressions.value_ids(each))]


def _rewritten_nodes(scope: Scope, by_user: bool) -> list[NodeRecord]:
    """The nodes whose versions are rewritten with the scope's. Other nodes' patches go on top of it.

    A user edits a state that includes the changes of a DAG's finished nodes, so the edit comes after those.
    """
    return [*scope.running.values(), *(scope.done.values() if by_user and scope.kind == "dag" else ())]


def _versions(scope: Scope, by_user: bool) -> list[ValueId]:
    versions = [scope.entry_state, scope.state, scope.base]
    for node in _rewritten_nodes(scope, by_user):
        versions += [node.state_before, node.state_after]
    return [version for version in versions if version]


def _rename_versions(scope: Scope, rename: Callable[[ValueId], ValueId], by_user: bool) -> None:
    def renamed(version: ValueId | None) -> ValueId | None:
        return rename(version) if version else None

    scope.entry_state, scope.state, scope.base = map(renamed, (scope.entry_state, scope.state, scope.base))
    for node in _rewritten_nodes(scope, by_user):
        node.state_before, node.state_after = renamed(node.state_before), renamed(node.state_after)
    for node in scope.done.values():
        if node.base:
            node.base = scope.base
