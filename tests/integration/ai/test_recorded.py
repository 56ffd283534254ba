"""Models and agents on the bytes that llama.cpp sent, with SmolLM2-360M-Instruct."""

import re
from pathlib import Path
from typing import Literal

import pytest
from pydantic import BaseModel
from support.provider import claude
from support.recording import recording

from orchestrator import Context
from orchestrator.ai import (
    Agent,
    ContextOverflow,
    LoopAgent,
    Media,
    Message,
    OpenAIChat,
    OpenAIResponses,
    Runner,
    Summarization,
    ToolCall,
    concat_messages,
)

PROTOCOLS = {
    "chat": lambda server, **options: OpenAIChat("m", base_url=server.url, **options),
    "responses": lambda server, **options: OpenAIResponses("m", base_url=server.url, **options),
    "anthropic": lambda server, **options: claude(server.root, **options),
}


@pytest.fixture
def llama(request):
    name = re.sub(r"\W+", "-", request.node.name.removeprefix("test_")).strip("-")
    with recording(Path(__file__).with_name("recorded") / f"{name}.jsonl") as server:
        yield server


@pytest.fixture(params=PROTOCOLS)
def model(request, llama):
    if request.param == "anthropic":
        pytest.importorskip("pydantic_ai")
    return PROTOCOLS[request.param](llama, max_tokens=64)


@pytest.fixture
def weather():
    def weather(city: Literal["Oslo", "Paris"], ctx: Context) -> str:
        """Weather."""
        weather.calls.append((city, ctx.idempotency_key))
        return "rain"

    weather.calls = []
    return weather


def test_parallel_calls_run_once_each(model, weather):
    agent = Agent("a", model.bind(parallel_tool_calls=True), [weather])
    with Runner(agent) as runner:
        assert "rain" in runner.stream("What is the weather in Oslo and Paris?").result().text
    cities, keys = zip(*weather.calls, strict=True)
    assert (sorted(cities), len(set(keys))) == (["Oslo", "Paris"], 2)


def test_text_and_one_call_stream_as_they_come_whole(llama, weather):
    model = PROTOCOLS["responses"](
        llama, temperature=0, max_tokens=48, tool_choice="required", tools=[weather]
    )
    call = ToolCall(id="1", name="weather", arguments={"city": "Oslo"})
    history = [
        Message.user("What is the weather in Oslo?"),
        Message.assistant(call),
        Message.tool(call, "rain"),
    ]
    whole, streamed = model.invoke(history), concat_messages(model.stream(history))
    assert [block.type for block in streamed.blocks] == ["text", "tool_call"]
    assert (streamed.text, streamed.tool_calls[0].arguments) == (whole.text, whole.tool_calls[0].arguments)


class Place(BaseModel):
    city: Literal["Oslo", "Paris"]
    sky: Literal["rain", "sun"]


@pytest.mark.parametrize("choice", [None, "required"])
def test_a_typed_answer_comes_after_the_tool_call(llama, weather, choice):
    model = PROTOCOLS["chat"](llama, temperature=0, max_tokens=48, tool_choice=choice)
    agent = Agent("a", model, [weather], output=Place, max_iterations=2)
    assert agent.invoke("What is the weather in Oslo?") == Place(city="Oslo", sky="rain")
    assert [city for city, _ in weather.calls] == ["Oslo"]
    assert not any({"tools", "response_format"} <= request.body.keys() for request in llama.requests)


class Yes(BaseModel):
    yes: bool


class No(BaseModel):
    no: bool


def test_lists_and_unions_are_answers(llama):
    model = PROTOCOLS["chat"](llama, temperature=0, max_tokens=48)
    assert Agent("a", model, output=list[str]).invoke("Repeat these two words: red, blue.") == ["red", "blue"]
    assert isinstance(Agent("a", model, output=Yes | No).invoke("Is snow white?"), Yes | No)


class CallsFirst:
    """Makes the call to `fetch` for the model, which is too small to be trusted with it."""

    def wrap_model(self, request, ctx, proceed):
        call = ToolCall(id="c", name="fetch", arguments="{}")
        return Message.assistant(call) if request.messages[-1].text == "Fetch it." else proceed(request)


def fetch() -> str:
    """Fetch a page."""
    return "lorem ipsum dolor " * 2000


def test_summarization_recovers_from_an_oversized_result(llama):
    model = PROTOCOLS["chat"](llama, temperature=0, max_tokens=8)
    summaries = Summarization(
        model.bind(max_tokens=80), max_tokens=1000, prompt="Summarize the conversation in five words."
    )
    with Runner(Agent("a", model, [fetch], middleware=[CallsFirst(), summaries])) as runner:
        first = runner.run("Fetch it.", thread="t")
        assert "ContextOverflow" in next(event.data for event in first if event.kind == "retry")
        assert first.result().blocks
        assert "it has 36,000 characters" in str(llama.requests[-1].body)
        for text in "Never mind. Say hi.", "Hello?", "Anyone?":
            assert runner.run(text, thread="t").result().blocks


def test_an_overflow_has_its_own_class(model):
    with pytest.raises(ContextOverflow, match="exceeds the available context size"):
        model.invoke(fetch())


@pytest.mark.parametrize("mime_type", ["image/png", "text/plain"])
@pytest.mark.parametrize("model", ["chat", "responses"], indirect=True)  # The third drops media unasked.
def test_a_text_only_model_goes_on_after_media(llama, model, mime_type):
    def fetch() -> Media:
        """Fetch a file."""
        return Media.from_bytes(b"Some words.", mime_type)

    with Runner(Agent("a", model.bind(max_tokens=4), [fetch], middleware=[CallsFirst()])) as runner:
        for text in "Fetch it.", "Never mind. Say hi.":
            assert runner.run(text, thread="t").result().role == "assistant"
    assert ("is left out" if mime_type == "image/png" else "Some words.") in str(llama.requests[-1].body)
    assert len(llama.requests) == (4 if mime_type == "image/png" else 2)


def test_a_loop_of_one_agent_gets_a_fresh_reply_each_round(llama):
    poet = Agent(
        "poet", PROTOCOLS["chat"](llama, temperature=0, max_tokens=6), [], "Write or improve a poem."
    )
    with Runner(LoopAgent("loop", [poet], max_iterations=3)) as runner:
        assert [event.kind for event in runner.stream("Rain.")].count("message") == 3
    roles = [message["role"] for message in llama.requests[-1].body["messages"]]
    assert roles == ["system", "user", "assistant", "user", "assistant", "user"]
