"""`PydanticAIModel`, through Pydantic AI and the real SDKs. `test_recorded` has a real server's bytes."""

import json
import random
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest
from pydantic import BaseModel
from support.cluster import wait_until
from support.provider import Provider, Reply, Status, Verbatim, claude

from orchestrator import Chain, Client, FileStore, NodeFailed
from orchestrator.ai import (
    Agent,
    ContextOverflow,
    Media,
    Message,
    ModelError,
    ModelUnavailable,
    OpenAIChat,
    PydanticAIModel,
    RateLimited,
    Runner,
    Text,
    ToolApproval,
    ToolSpec,
    WebSearch,
    concat_messages,
)

pytest.importorskip("pydantic_ai")

NAME, KEY = "claude-opus-4-6", "sk-not-a-real-key-0123"
THOUGHT = Reply("Let me see.", "Add first.", [("add", {"a": 1}), ("add", {"a": 2})])


def add(a: int) -> int:
    """Add one."""
    return a + 1


@pytest.fixture
def model(provider):
    return claude(provider.root, NAME, KEY, max_tokens=2000)


@pytest.fixture(params=["anthropic", "openai-chat", "openai-responses"])
def named(request, provider, monkeypatch):
    if request.param != "anthropic":
        pytest.importorskip("openai", "3.70")  # Pydantic AI needs a newer one than our own clients do.
    model = PydanticAIModel(f"{request.param}:m", max_tokens=2000)
    for prefix, url in ("ANTHROPIC", provider.root), ("OPENAI", provider.url):
        monkeypatch.setenv(f"{prefix}_BASE_URL", url)
        monkeypatch.setenv(f"{prefix}_API_KEY", KEY)
    return model


def test_a_call_from_async_code_waits_on_no_thread(provider, model, monkeypatch):
    monkeypatch.delattr("orchestrator.ai.providers.pydantic_ai.calls.Call.chunks")
    provider.script("Hello there.", "Hello there.")
    with Runner(Agent("agent", model)) as runner:
        assert runner.run("Hi").result().text == runner.stream("Hi").result().text == "Hello there."


def outline(reply):
    """What a reply says, without the ids that differ from one request to the next."""
    calls = [(call.name, call.parse_arguments()) for call in reply.tool_calls]
    blocks = [
        (block.type, getattr(block, "text", ""), getattr(block, "signature", "")) for block in reply.blocks
    ]
    return blocks, calls, reply.finish_reason, reply.usage


def test_a_stream_joins_to_the_whole_reply(provider, named):
    for seed in range(12):
        rng = random.Random(seed)
        calls = [(rng.choice("ab"), rng.choice([{}, "", {"é": "} {"}])) for _ in range(rng.randrange(4))]
        reply = Reply(
            rng.choice(["Yes.", "Let me see."] + [""] * len(calls)), rng.choice(["", "Hm, so."]), calls
        )
        provider.script(reply, reply)
        whole, streamed = named.invoke("Hi"), concat_messages(named.stream("Hi"))
        assert outline(streamed) == outline(whole), f"seed {seed}"
        assert (whole.text, whole.reasoning, len(whole.tool_calls)) == (
            reply.text,
            reply.reasoning,
            len(calls),
        )
        assert (whole.usage.input_tokens, whole.usage.cached_tokens, whole.usage.total_tokens) == (10, 4, 15)


@pytest.mark.parametrize("streams", [False, True])
def test_signed_reasoning_survives_a_checkpoint(provider, model, tmp_path, streams):
    agent = Agent(
        "a", model, [add], "Be brief.", middleware=[ToolApproval(when=lambda call: "2" in call.arguments)]
    )
    provider.script(THOUGHT, "Two and three.")
    with Runner(agent, store=FileStore(tmp_path)) as runner:
        run = runner.run("Add.", stream=streams)
        wait_until(lambda: run.status() == "paused")
    with Runner(agent, store=FileStore(tmp_path)) as runner:
        assert runner.resume(run.id, True).result().text == "Two and three."
    _, reply, results = provider.requests[1].body["messages"]
    thinking, redacted, text, *calls = reply["content"]
    assert thinking == {"type": "thinking", "thinking": "Add first.", "signature": "sealed"}
    assert (redacted, text["text"]) == ({"type": "redacted_thinking", "data": "hidden"}, "Let me see.")
    assert [(each["tool_use_id"], each["content"][0]["text"]) for each in results["content"]] == [
        (call["id"], str(call["input"]["a"] + 1)) for call in calls
    ]


def test_reasoning_goes_to_no_other_host(provider, model):
    provider.script(THOUGHT)
    reply = model.invoke("Add.")
    history = [Message.user("Add."), reply, *(Message.tool(call, "2") for call in reply.tool_calls)]
    with Provider("Done.", "Done.") as other:
        claude(other.root, NAME, max_tokens=9).invoke(history)
        OpenAIChat("m", base_url=other.url).invoke(history)
        for sent in (json.dumps(request.body) for request in other.requests):
            assert "Let me see." in sent and not any(
                word in sent for word in ("sealed", "Add first", "hidden")
            )


def test_prompts_are_cached_by_a_setting_or_by_a_mark(provider, model):
    provider.script("Yes.", "Yes.")
    cached = claude(provider.root, NAME, max_tokens=9, settings={"cache": True})
    assert cached.invoke([Message.system("Long."), Message.user("Hi")]).usage.cached_tokens == 4
    model.invoke([Message.user(Text(text="Long.", extra={"cache_control": {"ttl": "1h"}}), "Hi")])
    by_setting, by_mark = (request.body for request in provider.requests)
    assert by_setting["system"][0]["cache_control"]["type"] == "ephemeral"
    assert [part.get("cache_control") for part in by_mark["messages"][0]["content"]] == [
        {"type": "ephemeral", "ttl": "1h"},
        None,
    ]


class Place(BaseModel):
    city: str


def test_options_media_and_structured_output(provider, model):
    provider.script("Yes.", "Yes.", '{"value": [{"city": "Oslo"}]}')
    picture = Media.from_bytes(b"png", "image/png")
    model.invoke(
        [Message.user("caf\udce9", picture)],
        tools=[add, ToolSpec(name="other")],
        tool_choice="add",
        stop="END",
        extra_body={"x": 1},
    )
    model.invoke("Hi", reasoning_effort="low", server_tools=[WebSearch()])
    assert model.structured(list[Place])("Where?") == [Place(city="Oslo")]
    forced, thinking, typed = (request.body for request in provider.requests)
    assert (forced["tool_choice"]["name"], forced["stop_sequences"], forced["x"]) == ("add", ["END"], 1)
    text, image = forced["messages"][0]["content"]
    assert (text["text"], image["source"]["data"]) == ("caf\ufffd", picture.data)
    assert thinking["thinking"]["type"] != "disabled" and thinking["tools"][0]["name"] == "web_search"
    assert typed["output_config"]["format"]["schema"]["required"] == ["value"]


def test_a_cut_off_reply_is_truncated(provider, model):
    provider.script(Reply("And so", truncated=True))
    assert concat_messages(model.stream("Hi")).truncated


@pytest.mark.parametrize("streams", [False, True])
def test_a_paused_reply_is_continued(provider, model, streams):
    provider.script(Reply("One. ", "Hm.", paused=True), Reply("Two. ", paused=True), Reply("Three."))
    reply = concat_messages(model.stream("Hi")) if streams else model.invoke("Hi")
    assert (reply.text, reply.reasoning, reply.finish_reason) == ("One. Two. Three.", "Hm.", "stop")
    assert (reply.usage.input_tokens, reply.usage.output_tokens) == (30, 15)
    _, so_far = provider.requests[2].body["messages"]
    assert [each["type"] for each in so_far["content"]] == ["thinking", "redacted_thinking", "text", "text"]


def test_a_reply_that_pauses_without_end_fails_and_is_counted(provider, model):
    provider.script(*[Reply("More. ", paused=True)] * 11)
    with Client.local(agent := Agent("a", model)) as client:
        with pytest.raises(NodeFailed, match="still paused after 11 requests"):
            (run := client.submit(agent, "Hi")).result()
        assert (run.usage().total_tokens, len(provider.requests)) == (11 * 15, 11)


@pytest.mark.parametrize(("lifetime", "factor"), [("5m", 1.25), ("1h", 2)])
def test_cache_writes_have_their_own_price(provider, model, lifetime, factor):
    none = {"input_tokens": 0, "cache_read_input_tokens": 0}
    kept = {"ephemeral_5m_input_tokens": 0, "ephemeral_1h_input_tokens": 0}
    kept[f"ephemeral_{lifetime}_input_tokens"] = 1000
    written = {"cache_creation_input_tokens": 1000, "cache_creation": kept}
    costs = []
    with Client.local(agent := Agent("a", model)) as client:
        for usage in {}, {"input_tokens": 1000}, written:
            provider.script(Reply("Hi.", usage=none | usage))
            (run := client.submit(agent, "Hi")).result()
            costs.append(run.usage().cost)
    assert costs[2] - costs[0] == pytest.approx(factor * (costs[1] - costs[0])) and costs[1] > costs[0]


def test_media_that_the_provider_lacks_becomes_a_note(provider, model):
    provider.script("Silence.")
    assert (
        Agent("a", model).invoke(Message.user("Hear:", Media.from_bytes(b"x", "audio/wav"))).text
        == "Silence."
    )
    assert "is left out" in str(provider.requests[0].body)


def refusal(status, kind, message):
    body = {"type": "error", "error": {"type": kind, "message": message}}
    return Verbatim(status, "application/json", json.dumps(body))


@pytest.mark.parametrize(
    ("reply", "expected", "denied"),
    [
        (refusal(401, "authentication_error", f"Bad key {KEY}."), ModelError, True),
        (refusal(400, "invalid_request_error", "Your credit balance is too low."), ModelError, True),
        (
            refusal(400, "invalid_request_error", "prompt is too long: 9 tokens > 8 maximum"),
            ContextOverflow,
            False,
        ),
        (refusal(400, "invalid_request_error", "No such field."), ModelError, False),
        (refusal(529, "overloaded_error", "Overloaded"), ModelUnavailable, False),
        (Status(429, retry_after=600), RateLimited, False),
        (Reply("Half a reply.", cut_after=3), ModelUnavailable, False),
    ],
)
def test_errors_are_ours_after_one_request(provider, model, reply, expected, denied):
    provider.script(reply)
    with pytest.raises(ModelError) as caught:
        list(model.stream("Hi"))
    assert (type(caught.value), caught.value.denied, len(provider.requests)) == (expected, denied, 1)
    assert KEY not in "".join(traceback.format_exception(caught.value))


def test_chunks_arrive_early_and_closing_hangs_up(provider, model):
    closed = threading.Event()

    def hold(event):
        if "two" in str(event):
            closed.wait(10)

    provider.script(Reply("one " + "two " * 5000, on_event=hold))
    chunks = model.stream("Hi")
    assert next(chunk.text for chunk in chunks if chunk.text) == "one "
    chunks.close()
    closed.set()
    wait_until(lambda: provider.requests[0].abandoned, timeout=10)


def test_threads_and_async_nodes_share_one_model(provider, model):
    async def blocking(text: str) -> str:
        return model.invoke(text).text

    provider.script(lambda body: body["messages"][0]["content"][0]["text"])
    graph, texts = Chain(str, str).append(blocking).compile(), list("abcdef")
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(graph.invoke, texts)) == texts
        assert [reply.text for reply in pool.map(model.invoke, texts)] == texts


def test_mistakes_are_named(provider, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", provider.root)
    with pytest.raises(TypeError, match="takes a name such as"):
        PydanticAIModel(3)
    with pytest.raises(ModelError, match="Unknown"):
        PydanticAIModel("nobody:m").invoke("Hi")
    with pytest.raises(ModelError, match="ANTHROPIC_API_KEY") as caught:
        PydanticAIModel("anthropic:m").invoke("Hi")
    assert caught.value.denied
