"""Values keep their types, and what compile cannot prove is checked in the run."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, Generic, TypedDict, TypeVar
from uuid import UUID

import numpy as np
import pytest
from pydantic import BaseModel
from support import probe
from support.sketch import sketch

from orchestrator import END, START, InvalidInput, RunFailed, UnencodableValue, Workflow, register_type

T = TypeVar("T")


class Animal(BaseModel):
    name: str


@register_type
class Parrot(Animal):
    words: tuple[str, ...] = ()


@dataclass
class Crate(Generic[T]):
    content: T


def same(value):
    return value


def unpacks(crate: Crate[Animal]) -> Animal:
    return crate.content


relay = sketch("S>a>sub>E", Any, a=same, sub=sketch("S>b>E", Any, b=same)).compile("values.relay")
zoo = sketch("S>a>E", Crate[Animal], Animal, a=unpacks).compile("values.zoo")

ODD = [
    (1, [2.0, True]),
    {3, 4},
    b"\x00\xff",
    datetime(2020, 1, 2, tzinfo=UTC),
    Decimal("1.10"),
    UUID(int=5),
    {1: "a", (2, 3): None},
    {"$": "not a tag", "v": []},
    2**80,
    "\x00 \ud800 \U0001f989",
    Parrot(name="Po", words=("hi",)),
    "long " * 1000,
]


def test_values_in_an_any_position_come_back_as_themselves(backend):
    assert repr(backend.invoke(relay, ODD)) == repr(ODD)


@pytest.mark.parametrize("value", [None, "", 0, False, [], {}], ids=repr)
def test_an_empty_value_is_a_value(backend, value):
    assert repr(backend.invoke(relay, value)) == repr(value)


def test_a_subclass_stays_a_subclass(backend):
    assert backend.invoke(zoo, Crate(Parrot(name="Po"))) == Parrot(name="Po")


def test_by_name_input_is_plain_json_and_so_is_a_result_of_an_unknown_type(backend):
    result = backend.invoke("values.zoo", {"content": {"name": "Rex"}})
    assert result == ({"name": "Rex"} if backend.cluster else Animal(name="Rex"))


def doubles(number: int) -> int:
    probe.record("doubles")
    return 2 * number


def on_numbers(number: int) -> str:
    return END


def counts(number: int, state) -> int:
    probe.record("counts")
    return number


def opens(crate: Crate[int]) -> int:
    return doubles(crate.content)


unproven = {
    "a": sketch("S>a>E", Any, a=doubles),
    "sub": sketch("S>sub>E", Any, sub=sketch("S>a>E", int, a=doubles)),
    "start": sketch("", Any).add_branch(START, on_numbers, [END]),
    "handled": sketch("S>handled>E", Any, state=dict, handled=(same, {"before": counts})),
    "after": sketch("S>after>E", Any, state=dict, after=(same, {"after": counts})),
    "end": sketch("S>a>E", Any, int, a=same),
    "extracted": Workflow(Any, int)
    .add_node("extracted", same)
    .add_edge(START, "extracted", {"": doubles})
    .add_edge("extracted", END),
    "mapped": Workflow(Any, int)
    .add_node("mapped", opens)
    .add_edge(START, "mapped", {"content": ""})
    .add_edge("mapped", END),
}
unproven = {node: graph.compile(f"values.unproven_{node}") for node, graph in unproven.items()}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("node", unproven)
def test_a_value_of_the_wrong_type_is_stopped_where_it_arrives(backend, node, stream):
    with pytest.raises(InvalidInput, match=f"'{node}'.*expected int, got str") as caught:
        backend.invoke(unproven[node], "1", stream=stream)
    assert caught.value.node == node and probe.calls() == []
    assert backend.invoke(unproven[node], 0, stream=stream) == 0


class Pair(TypedDict):
    a: str
    b: str


def counts_keys(chunks: Iterator[Pair]) -> int:
    return sum(map(len, chunks))


halves = {
    "end": (sketch("S>a*>E S>b*>E", output=Pair, a=same, b=same), {"a": "x", "b": "x"}),
    "sub": (sketch("S>a*>c>E S>b*>c", a=same, b=same, c=sketch("S>d>E", Pair, d=len)), 2),
    "stream": (sketch("S>a*>c>E S>b*>c", a=same, b=same, c=counts_keys), 2),
}
in_halves = {name: graph.compile(f"values.halves_{name}") for name, (graph, _) in halves.items()}


@pytest.mark.parametrize("reader", halves)
def test_a_chunk_need_not_have_every_key_of_its_type(backend, reader):
    assert backend.invoke(in_halves[reader], stream=True) == halves[reader][1]


class Stranger(BaseModel):
    pass


MAKERS = {"lock": threading.Lock, "class": Stranger}
leaky = sketch("S>make>next>E", make=lambda kind: {"rows": [{"handle": MAKERS[kind]()}]}, next=same)
leaky = leaky.compile("values.leaky")


@pytest.mark.parametrize("kind", MAKERS)
def test_a_value_that_cannot_be_stored_fails_the_node_that_made_it(backend, kind):
    with pytest.raises(UnencodableValue, match=r"rows\[0\]\.handle") as caught:
        backend.invoke(leaky, kind)
    assert caught.value.node == "make" and isinstance(caught.value, RunFailed)


def test_an_array_crosses_processes_with_its_dtype_and_shape(backend):
    grid = np.arange(6, dtype=">f4").reshape(2, 3).T
    assert repr(backend.invoke(relay, {"grid": grid, "best": grid.max()})) == repr(
        {"grid": grid, "best": grid.max()}
    )
