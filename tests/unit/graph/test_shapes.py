"""Stored runs hold their graph's shape, so an unchanged graph must keep the shape of stored format 1."""

from __future__ import annotations

import enum
from dataclasses import dataclass, field
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Generic, Literal, LiteralString, NamedTuple, NewType, TypeVar

import pytest
from pydantic import BaseModel, Field
from typing_extensions import NotRequired, TypeAliasType, TypedDict  # noqa: UP035

from orchestrator import END, START, Chain, Each, Merge, Passthrough, StateGraph, register_type

if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

    import missing
    from missing import Absent, Registered

T = TypeVar("T")
UserId = NewType("UserId", int)


class Colour(enum.Enum):
    RED = 1
    BLUE = 2


@dataclass
class Doc:
    title: str


class Point(NamedTuple):
    x: int
    doc: Doc


class Page(BaseModel, Generic[T]):
    items: list[T]
    size: Annotated[int, Field(gt=0)] = 1
    after: Page[T] | None = None


@dataclass
class Box(Generic[T]):
    item: T
    when: datetime | None = None


class Query(TypedDict):
    user: UserId
    kind: Literal["b", "a", 3]
    colour: NotRequired[Colour]
    pair: tuple[int, ...]


@dataclass
class Partly:
    optional: Absent | None
    either: Absent | Colour
    dotted: dict[missing.Key, Box[int]]
    docs: Sequence[Doc]
    items: list[Absent]
    registered: Registered


@dataclass
class Outer:
    @dataclass
    class Inner:
        n: int

    inner: Inner
    dotted: Outer.Inner


@dataclass
class Tally:
    total: Annotated[int, Merge.sum] = 0
    notes: list[LiteralString] = field(default_factory=list)


register_type(dataclass(type("Registered", (), {"__annotations__": {"n": int}, "__module__": __name__})))

Constrained = TypeVar("Constrained", Doc, Colour)
Bound = TypeVar("Bound", bound=Doc)
BoundLater = TypeVar("BoundLater", bound="Doc")
Docs = TypeAliasType("Docs", list[Doc])
Nested = TypeAliasType("Nested", "list[Nested] | Doc")
Tree = TypeAliasType("Tree", "list[Tree[T]] | T", type_params=(T,))


def through(hint):
    return Chain(hint, hint).append(Passthrough()).compile()


def local_classes():
    @dataclass
    class Part:
        n: int

    @dataclass
    class Whole:
        part: Part

    return through(Whole)


def titles(doc: Doc, extra: Absent | Colour = None) -> Iterator[str]:
    yield doc.title


def count(state: Tally) -> None:
    state.total += 1


def parallel():
    graph = StateGraph(Tally).add_node("a", count).add_node("b", count).add_node("c", count)
    return graph.add_edge(START, "a").add_parallel("a", ["b", "c"], then=END).compile()


GRAPHS = {
    "named tuple": through(Point),
    "generic model": through(Page[Doc]),
    "generic dataclass": through(Box[list[Colour]]),
    "typed dict": through(Query),
    "partly resolved": through(Partly),
    "nested class": through(Outer),
    "local classes": local_classes(),
    "constrained variable": through(Constrained),
    "bound variable": through(Bound),
    "variable bound by a string": through(BoundLater),
    "alias": through(Docs),
    "recursive aliases": through(tuple[Nested, Tree[Colour]]),
    "each": Chain(list[Doc], list[str]).append(Each(titles)).compile(),
    "parallel subgraph": Chain(Tally, Tally).append(parallel()).compile(),
}

STORED = {
    "named tuple": "7ba64fed5765",
    "generic model": "a5fdfbd11ce7",
    "generic dataclass": "e634a24e4640",
    "typed dict": "1920a2b85bd1",
    "partly resolved": "9ee7c72ac333",
    "nested class": "bc0fbf5f81d0",
    "local classes": "026e3b4cf193",
    "constrained variable": "9c12aaff2583",
    "bound variable": "7ba64fed5765",
    "variable bound by a string": "9c12aaff2583",
    "alias": "7ba64fed5765",
    "recursive aliases": "9c12aaff2583",
    "each": "628cd545d2bb",
    "parallel subgraph": "b0d191aec080",
}


@pytest.mark.parametrize("name", STORED)
def test_a_graph_keeps_the_shape_that_its_stored_runs_hold(name):
    assert GRAPHS[name].plan.shape == STORED[name]
