"""Versions of a run's state. A version is the id of a stored value, most often a patch on an earlier one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from ..graph.lookups import layer_name, layer_types
from ..graph.plan import Call
from ..protocol.expressions import ValueExpr
from ..streams.stream import Stream
from ..values.codec import Tree, dumps
from ..values.merge import Change, has_rules, merge_changes
from ..values.patches import diff
from ..values.rules import shared_fields
from .checkpoint import Scope
from .transition import Transition

_SNAPSHOT_BYTES = 32_000


class Edit(NamedTuple):
    """`name` turned the version `seen` into `state`, knowing the edits whose indexes are in `after`.

    An edit whose `seen` is "" is the outcome of a merge, to which no rule applies.
    """

    name: str
    seen: str
    state: str
    after: frozenset[int] = frozenset()


def flow_of(scope: Scope, version: str | None) -> ValueExpr:
    """The scope's layer of a version, as a value on an edge."""
    return ["pick", ["ref", version], [scope.layer], "state"]


def with_layer(transition: Transition, version: str | None, layer: str, tree: Tree) -> str:
    if version is None:
        return transition.put_state({layer: tree})
    old = transition.reads.tree(version)
    patch = diff(old, {**old, layer: tree})
    return transition.put_state(patch, version) if patch else version


def inherited(transition: Transition, scope: Scope, version: str | None, fresh: Tree) -> Tree:
    """A subgraph's first state, with what it shares with the enclosing state."""
    layer, names = _shared(transition, scope)
    outer = transition.reads.tree(version)[layer] if version and names else {}
    return {**fresh, **{name: outer[name] for name in names if name in outer}} if outer else fresh


def _shared(transition: Transition, scope: Scope) -> tuple[str, Sequence[str]]:
    """The layer that encloses a scope's own, and the fields that the two have in common."""
    layers = list(layer_types(transition.plan, scope.path).items())
    if len(layers) < 2 or transition.graph(scope).on_state:
        return "", ()
    (layer, outer), (_, inner) = layers[-2:]
    return layer, shared_fields(outer, inner)


def handed_up(transition: Transition, scope: Scope, version: str | None) -> str | None:
    """What a finished scope made of its parent's state, or None if it changed nothing there."""
    if transition.preview or scope.entry is None or version is None or version == scope.entry:
        return None
    if scope.layer != layer_name(scope.path):
        return version
    outer = {layer: tree for layer, tree in transition.reads.tree(version).items() if layer != scope.layer}
    enclosing, names = _shared(transition, scope)
    if names:
        own = transition.reads.tree(version)[scope.layer]
        outer[enclosing] = {**outer[enclosing], **{name: own[name] for name in names if name in own}}
    patch = diff(transition.reads.tree(scope.entry), outer)
    return transition.put_state(patch, scope.entry) if patch else None


def merged(transition: Transition, scope: Scope, base: str | None, edits: Sequence[Edit]) -> str | None:
    """The version in which all these edits of `base` hold."""
    if transition.preview or base is None or not edits:
        return base
    types = layer_types(transition.plan, scope.path)
    last = edits[-1]
    in_a_row = len(last.after) == len(edits) - 1 and edits[0].seen == base
    if not last.seen or (in_a_row and not any(map(has_rules, types.values()))):
        return last.state
    reads = transition.reads
    reads.load([base, *(edit.state for edit in edits)])
    tree = reads.tree(base)
    changes = [Change(edit.name, reads.patch(edit.seen, edit.state), edit.after) for edit in edits]
    patch = transition.call(
        "A merge rule", scope.path, lambda: merge_changes(tree, changes, types, transition.plan.codec)
    )
    if patch == changes[-1].patch and last.seen == base:
        return last.state
    return transition.put_state(patch, base) if patch else base


def compacted(transition: Transition, version: str | None) -> str | None:
    """The same state as a snapshot, if its chain of patches has grown much heavier than it is."""
    if version is None or transition.reads.weight(version) < _SNAPSHOT_BYTES:
        return version
    tree = transition.reads.tree(version)
    return transition.put_state(tree) if transition.reads.weight(version) > 8 * len(dumps(tree)) else version


def handled(
    transition: Transition,
    scope: Scope,
    key: str,
    when: str,
    handler: Call,
    flow: ValueExpr,
    version: str | None,
) -> tuple[ValueExpr, str | None]:
    """Run a `before` or `after` handler. Gives the value and the state as it left them."""
    codec, on_state, path = transition.plan.codec, transition.graph(scope).on_state, [*scope.path, key]
    uses_state = on_state or handler.takes_state

    def run() -> tuple[list[Tree], Tree]:
        state = decoded(transition, scope, version) if uses_state else None
        value = state if on_state else argument(transition, handler, flow)
        result = transition.reads.settle(
            handler.fn(value, state) if handler.takes_state else handler.fn(value)
        )
        if on_state:
            return [], codec.encode(state if result is None else result)
        chunks = list(result) if handler.gives_stream else [result]
        return [codec.encode(chunk) for chunk in chunks], codec.encode(state)

    chunks, state = transition.call(f"The `{when}` handler", path, run)
    if scope.layer is not None and uses_state:
        version = with_layer(transition, version, scope.layer, state)
    if on_state:
        return flow_of(scope, version), version
    if not handler.gives_stream:
        return transition.put(chunks[0]), version
    return ["chunks", transition.store(chunks)], version


def decoded(transition: Transition, scope: Scope, version: str | None) -> Any:
    """A copy of the scope's state, for users' code."""
    return (
        None if version is None else transition.plan.codec.decode(transition.reads.tree(version)[scope.layer])
    )


def admitted(transition: Transition, call: Call, tree: Tree) -> Any:
    """A copy of a value for a user's function, checked if compile could not prove its type."""
    value = transition.plan.codec.decode(tree)
    if call.expects is not Any:
        transition.plan.codec.check(value, call.expects, chunk=call.takes_stream and transition.job.stream)
    return value


def argument(transition: Transition, call: Call, flow: ValueExpr) -> Any:
    """A flow as a handler or a condition takes it."""
    decode: Callable[[Tree], Any] = partial(admitted, transition, call)
    if not call.takes_stream:
        return decode(transition.reader.whole(flow))
    chunks = transition.reader.chunks(flow) if transition.job.stream else [transition.reader.whole(flow)]
    return Stream(map(decode, chunks))
