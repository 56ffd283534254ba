"""Versions of a run's state. A version is a stored value, most often a patch on an earlier version."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Literal, NamedTuple

from ..errors import LimitExceeded, MergeConflict, UnreadableRecord
from ..graph.lookups import layer_name, layer_types
from ..graph.plan import Call, show_path
from ..protocol.expressions import Picked, Stored, ValueExpr
from ..protocol.ids import ValueId
from ..protocol.scopes import Scope
from ..streams.stream import Stream
from ..values.appends import appended, concatenates
from ..values.codec import Tree
from ..values.merge import Change, has_rules, merge_changes
from ..values.patches import Patch, apply, diff
from ..values.rules import shared_fields
from ..values.trees import to_bytes
from .offloading import offloadable
from .transition import Transition
from .workspace import Workspace

_MIN_BYTES_TO_COMPACT = 32_000
_SMALL_PATCH_BYTES = 300


class Edit(NamedTuple):
    """One node's change to the state."""

    node: str
    before: ValueId | None
    """None if a `merge=` function made `after` from the whole step, so that no merge rule applies."""
    after: ValueId
    follows: frozenset[int] = frozenset()
    """The indexes of the edits that `before` already includes."""


def as_expr(scope: Scope, version: ValueId | None) -> ValueExpr:
    """The scope's layer of a version, as a value on an edge."""
    return _layer_of(version, scope.layer)


def _layer_of(version: ValueId | None, layer: str | None) -> ValueExpr:
    assert version and layer
    return Picked(Stored(version), [layer], "state")


def with_layer(space: Workspace, version: ValueId | None, layer: str, tree: Tree) -> ValueId:
    """A version like this one, with `tree` as one of its layers."""
    if version is None:
        return space.put_state({layer: tree})
    old = space.reads.tree(version)
    patch = diff(old, {**old, layer: tree})
    return space.put_state(patch, version) if patch else version


@offloadable
def with_value(
    space: Workspace, path: list[str], layer: str, *, version: ValueId | None, value: ValueExpr
) -> ValueId:
    """Like `with_layer`, for the input or the output of the node at `path`."""
    return with_layer(space, version, layer, space.whole(value, path))


def version_of(transition: Transition, scope: Scope, tree: Tree, similar: ValueId | None) -> ValueId:
    """A version for a tree in a DAG, as a patch on the scope's base if that is small, or else on `similar`.

    A process that has neither in its cache reads the whole chain of patches, and the base's is the shorter.
    """
    assert scope.base and similar
    for version in (scope.base, similar):
        patch = diff(transition.reads.tree(version), tree)
        if version == similar or len(to_bytes(patch)) <= _SMALL_PATCH_BYTES:
            break
    return transition.put_state(patch, version) if patch else version


@offloadable
def with_first_state(space: Workspace, path: list[str], *, version: ValueId | None) -> ValueId:
    """A version with a new layer for a subgraph, whose `Shared` fields come from the enclosing state."""
    codec, state_type = space.plan.codec, space.graph_at(path).state_type
    first = space.call("The state's constructor", path, lambda: codec.encode(state_type()))
    layer, names = _shared(space, path)
    if outer := space.reads.tree(version)[layer] if version and names else {}:
        first = {**first, **{name: outer[name] for name in names if name in outer}}
    return with_layer(space, version, layer_name(path), first)


def for_parent(transition: Transition, scope: Scope, version: ValueId | None) -> ValueId | None:
    """What a finished scope made of its parent's state, or None if it changed nothing there."""
    entry = scope.entry_state
    if transition.preview or entry is None or version is None or version == entry:
        return None
    if scope.layer != layer_name(scope.path):  # The scope has no layer of its own to take away.
        return version
    return _without_layer(transition, scope.path, entry=entry, version=version)


@offloadable
def _without_layer(space: Workspace, path: list[str], *, entry: ValueId, version: ValueId) -> ValueId | None:
    outer = dict(space.reads.tree(version))
    own = outer.pop(layer_name(path))
    enclosing, names = _shared(space, path)
    if names:
        outer[enclosing] = {**outer[enclosing], **{name: own[name] for name in names if name in own}}
    patch = diff(space.reads.tree(entry), outer)
    return space.put_state(patch, entry) if patch else None


def _shared(space: Workspace, path: list[str]) -> tuple[str, Sequence[str]]:
    """The layer that encloses a subgraph's own, and the `Shared` fields that the two have in common."""
    layers = list(layer_types(space.plan, path).items())
    if len(layers) < 2 or space.graph_at(path).on_state:
        return "", ()
    (layer, outer), (_, inner) = layers[-2:]
    return layer, shared_fields(outer, inner)


def merged(
    transition: Transition, scope: Scope, base: ValueId | None, edits: Sequence[Edit]
) -> ValueId | None:
    """The version that has all these edits of `base`."""
    if transition.preview or base is None or not edits:
        return base
    types = layer_types(transition.plan, scope.path)
    last = edits[-1]
    in_a_row = len(last.follows) == len(edits) - 1 and edits[0].before == base
    if last.before is None or (in_a_row and not any(map(has_rules, types.values()))):
        return last.after
    reads, codec = transition.reads, transition.plan.codec
    reads.load([base, *(edit.after for edit in edits)])
    tree = reads.tree(base)
    changes = [
        Change(edit.node, reads.patch(edit.before or base, edit.after), edit.follows) for edit in edits
    ]
    patch = transition.call("A merge rule", scope.path, lambda: merge_changes(tree, changes, types, codec))
    if patch == changes[-1].patch and last.before == base:
        return last.after
    try:
        return transition.put_state(patch, base) if patch else base
    except LimitExceeded as error:
        nodes = ", ".join(repr(edit.node) for edit in edits[:5]) + (" and others" if edits[5:] else "")
        raise LimitExceeded(
            f"The state changes of {nodes} are too large together. {error}",
            node=show_path(scope.path) or None,
        ) from None


def rebased(transition: Transition, scope: Scope, edit: Edit, new: Tree) -> Patch | None:
    """An edit as a patch on `new`, which is another change of the state that the edit was made to.

    Where both changed the same field, the field's merge rule combines the two. None if `new` lacks a part
    that the edit changes.
    """
    assert edit.before
    old, patch = transition.reads.tree(edit.before), transition.reads.patch(edit.before, edit.after)
    types = layer_types(transition.plan, scope.path)
    for layer, name in appended(old, patch).keys() & appended(new, patch).keys():
        if concatenates(new, (layer, name), types, transition.plan.codec):  # The items go at its end anyway.
            old = apply(old, [["set", [layer, name], new[layer][name]]])
    other = diff(old, new)
    # An operation's path begins with a layer and a field.
    for field in sorted({tuple(op[1][:2]) for op in other} & {tuple(op[1][:2]) for op in patch}):
        changes = [
            Change(name, [op for op in whole if tuple(op[1][:2]) == field])
            for name, whole in (("the new state", other), (edit.node, patch))
        ]
        with suppress(MergeConflict):  # Then the edit goes on top of the other change.
            merge = partial(merge_changes, old, changes, types, transition.plan.codec)
            both = apply(old, transition.call("A merge rule", scope.path, merge))
            patch = [op for op in patch if op not in changes[1].patch]
            patch += diff(apply(old, changes[0].patch), both)
    try:
        apply(new, patch)
    except UnreadableRecord:
        return None
    return patch


@offloadable
def compacted(space: Workspace, path: list[str], *, version: ValueId | None) -> ValueId | None:
    """The same state stored whole, if its chain of patches has grown much larger than the state itself."""
    reads = space.reads
    if version is None or reads.weight(version) < _MIN_BYTES_TO_COMPACT:
        return version
    tree = reads.tree(version)
    return space.put_state(tree) if reads.weight(version) > 8 * len(to_bytes(tree)) else version


@offloadable
def stored_whole(space: Workspace, path: list[str], *, version: ValueId) -> ValueId:
    return space.put_state(space.reads.packed(version))


@offloadable
def call_state_function(
    space: Workspace,
    path: list[str],
    when: Literal["before", "after"],
    layer: str | None,
    *,
    value: ValueExpr,
    version: ValueId | None,
) -> tuple[ValueExpr, ValueId | None]:
    """Call a node's `before` or `after` function. Gives the value and the state that the function left."""
    graph, codec = space.graph_at(path[:-1]), space.plan.codec
    function = graph.nodes[path[-1]].before if when == "before" else graph.nodes[path[-1]].after
    if function is None:  # This is a worker, and its deploy has none.
        return value, version
    uses_state = graph.on_state or function.takes_state

    def run() -> tuple[list[Tree], Tree]:
        copier = space.reads.copier(codec)
        state = copier.decode(space.reads.tree(version)[layer]) if uses_state and version else None
        given = state if graph.on_state else argument(space, function, value)
        result = space.reads.resolve(
            function.fn(given, state) if function.takes_state else function.fn(given)
        )
        if graph.on_state:
            return [], copier.encode(state if result is None else result)
        chunks = list(result) if function.gives_stream else [result]
        return [codec.encode(chunk) for chunk in chunks], copier.encode(state)

    chunks, state = space.call(f"The `{when}` handler", path, run)
    if layer is not None and uses_state:
        version = with_layer(space, version, layer, state)
    if graph.on_state:
        return _layer_of(version, layer), version
    if not function.gives_stream:
        return space.put(chunks[0]), version
    return space.put_chunks(chunks), version


def decoded(transition: Transition, scope: Scope, version: ValueId | None) -> Any:
    """A copy of the scope's state, for users' code."""
    if version is None:
        return None
    return transition.reads.copier(transition.plan.codec).decode(transition.reads.tree(version)[scope.layer])


def checked_copy(space: Workspace, call: Call, tree: Tree) -> Any:
    """A copy of a value for a user's function. Its type is checked if compile could not prove it."""
    value = space.plan.codec.decode(tree)
    if call.expects is not Any:
        space.plan.codec.check(value, call.expects, chunk=call.takes_stream and space.stream)
    return value


def argument(space: Workspace, call: Call, expr: ValueExpr) -> Any:
    """An expression as a state function or a condition takes it: a value, or a `Stream`."""
    evaluator, copy = space.evaluator, partial(checked_copy, space, call)
    if not call.takes_stream:
        return copy(evaluator.whole(expr))
    return Stream(map(copy, evaluator.chunks(expr) if space.stream else [evaluator.whole(expr)]))
