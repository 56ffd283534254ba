"""`Workflow`: field mappings, static values, and control and data apart."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import date
from typing import Any, TypedDict

import pytest
from pydantic import BaseModel
from support import probe
from support.sketch import appends, held

from orchestrator import END, START, InvalidInput, NodeFailed, Passthrough, Workflow


def same(value):
    return value


greeting = Workflow(dict[str, Any], dict[str, Any]).add_node("a", same).add_edge("a", END)
greeting = greeting.add_edge(START, "a", {"who": "u.name"}).set_static("a", "lang", "fr")
greeting = greeting.compile("workflow.greeting")


def test_an_input_is_made_of_mapped_fields_and_static_values(backend):
    assert backend.invoke(greeting, {"u": {"name": "Ana"}, "z": 1}) == {"who": "Ana", "lang": "fr"}


@pytest.mark.parametrize("given", [{"z": 1}, {"u": {}}, {"u": None}, {"u": "Ana"}], ids=repr)
def test_a_source_path_that_leads_nowhere_fails_the_run(backend, given):
    with pytest.raises(InvalidInput, match=r"'u\.name'") as caught:
        backend.invoke(greeting, given)
    assert caught.value.node == "a"


class Author(BaseModel):
    name: str
    born: date | None = None


@dataclass
class Book:
    title: str
    author: Author
    tags: list[str] = field(default_factory=list)


class Shelf(TypedDict):
    book: Book
    count: int


@dataclass
class Card:
    heading: str
    pages: int
    writer: Author
    notes: dict[str, dict[str, Any]]
    language: str = "en"


def files(card: Card) -> Card:
    assert type(card) is Card and type(card.writer) is Author
    return card


FIELDS = {
    "heading": ("book", "title", str.upper),
    "writer.born": "book.author.born",
    ("notes", "a.b", "tags"): "book.tags",
    "notes.all.shelf": "",
    "notes.all.twice": lambda shelf: 2 * shelf["count"],
}
cards = Workflow(Shelf, Card).add_node("file", files).add_edge(START, "file", FIELDS).add_edge("file", END)
cards = cards.set_static("file", "writer.name", "anon").compile("workflow.cards")


def test_paths_step_through_dicts_models_and_dataclasses(backend):
    shelf = {"book": Book("Emma", Author(name="Jane", born=date(1775, 12, 16)), ["old"]), "count": 2}
    assert backend.invoke(cards, shelf) == Card(
        heading="EMMA",
        pages=0,
        writer=Author(name="anon", born=date(1775, 12, 16)),
        notes={"a.b": {"tags": ["old"]}, "all": {"shelf": shelf, "twice": 4}},
        language="en",
    )


shapes = Workflow(Author, Book).add_node("a", appends("a")).add_edge(START, "a", {"": "name"})
shapes.add_edge("a", END, {"title": ""}).add_edge(START, END, {"author": ""}, control=False)
shapes = shapes.set_static(END, "tags", ["new"]).compile("workflow.shapes")


def test_a_field_maps_to_a_whole_and_a_whole_to_a_field(backend):
    assert backend.invoke(shapes, Author(name="x")) == Book("xa", Author(name="x"), ["new"])


def grows(value: dict[str, list[int]]) -> list[int]:
    value["items"].append(2)
    return value["items"]


static = Workflow(str, list[int]).add_node("a", grows).add_edge(START, "a", data=False).add_edge("a", END)
static = static.set_static("a", "items", [1]).compile("workflow.static")


def test_every_run_gets_its_own_copy_of_a_static_value(backend):
    assert [backend.invoke(static), backend.invoke(static)] == [[1, 2], [1, 2]]


apart = Workflow(str, str).add_node("a", appends("a")).add_node("b", appends("b")).add_edge(START, "a")
apart.add_edge("a", "b", data=False).add_edge(START, "b", control=False).add_edge("b", END)
apart = apart.compile("workflow.apart")


def test_control_and_data_come_from_different_nodes(backend):
    assert backend.invoke(apart) == "xb" and probe.calls() == ["a", "b"]


def relays(chunks: Iterator[str]) -> Iterator[str]:
    yield from chunks


no_data = Workflow(str, str).add_node("a", relays).add_edge(START, "a", data=False).add_edge("a", END)
no_data = no_data.compile("workflow.no_data")


def test_a_node_without_data_gets_zero(backend):
    assert backend.invoke(no_data) == ""


forked = Workflow(str, dict[str, str]).add_node("a", appends("a")).add_node("b", appends("b"))
forked.add_branch(START, same, ["a", "b"]).add_edge(START, "b", control=False)
forked = forked.add_edge("a", END, {"a": ""}).add_edge("b", END, {"b": ""}).compile("workflow.forked")


def test_a_branch_carries_no_data(backend):
    assert [backend.invoke(forked, pick) for pick in "ab"] == [{"a": "a"}, {"b": "bb"}]
    assert probe.calls() == ["a", "b"]


unfilled = (
    Workflow(str, int).add_node("a", len).add_branch(START, same, ["a", END]).add_edge("a", END, {"": ""})
)
unfilled = unfilled.compile("workflow.unfilled")


def test_a_whole_input_that_a_skipped_node_leaves_unfilled_is_zero(backend):
    assert backend.invoke(unfilled, END) == 0


awaited = Workflow(str, dict[str, str]).add_node("slow", held("slow", "go")).add_node("use", Passthrough())
awaited.add_node("a", appends("a")).add_edge(START, "a").add_edge("a", "use", {"a": ""})
awaited.add_branch(START, str.split, ["slow"]).add_edge("slow", "use", {"slow": ""}, control=False)
awaited = awaited.add_edge("use", END).compile("workflow.awaited")


def test_a_data_edge_waits_for_its_value_or_for_a_skip(backend):
    run = backend.submit(awaited, "slow")
    assert next(iter(run.events(kinds=["node_finished"]))).node == "a"
    probe.open_gate("go")
    assert run.result() == {"a": "slowa", "slow": "slow"}
    assert backend.invoke(awaited, "") == {"a": "a"}


def doubles(number: int) -> int:
    return 2 * number


loose = Workflow(dict[str, Any], int).add_node("a", doubles).add_edge("a", END)
loose = loose.add_edge(START, "a", {"": ("n", lambda n: n or 1 / 0)}).compile("workflow.loose")


def test_a_mapping_that_compile_cannot_decide_is_checked_in_the_run(backend):
    assert backend.invoke(loose, {"n": 2}) == 4
    with pytest.raises(InvalidInput) as caught:
        backend.invoke(loose, {"n": "2"})
    assert caught.value.node == "a"


def test_an_extractor_that_raises_fails_the_run(backend):
    with pytest.raises(NodeFailed, match="extractor") as caught:
        backend.invoke(loose, {"n": 0})
    assert (caught.value.node, caught.value.type) == ("a", "ZeroDivisionError")


def counted(items: list[str]) -> int:
    return len(items) + 1


unfed = Workflow(str, int).add_node("a", doubles, before=counted).add_edge("a", END)
unfed = unfed.add_edge(START, "a", data=False).compile("workflow.unfed")


def test_without_data_a_before_handler_gets_the_zero_of_its_own_type(backend):
    assert backend.invoke(unfed) == 2
