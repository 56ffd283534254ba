"""What all three models do alike, through the real SDK."""

import asyncio
import socket
import threading
import time
import traceback
from email.utils import formatdate

import pytest
from pydantic import BaseModel
from support.cluster import wait_until
from support.provider import Raw, Reply, Status

from orchestrator import Chain, Client, NodeFailed, Retry
from orchestrator.ai import (
    ArkResponses,
    Message,
    ModelError,
    ModelUnavailable,
    OpenAIChat,
    OpenAIResponses,
    OutputTruncated,
    RateLimited,
    Usage,
    concat_messages,
)

KEY = "sk-not-a-real-key-0123"


@pytest.fixture(params=[OpenAIChat, OpenAIResponses, ArkResponses])
def make(request, provider):
    url = provider.ark_url if request.param is ArkResponses else provider.url
    return lambda **settings: request.param("m", **{"base_url": url, "api_key": KEY, **settings})


@pytest.fixture(params=["invoke", "stream", "ainvoke", "astream"])
def ask(request, make):
    def ask(messages="Hi", **options):
        reply = getattr(make(**options), request.param)(messages)
        if request.param == "ainvoke":
            return asyncio.run(reply)
        return reply if request.param == "invoke" else concat_messages(reply)

    return ask


def graph_of(node, output=Message, **policy):
    return Chain(str, output).append(node, key="model", **policy).compile("ask")


def test_text_reasoning_calls_and_usage(provider, ask):
    provider.script(
        Reply("Let me see.", "Two steps.\n\nAdd first.", [("add", {"a": 1, "b": "é"}), ("now", "")])
    )
    reply = ask()
    assert [block.type for block in reply.blocks] == ["reasoning", "text", "tool_call", "tool_call"]
    assert (reply.text, reply.reasoning) == ("Let me see.", "Two steps.\n\nAdd first.")
    calls = [(call.name, call.parse_arguments()) for call in reply.tool_calls]
    assert calls == [("add", {"a": 1, "b": "é"}), ("now", {})]
    assert (reply.finish_reason, reply.truncated, reply.extra["model"]) == ("tool_calls", False, "m")
    assert reply.usage == Usage(
        input_tokens=10, output_tokens=5, total_tokens=15, cached_tokens=4, reasoning_tokens=2
    )
    assert provider.requests[0].headers["authorization"] == f"Bearer {KEY}"


def test_chunks_arrive_while_the_provider_is_still_sending_and_closing_hangs_up(provider, make):
    closed = threading.Event()
    provider.script(Reply("one two", on_event=lambda event: "two" in str(event) and closed.wait(10)))
    chunks = make().stream("Hi")
    assert next(chunks).text == "one "
    chunks.close()
    closed.set()
    wait_until(lambda: provider.requests[0].abandoned, timeout=10)


def test_async_forms(provider, make):
    async def both(model):
        return (await model.ainvoke("Hi")).text, [
            chunk.text async for chunk in model.astream("Hi") if chunk.text
        ]

    provider.script("a b", "c d")
    assert asyncio.run(both(make())) == ("a b", ["c ", "d"])


@pytest.mark.parametrize("arguments", ['{"path": "a', ""])
def test_truncation_is_seen_and_a_cut_call_replays_as_valid_json(provider, ask, arguments):
    provider.script(Reply(calls=[("ls", {}), ("rm", arguments)], truncated=True), "Done.")
    reply = ask()
    assert reply.truncated
    assert [call.invalid for call in reply.tool_calls] == [False, True]
    ask([reply, *(Message.tool(call, "x") for call in reply.tool_calls)])
    assert str(provider.requests[1].body).count("'arguments': '{}'") == 2


class Place(BaseModel):
    city: str
    country: str | None = None


def test_structured_output_is_a_typed_node(provider, make):
    provider.script('{"city": "Oslo", "country": null}', Reply('{"ci', truncated=True))
    node = make().structured(Place)
    assert graph_of(node, Place).invoke("Where?") == Place(city="Oslo")
    body = provider.requests[0].body
    asked = body["text"]["format"] if "text" in body else body["response_format"]["json_schema"]
    assert (asked["name"], asked["strict"]) == ("Place", True)
    assert (asked["schema"]["required"], asked["schema"]["additionalProperties"]) == (
        ["city", "country"],
        False,
    )
    with pytest.raises(OutputTruncated):
        node("Where?")


def test_a_429_is_retried_after_its_delay(provider, ask):
    provider.script(Status(429, retry_after=0.1), "Now.")
    assert ask().text == "Now."
    first, second = provider.requests
    assert second.time - first.time >= 0.1


def test_in_a_graph_a_429_holds_no_slot_and_spends_no_attempt(provider):
    provider.script(Status(429, retry_after=3600), "Second.", *[Status(429, retry_after=0.1)] * 2, "Third.")
    graph = graph_of(OpenAIChat("m", base_url=provider.url), retry=Retry(attempts=1))
    with Client.local(graph, slots=1) as client:
        waiting = client.submit(graph, "first")
        wait_until(lambda: provider.requests)
        assert client.submit(graph, "second").result(timeout=10).text == "Second."
        assert client.submit(graph, "third", stream=True).result(timeout=10).text == "Third."
        assert waiting.status() == "running"
        waiting.cancel()
    assert provider.requests[4].time - provider.requests[2].time >= 0.19


def test_rate_limits_end_and_add_to_a_nodes_retries_without_multiplying(provider):
    provider.script(lambda body: Status(429, retry_after=0))
    model = OpenAIChat("m", base_url=provider.url, rate_limit_retries=2)
    with pytest.raises(NodeFailed, match="RateLimited"):
        graph_of(model, retry=Retry(attempts=3, delay=0)).invoke("Hi")
    assert len(provider.requests) == 2 + 3


def test_a_long_wait_given_as_a_date_is_raised_outside_a_graph(provider):
    provider.script(Status(429, retry_after=formatdate(time.time() + 600, usegmt=True)))
    with pytest.raises(RateLimited) as caught:
        OpenAIChat("m", base_url=provider.url).invoke("Hi")
    assert 500 < caught.value.retry_after <= 600


def test_a_500_is_retried_by_the_node_alone(provider, make):
    provider.script(lambda body: Status(500, "Overloaded."))
    with pytest.raises(NodeFailed, match=r"ModelUnavailable.*answered 500.*Overloaded"):
        graph_of(make(), retry=Retry(attempts=3, delay=0, on=ModelUnavailable)).invoke("Hi")
    assert len(provider.requests) == 3


@pytest.mark.parametrize("status", [Status(400), Status(429, error_code="insufficient_quota")])
def test_an_error_that_waiting_cannot_mend_is_final(provider, ask, status):
    provider.script(status, "Never.")
    with pytest.raises(ModelError, match="Something went wrong") as caught:
        ask()
    assert (type(caught.value), caught.value.status, len(provider.requests)) == (ModelError, status.code, 1)


def test_a_stream_cut_short_is_retracted_and_run_again(provider, make):
    provider.script(Reply("Lost words here.", calls=[("rm", {"path": "a b"})], cut_after=-4), "Whole reply.")
    graph = graph_of(make(), retry=Retry(delay=0, on=ModelUnavailable))
    with Client.local(graph) as client:
        run = client.submit(graph, "Hi", stream=True)
        reply = run.result(timeout=10)
        kinds = [event.kind for event in run.events()]
    assert (reply.text, reply.tool_calls) == ("Whole reply.", [])
    assert kinds.index("chunk") < kinds.index("attempt_retracted")


@pytest.mark.parametrize("content", [[], ["{not json"], "<html>Sign in</html>", {}, [[1]]])
def test_an_answer_that_is_no_reply_is_an_error(provider, ask, content):
    provider.script(Raw(content))
    with pytest.raises(ModelUnavailable, match=r"127\.0\.0\.1"):
        ask()


def test_a_silent_or_absent_server(provider, make):
    over = threading.Event()
    provider.script(Reply("Late.", on_event=lambda event: over.wait(10)))
    with pytest.raises(ModelUnavailable, match=r"silent for 0\.05 s"):
        list(make(timeout=0.05).stream("Hi"))
    over.set()
    with socket.socket() as unheard, pytest.raises(ModelUnavailable, match=r"connection to 127\.0\.0\.1"):
        unheard.bind(("127.0.0.1", 0))
        make(base_url=f"http://127.0.0.1:{unheard.getsockname()[1]}").invoke("Hi")


def test_an_error_that_quotes_the_key_is_masked(provider, make):
    provider.script(Status(401, f"Incorrect API key provided: {KEY}."))
    model = make()
    with pytest.raises(ModelError, match=r"provided: \*\*\*") as caught:
        model.invoke("Hi")
    assert caught.value.__context__ is None
    assert KEY not in "".join(traceback.format_exception(caught.value)) + repr(model) + repr(vars(model))


def test_the_environment_is_read_at_the_call_and_each_provider_has_its_own_key(provider, monkeypatch):
    models = [OpenAIChat("m"), ArkResponses("m"), OpenAIResponses("m", api_key_env="OTHER_KEY")]
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
    monkeypatch.setenv("ARK_BASE_URL", provider.ark_url)
    monkeypatch.setenv("OPENAI_API_KEY", "openai-key\r\n")
    monkeypatch.setenv("OPENAI_ADMIN_KEY", "admin-key")
    provider.script(lambda body: "Hello.")
    with pytest.raises(ModelError, match="Set OTHER_KEY on the worker"):
        models[2].invoke("Hi")
    monkeypatch.setenv("OTHER_KEY", "other-key")
    for model in models:
        model.invoke("Hi")
    assert [(request.path, request.headers["authorization"]) for request in provider.requests] == [
        ("/v1/chat/completions", "Bearer openai-key"),
        ("/api/v3/responses", "Bearer no-key"),
        ("/v1/responses", "Bearer other-key"),
    ]


def test_a_file_name_that_is_not_utf_8_does_not_fail_the_request(provider, make):
    provider.script("Seen.")
    assert make().invoke("caf\udce9.txt, thé").text == "Seen."
    assert "caf\ufffd.txt, thé" in str(provider.requests[0].body)


@pytest.mark.parametrize("kind", [OpenAIChat, ArkResponses])
@pytest.mark.parametrize("named", [False, True])
def test_the_headers_in_openais_variables_go_only_to_its_host(provider, monkeypatch, kind, named):
    monkeypatch.setenv("OPENAI_ORG_ID", "org")
    monkeypatch.setenv("OPENAI_PROJECT_ID", "project")
    monkeypatch.setenv(
        "OPENAI_CUSTOM_HEADERS", "X-Gateway: secret\nauthorization: Basic secret\nX-Mine: theirs"
    )
    if named:
        monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
    provider.script("Hello.")
    kind("m", base_url=provider.url, api_key=KEY, headers={"x-mine": "mine"}).invoke("Hi")
    sent, theirs = provider.requests[0].headers, {"openai-organization", "openai-project", "x-gateway"}
    if named and kind is OpenAIChat:
        assert theirs <= sent.keys()
    else:
        assert (theirs & sent.keys(), sent["authorization"], sent["x-mine"]) == (
            set(),
            f"Bearer {KEY}",
            "mine",
        )


def test_connecting_has_a_short_timeout_of_its_own(make):
    endpoint = make()._endpoint
    timeout = endpoint._client(*endpoint._address()).timeout
    assert (timeout.connect, timeout.read) == (5, 600)
