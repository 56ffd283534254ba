import enum
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Generic, Literal, NewType, NotRequired, Protocol, TypedDict, TypeVar

import pytest
from pydantic import BaseModel
from typing_extensions import TypeAliasType

from orchestrator.graph.assignability import KeyedType, field_type, fits

T = TypeVar("T")
Text = TypeVar("Text", bound=str)
UserId = NewType("UserId", int)
AdminId = NewType("AdminId", UserId)
OrderId = NewType("OrderId", int)
Json = TypeAliasType("Json", "int | str | list[Json]")
Many = TypeAliasType("Many", list[T], type_params=(T,))


class Animal(BaseModel):
    name: str


class Dog(Animal):
    pass


class Cat(Animal):
    pass


class Box(BaseModel, Generic[T]):
    item: T


class IntBox(Box[int]):
    pass


@dataclass
class Pair(Generic[T]):
    first: T


class Words(list[str]):
    pass


class Colour(enum.StrEnum):
    RED = "red"


class Named(Protocol):
    name: str


class Point(TypedDict):
    x: int
    y: int


class Spot(TypedDict):
    x: int
    y: "NotRequired[int]"


class Caption(TypedDict):
    x: str


class Tree(TypedDict):
    children: "list[Tree]"


class Bush(TypedDict):
    children: "list[Bush]"


ALWAYS = [
    (str, Any),
    (Any, object),
    (bool, int),
    (int, float),
    (Dog, Animal),
    (Dog | Cat, Animal),
    (int, int | None),
    (None, int | None),
    (list[Dog], list[Animal]),
    (list[int], list),
    (list, list[Any]),
    (list[int], Sequence[float]),
    (dict[str, int], Mapping[str, int | None]),
    (dict[str, int], Iterable[str]),
    (tuple[int, int], tuple[int, ...]),
    (tuple[int, str], Sequence[int | str]),
    (str, Sequence[str]),
    (Words, Sequence[str]),
    (Literal["a"], str),
    (Literal["a"], Literal["a", "b"]),
    (Colour, str),
    (Annotated[int, "note"], int),
    (UserId, int),
    (int, UserId),
    (AdminId, UserId),
    (Text, str),
    (int, T),
    (Box[Dog], Box[Animal]),
    (Box[int], Box),
    (IntBox, Box[float]),
    (Pair[int], Pair[float]),
    (Point, Spot),
    (Point, dict),
    (Point, dict[str, int]),
    (Point, Mapping[str, Any]),
    (Tree, Bush),
    (list[list[int]], Json),
    (Many[int], list[int]),
    (KeyedType("x", int), Spot),
    (KeyedType("x", int), dict[str, float]),
]
SOMETIMES = [
    (Any, str),
    (object, str),
    (Animal, Dog),
    (int | None, int),
    (list, list[int]),
    (list[Any], list[int]),
    (list[Animal], list[Dog]),
    (Sequence[int], list[int]),
    (tuple[int, ...], tuple[int, int]),
    (str, Literal["a"]),
    (Literal["a", "b"], Literal["a"]),
    (Colour, Literal["red"]),
    (T, int),
    (UserId, AdminId),
    (Dog, Named),
    (Box, Box[int]),
    (Spot, Point),
    (dict[str, int], Point),
    (dict, Point),
    (Json, int),
    (Callable[[int], int], Callable[[str], int]),
]
NEVER = [
    (str, int),
    (float, int),
    (None, str),
    (Dog, Cat),
    (int | None, str),
    (list[int], list[str]),
    (list[int], set[int]),
    (list[int], tuple[int, ...]),
    (Sequence[int], list[str]),
    (dict[str, int], dict[str, str]),
    (dict[int, int], Mapping[str, int]),
    (tuple[int, int], tuple[int]),
    (tuple[int, str], Sequence[int]),
    (str, Sequence[int]),
    (str, list[str]),
    (Words, list[int]),
    (Literal["a"], Literal["b"]),
    (Literal[1], Literal[True]),
    (int, Literal["a"]),
    (UserId, OrderId),
    (int, Text),
    (Box[int], Box[str]),
    (IntBox, Box[str]),
    (Pair[int], Pair[str]),
    (dict[str, Any], Animal),
    (Animal, dict),
    (Animal, Point),
    (Caption, Spot),
    (Point, dict[str, str]),
    (dict[str, str], Point),
    (float, Json),
    (Many[int], list[str]),
    (KeyedType("x", int), Point),
    (KeyedType("x", int), int),
]


@pytest.mark.parametrize(
    ("given", "wanted", "verdict"),
    [
        (*pair, verdict)
        for verdict, pairs in [(True, ALWAYS), (None, SOMETIMES), (False, NEVER)]
        for pair in pairs
    ],
)
def test_verdict(given, wanted, verdict):
    assert fits(given, wanted) is verdict


@pytest.mark.parametrize(
    ("hint", "key", "expected"),
    [
        (Dog, "name", str),
        (Dog | None, "name", str),
        (Dog, "age", None),
        (Box[int], "item", int),
        (Pair[str], "first", str),
        (Point, "x", int),
        (dict[str, int], "anything", int),
        (dict[int, int], "anything", None),
        (Any, "anything", Any),
        (str, "anything", None),
        (list[int], "0", None),
    ],
)
def test_field_type(hint, key, expected):
    assert field_type(hint, key) == expected
