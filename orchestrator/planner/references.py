"""Puts values together without reading the blobs that they are packed in."""

from __future__ import annotations

from ..graph.plan import NodePath
from ..protocol.expressions import Filled, Keyed, Merged, Stored, ValueExpr, value_ids
from ..values import trees
from ..values.blobs import opened
from ..values.codec import Tree
from ..values.merge import merge_values, unites_dicts
from .transition import Transition


def by_reference(transition: Transition, expr: ValueExpr, path: NodePath) -> Tree:
    """Like `Transition.whole`, for a value that is only stored again."""
    if isinstance(expr, Stored):
        return transition.reads.packed(expr.id)
    if isinstance(expr, Keyed):
        return trees.wrap(expr.key, by_reference(transition, expr.inner, path))
    if isinstance(expr, Merged) and all(isinstance(part, Keyed) for _, part in expr.parts) and unites_dicts():
        transition.reads.load(value_ids(expr))
        parts = [(node, by_reference(transition, part, path)) for node, part in expr.parts]
        return merge_values(parts, transition.plan.codec)
    if isinstance(expr, Filled) and all(len(field) == 1 for field, _ in expr.parts):
        tree = expr.default
        for field, part in expr.parts:
            tree = trees.place(tree, field, by_reference(transition, part, path))
        return tree
    return transition.whole(expr, path)


def outermost(transition: Transition, expr: ValueExpr, path: NodePath) -> Tree:
    """The same with the outermost level unpacked, so that a list can be split into its items."""
    return opened(by_reference(transition, expr, path), transition.reads.blobs)
