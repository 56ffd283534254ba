"""Value expressions: what travels along an edge, as a small recipe over stored values and streams.

An expression can be read as one value or as chunks (see `evaluation`). So the planner can pass a large value
on without reading it, and can route a stream that is still being produced.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import ClassVar

from ..values import trees
from ..values.codec import Tree
from .ids import ValueId

INLINE_BYTES = 256
"""An encoded value up to this long is kept inside its expression, and not stored apart."""

MAX_DEPTH = 50
"""An expression that is nested deeper than this is evaluated, and goes on as one stored value."""


@dataclass(frozen=True, slots=True)
class Inline:
    """A small value."""

    TAG: ClassVar = "lit"
    tree: Tree


@dataclass(frozen=True, slots=True)
class Stored:
    """A stored value."""

    TAG: ClassVar = "ref"
    id: ValueId


@dataclass(frozen=True, slots=True)
class Chunks:
    """A stream. Once the stream is committed, its chunks are a list that is stored under its id."""

    TAG: ClassVar = "chunks"
    id: ValueId


@dataclass(frozen=True, slots=True)
class Unvalidated:
    """Chunks from a client, each of which is still to be validated as the graph's input."""

    TAG: ClassVar = "given"
    inner: ValueExpr


@dataclass(frozen=True, slots=True)
class Keyed:
    """The dict `{key: inner}`."""

    TAG: ClassVar = "key"
    inner: ValueExpr
    key: str


@dataclass(frozen=True, slots=True)
class Picked:
    """The part of `inner` at `path`. If it is missing, the error names `node` as needing it."""

    TAG: ClassVar = "pick"
    inner: ValueExpr
    path: list[str]
    node: str


@dataclass(frozen=True, slots=True)
class Checked:
    """`inner`, which must have the type of one `field` of the input of the node at `node_path`."""

    TAG: ClassVar = "typed"
    inner: ValueExpr
    field: list[str]
    node_path: list[str]


@dataclass(frozen=True, slots=True)
class Merged:
    """A fan-in. Each part is the key of a node, and what that node sent."""

    TAG: ClassVar = "merge"
    parts: list[tuple[str, ValueExpr]]


@dataclass(frozen=True, slots=True)
class Filled:
    """A `default` value with some fields filled in. Each part is the path of a field, and its value."""

    TAG: ClassVar = "fill"
    parts: list[tuple[list[str], ValueExpr]]
    default: Tree


Source = Inline | Stored | Chunks
Wrapper = Unvalidated | Keyed | Picked | Checked
Join = Merged | Filled
ValueExpr = Source | Wrapper | Join


def is_inline(text: str) -> bool:
    """Whether a value with this text goes inside its expression. Only a stored value can hold a blob."""
    return len(text) <= INLINE_BYTES and trees.BLOB not in text


def sources(expr: ValueExpr) -> Iterator[Source]:
    """The values and streams that an expression is made of, in declared order."""
    if isinstance(expr, Source):
        yield expr
    elif isinstance(expr, Join):
        for _, part in expr.parts:
            yield from sources(part)
    else:
        yield from sources(expr.inner)


def depth(expr: ValueExpr) -> int:
    """How deeply the deepest source is nested."""
    if isinstance(expr, Source):
        return 0
    parts = [part for _, part in expr.parts] if isinstance(expr, Join) else [expr.inner]
    return 1 + max(map(depth, parts), default=0)


def value_ids(expr: ValueExpr) -> list[ValueId]:
    """The stored values and streams that an expression reads."""
    return [source.id for source in sources(expr) if not isinstance(source, Inline)]


def renamed(expr: ValueExpr, rename: Callable[[ValueId], ValueId]) -> ValueExpr:
    """The same expression over other stored values."""
    match expr:
        case Inline():
            return expr
        case Stored() | Chunks():
            return replace(expr, id=rename(expr.id))
        case Merged(parts):
            return Merged([(node, renamed(part, rename)) for node, part in parts])
        case Filled(fields, default):
            return Filled([(path, renamed(part, rename)) for path, part in fields], default)
        case _:
            return replace(expr, inner=renamed(expr.inner, rename))


def split(expr: ValueExpr) -> list[ValueExpr]:
    """Single-source expressions whose chunks, interleaved, are the chunks of `expr`."""
    if isinstance(expr, Source):
        return [expr]
    if isinstance(expr, Merged):
        return [single for _, part in expr.parts for single in split(part)]
    if isinstance(expr, Filled):
        # A chunk holds only its own field. Otherwise joining chunks would put a default over a real number.
        filled: list[ValueExpr] = [
            Filled([(path, single)], _only_path(expr.default, path))
            for path, part in expr.parts
            for single in split(part)
        ]
        unfilled = reduce(_without_path, [path for path, _ in expr.parts], expr.default)
        return [*filled, Inline(unfilled)] if unfilled or not filled else filled
    return [replace(expr, inner=single) for single in split(expr.inner)]


def splits_struct(expr: Filled) -> bool:
    """Whether two parts go into one model or dataclass, which has no way to leave a field out of a chunk."""
    structs = [
        tuple(path[:length])
        for path, _ in expr.parts
        for length in range(len(path))
        if trees.TAG in trees.pick(expr.default, path[:length])
    ]
    return len(set(structs)) < len(structs)


def _only_path(default: Tree, path: Sequence[str]) -> Tree:
    """The smallest part of a default value that still has a place for the field at `path`."""
    if not path:
        return None
    if trees.TAG in default:
        return default
    key = trees.escape(path[0])
    return {key: _only_path(default.get(key), path[1:])}


def _without_path(default: Tree, path: Sequence[str]) -> Tree:
    """The rest of a default value, which `_only_path` leaves out. Empty if there is no rest."""
    if not (path and default) or trees.TAG in default:
        return {}
    key = trees.escape(path[0])
    left = _without_path(default.get(key), path[1:])
    return {name: left if name == key else tree for name, tree in default.items() if left or name != key}
