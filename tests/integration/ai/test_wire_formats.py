"""What each protocol is sent, and the oddities of real servers."""

import json
import re
from datetime import date
from decimal import Decimal
from pathlib import Path

import pytest
from openai.types.chat.completion_create_params import CompletionCreateParamsNonStreaming
from openai.types.responses import ResponseInputItemParam
from pydantic import BaseModel, Field, HttpUrl, TypeAdapter
from support.provider import Provider, Raw, Reply, Status, embed
from support.provider_wire import SOURCE

from orchestrator import Chain
from orchestrator.ai import (
    ArkResponses,
    Media,
    Message,
    ModelError,
    ModelUnavailable,
    OpenAIChat,
    OpenAIEmbedder,
    OpenAIResponses,
    ServerToolCall,
    ServerToolResult,
    Text,
    ToolCall,
    UnknownBlock,
    WebSearch,
    concat_messages,
    tool,
)

PICTURE = Media.from_bytes(b"png", "image/png")
RESEARCH = Reply("Found it.", "Search.\n\nThen add.", [("add", {"a": 1})], search="pregel")


@tool
def add(a: int) -> int:
    """Add one."""
    return a + 1


def streamed(model, messages="Hi"):
    return concat_messages(model.stream(messages))


def second_turn(provider, model, reply, key="input"):
    """What is sent of `reply` and of the answers to its calls."""
    provider.script("Done.")
    model.invoke([Message.user("Hi"), reply, *(Message.tool(call, "2") for call in reply.tool_calls)])
    return provider.requests[0].body[key][1:]


def test_chat_request(provider):
    calls = [ToolCall(id=id, name="add", arguments={"a": 1}) for id in "xy"]
    model = OpenAIChat("m", base_url=provider.url, temperature=0, stop="END").bind_tools([add], "add")
    provider.script("Done.")
    messages = [Message.system("Be brief."), Message.user("See:", PICTURE), Message.assistant(*calls)]
    model.invoke([*messages, Message.tool(calls[0], "a", PICTURE), Message.tool(calls[1], "b")], max_tokens=9)
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,cG5n"}}
    function = {"name": "add", "arguments": '{"a": 1}'}
    body = provider.requests[0].body
    assert body == {
        "model": "m",
        "temperature": 0,
        "stop": ["END"],
        "max_tokens": 9,
        "tools": [{"type": "function", "function": add.spec.model_dump()}],
        "tool_choice": {"type": "function", "function": {"name": "add"}},
        "messages": [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": [{"type": "text", "text": "See:"}, image]},
            {
                "role": "assistant",
                "content": None,
                "tool_calls": [{"id": id, "type": "function", "function": function} for id in "xy"],
            },
            {"role": "tool", "tool_call_id": "x", "content": "a"},
            {"role": "tool", "tool_call_id": "y", "content": "b"},
            {"role": "user", "content": [{"type": "text", "text": "From the tool call x:"}, image]},
        ],
    }
    assert len(list(TypeAdapter(CompletionCreateParamsNonStreaming).validate_python(body)["messages"])) == 6


def test_chat_sends_back_what_a_server_added(provider):
    signed = {"extra_content": {"signature": "s"}}
    deltas = [
        {"reasoning": "Hm."},
        {"content": [{"type": "thinking", "thinking": "x"}, {"type": "text", "text": "Yes."}]},
        {"tool_calls": [{"id": "x", "function": {"name": "add", "arguments": {"a": 1}}, **signed}]},
        {"tool_calls": [{"id": "y", "function": {"name": "add", "arguments": None}}]},
    ]
    chunks = [{"choices": [{"delta": delta}]} for delta in deltas]
    provider.script(Raw([{"choices": []}, *chunks, {"choices": [{"finish_reason": "stop"}]}]))
    model = OpenAIChat("m", base_url=provider.url)
    reply = streamed(model)
    assert (reply.reasoning, reply.text, reply.finish_reason) == ("Hm.x", "Yes.", "tool_calls")
    assert second_turn(provider, model, reply, "messages")[0] == {
        "role": "assistant",
        "reasoning": "Hm.",
        "content": deltas[1]["content"],
        "tool_calls": [
            {"id": "x", "type": "function", "function": {"name": "add", "arguments": '{"a": 1}'}, **signed},
            {"id": "y", "type": "function", "function": {"name": "add", "arguments": "{}"}},
        ],
    }


def test_chat_stream_that_ends_politely_without_a_finish_or_with_an_error(provider):
    said = {"choices": [{"delta": {"content": "Half"}}]}
    provider.script(Raw([said, "[DONE]"]), Raw([said, {"error": {"code": 502, "message": "Upstream died."}}]))
    for problem in ("ended before it was complete", "Upstream died"):
        with pytest.raises(ModelUnavailable, match=problem):
            streamed(OpenAIChat("m", base_url=provider.url))


@pytest.mark.parametrize("ask", [streamed, lambda model: model.invoke("Hi")])
def test_responses_replays_every_item_as_it_was_finished(provider, ask):
    model = OpenAIResponses(
        "m", base_url=provider.url, tools=[add], server_tools=[WebSearch(limit=6)], reasoning_effort="low"
    )
    provider.script(RESEARCH)
    reply, body = ask(model), provider.requests[0].body
    assert body["tools"] == [
        {"type": "function", **add.spec.model_dump(), "strict": False},
        {"type": "web_search"},
    ]
    assert (body["store"], body["reasoning"]) == (False, {"effort": "low", "summary": "auto"})
    assert "reasoning.encrypted_content" in body["include"]
    _, search, found, text, call = reply.blocks
    action, sources = {"type": "search", "query": "pregel"}, [{"type": "url", "url": SOURCE}]
    assert (search.name, search.status, search.arguments) == ("web_search", "completed", {"action": action})
    assert found == ServerToolResult(call_id=search.id, name="web_search", output={"sources": sources})
    assert [note["url"] for note in text.annotations] == [SOURCE]

    n, done = search.id.removeprefix("ws_"), {"status": "completed"}
    summary = [{"type": "summary_text", "text": part} for part in ("Search.", "Then add.")]
    said = [{"type": "output_text", "text": "Found it.", "annotations": text.annotations}]
    sent = second_turn(provider, model, Message.model_validate_json(reply.model_dump_json()))
    assert sent == [
        {"type": "reasoning", "id": f"rs_{n}", "summary": summary, "encrypted_content": "sealed", **done},
        {"type": "web_search_call", "id": f"ws_{n}", "action": {**action, "sources": sources}, **done},
        {
            "type": "message",
            "id": f"msg_{n}",
            "role": "assistant",
            "phase": "commentary",
            "content": said,
            **done,
        },
        {
            "type": "function_call",
            "id": f"fc_{call.id}",
            "call_id": call.id,
            "name": "add",
            "arguments": '{"a": 1}',
            **done,
        },
        {"type": "function_call_output", "call_id": call.id, "output": "2"},
    ]
    TypeAdapter(list[ResponseInputItemParam]).validate_python(sent)


def test_a_search_shows_its_progress(provider):
    provider.script(Reply("Yes.", search="pregel"))
    blocks = [b for chunk in OpenAIResponses("m", base_url=provider.url).stream("Hi") for b in chunk.blocks]
    assert "searching" in [block.status for block in blocks if isinstance(block, ServerToolCall)]


def test_ark_request_and_replay(provider):
    model = ArkResponses(
        "m",
        base_url=provider.ark_url,
        server_tools=[WebSearch(limit=6, sources=["toutiao"])],
        reasoning_effort="low",
        extra_body={"thinking": {"type": "enabled"}},
    )
    provider.script(RESEARCH)
    reply, body = streamed(model), provider.requests[0].body
    assert body["tools"] == [{"type": "web_search", "limit": 6, "sources": ["toutiao"]}]
    assert (body["thinking"], body["reasoning"]) == ({"type": "enabled"}, {"effort": "low"})
    assert "include" not in body
    kinds = ["reasoning", "web_search_call", "message", "function_call", "function_call_output"]
    sent = second_turn(provider, model, reply)
    assert [item["type"] for item in sent] == kinds
    assert all(item["status"] == "completed" for item in sent[:-1])
    forgetful = ArkResponses("m", base_url=provider.ark_url, replay_reasoning=False)
    assert second_turn(provider, forgetful, reply) == sent[1:]
    with pytest.raises(ValueError, match="less than or equal to 50"):
        WebSearch(limit=51)


def test_what_only_one_provider_can_read_goes_to_no_other(provider):
    provider.script(RESEARCH)
    reply = streamed(ArkResponses("m", base_url=provider.ark_url))
    call = reply.tool_calls[0]
    assert second_turn(provider, OpenAIResponses("m", base_url=provider.url), reply)[:-1] == [
        {"role": "assistant", "content": "Found it."},
        {"type": "function_call", "call_id": call.id, "name": "add", "arguments": '{"a": 1}'},
    ]
    sent = second_turn(provider, OpenAIChat("m", base_url=provider.url), reply, "messages")[0]
    assert (sent.keys(), sent["content"]) == ({"role", "content", "tool_calls"}, "Found it.")


def test_reasoning_that_would_be_refused_is_not_replayed(provider):
    model = OpenAIResponses("m", base_url=provider.url)
    provider.script(Reply(reasoning="So long.", truncated=True), RESEARCH)
    unfinished, unsealed = streamed(model), streamed(model)
    assert (unfinished.truncated, second_turn(provider, model, unfinished)) == (True, [])
    unsealed.blocks[0].signature = ""
    sent = second_turn(provider, model, unsealed)
    assert sent[0] == {"role": "assistant", "content": "Found it.", "phase": "commentary"}
    assert [(item["type"], "id" in item) for item in sent[1:]] == [
        ("function_call", False),
        ("function_call_output", False),
    ]


def test_unknown_items_are_kept_and_unknown_events_ignored(provider):
    strange = {"type": "hologram", "id": "h", "angle": None, "layers": [{"a": None}]}
    parts = [{"type": "output_text", "text": "Hi.", "annotations": []}, {"type": "scent", "of": "rose"}]
    message = {"type": "message", "id": "m", "role": "assistant", "status": "completed", "content": parts}
    thought = {
        "type": "reasoning",
        "id": "r",
        "summary": [],
        "content": [{"type": "reasoning_text", "text": "Raw."}],
    }
    events = [
        {"type": "response.reasoning_text.delta", "output_index": 0, "content_index": 0, "delta": "Ra"},
        {"type": "response.hologram.delta", "output_index": 1, "delta": "x"},
        {"type": "response.completed", "response": {"output": [thought, strange, message]}},
    ]
    provider.script(Raw(events))
    model = OpenAIResponses("m", base_url=provider.url)
    reply = streamed(model)
    assert (reply.reasoning, reply.blocks[1], reply.text) == ("Raw.", UnknownBlock(data=strange), "Hi.")
    assert second_turn(provider, model, reply) == [thought, strange, message]


@pytest.mark.parametrize(
    ("event", "error"),
    [
        ({"type": "error", "code": "invalid_prompt", "message": "No good."}, ModelError),
        (
            {
                "type": "response.failed",
                "response": {"error": {"code": "server_error", "message": "No good."}},
            },
            ModelUnavailable,
        ),
    ],
)
def test_a_failure_inside_a_response_stream_raises(provider, event, error):
    provider.script(Raw([{"type": "response.output_text.delta", "delta": "Half"}, event]))
    with pytest.raises(ModelError, match="No good") as caught:
        streamed(ArkResponses("m", base_url=provider.ark_url))
    assert type(caught.value) is error


def test_responses_media(provider):
    call = ToolCall(id="x", name="look")
    document = Media(kind="file", url="https://example.com/a.pdf")
    messages = [Message.user(document), Message.assistant(call), Message.tool(call, "See:", PICTURE)]
    provider.script("Done.", "Done.")
    OpenAIResponses("m", base_url=provider.url).invoke(messages)
    ArkResponses("m", base_url=provider.ark_url).invoke(messages)
    openai, ark = (request.body["input"] for request in provider.requests)
    assert openai[0]["content"] == [{"type": "input_file", "file_url": document.url}]
    assert openai[2]["output"][1] == {"type": "input_image", "image_url": PICTURE.as_url(), "detail": "auto"}
    assert ark[2]["output"] == "See:[image left out]"


class Counts(BaseModel):
    words: dict[str, int]


class Tree(BaseModel):
    children: list["Tree"] = []


def test_a_schema_is_strict_only_where_it_can_be(provider):
    provider.script("{}", "{}")
    for wanted in (Counts, Tree):
        OpenAIResponses("m", base_url=provider.url).invoke("Hi", output_schema=wanted)
    counts, tree = (request.body["text"]["format"] for request in provider.requests)
    assert not counts["strict"]
    assert counts["schema"]["properties"]["words"]["additionalProperties"] == {"type": "integer"}
    assert (tree["strict"], tree["schema"]["type"], tree["schema"]["required"]) == (
        True,
        "object",
        ["children"],
    )


class Listing(BaseModel):
    url: HttpUrl = Field(description="Where to buy.")
    photo: Path
    price: Decimal
    day: date
    tree: Tree = Field(description="Its categories.")


def test_a_strict_schema_keeps_descriptions_and_holds_only_what_is_accepted(provider):
    provider.script("{}")
    OpenAIResponses("m", base_url=provider.url).invoke("Hi", output_schema=Listing)
    sent = provider.requests[0].body["text"]["format"]
    fields = sent["schema"]["properties"]
    assert sent["strict"] and re.findall(r'"format": "(.*?)"', json.dumps(sent)) == ["date"]
    assert not re.search(r'"pattern": "[^"]*\(\?[=!]', json.dumps(sent))
    assert fields["url"]["description"] == "Where to buy. (format: uri)"
    assert fields["tree"] == {"anyOf": [{"$ref": "#/$defs/Tree"}], "description": "Its categories."}


@pytest.mark.parametrize(
    ("kind", "options", "said"),
    [
        (OpenAIChat, {"server_tools": [WebSearch()]}, "Use OpenAIResponses"),
        (OpenAIResponses, {"stop": ["x"]}, "stop sequences"),
        (OpenAIResponses, {"server_tools": ["web_search"]}, "Pass a WebSearch"),
        (OpenAIChat, {"output_schema": {"type": "array"}}, "must describe an object"),
    ],
)
def test_what_a_protocol_cannot_carry_is_refused_before_any_request(provider, kind, options, said):
    with pytest.raises(ModelError, match=said):
        kind("m", base_url=provider.url).invoke("Hi", **options)
    assert not provider.requests


def test_the_embedder_keeps_order_and_its_finished_batches_through_a_429(provider):
    def row(n):
        return Raw({"data": [{"index": 0, "embedding": embed(n)}]})

    texts = ["a", "b", "c"]
    assert OpenAIEmbedder("e", base_url=provider.url, batch_size=2).invoke(texts) == list(map(embed, texts))
    provider.script(row("a"), Status(429, retry_after=0))
    embedder = OpenAIEmbedder("e", base_url=provider.url, batch_size=1, dimensions=256)
    assert Chain(list[str], list[list[float]]).append(embedder).compile().invoke(texts) == list(
        map(embed, texts)
    )
    assert [(r.body["input"], r.body["dimensions"]) for r in provider.requests] == [
        ([t], 256) for t in "abbc"
    ]
    provider.script(Raw({"data": []}))
    with pytest.raises(ModelError, match="0 vectors for 1 texts"):
        embedder.invoke(["a"])


def chat_stream(*deltas):
    return Raw(
        [*({"choices": [{"delta": delta}]} for delta in deltas), {"choices": [{"finish_reason": "stop"}]}]
    )


def test_thinking_that_streams_as_parts_goes_back_as_one(provider):
    def thinking(text):
        return {"type": "thinking", "thinking": [{"type": "text", "text": text}]}

    provider.script(chat_stream(*({"content": [thinking(word)]} for word in "abc"), {"content": "Four."}))
    reply = streamed(model := OpenAIChat("m", base_url=provider.url))
    assert (reply.reasoning, reply.text) == ("abc", "Four.")
    assert second_turn(provider, model, reply, "messages")[0]["content"] == [
        thinking("abc"),
        {"type": "text", "text": "Four."},
    ]


def test_reasoning_goes_back_to_its_own_host_and_to_no_other(provider):
    text, sealed = {"type": "reasoning.text", "index": 0}, {"type": "reasoning.encrypted", "data": "x"}
    call = {"id": "c", "type": "function", "function": {"name": "add", "arguments": "{}"}}
    provider.script(
        chat_stream(
            {"reasoning": "H", "reasoning_details": [{**text, "text": "H", "signature": None}]},
            {"reasoning": "m.", "reasoning_details": [{**text, "text": "m.", "signature": "s"}]},
            {"reasoning_details": [sealed], "tool_calls": [{**call, "extra_content": "signed"}]},
        )
    )
    reply = streamed(model := OpenAIChat("m", base_url=provider.url))
    plain = {"role": "assistant", "content": None, "tool_calls": [call]}
    assert second_turn(provider, model, reply, "messages")[0] == plain | {
        "reasoning": "Hm.",
        "reasoning_details": [{**text, "text": "Hm.", "signature": "s"}, sealed],
        "tool_calls": [{**call, "extra_content": "signed"}],
    }
    with Provider() as other:
        assert second_turn(other, OpenAIChat("m", base_url=other.url), reply, "messages")[0] == plain
        provider.script(RESEARCH)
        searched = streamed(OpenAIResponses("m", base_url=provider.url))
        assert "sealed" not in str(second_turn(other, OpenAIResponses("m", base_url=other.url), searched))
    assert body_for("api.deepseek.com", [reply])["messages"] == [plain | {"reasoning_content": ""}]


def body_for(host, messages, **options):
    """The body is only built, and never sent."""
    return OpenAIChat("m", base_url=f"https://{host}/v1")._body(messages, options, False)


@pytest.mark.parametrize("domain", ["openai", "cognitiveservices", "services.ai"])
def test_each_of_azures_hosts_gets_the_newer_name_of_the_limit(domain):
    assert body_for(f"r.{domain}.azure.com", [], max_tokens=5)["max_completion_tokens"] == 5


def test_chat_labels_audio_truly_and_sends_no_file_that_it_cannot_carry(provider):
    call = ToolCall(id="x", name="get")
    kinds = ["audio/ogg", "audio/x-wav", "audio/mpeg", "application/pdf", "text/csv", "application/zip"]
    provider.script("Done.")
    OpenAIChat("m", base_url=provider.url).invoke(
        [Message.assistant(call), Message.tool(call, *(Media.from_bytes(b"a,b", kind) for kind in kinds))]
    )
    _, result, media = provider.requests[0].body["messages"]
    assert result["content"].startswith("a,b[The file (application/zip) is left out")
    assert [part["input_audio"]["format"] for part in media["content"][1:4]] == ["ogg", "wav", "mp3"]
    assert [part["type"] for part in media["content"][4:]] == ["file"]


def test_chat_sends_a_cache_mark(provider):
    mark, call = {"cache_control": {"type": "ephemeral"}}, ToolCall(id="x", name="get")
    text = Text(text="Long.", extra={**mark, "mine": 1})
    provider.script("Done.")
    OpenAIChat("m", base_url=provider.url).invoke([Message.user(text), Message.tool(call, text)])
    sent = [message["content"] for message in provider.requests[0].body["messages"]]
    assert sent == [[{"type": "text", "text": "Long.", **mark}]] * 2


def test_the_embedder_keeps_within_a_servers_limits(provider):
    embedder = OpenAIEmbedder("e", base_url=provider.url)
    assert len(embedder.invoke(["x" * 15_000] * 30)) == 30
    assert [len(request.body["input"]) for request in provider.requests] == [20, 10]
    texts = [f"text {n}" for n in range(128)]
    provider.script(Status(400, "At most 100 requests can be in one batch."))
    assert embedder.invoke(texts) == list(map(embed, texts))
    assert [len(request.body["input"]) for request in provider.requests] == [128, 64, 64]
    gemini = OpenAIEmbedder("e", base_url="https://generativelanguage.googleapis.com/v1beta/openai")
    assert list(map(len, gemini._batches(texts))) == [100, 28]
