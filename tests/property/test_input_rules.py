"""The check of an input without its code refuses only what a coordinator refuses, and most of that."""

import random
from dataclasses import dataclass, field
from datetime import datetime
from enum import Enum
from typing import Annotated, Any, Literal, NotRequired

import pytest
from pydantic import (
    AfterValidator,
    AliasChoices,
    AliasPath,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    RootModel,
    StringConstraints,
    field_validator,
    model_validator,
)
from typing_extensions import TypedDict

from orchestrator import InvalidInput
from orchestrator.values.codec import Codec
from orchestrator.values.input_rules import check, rules_of


class Colour(Enum):
    RED = "a"
    ONE = 1


class Forgiving(Enum):
    RED = "a"

    @classmethod
    def _missing_(cls, value):
        return cls.RED


class Line(BaseModel):
    a: int = Field(gt=0)
    b: str = Field("", max_length=1)


class Closed(BaseModel):
    model_config = ConfigDict(extra="forbid", str_strip_whitespace=True)
    a: str = Field(max_length=1, validation_alias=AliasChoices("b", "c"))


class Reached(BaseModel):
    a: int = Field(validation_alias=AliasPath("b", 0))


class Parsed(BaseModel):
    a: list[int]
    b: int = 0

    @field_validator("a", mode="before")
    @classmethod
    def listed(cls, value):
        return [1]


class Whole(BaseModel):
    a: int

    @model_validator(mode="before")
    @classmethod
    def anything(cls, value):
        return {"a": 1}


class Made(BaseModel):
    a: int

    def __init__(self, **given):
        super().__init__(a=1)


class Branching(BaseModel):
    a: "Branching | Twin | int"


class Twin(BaseModel):
    a: "Branching | Twin | bool"


@dataclass
class Plain:
    a: float
    b: list[Line] = field(default_factory=list)
    c: int = field(init=False)

    def __post_init__(self):
        self.c = 1


class Keyed(TypedDict):
    a: bool
    b: NotRequired[int | None]


EXACT = [
    int,
    float,
    str,
    bool,
    None,
    list[int],
    dict[str, int],
    int | str,
    Line,
    Line | None,
    Keyed,
    list[Line],
]
EXACT += [Literal["a", 0], Annotated[int, Field(ge=1)], Annotated[list[int], Field(min_length=1)], Branching]
HINTS = [
    *EXACT,
    *(Any, Colour, Forgiving, Closed, Reached, Parsed, Whole, Made, Plain, datetime, RootModel[list[int]]),
    *(tuple[int, str], tuple[int, ...], set[int], dict[int, Colour], Line | Closed | list[Parsed]),
    Annotated[int, BeforeValidator(lambda _: 1)],
    Annotated[int, AfterValidator(abs), Field(ge=0)],
    Annotated[str, StringConstraints(strip_whitespace=True, max_length=1)],
]


def any_json(rng, depth=0):
    kind = rng.random() + depth * 0.2
    if kind < 0.45:
        return {key: any_json(rng, depth + 1) for key in rng.sample("abc1", rng.randrange(3))}
    if kind < 0.65:
        return [any_json(rng, depth + 1) for _ in range(rng.randrange(3))]
    return rng.choice([None, True, 0, 1, 1, -1, 2.5, "a", " a ", "ab", "1", "2030-01-01T00:00:00Z"])


def passes(call, *arguments):
    try:
        call(*arguments)
    except InvalidInput:
        return False
    return True


@pytest.mark.parametrize("hint", HINTS)
def test_nothing_is_refused_that_a_coordinator_takes(hint):
    rng, codec, rules, taken = random.Random(1), Codec([hint]), rules_of(hint), 0
    for data in [{"b": [1]}, {"c": " a "}, {"a": 1.5}, [1, "a"], *(any_json(rng) for _ in range(120))]:
        valid = passes(codec.validated, codec.encode_input(data), hint)
        taken += valid
        if valid or hint in EXACT:
            assert passes(check, data, rules) == valid, data
    assert taken


@pytest.mark.parametrize(
    ("hint", "data", "path", "problem"),
    [
        (Plain, {"a": 1, "b": [{"a": 1}, {"a": "1"}]}, ["b", 1, "a"], "expected integer"),
        (Line | None, {"b": ""}, ["a"], "this field is required"),
        (Line, {"a": 0}, ["a"], "exclusiveMinimum = 0"),
        (Closed, {"b": "x", "typo": 1}, ["typo"], "no such field"),
        (Parsed, {"a": "free", "b": "secret"}, ["b"], "expected integer"),
        (int | str, [], [], "expected integer or string"),
    ],
)
def test_the_error_names_the_field_and_quotes_no_value(hint, data, path, problem):
    with pytest.raises(InvalidInput, match=problem) as caught:
        check(data, rules_of(hint))
    assert caught.value.path == path
    assert "secret" not in str(caught.value)


def test_a_turn_may_leave_fields_out_but_not_misspell_them():
    rules = rules_of(Line, partial=True)
    assert [passes(check, data, rules) for data in ({"b": "x"}, {"b": 1}, {"c": 1})] == [True, False, False]


def test_a_deep_input_of_recursive_unions_passes_instead_of_taking_for_ever():
    data = "wrong"
    for _ in range(60):
        data = {"a": data}
    assert passes(check, data, rules_of(Branching))
