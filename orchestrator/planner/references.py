"""Puts values together, and hands them to conditions, without reading blobs that are not needed."""

from __future__ import annotations

from functools import partial
from typing import Any

from ..graph.plan import Call, NodePath
from ..protocol.expressions import Filled, Inline, Keyed, Merged, Stored, ValueExpr, value_ids
from ..protocol.ids import ValueId
from ..protocol.scopes import Scope
from ..values import trees
from ..values.codec import Tree
from ..values.merge import merge_values, unites_dicts
from ..values.reach import reachable
from . import sizes, state
from .offloading import offloadable
from .transition import Transition
from .workspace import Workspace


def by_reference(space: Workspace, expr: ValueExpr, path: NodePath) -> Tree:
    """Like `Workspace.whole`, for a value that is only stored again."""
    if isinstance(expr, Stored):
        return space.reads.packed(expr.id)
    if isinstance(expr, Keyed):
        return trees.wrap(expr.key, by_reference(space, expr.inner, path))
    if isinstance(expr, Merged) and all(isinstance(part, Keyed) for _, part in expr.parts) and unites_dicts():
        space.reads.load(value_ids(expr))
        parts = [(node, by_reference(space, part, path)) for node, part in expr.parts]
        return merge_values(parts, space.plan.codec)
    if isinstance(expr, Filled) and all(len(field) == 1 for field, _ in expr.parts):
        tree = expr.default
        for field, part in expr.parts:
            tree = trees.place(tree, field, by_reference(space, part, path))
        return tree
    return space.whole(expr, path)


@offloadable
def stored(space: Workspace, path: list[str], *, value: ValueExpr) -> ValueExpr:
    """The expression, worked out into one value."""
    return space.put(by_reference(space, value, path))


@offloadable
def joined(space: Workspace, path: list[str], *, value: ValueExpr) -> ValueExpr:
    """Like `stored`, for results that meet at a node."""
    return sizes.put_joined(space, by_reference(space, value, path), path)


def arguments_of(
    transition: Transition, call: Call, value: ValueExpr, scope: Scope, version: ValueId | None
) -> list[Any]:
    """For a condition or a route, within `Transition.inspect`. No stand-in is where the call could get to."""
    if blobs := transition.reads.blobs:
        blobs.expose(_Everything)  # To a merge or concat function, and to the reader of a stream.
        if not call.takes_stream:
            given = [transition.evaluator.whole(value)]
            if call.takes_state and version is not None:
                given.append(transition.reads.tree(version)[scope.layer])
            blobs.expose(partial(reachable, call.fn, given, transition.plan.codec))
            value = Inline(given[0])
    first = state.argument(transition, call, value)
    return [first, state.decoded(transition, scope, version)] if call.takes_state else [first]


class _Everything:
    def __contains__(self, name: object) -> bool:
        return True
