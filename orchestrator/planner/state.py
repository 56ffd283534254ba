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
from ..values.codec import Tree
from ..values.merge import Change, has_rules, merge_changes
from ..values.patches import Patch, apply, diff
from ..values.rules import shared_fields
from ..values.trees import to_bytes
from .transition import Transition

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
    assert version and scope.layer
    return Picked(Stored(version), [scope.layer], "state")


def with_layer(transition: Transition, version: ValueId | None, layer: str, tree: Tree) -> ValueId:
    """A version like this one, with `tree` as one of its layers."""
    if version is None:
        return transition.put_state({layer: tree})
    old = transition.reads.tree(version)
    patch = diff(old, {**old, layer: tree})
    return transition.put_state(patch, version) if patch else version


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


def inherited(transition: Transition, scope: Scope, version: ValueId | None, fresh: Tree) -> Tree:
    """A subgraph's first state: `fresh`, with its `Shared` fields taken from the enclosing state."""
    layer, names = _shared(transition, scope)
    outer = transition.reads.tree(version)[layer] if version and names else {}
    return {**fresh, **{name: outer[name] for name in names if name in outer}} if outer else fresh


def for_parent(transition: Transition, scope: Scope, version: ValueId | None) -> ValueId | None:
    """What a finished scope made of its parent's state, or None if it changed nothing there."""
    entry = scope.entry_state
    if transition.preview or entry is None or version is None or version == entry:
        return None
    if scope.layer != layer_name(scope.path):  # The scope has no layer of its own to take away.
        return version
    layers = transition.reads.tree(version)
    outer = {layer: tree for layer, tree in layers.items() if layer != scope.layer}
    enclosing, names = _shared(transition, scope)
    if names:
        own = layers[scope.layer]
        outer[enclosing] = {**outer[enclosing], **{name: own[name] for name in names if name in own}}
    patch = diff(transition.reads.tree(entry), outer)
    return transition.put_state(patch, entry) if patch else None


def _shared(transition: Transition, scope: Scope) -> tuple[str, Sequence[str]]:
    """The layer that encloses a scope's own, and the `Shared` fields that the two have in common."""
    layers = list(layer_types(transition.plan, scope.path).items())
    if len(layers) < 2 or transition.graph(scope).on_state:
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
    other, types = diff(old, new), layer_types(transition.plan, scope.path)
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


def compacted(transition: Transition, version: ValueId | None) -> ValueId | None:
    """The same state stored whole, if its chain of patches has grown much larger than the state itself."""
    reads = transition.reads
    if version is None or reads.weight(version) < _MIN_BYTES_TO_COMPACT:
        return version
    tree = reads.tree(version)
    return transition.put_state(tree) if reads.weight(version) > 8 * len(to_bytes(tree)) else version


def call_state_function(
    transition: Transition,
    scope: Scope,
    key: str,
    when: Literal["before", "after"],
    value: ValueExpr,
    version: ValueId | None,
) -> tuple[ValueExpr, ValueId | None]:
    """Call a node's `before` or `after` function. Gives the value and the state that the function left."""
    graph, codec = transition.graph(scope), transition.plan.codec
    function = graph.nodes[key].before if when == "before" else graph.nodes[key].after
    assert function
    uses_state = graph.on_state or function.takes_state

    def run() -> tuple[list[Tree], Tree]:
        copier = transition.reads.copier(codec)
        state = copier.decode(transition.reads.tree(version)[scope.layer]) if uses_state and version else None
        given = state if graph.on_state else argument(transition, function, value)
        result = transition.reads.resolve(
            function.fn(given, state) if function.takes_state else function.fn(given)
        )
        if graph.on_state:
            return [], copier.encode(state if result is None else result)
        chunks = list(result) if function.gives_stream else [result]
        return [codec.encode(chunk) for chunk in chunks], copier.encode(state)

    chunks, state = transition.call(f"The `{when}` handler", [*scope.path, key], run)
    if scope.layer is not None and uses_state:
        version = with_layer(transition, version, scope.layer, state)
    if graph.on_state:
        return as_expr(scope, version), version
    if not function.gives_stream:
        return transition.put(chunks[0]), version
    return transition.put_chunks(chunks), version


def decoded(transition: Transition, scope: Scope, version: ValueId | None) -> Any:
    """A copy of the scope's state, for users' code."""
    if version is None:
        return None
    return transition.reads.copier(transition.plan.codec).decode(transition.reads.tree(version)[scope.layer])


def checked_copy(transition: Transition, call: Call, tree: Tree) -> Any:
    """A copy of a value for a user's function. Its type is checked if compile could not prove it."""
    value = transition.plan.codec.decode(tree)
    if call.expects is not Any:
        transition.plan.codec.check(
            value, call.expects, chunk=call.takes_stream and transition.run_spec.stream
        )
    return value


def argument(transition: Transition, call: Call, expr: ValueExpr) -> Any:
    """An expression as a state function or a condition takes it: a value, or a `Stream`."""
    evaluator, copy = transition.evaluator, partial(checked_copy, transition, call)
    if not call.takes_stream:
        return copy(evaluator.whole(expr))
    return Stream(
        map(copy, evaluator.chunks(expr) if transition.run_spec.stream else [evaluator.whole(expr)])
    )
