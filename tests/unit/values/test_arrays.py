"""numpy arrays and scalars are stored as their bytes, and numpy stays optional."""

import json
import subprocess
import sys
from dataclasses import dataclass, field
from typing import Annotated, Any

import numpy as np
import pytest
from numpy.typing import NDArray
from pydantic import BaseModel, PlainSerializer, PlainValidator

from orchestrator import END, START, Chain, ConcatError, InvalidInput, Merge, StateGraph, UnencodableValue
from orchestrator.cli.output import as_json
from orchestrator.values.codec import Codec, dumps, loads, plain
from orchestrator.values.concat import concat
from orchestrator.values.patches import diff

CODEC = Codec()
GRID = np.arange(12).reshape(3, 4)
PADDED = np.dtype([("flag", "u1"), ("xy", ">f4", (2,)), ("inner", [("name", "U2")])], align=True)
ROWS = np.array([(1, [0.5, 2], ("é",))], PADDED)

NUMBERS = [*(GRID.astype(code) for code in "?bBhHiIlLefd"), GRID.astype(">i2"), GRID.astype(">f8")]
LAYOUTS = [GRID.T, GRID[::-1, ::2], np.asfortranarray(GRID), np.broadcast_to(1.5, (2, 2)), np.array(3)]
TEXT = [np.array(["a", "é🦉"]), np.array(["a", "bc"], ">U2")]
SCALARS = [np.float32(0.5), np.float64(0.1), np.int64(2**62), np.uint8(3), np.True_, np.str_("a"), np.str_()]
OTHERS = [
    (np.array([np.nan, -np.inf, -0.0]), ["nan", "-inf", -0.0]),
    (np.array([1 + 2j], "c8"), ["(1+2j)"]),
    (np.array([b"a", b"\xff\0"]), ["a", "/wA="]),
    (np.array(["2024-02-29", "NaT"], "M8[D]"), ["2024-02-29", None]),
    (np.array(["1969-11"], ">M8[M]"), ["1969-11-01"]),
    (np.datetime64("1969-12-31T23:59:59.000000001"), "1969-12-31T23:59:59.000000001"),
    (np.datetime64("2024-01-02T03", "h"), "2024-01-02T03:00:00"),
    (np.timedelta64(90, "s"), "90 s"),
    (np.zeros((0, 3), "f4"), []),
    (ROWS, [{"flag": 1, "xy": [0.5, 2], "inner": {"name": "é"}}]),
    (ROWS[0], {"flag": 1, "xy": [0.5, 2], "inner": {"name": "é"}}),
    (ROWS[["inner", "flag"]], [{"inner": {"name": "é"}, "flag": 1}]),
]
CASES = [*((value, value.tolist()) for value in (*NUMBERS, *LAYOUTS, *TEXT, *SCALARS)), *OTHERS]


@pytest.mark.parametrize(("value", "items"), CASES)
def test_it_comes_back_with_its_dtype_and_shape(value, items):
    tree = loads(dumps(CODEC.encode(value)))
    back = CODEC.decode(CODEC.coerce(tree, Any))
    assert (type(back), back.dtype, back.shape) == (type(value), value.dtype, value.shape)
    assert repr(back) == repr(value)
    assert diff(tree, CODEC.encode(back)) == []
    assert plain(tree) == items


def test_an_array_takes_a_third_more_than_its_bytes_and_comes_back_writable():
    vector = np.random.default_rng(0).random(1536, dtype="f4")
    tree = CODEC.encode(vector)
    assert len(dumps(tree)) < vector.nbytes * 4 / 3 + 100
    CODEC.decode(tree)[0] = 2
    assert (CODEC.decode(tree) == vector).all()


def test_the_command_line_prints_every_item():
    printed = as_json({"all": np.arange(2000), np.int64(1): np.float32(0.5)})
    assert json.loads(printed) == {"all": list(range(2000)), "1": 0.5}


def test_the_gaps_in_a_structured_array_are_not_stored():
    dirty = np.frombuffer(bytearray(b"\xff" * PADDED.itemsize), PADDED)
    for name in PADDED.names:
        dirty[name] = ROWS[name]
    assert CODEC.encode(dirty) == CODEC.encode(ROWS)


@pytest.mark.parametrize(
    ("value", "words"),
    [
        (np.array([{}, None]), "holds pointers"),
        (np.zeros(1, [("a", "O")]), "holds pointers"),
        (np.array(["a"], np.dtypes.StringDType()), "holds pointers"),
        (np.zeros(1, np.longdouble), "differs between machines"),
        (np.zeros(1, np.dtype("f4", metadata={"unit": "m"})), "has metadata"),
        (np.zeros(1, [(("title", "a"), "f4")]), "cannot rebuild its dtype"),
        (np.str_("a\0"), "drops the NUL"),
        (np.ma.array([1, 2], mask=[0, 1]), "MaskedArray, would come back as a plain array"),
        (ROWS.view(np.recarray), "recarray, would come back as a plain array"),
    ],
    ids=lambda given: given if type(given) is str else "",
)
def test_what_bytes_cannot_bring_back_is_refused(value, words):
    with pytest.raises(UnencodableValue, match=words):
        CODEC.encode({"a": value})


def annotated(dtype):
    read = PlainValidator(lambda given: np.asarray(given, dtype))
    return Annotated[np.ndarray, read, PlainSerializer(lambda array: array.tolist())]


class Hits(BaseModel):
    ids: annotated("int64")
    scores: annotated("float64")
    notes: annotated(object)


def test_arrays_with_different_validators_keep_their_values():
    chain = Chain(Hits, Hits).append(lambda hits: hits).compile()
    given = {"ids": [7, 8], "scores": [0.9, 0.4], "notes": [{"a": 1}, None]}
    for hits in (chain.invoke(given), chain.invoke(Hits(**given))):
        assert {name: array.tolist() for name, array in hits} == given
        assert [array.dtype.kind for _, array in hits] == ["i", "f", "O"]


def test_an_array_of_format_1_is_read_as_it_was():
    back = Codec([Hits]).decode({"$": ":custom", "t": "ndarray", "v": [7, 8]})
    assert (back.tolist(), back.dtype) == ([7, 8], "int64")


@pytest.mark.parametrize(
    ("given", "hint", "valid"),
    [
        ([[1, 2.5]], np.ndarray, np.array([[1, 2.5]])),
        ([1, 2], NDArray[np.float32], np.array([1, 2], "f4")),
        ([], NDArray[np.uint8], np.array([], "u1")),
        ([0.5], NDArray[np.floating], np.array([0.5])),
        ([1, 2], NDArray[np.floating], np.array([1.0, 2.0])),
        ([1], NDArray[np.float32 | np.float16], np.array([1], "f4")),
        (1, np.floating, np.float64(1)),
        (["2024-01-02"], NDArray[np.datetime64], np.array(["2024-01-02"], "M8[D]")),
        (1, np.float32, np.float32(1)),
        (np.float32(0.5), float, 0.5),
        (np.int64(2), int | None, 2),
    ],
)
def test_input_is_converted_where_nothing_is_lost(given, hint, valid):
    assert repr(CODEC.decode(CODEC.coerce(CODEC.encode_input(given), hint))) == repr(valid)


@pytest.mark.parametrize(
    ("tree", "hint"),
    [
        ([0.9], NDArray[np.int64]),
        ([300], NDArray[np.uint8]),
        ([1.5], NDArray[np.integer]),
        ([70000], NDArray[np.float16]),
        ([2**63 + 1, -1], np.ndarray),
        (["1"], NDArray[np.float32]),
        ([1, "a"], np.ndarray),
        ([[1], [1, 2]], np.ndarray),
        ([None], np.ndarray),
        (1, np.ndarray),
        (CODEC.encode(np.float32(0.5)), int),
        ({"$": ":ndarray", "dtype": "|O", "shape": [1], "v": "AAAAAAAAAAA="}, Any),
        ({"$": ":ndarray", "dtype": "<f8", "shape": [2], "v": "AAAAAAAAAAA="}, Any),
    ],
)
def test_input_that_would_change_is_refused(tree, hint):
    with pytest.raises(InvalidInput):
        CODEC.coerce(tree, hint)


@dataclass
class Tally:
    total: Annotated[np.ndarray, Merge.sum] = field(default_factory=lambda: np.zeros(2))
    agreed: Annotated[list[np.ndarray], Merge.same] = field(default_factory=lambda: [np.ones(2)])
    untouched: np.ndarray = field(default_factory=lambda: np.array([np.nan, 1]))


def test_parallel_nodes_merge_a_state_that_holds_arrays():
    def add(state: Tally) -> None:
        state.total += [1, 2]
        state.agreed = [np.array([np.nan, 3])]

    graph = StateGraph(Tally).add_node("a", add).add_node("b", add).add_parallel(START, ["a", "b"], then=END)
    result = graph.compile().invoke(Tally())
    assert repr(result) == repr(Tally(np.array([2.0, 4]), [np.array([np.nan, 3])]))
    assert Codec([Tally]).encode_input(Tally(np.ones(2)), only_set=True).keys() == {"$", "total"}


def test_chunks_that_are_numpy_numbers_join_as_numbers_do_and_arrays_as_lists_do():
    assert concat([np.float32(1), 2, np.int64(3)]) == 3
    with pytest.raises(ConcatError, match=r"register_concat\(ndarray"):
        concat([np.ones(2), np.ones(2)])


def test_numpy_is_imported_only_for_an_array_and_a_client_without_it_gets_lists():
    script = """
import json, sys
from orchestrator import Chain, IncompatibleGraph
from orchestrator.values.codec import Codec
assert Chain(list, list).append(lambda x: x).compile().invoke([(1.5,)]) == [(1.5,)]
assert "numpy" not in sys.modules
sys.modules["numpy"] = None
tree = json.loads(sys.argv[1])
try:
    Codec().decode(tree)
except IncompatibleGraph as error:
    print(json.dumps([Codec().decode(tree, lenient=True), str(error)]))
"""
    tree = dumps(CODEC.encode({"grid": GRID, "best": np.float32(0.5)}))
    value, error = json.loads(subprocess.check_output([sys.executable, "-c", script, tree]))
    assert value == {"grid": GRID.tolist(), "best": 0.5}
    assert "has no numpy" in error


def test_a_subclass_is_stored_by_its_serializer_unless_that_changes_an_item():
    class Signal(np.ndarray):
        pass

    read = PlainValidator(lambda given: np.asarray(given, "f4").view(Signal))
    hint = Annotated[Signal, read, PlainSerializer(lambda array: [str(item) for item in array])]
    codec = Codec([hint])
    exact = np.array([0.5, np.nan], "f4").view(Signal)
    assert repr(codec.decode(codec.encode(exact, hint))) == repr(exact)
    with pytest.raises(UnencodableValue, match="Signal and read it back"):
        codec.encode(np.array([0.1]).view(Signal), hint)
