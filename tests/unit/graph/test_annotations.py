"""The checks at compile time and at run time read an annotation in the same way."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal, LiteralString, NamedTuple, NewType, TypeVar

import pytest
from pydantic import BaseModel
from typing_extensions import ReadOnly, Required, TypeAliasType, TypedDict  # noqa: UP035

from orchestrator import END, START, Chain, InvalidInput, Workflow
from orchestrator.graph.assignability import field_type, fits
from orchestrator.values.codec import Codec
from orchestrator.values.hints import fields_of

if TYPE_CHECKING:
    from collections.abc import Sequence

    import missing
    from missing import Absent


class Doc(BaseModel):
    title: str


class Point(NamedTuple):
    x: int
    y: int


class Named(TypedDict, total=False):
    name: ReadOnly[Annotated[Required[str], "note"]]


class Aged(TypedDict):
    age: int


@dataclass
class Partly:
    docs: Sequence[Doc]
    counts: dict[missing.Key, int]
    items: list[Absent]
    kind: Literal[missing.Kind.A]


T = TypeVar("T")
SAMPLES = [
    (int, 1),
    (float, 1.5),
    (str, "a"),
    (None, None),
    (list[int], [1]),
    (list[Doc], [Doc(title="a")]),
    (dict[str, str], {"a": "b"}),
    (Doc, Doc(title="a")),
    (Point, Point(1, 2)),
    (Named, {"name": "a"}),
    (Aged, {"age": 1}),
]
WANTED = {
    "LiteralString": (LiteralString, [str]),
    "constrained": (TypeVar("Either", int, str), [int, str]),
    "bound by a string": (TypeVar("Later", bound="Doc"), [Doc]),
    "alias of a string": (TypeAliasType("Ints", "list[int]"), [list[int]]),
    "recursive alias": (TypeAliasType("Tree", "list[Tree[T]] | T", type_params=(T,))[int], [int, list[int]]),
    "NewType": (NewType("Id", int), [int]),
    "complex": (complex, [int, float]),
    "BaseModel": (BaseModel, [Doc]),
    "NamedTuple": (Point, [Point]),
    "tuple": (tuple[int, int], [Point]),
    "qualified key": (Named, [Named]),
    "name for type checkers": (fields_of(Partly)["docs"], [list[Doc]]),
    "dotted name": (fields_of(Partly)["counts"], [Aged]),
    "unknown item": (fields_of(Partly)["items"], [list[int], list[Doc]]),
    "unknown literal": (fields_of(Partly)["kind"], [given for given, _ in SAMPLES]),
}
Tree = WANTED["recursive alias"][0].__origin__


@pytest.mark.parametrize(("wanted", "accepted"), WANTED.values(), ids=WANTED)
def test_compile_and_run_agree_on_which_values_fit(wanted, accepted):
    codec = Codec([wanted])
    for given, value in SAMPLES:
        try:
            codec.check(value, wanted)
            passes = True
        except InvalidInput:
            passes = False
        assert passes == (given in accepted), given
        assert fits(given, wanted) in (passes, None), given


def test_a_node_can_take_any_model():
    def title(model: BaseModel) -> str:
        return model.title

    assert Chain(Doc, str).append(title).compile().invoke({"title": "a"}) == "a"


def test_the_classes_that_constrain_a_type_variable_can_be_stored():
    either = TypeVar("either", Doc, Point)
    assert Chain(either, Any).append(lambda x: x).compile().invoke({"title": "a"}) == Doc(title="a")


def test_a_path_cannot_step_into_a_named_tuple(problems):
    assert field_type(Point, "x") is None
    (problem,) = problems(Workflow(Point, dict).add_edge(START, END, {"x": "x"}))
    assert "Point has no field 'x'" in problem
