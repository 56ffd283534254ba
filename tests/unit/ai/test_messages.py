import json
import random

import pytest
from pydantic import BaseModel, ValidationError

from orchestrator import ConcatError
from orchestrator.ai import (
    InvalidOutput,
    Media,
    Message,
    OutputTruncated,
    Reasoning,
    ServerToolCall,
    Text,
    ToolCall,
    ToolError,
    UnknownBlock,
    Usage,
    concat_messages,
)


def chunk(*blocks, **fields):
    return Message(role="assistant", blocks=list(blocks), **fields)


def calls_of(*fragments, finish=None):
    """Each fragment is (index, id, name, arguments)."""
    chunks = [chunk(ToolCall(index=i, id=id, name=name, arguments=text)) for i, id, name, text in fragments]
    return concat_messages([*chunks, chunk(finish_reason=finish)]).tool_calls


def test_views_pick_their_blocks_in_order():
    call = ToolCall(id="c", name="add", arguments={"a": 1})
    message = Message.assistant(
        Reasoning(summary="Hm."), "One ", call, ServerToolCall(name="web_search"), "two"
    )
    assert (message.text, message.reasoning, message.tool_calls) == ("One two", "Hm.", [call])
    assert call.arguments == '{"a": 1}'
    answer = Message.tool(call, "3")
    assert (answer.role, answer.text, answer.tool_results[0].call_id) == ("tool", "3", "c")


def test_json_keeps_every_kind_and_accepts_the_short_form():
    strange = {"type": "hologram", "angle": 3}
    message = Message.model_validate({"role": "user", "content": ["Look", strange]})
    assert message.blocks == [Text(text="Look"), UnknownBlock(data=strange)]
    assert Message.model_validate_json(message.model_dump_json()) == message
    assert Message.model_validate({"role": "user", "content": "Hi"}) == Message.user("Hi")


def test_a_misspelt_field_is_refused_rather_than_dropped():
    with pytest.raises(ValidationError, match="contnet"):
        Message.model_validate({"role": "user", "contnet": "Hi"})


def test_media_from_a_file(tmp_path):
    (tmp_path / "a.pdf").write_bytes(b"%PDF")
    media = Media.from_file(tmp_path / "a.pdf")
    assert (media.kind, media.name, media.as_url()) == (
        "file",
        "a.pdf",
        "data:application/pdf;base64,JVBERg==",
    )


def test_blocks_join_by_kind_and_index_and_chunks_stay_unchanged():
    chunks = [
        chunk(Reasoning(index=0, text="a", extra={"id": "r"}), usage=Usage(input_tokens=5, output_tokens=1)),
        chunk(Text(index=2, text="late"), Text(index=1, text="x")),
        chunk(
            Reasoning(index=0, text="b", signature="s"), Text(index=1, text="y", annotations=[{"url": "u"}])
        ),
        chunk(ServerToolCall(index=3, id="w", name="web_search", status="searching")),
        chunk(ServerToolCall(index=3, status="completed"), Media(index=4, kind="audio", data="AA")),
        chunk(Media(index=4, data="BB"), usage=Usage(output_tokens=7), finish_reason="stop"),
    ]
    before = [each.model_copy(deep=True) for each in chunks]
    assert concat_messages(chunks) == chunk(
        Reasoning(text="ab", signature="s", extra={"id": "r"}),
        Text(text="xy", annotations=[{"url": "u"}]),
        Text(text="late"),
        ServerToolCall(id="w", name="web_search", status="completed"),
        Media(kind="audio", data="AABB"),
        usage=Usage(input_tokens=5, output_tokens=7),
        finish_reason="stop",
    )
    assert chunks == before


def test_text_without_an_index_joins_only_its_neighbour():
    call = ToolCall(id="c", name="f", arguments="{}")
    joined = concat_messages([chunk("a"), chunk("b"), chunk(call), chunk("c")])
    assert joined.blocks == [Text(text="ab"), call, Text(text="c")]


def test_chunks_that_are_not_one_message_are_refused():
    with pytest.raises(ConcatError, match="user and assistant"):
        concat_messages([Message.user("a"), chunk("b")])
    with pytest.raises(ConcatError, match="NoneType"):
        concat_messages([chunk("b"), None])


A, B = '{"a":1}', '{"b":2}'


@pytest.mark.parametrize(
    ("fragments", "expected"),
    [
        pytest.param(
            [(0, "x", "f", '{"a"'), (1, "y", "g", '{"b"'), (0, "", "", ":1}"), (1, "", "", ":2}")],
            [("x", "f", A), ("y", "g", B)],
            id="interleaved",
        ),
        pytest.param(
            [(0, "x", "f", A), (0, "y", "f", '{"b"'), (0, "", "", ":2}")],
            [("x", "f", A), ("y", "f", B)],
            id="shared index",
        ),
        pytest.param(
            [(None, "x", "f", '{"a"'), (None, "", "", ":1}"), (None, "y", "g", ""), (None, "", "", B)],
            [("x", "f", A), ("y", "g", B)],
            id="no index",
        ),
        pytest.param(
            [(0, "x", "f", '{"a"'), (0, "x", "f", ":1}"), (0, "x", "f", "")],
            [("x", "f", A)],
            id="id and name repeated",
        ),
        pytest.param([(0, "x", "f", '{"a"'), (1, "x", "", ":1}")], [("x", "f", A)], id="index counts up"),
        pytest.param(
            [(0, "x", "f", '{"a"'), (0, "z", "", ":1}")], [("x", "f", A)], id="id made up each time"
        ),
        pytest.param([(0, "", "f", ""), (0, "x", "", A)], [("x", "f", A)], id="late id"),
        pytest.param([(0, "x", "", ""), (0, "", "f", A)], [("x", "f", A)], id="late name"),
        pytest.param([(0, "x", "f", A), (0, "x", "f", A)], [("x", "f", A)], id="arguments sent again"),
        pytest.param(
            [(0, "x", "f", "{}"), (0, "", "", A)], [("x", "f", A)], id="opened with an empty object"
        ),
        pytest.param(
            [(0, "x", "f", A), (0, "", "", "{}")], [("x", "f", A)], id="closed with an empty object"
        ),
        pytest.param([(0, "x", "f", ""), (1, "", "", "")], [("x", "f", "{}")], id="no arguments"),
        pytest.param([(1, "y", "g", B), (0, "x", "f", A)], [("x", "f", A), ("y", "g", B)], id="out of order"),
    ],
)
def test_tool_call_fragments(fragments, expected):
    calls = calls_of(*fragments, finish="tool_calls")
    assert [(call.id, call.name, call.arguments) for call in calls] == expected
    assert not any(call.invalid for call in calls)


@pytest.mark.parametrize(
    "fragments",
    [
        [(0, "x", "f", A), (1, "x", "f", B)],
        [(0, "x", "f", A), (0, "x", "f", B)],
        [(0, "", "f", A), (1, "", "f", B)],
        [(None, "", "f", ""), (None, "", "", A), (None, "", "f", ""), (None, "", "", B)],
    ],
)
def test_calls_with_a_shared_or_missing_id_get_distinct_stable_ids(fragments):
    first, second = calls_of(*fragments)
    assert [(first.name, first.arguments), (second.name, second.arguments)] == [("f", A), ("f", B)]
    assert first.id and second.id and first.id != second.id
    assert calls_of(*fragments) == [first, second]


@pytest.mark.parametrize(
    ("text", "finish"), [('{"a": "x', None), ('{"a"', "length"), ("", "length"), ("[1]", "stop")]
)
def test_a_call_that_was_cut_off_is_invalid(text, finish):
    whole, cut = calls_of((0, "x", "f", ""), (1, "y", "f", text), finish=finish)
    assert (whole.invalid, whole.parse_arguments()) == (False, {})
    assert (cut.invalid, cut.arguments) == (True, text)
    assert concat_messages([chunk(cut)]).tool_calls[0].invalid
    with pytest.raises(ToolError, match="was not run"):
        cut.parse_arguments()


@pytest.mark.parametrize("seed", range(4))
def test_any_split_in_any_dialect_joins_to_the_same_calls(seed):
    rng = random.Random(seed)
    for _ in range(100):
        values = [{}, {"a": {}}, {"q": '{"q": 1} é'}, {"a": {"a": 1}}]
        wanted = [(f"id{n}", rng.choice("fg"), json.dumps(rng.choice(values))) for n in range(3)]
        index = rng.choice([lambda n: n, lambda n: 0, lambda n: None])
        repeats = rng.choice([0, 1, 2])
        fragments = []
        for n, (id, name, text) in enumerate(wanted):
            cuts = sorted(rng.choices(range(len(text) + 1), k=4))
            for place, (start, end) in enumerate(zip([0, *cuts], [*cuts, len(text)], strict=True)):
                head = (id, name, "", "") if place == 0 else (*(id, name)[:repeats], "", "")
                fragments.append((index(n), *head[:2], text[start:end]))
        assert [(c.id, c.name, c.arguments) for c in calls_of(*fragments)] == wanted, fragments
        running = chunk()
        for i, id, name, text in fragments:
            running = concat_messages([running, chunk(ToolCall(index=i, id=id, name=name, arguments=text))])
        assert [(c.id, c.name, c.arguments, c.invalid) for c in running.tool_calls] == [
            (*call, False) for call in wanted
        ], fragments


class City(BaseModel):
    name: str


def test_parse_gives_the_type_or_says_why_not():
    assert chunk('```json\n{"name": "Oslo"}\n```').parse(City) == City(name="Oslo")
    with pytest.raises(InvalidOutput, match="name: Field required"):
        chunk("{}").parse(City)
    with pytest.raises(OutputTruncated, match="max_tokens"):
        chunk('{"na', finish_reason="length").parse(City)
    with pytest.raises(InvalidOutput, match=r"refused.*No\."):
        chunk(Text(text="No.", refusal=True)).parse(City)
