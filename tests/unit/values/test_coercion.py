import enum
import traceback
from collections import OrderedDict, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, NamedTuple, NewType, NotRequired, TypedDict, TypeVar
from uuid import UUID

import pydantic
import pytest
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    HttpUrl,
    RootModel,
    SecretStr,
    create_model,
    field_validator,
    model_validator,
)

from orchestrator.errors import InvalidInput, LimitExceeded
from orchestrator.values.codec import Codec
from orchestrator.values.trees import pick, place, wrap

T = TypeVar("T")


class Level(enum.IntEnum):
    LOW = 1


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int = Field(9, ge=0, alias="Lives")


class Kitten(Cat):
    weeks: int = 1


class Dog(BaseModel, strict=True):
    kind: Literal["dog"] = "dog"
    born: date | None = None


class Home(BaseModel):
    pet: Annotated[Cat | Dog, Field(discriminator="kind")]
    spare: Cat | None = None
    size: int = 1


@dataclass
class Crate(Generic[T]):
    item: T
    notes: list[str] = field(default_factory=list)


class Box(BaseModel, Generic[T]):
    item: T


@pydantic.dataclasses.dataclass
class Span:
    length: int = Field(ge=0)


class Row(TypedDict):
    day: date
    note: NotRequired[str]


class Point(NamedTuple):
    x: float
    y: float = 0.0


class Days(RootModel[list[date]]):
    pass


class Parsed(BaseModel):
    words: list[str]
    n: int = 0

    @model_validator(mode="before")
    @classmethod
    def from_text(cls, data):
        return {"words": data.split()} if isinstance(data, str) else data


class Doubled(BaseModel):
    n: int
    m: Annotated[int, BeforeValidator(int), AfterValidator(lambda m: m * 2)] = 0

    @field_validator("n")
    @classmethod
    def double(cls, n):
        return n * 2


DAY = date(2024, 1, 2)
CODEC = Codec([Level, Home, Kitten, Crate, Box[date], Span, Row, Point, Days, Parsed, Doubled, HttpUrl])


def coerced(value, declared):
    return CODEC.decode(CODEC.coerce(Codec().encode_input(value), declared))


@pytest.mark.parametrize(
    ("declared", "given", "expected"),
    [
        (float, 1, 1.0),
        (float | int, 1, 1),
        (date | str, "2024-01-02", "2024-01-02"),
        (date | None, "2024-01-02", DAY),
        (datetime, "2024-01-02T03:00:00", datetime(2024, 1, 2, 3)),
        (timedelta, "PT1H", timedelta(hours=1)),
        (Decimal, "1.10", Decimal("1.10")),
        (UUID, str(UUID(int=1)), UUID(int=1)),
        (Path, "a", Path("a")),
        (bytes, "hi", b"hi"),
        (SecretStr, "s", SecretStr("s")),
        (HttpUrl, "http://localhost/", HttpUrl("http://localhost/")),
        (HttpUrl, HttpUrl("http://localhost/"), HttpUrl("http://localhost/")),
        (Level, 1, Level.LOW),
        (Literal[Level.LOW], 1, Level.LOW),
        (NewType("Id", float), 1, 1.0),
        (tuple[int, date], [1, "2024-01-02"], (1, DAY)),
        (tuple[float, ...], [1, 2], (1.0, 2.0)),
        (set[int], [1, 1], {1}),
        (list[int], (1,), [1]),
        (Sequence[float], (1,), (1.0,)),
        (dict[int, float], {"1": 1}, {1: 1.0}),
        (Mapping[date, Any], {"2024-01-02": (1,)}, {DAY: (1,)}),
        (dict, OrderedDict(a=1), OrderedDict(a=1)),
        (defaultdict[str, list[int]], {"a": [1]}, defaultdict(list, a=[1])),
        (Annotated[list[float], Field(min_length=1)], [1], [1.0]),
        (Annotated[int | None, Field(ge=0)], None, None),
        (Cat, {"Lives": 2}, Cat(Lives=2)),
        (Cat, {"lives": 2}, Cat(Lives=2)),
        (Cat, Kitten(weeks=3), Kitten(weeks=3)),
        (Cat | Dog, {"born": "2024-01-02"}, Dog(born=DAY)),
        (Home, {"pet": {"kind": "dog", "born": "2024-01-02"}}, Home(pet=Dog(born=DAY))),
        (Home, Home(pet=Kitten()), Home(pet=Kitten())),
        (Crate[date], {"item": "2024-01-02"}, Crate(DAY)),
        (Box[date], Box(item="2024-01-02"), Box[date](item=DAY)),
        (Span, {"length": 1}, Span(1)),
        (Row, {"day": "2024-01-02"}, {"day": DAY}),
        (Point, [1], Point(1.0)),
        (Days, ["2024-01-02"], Days([DAY])),
        (Parsed, "a b", Parsed(words=["a", "b"])),
        (Doubled, {"n": 1, "m": "1"}, Doubled(n=1, m=1)),
        (Doubled, Doubled(n=1, m=1), Doubled(n=1, m=1)),
        (Any, {"$": "Cat"}, {"$": "Cat"}),
    ],
)
def test_outside_input_becomes_the_declared_type(declared, given, expected):
    assert repr(coerced(given, declared)) == repr(expected)


@pytest.mark.parametrize(
    ("declared", "given", "words"),
    [
        (int, "1", "expected int, got str"),
        (str, 1, "expected str, got int"),
        (int, True, "got bool"),
        (bool, 1, "got int"),
        (int, 1.5, "got float"),
        (float, 10**400, "too large"),
        (list[str], "abc", "got str"),
        (int | None, "1", "expected int | None"),
        (Literal[1], True, "Literal[1]"),
        (Level, "1", "should be 1"),
        (Level, True, "got bool"),
        (datetime, 5, "datetime"),
        (tuple[int, int], [1], "needs 2 items"),
        (set[Any], [[1]], "unhashable"),
        (dict[int, int], {"a": 1}, "expected int"),
        (Annotated[int, Field(gt=0)], 0, "greater than 0"),
        (Cat, {"lives": "1"}, "at lives: expected int"),
        (Cat, Dog(), "expected Cat, got Dog"),
        (Cat, Cat.model_construct(lives=-1), "greater than or equal to 0"),
        (Cat, Cat.model_construct(lives="9"), "expected int"),
        (list[Home], [{"pet": Cat(), "spare": {"Lives": -1}}], "at [0].spare.Lives"),
        (Home, {}, "at pet: Field required"),
        (Parsed, {"words": [], "n": "1"}, "at n: expected int"),
        (Crate[int], {"item": 1, "nots": []}, "at nots: Crate has no such field"),
        (Span, {"length": -1}, "greater than or equal to 0"),
        (Row, {}, "at day: this field is required"),
        (Row, [], "expected Row"),
        (Point, [1, 2, 3], "expected Point"),
    ],
)
def test_wrong_input_is_refused_with_its_place(declared, given, words):
    with pytest.raises(InvalidInput) as caught:
        coerced(given, declared)
    assert words in str(caught.value)


def test_an_error_does_not_quote_the_input():
    login = create_model("Login", token=(str, Field(max_length=3)))
    given = {"token": "hunter2"}
    with pytest.raises(InvalidInput) as caught:
        Codec([login]).coerce(given, login)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


def test_a_clients_own_class_counts_as_plain_data():
    mine = create_model("Mine", lives=int)(lives=2)
    assert coerced(mine, Cat) == Cat(Lives=2)
    assert coerced([mine, enum.Enum("Mood", "GOOD").GOOD], Any) == [{"lives": 2}, 1]
    assert coerced(mine, dict[str, float]) == {"lives": 2.0}


def test_raw_json_may_hold_dollar_keys_but_no_broken_tags():
    assert CODEC.decode(CODEC.coerce({"$schema": 1}, dict[str, int])) == {"$schema": 1}
    for broken in ({"$": 1}, {"$": ":tuple"}, {"$": ":uuid", "v": "x"}, {"$": ":ref", "v": 1}, {"$": ":new"}):
        with pytest.raises(InvalidInput):
            CODEC.coerce(broken, Any)
    deep = []
    for _ in range(5000):
        deep = [deep]
    with pytest.raises(LimitExceeded):
        CODEC.coerce(deep, Any)


def test_only_set_keeps_what_the_caller_set():
    class Chat(BaseModel):
        turns: int = 0
        topic: str = ""
        lines: list[str] = []

    chat = Chat(turns=0)
    chat.lines.append("hi")
    assert list(Codec().encode_input(chat, only_set=True)) == ["$", "turns", "lines"]
    assert Codec().encode_input(Crate(1), only_set=True) == {"$": "Crate", "item": 1}


@pytest.mark.parametrize(
    ("declared", "good", "bad"),
    [
        (float, 1, "1"),
        (int, 1, True),
        (Cat, Kitten(), {"lives": 1}),
        (list[int | None], [1, None], [1, "2"]),
        (tuple[int, str], (1, "a"), [1, "a"]),
        (Mapping[str, list[int]], {"a": [1]}, {"a": ["1"]}),
        (Row, {"day": DAY}, {"day": "2024-01-02"}),
        (Literal["a"], "a", "b"),
        (Iterator[int], iter(["not consumed"]), 1),
        (None, None, 0),
    ],
)
def test_check_converts_nothing(declared, good, bad):
    CODEC.check(good, declared)
    with pytest.raises(InvalidInput):
        CODEC.check(bad, declared)


@pytest.mark.parametrize(
    ("declared", "zero"),
    [
        (str, ""),
        (Any, None),
        (int | None, None),
        (Sequence[int], []),
        (Mapping[str, int], {}),
        (tuple[int, str], (0, "")),
        (Level, Level.LOW),
        (Point, Point(0.0)),
        (Row, {"day": date.min}),
        (Crate[int], Crate(0)),
        (Home, Home(pet=Cat())),
    ],
)
def test_skeleton_is_the_zero_value(declared, zero):
    assert repr(CODEC.decode(CODEC.skeleton(declared, []))) == repr(zero)


def test_skeleton_makes_containers_on_the_way():
    path = ("$home", "spare", "lives")
    tree = place(CODEC.skeleton(dict[str, Home], [path]), path, 3)
    assert CODEC.decode(tree) == {"$home": Home(pet=Cat(), spare=Cat(Lives=3))}
    assert pick(tree, path) == 3
    assert CODEC.skeleton(Any, [("a", "b")]) == {"a": {}}


def test_paths_step_only_through_dicts_and_records():
    tree = CODEC.encode({"none": None, "tuple": (1,)})
    for path in [("missing",), ("none", "a"), ("tuple", "v")]:
        with pytest.raises(KeyError):
            pick(tree, path)
    assert place(tree, ("none", "a"), 1)["none"] == {"a": 1}
    assert tree["none"] is None
    assert CODEC.decode(wrap("$", 1)) == {"$": 1}
