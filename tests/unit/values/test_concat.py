from dataclasses import dataclass

import pytest

from orchestrator.errors import ConcatError
from orchestrator.values.concat import concat, register_concat


@dataclass
class Note:
    text: str = ""


@pytest.mark.parametrize(
    ("chunks", "expected"),
    [
        (["a", "", "b"], "ab"),
        ([b"a", b"b"], b"ab"),
        ([3, 9, 0], 0),
        ([1, 0.5], 0.5),
        ([[1]], [1]),
        ([None, [2]], [2]),
        ([None, None], None),
        ([Note(), Note("a"), Note()], Note("a")),
        (
            [{"t": "a", "n": 1, "d": {"u": "x"}}, {"t": "b", "n": 2, "d": {"u": "y"}, "z": None}],
            {"t": "ab", "n": 2, "d": {"u": "xy"}, "z": None},
        ),
    ],
)
def test_chunks_join_and_stay_unchanged(chunks, expected):
    before = repr(chunks)
    assert concat(chunks) == expected
    assert repr(chunks) == before


@pytest.mark.parametrize(
    ("chunks", "words"),
    [
        ([], "without a chunk"),
        ([{"t": "a"}, {"t": 1}], "at t: str and int"),
        ([{"t": "a"}, {"t": None}], "at t: str and None"),
        ([[1], [2]], "register_concat"),
        ([[], [2]], "register_concat"),
        ([Note("a"), Note("b")], "register_concat"),
    ],
)
def test_what_cannot_join_is_an_error(chunks, words):
    with pytest.raises(ConcatError, match=words):
        concat(chunks)


def test_a_registered_function_joins_its_type_at_any_depth():
    class Part(Note):
        pass

    class Piece(Part):
        pass

    register_concat(Part, lambda parts: Part("".join(part.text for part in parts)))
    register_concat(
        list[Part | None],
        lambda rows: [concat([*filter(None, column)]) for column in zip(*rows, strict=True)],
    )
    assert concat([{"k": Piece("a")}, {"k": Part("b")}]) == {"k": Part("ab")}
    assert concat([[Part("a"), None], [None, Part("c")], [Part("b"), None]]) == [Part("ab"), Part("c")]
    with pytest.raises(ConcatError, match="raised TypeError"):
        concat([Part("a"), Part(1)])
