"""A class that has different serializers at different places is stored by the right one at each."""

from collections import deque
from dataclasses import dataclass, make_dataclass
from typing import Annotated, Any, Generic, NamedTuple, TypedDict, TypeVar

import pydantic
import pytest
from pydantic import BaseModel, ConfigDict, GetPydanticSchema, PlainSerializer, PlainValidator, create_model
from pydantic_core import core_schema

from orchestrator import (
    START,
    Chain,
    IncompatibleGraph,
    InvalidInput,
    Passthrough,
    StateGraph,
    UnencodableValue,
)
from orchestrator.values.codec import Codec, dumps, loads, plain
from orchestrator.values.merge import Change, merge_changes
from orchestrator.values.patches import apply, diff

T = TypeVar("T")


class Length:
    """Like many classes of other libraries, it has no `==`."""

    def __init__(self, metres):
        self.metres = metres


def unit(size, number=float):
    def read(given):
        return given if isinstance(given, Length) else Length(number(given) * size)

    return Annotated[Length, PlainValidator(read), PlainSerializer(lambda length: length.metres / size)]


Metres, Kilometres, WholeMetres = unit(1), unit(1000), unit(1, int)
LONG = Length(2500.0)


class Trip(BaseModel):
    walk: Metres
    drive: Kilometres


class TripDict(TypedDict):
    walk: Metres
    drive: Kilometres
    rest: "list[TripDict]"


class TripTuple(NamedTuple):
    walk: Metres
    drive: Kilometres


@dataclass
class Box(Generic[T]):
    item: T


class Decorated(BaseModel):
    model_config = ConfigDict(arbitrary_types_allowed=True)
    walk: Metres
    drive: Length

    @pydantic.field_serializer("drive")
    def write(self, length):
        return length.metres / 1000

    @pydantic.field_validator("drive", mode="before")
    @classmethod
    def read(cls, given):
        return given if isinstance(given, Length) else Length(given * 1000)


Dataclass = make_dataclass("Dataclass", [("walk", Metres), ("drive", Kilometres)])
BOTH = {"walk": 2500, "drive": 2.5}


def in_metres(value):
    if isinstance(value, dict):
        return [(in_metres(key), in_metres(item)) for key, item in value.items()]
    if isinstance(value, list | tuple | set | deque):
        return type(value), [in_metres(item) for item in value]
    return (type(value), in_metres(vars(value))) if hasattr(value, "__dict__") else value


@pytest.mark.parametrize(
    ("hint", "value", "written"),
    [
        (Kilometres, LONG, 2.5),
        (Trip, Trip(walk=LONG, drive=LONG), BOTH),
        (Dataclass, Dataclass(LONG, LONG), BOTH),
        (Decorated, Decorated(walk=LONG, drive=LONG), BOTH),
        (TripTuple, TripTuple(LONG, LONG), [2500, 2.5]),
        (
            TripDict,
            {"walk": LONG, "drive": LONG, "rest": [{"walk": LONG, "drive": LONG, "rest": []}]},
            {**BOTH, "rest": [{**BOTH, "rest": []}]},
        ),
        (tuple[Metres, Kilometres], (LONG, LONG), [2500, 2.5]),
        (tuple[Box[Metres], Box[Kilometres]], (Box(LONG), Box(LONG)), [{"item": 2500}, {"item": 2.5}]),
        (dict[Metres, list[Kilometres | None]], {LONG: [LONG, None]}, {"2500.0": [2.5, None]}),
        (tuple[set[Kilometres], deque[Kilometres]], ({LONG}, deque([LONG])), [[2.5], [2.5]]),
        (WholeMetres | Kilometres, Length(62.5), 0.0625),
    ],
)
def test_each_place_uses_its_own_serializer(hint, value, written):
    codec = Codec([WholeMetres, hint])
    tree = loads(dumps(codec.encode(value, hint)))
    assert plain(tree) == written
    assert in_metres(codec.decode(tree)) == in_metres(value)


def test_edges_and_subgraphs_keep_their_own_serializers():
    def halve(length: WholeMetres) -> Metres:
        return Length(length.metres / 2)

    chain = Chain(WholeMetres, Metres).append(halve).compile()
    outer = Chain(WholeMetres, Any).append(chain).compile()
    assert chain.invoke(5).metres == outer.invoke(Length(5)).metres == 2.5


def test_under_any_a_serializer_that_would_change_the_value_is_passed_over_or_refused():
    codec = Codec([WholeMetres, Metres])
    assert codec.decode(codec.encode([Length(0.5)]))[0].metres == 0.5
    with pytest.raises(UnencodableValue, match="Length and read it back"):
        Codec([WholeMetres]).encode([Length(0.5)])


def test_a_class_without_equality_is_compared_by_its_attributes():
    codec = Codec([WholeMetres])
    assert codec.decode(codec.encode(Length(2), WholeMetres)).metres == 2
    with pytest.raises(UnencodableValue, match="Length and read it back"):
        codec.encode(Length(1.5), WholeMetres)


def test_input_is_parsed_by_the_validator_of_its_own_place():
    def schema(size):
        parse = core_schema.no_info_plain_validator_function(
            lambda given: given if isinstance(given, Length) else Length(given * size),
            serialization=core_schema.plain_serializer_function_ser_schema(lambda x: x.metres / size),
        )
        return Annotated[Length, GetPydanticSchema(lambda *_: parse)]

    for hint in (tuple[schema(1), schema(1000)], tuple[Metres, Kilometres]):
        codec = Codec([hint])
        assert [length.metres for length in codec.decode(codec.coerce([2, 2], hint))] == [2, 2000]
        with pytest.raises(InvalidInput, match="expected Length, got int"):
            codec.coerce(2, Length)


def test_a_serializer_may_cover_a_whole_container_or_model():
    class Route(BaseModel):
        model_config = ConfigDict(arbitrary_types_allowed=True)
        legs: Annotated[
            list[Length],
            PlainValidator(lambda legs: [Length(leg) for leg in legs]),
            PlainSerializer(lambda legs: [leg.metres for leg in legs]),
        ]

    class Word(str):
        pass

    class Whole(BaseModel):
        model_config = ConfigDict(arbitrary_types_allowed=True)
        word: Word

        @pydantic.model_serializer
        def write(self):
            return str(self.word)

        @pydantic.model_validator(mode="before")
        @classmethod
        def read(cls, given):
            return {"word": Word(given)} if isinstance(given, str) else given

    codec = Codec([Route, Whole])
    for value in (Route(legs=[1, 2]), Whole(word=Word("a"))):
        back = codec.decode(codec.coerce(codec.encode_input(value), type(value)))
        assert in_metres(back) == in_metres(value)


def test_a_stored_value_outlives_new_places_and_is_not_misread_once_its_own_is_gone():
    def codec(name="Trip", **fields):
        return Codec([create_model(name, **{name: (hint, None) for name, hint in fields.items()})])

    before = codec(drive=Kilometres)
    stored = before.coerce({"drive": 2.5}, before.types[0])
    assert codec(walk=Metres, drive=Kilometres).decode(stored).drive.metres == 2500
    assert codec("Renamed", drive=Kilometres).decode(stored["drive"]).metres == 2500
    for unsure in (codec("Renamed", walk=Metres, drive=Kilometres), codec("Renamed", walk=WholeMetres)):
        with pytest.raises(IncompatibleGraph, match="Length"):
            unsure.decode(stored["drive"])


FORMAT_1 = {"$": "Trip", **{name: {"$": ":custom", "t": "Length", "v": 2500.0} for name in BOTH}}


def test_format_1_is_read_by_the_serializer_that_wrote_it():
    trip = Codec([Trip]).decode(FORMAT_1)
    assert (trip.walk.metres, trip.drive.metres) == (2500, 2500)


def test_writing_back_a_value_of_format_1_is_no_change_that_could_conflict():
    codec, base = Codec([Trip]), {"/": FORMAT_1}

    def change(name, metres):
        trip = codec.decode(FORMAT_1)
        setattr(trip, name, Length(metres))
        return Change(name, diff(base, {"/": codec.encode(trip, Trip)}))

    patch = merge_changes(base, [change("walk", 1), change("drive", 500)], {"/": Trip}, codec)
    trip = codec.decode(apply(base, patch)["/"])
    assert (trip.walk.metres, trip.drive.metres) == (1, 500)


def test_parallel_nodes_change_different_serialized_keys_of_a_state():
    def start(state):
        return {**state, "rest": []}

    def walk(state: TripDict) -> None:
        state["walk"] = Length(1)

    def note(state: TripDict) -> None:
        state["rest"].append({"walk": LONG, "drive": LONG, "rest": []})

    graph = StateGraph(TripDict).add_node("first", Passthrough(), before=start).add_edge(START, "first")
    graph.add_node("walk", walk).add_node("note", note).add_parallel("first", ["walk", "note"])
    trip = graph.compile().invoke({"walk": 2, "drive": 2, "rest": []})
    assert (trip["walk"].metres, trip["drive"].metres, trip["rest"][0]["drive"].metres) == (1, 2000, 2500)
