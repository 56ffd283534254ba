"""Refuses results that are too large together, by their sizes and before any of them is read."""

from __future__ import annotations

from collections.abc import Iterator

from .. import limits
from ..errors import LimitExceeded
from ..graph.plan import NodePath, show_path
from ..protocol.expressions import Checked, Join, Keyed, Stored, ValueExpr
from ..protocol.ids import ValueId
from ..values.codec import Tree
from .transition import Transition
from .workspace import Workspace


def check_fan_in(transition: Transition, joined: ValueExpr, path: NodePath) -> None:
    """`joined` is the input of the node at `path`."""
    if not transition.preview and len(ids := list(_whole_values(joined))) > 1:
        total = sum(transition.reads.sizes(ids))
        check_total(total, limits.MAX_VALUE_BYTES, "The results that meet at", path)


def put_joined(space: Workspace, joined: Tree, path: NodePath) -> ValueExpr:
    """Like `Workspace.put`, but names the node if the whole is too large though its parts were not."""
    try:
        return space.put(joined)
    except LimitExceeded as error:
        node = show_path(path)
        raise LimitExceeded(f"The results that meet at {node!r} are too large. {error}", node=node) from None


def check_total(total: int, limit: int, what: str, path: NodePath) -> None:
    if total > limit:
        node = show_path(path)
        raise LimitExceeded(
            f"{what} {node!r} take at least {total:,} bytes together, and the limit is {limit:,}. "
            "Results above --blob-threshold do not count, given a blob store (--blob-url or blob_url=).",
            node=node,
        )


def _whole_values(expr: ValueExpr) -> Iterator[ValueId]:
    """The stored values that go into an expression whole. A part of one, or a stream, may be much smaller."""
    if isinstance(expr, Stored):
        yield expr.id
    elif isinstance(expr, Keyed | Checked):
        yield from _whole_values(expr.inner)
    elif isinstance(expr, Join):
        for _, part in expr.parts:
            yield from _whole_values(part)
