"""Flows: what travels along an edge, as a small JSON recipe that refers to stored values.

A flow can be read as one value or as chunks, so that the planner can route a stream that is still being
produced, and can pass a large value on without reading it.

    ["lit", tree]                       a small value, inline
    ["ref", id]                         a stored value
    ["chunks", id]                      a stream; once committed, its chunks are a list stored under its id
    ["given", flow]                     chunks from a client, still to be validated
    ["key", flow, key]                  {key: value}
    ["pick", flow, path, node]          a part of the value, which `node` needs
    ["typed", flow, field, node_path]   a value to be checked against a field of that node's input
    ["merge", [[source, flow], ...]]    a fan-in
    ["fill", [[path, flow], ...], zero] a zero value with fields filled in
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, Protocol

from ..errors import InvalidInput, MergeConflict
from ..graph.plan import Plan, show_path
from ..values import trees
from ..values.codec import Codec, Tree
from ..values.concat import concat
from ..values.merge import merge_values, mergeable
from ..values.patches import Patch

ValueExpr = list[Any]

INLINE_BYTES = 256
"""An encoded value up to this long travels inside its flow."""

MAX_DEPTH = 50
"""A flow that has more steps around a source than this is read, and goes on as one stored value."""

_SOURCES = ("lit", "ref", "chunks")
_JOINS = ("merge", "fill")


class Values(Protocol):
    """A run's stored values."""

    def tree(self, value_id: str) -> Tree: ...

    def load(self, value_ids: Sequence[str]) -> None:
        """Fetch these together, because they are about to be read."""

    def patch(self, base_id: str, value_id: str) -> Patch:
        """What turns one value into another."""

    def weight(self, value_id: str) -> int:
        """Roughly the bytes that a process must read to rebuild the value from nothing."""


def sources(flow: ValueExpr) -> Iterator[ValueExpr]:
    """The values and streams that a flow is made of, in declared order."""
    if flow[0] in _SOURCES:
        yield flow
    elif flow[0] in _JOINS:
        for _, part in flow[1]:
            yield from sources(part)
    else:
        yield from sources(flow[1])


def depth(flow: ValueExpr) -> int:
    """The most steps around any source."""
    if flow[0] in _SOURCES:
        return 0
    parts = [part for _, part in flow[1]] if flow[0] in _JOINS else [flow[1]]
    return 1 + max(map(depth, parts), default=0)


def stored(flow: ValueExpr) -> list[str]:
    return [source[1] for source in sources(flow) if source[0] != "lit"]


def streams(flow: ValueExpr) -> list[str]:
    return [source[1] for source in sources(flow) if source[0] == "chunks"]


def renamed(flow: ValueExpr, rename: Callable[[str], str]) -> ValueExpr:
    """The same flow over other stored values."""
    kind, inner, *rest = flow
    if kind in _SOURCES:
        return flow if kind == "lit" else [kind, rename(inner)]
    if kind in _JOINS:
        return [kind, [[label, renamed(part, rename)] for label, part in inner], *rest]
    return [kind, renamed(inner, rename), *rest]


def strands(flow: ValueExpr) -> list[ValueExpr]:
    """Split a flow into flows of one source each. Their chunks, interleaved, are the flow's chunks."""
    kind, inner, *rest = flow
    if kind in _SOURCES:
        return [flow]
    if kind == "merge":
        return [strand for _, part in inner for strand in strands(part)]
    if kind == "fill":
        # A chunk holds only its own field, or joining them would put a zero over another's number.
        filled = [
            ["fill", [[path, strand]], _frame(rest[0], path)]
            for path, part in inner
            for strand in strands(part)
        ]
        unfilled = reduce(_without, [path for path, _ in inner], rest[0])
        return [*filled, ["lit", unfilled]] if unfilled or not filled else filled
    return [[kind, strand, *rest] for strand in strands(inner)]


def splits_struct(fill: ValueExpr) -> bool:
    """Whether two fields go into one record, which has no way to leave a field out of a chunk."""
    _, fields, zero = fill
    records = [
        tuple(path[:length])
        for path, _ in fields
        for length in range(len(path))
        if trees.TAG in trees.pick(zero, path[:length])
    ]
    return len(set(records)) < len(records)


def _frame(zero: Tree, path: Sequence[str]) -> Tree:
    """The least of a zero value in which the field at `path` has a place."""
    if not path:
        return None
    if trees.TAG in zero:
        return zero
    key = trees.escape(path[0])
    return {key: _frame(zero.get(key), path[1:])}


def _without(zero: Tree, path: Sequence[str]) -> Tree:
    """What a zero value has besides the frame of `path`. Empty if that is nothing."""
    if not (path and zero) or trees.TAG in zero:
        return {}
    key = trees.escape(path[0])
    left = _without(zero.get(key), path[1:])
    return {name: left if name == key else tree for name, tree in zero.items() if left or name != key}


def shape_chunk(strand: ValueExpr, chunk: Tree, plan: Plan | None) -> list[Tree]:
    """What a chunk of a strand's source becomes: one chunk, or none if it lacks a picked key."""
    if strand[0] in _SOURCES:
        return [chunk]
    kind, inner, *rest = strand
    if kind == "fill":
        ((path, part),) = inner
        return [trees.place(rest[0], tuple(path), tree) for tree in shape_chunk(part, chunk, plan)]
    try:
        return [_wrapped(strand, tree, plan, chunk=True) for tree in shape_chunk(inner, chunk, plan)]
    except _Missing:
        return []


def source_chunks(source: ValueExpr, values: Values) -> list[Tree]:
    """The chunks of a value, which is one, or of a committed stream."""
    tree = source[1] if source[0] == "lit" else values.tree(source[1])
    return list(tree) if source[0] == "chunks" else [tree]


@dataclass(frozen=True, slots=True)
class Reader:
    """Reads flows whose streams are all committed. May run registered merge and concat functions."""

    values: Values
    plan: Plan | None

    @property
    def codec(self) -> Codec:
        return self.plan.codec if self.plan else Codec()

    def whole(self, flow: ValueExpr) -> Tree:
        kind, inner, *rest = flow
        if kind == "lit":
            return inner
        if kind == "ref":
            return self.values.tree(inner)
        codec = self.codec
        if kind in ("chunks", "given"):
            chunks = self.chunks(flow)
            return chunks[0] if len(chunks) == 1 else codec.encode(concat([*map(codec.decode, chunks)]))
        if kind == "merge":
            self.values.load(stored(flow))
            return merge_values([(source, self.whole(part)) for source, part in inner], codec)
        if kind == "fill":
            tree = rest[0]
            for path, part in inner:
                tree = trees.place(tree, tuple(path), self.whole(part))
            return tree
        try:
            return _wrapped(flow, self.whole(inner), self.plan)
        except _Missing:
            raise _unpickable(flow, "is missing") from None

    def chunks(self, flow: ValueExpr) -> list[Tree]:
        self.values.load(stored(flow))
        return [
            shaped
            for strand in strands(flow)
            for chunk in source_chunks(next(sources(strand)), self.values)
            for shaped in shape_chunk(strand, chunk, self.plan)
        ]

    def check_interleaving(self, merge: ValueExpr) -> None:
        """Refuse a fan-in of streams that would be refused as a fan-in of values, without merging it."""
        keys: list[tuple[str, Tree]] = []
        for source, part in merge[1]:
            chunks = [self.codec.decode(chunk) for chunk in self.chunks(part)]
            for kind in {type(chunk) for chunk in chunks}:
                if mergeable(kind) is False:
                    names = [name for name, _ in merge[1]]
                    raise MergeConflict(
                        f"Nodes {', '.join(map(repr, names))} meet in a fan-in, but {source!r} gives "
                        f"{kind.__name__}, which cannot be merged. Give each an output_key, or call "
                        "register_merge.",
                        nodes=names,
                    )
            used = {key: None for chunk in chunks if type(chunk) is dict for key in chunk}
            keys.append((source, self.codec.encode(used)))
        merge_values(keys, self.codec)


class _Missing(Exception):
    """A picked key is absent, which drops a chunk but is an error in a whole value."""


def _wrapped(flow: ValueExpr, tree: Tree, plan: Plan | None, chunk: bool = False) -> Tree:
    if flow[0] == "key":
        return trees.wrap(flow[2], tree)
    if flow[0] == "given":
        return plan.codec.coerce(tree, plan.input_type) if plan else tree
    if flow[0] == "typed":
        return _typed(tree, flow[2], flow[3], plan, chunk) if plan else tree
    for key in flow[2]:
        if not isinstance(tree, dict):
            raise _unpickable(flow, f"is reached through {tree!r:.40}, which has no fields")
        try:
            tree = trees.pick(tree, (key,))
        except KeyError:
            raise _Missing from None
    return tree


def _typed(tree: Tree, field: list[str], path: list[str], plan: Plan, chunk: bool) -> Tree:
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
    return tree


def _unpickable(pick: ValueExpr, why: str) -> InvalidInput:
    _, _, path, node = pick
    return InvalidInput(f"{node!r} needs the key {'.'.join(path)!r} of its input, which {why}.", node=node)
