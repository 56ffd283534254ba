"""Reads a value expression, as one value or as chunks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from ..errors import InvalidInput, MergeConflict
from ..graph.plan import Plan, show_path
from ..values import trees
from ..values.blobs import Blobs
from ..values.codec import Codec, Tree
from ..values.concat import concat
from ..values.merge import merge_values, mergeable
from ..values.patches import Patch
from ..values.reuse import Copier
from .expressions import (
    Checked,
    Chunks,
    Filled,
    Inline,
    Keyed,
    Merged,
    Picked,
    Source,
    Stored,
    Unvalidated,
    ValueExpr,
    Wrapper,
    sources,
    split,
    value_ids,
)
from .ids import ValueId


class Values(Protocol):
    """A run's stored values."""

    blobs: Blobs | None

    def tree(self, value_id: ValueId) -> Tree: ...

    def load(self, value_ids: Sequence[ValueId]) -> None:
        """Fetch these together, because they are about to be read."""

    def patch(self, base_id: ValueId, value_id: ValueId) -> Patch:
        """The patch that turns the first value into the second."""

    def weight(self, value_id: ValueId) -> int:
        """Roughly the bytes that a process must read to rebuild the value from nothing."""

    def copier(self, codec: Codec) -> Copier:
        """What decodes a state for one call of users' code, and encodes what the call leaves."""


@dataclass(frozen=True, slots=True)
class Evaluator:
    """Reads expressions whose streams are all committed. It may run users' merge and concat functions."""

    values: Values
    plan: Plan | None

    @property
    def codec(self) -> Codec:
        return (self.plan.codec if self.plan else Codec()).using(self.values.blobs)

    @property
    def _bound_plan(self) -> Plan | None:
        return self.plan and self.plan.using(self.values.blobs)

    def whole(self, expr: ValueExpr) -> Tree:
        if isinstance(expr, Inline):
            return expr.tree
        if isinstance(expr, Stored):
            return self.values.tree(expr.id)
        if isinstance(expr, (Chunks, Unvalidated)):
            chunks, codec = self.chunks(expr), self.codec
            return chunks[0] if len(chunks) == 1 else codec.encode(concat([*map(codec.decode, chunks)]))
        if isinstance(expr, Merged):
            self.values.load(value_ids(expr))
            return merge_values([(node, self.whole(part)) for node, part in expr.parts], self.codec)
        if isinstance(expr, Filled):
            tree = expr.default
            for path, part in expr.parts:
                tree = trees.place(tree, tuple(path), self.whole(part))
            return tree
        try:
            return _apply(expr, self.whole(expr.inner), self._bound_plan)
        except _MissingKey as missing:
            raise _unpickable(missing.args[0], "is missing") from None

    def chunks(self, expr: ValueExpr) -> list[Tree]:
        self.values.load(value_ids(expr))
        return [
            shaped
            for single in split(expr)
            for chunk in source_chunks(next(sources(single)), self.values)
            for shaped in shape_chunk(single, chunk, self._bound_plan)
        ]

    def check_interleaving(self, merge: Merged) -> None:
        """Refuse a fan-in of streams that would be refused as a fan-in of values, without merging it."""
        own = {
            part.key for _, part in merge.parts if isinstance(part, Keyed) and isinstance(part.inner, Source)
        }
        if len(own) == len(merge.parts):
            return  # Each has a key of its own, so no value need be read.
        keys: list[tuple[str, Tree]] = []
        for source, part in merge.parts:
            chunks = [self.codec.decode(chunk) for chunk in self.chunks(part)]
            for kind in {chunk.__class__ for chunk in chunks}:  # A chunk may be a stand-in.
                if mergeable(kind) is False:
                    names = [name for name, _ in merge.parts]
                    raise MergeConflict(
                        f"Nodes {', '.join(map(repr, names))} meet in a fan-in, but {source!r} gives "
                        f"{kind.__name__}, which cannot be merged. Give each an output_key, or call "
                        "register_merge.",
                        nodes=names,
                    )
            used = {key: None for chunk in chunks if type(chunk) is dict for key in chunk}
            keys.append((source, self.codec.encode(used)))
        merge_values(keys, self.codec)


def source_chunks(source: Source, values: Values) -> list[Tree]:
    """The chunks of a committed stream. Any other value counts as one chunk."""
    tree = source.tree if isinstance(source, Inline) else values.tree(source.id)
    return list(tree) if isinstance(source, Chunks) else [tree]


def shape_chunk(single: ValueExpr, chunk: Tree, plan: Plan | None) -> list[Tree]:
    """What a single-source expression makes of its source's chunk: one chunk, or none if a key is missing."""
    if isinstance(single, Source):
        return [chunk]
    if isinstance(single, Filled):
        ((path, part),) = single.parts
        return [trees.place(single.default, tuple(path), tree) for tree in shape_chunk(part, chunk, plan)]
    assert not isinstance(single, Merged)
    try:
        return [_apply(single, tree, plan, chunk=True) for tree in shape_chunk(single.inner, chunk, plan)]
    except _MissingKey:
        return []


class _MissingKey(Exception):
    """The key that a `Picked` wants is absent. That drops a chunk, but is an error in a whole value."""


def _apply(wrapper: Wrapper, tree: Tree, plan: Plan | None, chunk: bool = False) -> Tree:
    """The value of a wrapper, given the value inside it. Without a plan, nothing is validated or checked."""
    if isinstance(wrapper, Keyed):
        return trees.wrap(wrapper.key, tree)
    if isinstance(wrapper, Unvalidated):
        return plan.codec.coerce(tree, plan.input_type) if plan else tree
    if isinstance(wrapper, Checked):
        if plan:
            _check(wrapper, tree, plan, chunk)
        return tree
    for key in wrapper.path:
        if not isinstance(tree, dict):
            raise _unpickable(wrapper, f"is reached through {tree!r:.40}, which has no fields")
        try:
            tree = trees.pick(tree, (key,))
        except KeyError:
            raise _MissingKey(wrapper) from None
    return tree


def _check(expr: Checked, tree: Tree, plan: Plan, chunk: bool) -> None:
    field, path = expr.field, expr.node_path
    trail = plan.trail(path[:-1])
    graph = trail[-1].body if trail else plan
    if isinstance(graph, Plan) and (assembly := graph.assemblies.get(path[-1])):
        try:
            plan.codec.check(plan.codec.decode(tree), assembly.expects.get(tuple(field), Any), chunk)
        except InvalidInput as error:
            node, what = show_path(path), f"field {'.'.join(field)!r}" if field else "input"
            raise InvalidInput(
                f"The {what} of {node!r} was mapped a wrong value. {error}", node=node
            ) from None


def _unpickable(pick: Picked, why: str) -> InvalidInput:
    return InvalidInput(
        f"{pick.node!r} needs the key {'.'.join(pick.path)!r} of its input, which {why}.", node=pick.node
    )
