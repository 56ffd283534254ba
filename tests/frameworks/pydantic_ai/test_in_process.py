"""What needs no cluster: refusals, kinds of output and of model, and how cost grows."""

import asyncio
import subprocess
import sys
import threading
from itertools import groupby
from typing import Any

import httpx2
import pytest
from openai import AsyncOpenAI
from pydantic import BaseModel
from pydantic_ai import (
    AbstractToolset,
    Agent,
    BinaryContent,
    FunctionToolset,
    NativeOutput,
    RetryModelRequest,
    StructuredDict,
    TextOutput,
    Tool,
    ToolOutput,
)
from pydantic_ai.agent import WrapperAgent
from pydantic_ai.capabilities import Hooks
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.models.test import TestModel as FakeModel
from pydantic_ai.providers.openai import OpenAIProvider
from support.provider import Provider, Reply

from orchestrator import Chain, Client, Context, FileStore, GraphError, Interrupted, Retry
from orchestrator import ai as ours
from orchestrator.ai.testing import ScriptedModel, tool_call
from orchestrator.integrations.pydantic_ai import durable_agent
from orchestrator.integrations.pydantic_ai.durability import Durability


class City(BaseModel):
    name: str


class Count(BaseModel):
    n: int


def count(n: int) -> Count:
    return Count(n=n + 1)


def words(text: str) -> list[str]:
    return text.split()


def saying(text):
    return FunctionModel(lambda messages, info: ModelResponse([TextPart(text)]))


def test_importing_orchestrator_loads_no_other_framework():
    code = "import sys, orchestrator.ai, orchestrator.cli; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "orchestrator.adapters" in loaded
    assert not {"pydantic_ai", "langchain_core", "langgraph"} & set(loaded)


@pytest.mark.parametrize(
    ("agent", "message"),
    [
        (Agent(), "needs to have a `model`"),
        (Agent(FakeModel(), name="a", capabilities=[Durability()]), "can have only one engine"),
        (
            Agent(FakeModel(), deps_type=httpx2.Client),
            r"deps of the type Client.*durable_agent\(agent, deps=",
        ),
    ],
)
def test_an_agent_that_could_never_run_is_refused_when_its_graph_is_built(agent, message):
    with pytest.raises(GraphError, match=message):
        Chain(Any, Any).append(agent).compile()


@pytest.mark.parametrize(
    ("options", "message"),
    [({"dep": None}, "no option 'dep'"), ({"deps": City(name="x")}, "Pass a function")],
)
def test_a_wrong_option_is_refused(options, message):
    with pytest.raises(GraphError, match=message):
        durable_agent(Agent(FakeModel()), **options)


def test_compile_checks_the_agents_output_type_against_the_next_node():
    def shout(text: str) -> str:
        return text.upper()

    with pytest.raises(GraphError, match="City"):
        Chain(str, str).append(Agent(FakeModel(), output_type=City)).append(shout).compile()


@pytest.mark.parametrize(
    ("model", "output_type"),
    [
        (FakeModel(), list[City]),
        (FakeModel(), City | Count),
        (FakeModel(), [ToolOutput(Count), City]),
        (FakeModel(), count),
        (FakeModel(), StructuredDict({"type": "object", "properties": {"a": {"type": "integer"}}})),
        (saying('{"name": "Oslo"}'), NativeOutput(City)),
        (saying("a b"), TextOutput(words)),
    ],
)
def test_the_output_is_what_the_agent_gives_on_its_own(model, output_type):
    agent = Agent(model, output_type=output_type)
    expected = asyncio.run(agent.run("Go.")).output
    assert durable_agent(WrapperAgent(agent)).invoke("Go.") == expected


def test_media_reaches_the_model_in_this_turn_and_the_next():
    def describe(messages, info):
        _, image = messages[0].parts[0].content
        return ModelResponse([TextPart(f"{isinstance(image, BinaryContent)} {image.data!r}")])

    with ours.Runner(durable_agent(Agent(FunctionModel(describe)), "eyes")) as runner:
        picture = ours.Message.user("See.", ours.Media.from_bytes(b"\xff", "image/png"))
        assert runner.run(picture, thread="t").result() == r"True b'\xff'"
        assert runner.run("Again.", thread="t").result() == r"True b'\xff'"


def test_the_text_of_a_reply_that_a_hook_sets_aside_is_retracted():
    texts, hooks = ["good", "bad"], Hooks()

    async def stream(messages, info):
        yield texts.pop()

    @hooks.on.after_model_request
    async def judge(ctx, *, request_context, response):
        if response.text == "bad":
            raise RetryModelRequest
        return response

    with ours.Runner(
        durable_agent(Agent(FunctionModel(stream_function=stream), capabilities=[hooks]), "a")
    ) as runner:
        told = [(event.kind, event.text) for event in runner.stream("Go.")]
    assert told[1:-1] == [("chunk", "bad"), ("retracted", ""), ("chunk", "good"), ("message", "good")]


def test_a_real_providers_stream_that_breaks_off_is_retracted_and_the_rest_is_priced():
    replies = Reply("Adding.", calls=[("count", {"n": 1})]), Reply("It is two.", cut_after=3), "It is two."
    with Provider(*replies) as provider:
        client = AsyncOpenAI(base_url=provider.url, api_key="test", max_retries=0)
        agent = Agent(OpenAIChatModel("gpt-4o", provider=OpenAIProvider(openai_client=client)), tools=[count])
        with ours.Runner(durable_agent(agent, "a", retry=Retry(delay=0))) as runner:
            run = runner.stream("Add.")
            kinds = [kind for kind, _ in groupby(event.kind for event in run)]
            assert (run.result(), len(provider.requests)) == ("It is two.", 3)
            usage = run.usage()
    assert kinds[1:-1] == ["chunk", "message", "tool_result", "chunk", "retracted", "chunk", "message"]
    assert list(usage.by_model) == ["gpt-4o"] and usage.output_tokens > 0 and usage.cost > 0


@pytest.mark.parametrize("stream", [False, True])
def test_cancelling_the_run_cancels_the_tool(stream):
    began, cancelled = threading.Event(), threading.Event()

    async def wait():
        began.set()
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    with Client.local(durable_agent(Agent(FakeModel(), tools=[wait]), "a")) as client:
        run = client.submit("a", "Go.", stream=stream)
        assert began.wait(30)
        run.cancel()
        assert cancelled.wait(30)


def test_a_toolset_of_any_class_is_recorded_and_keeps_its_id():
    calls, seen, hooks = [], [], Hooks()

    class Own(AbstractToolset):
        id = "own"
        inner = FunctionToolset([Tool(lambda: calls.append(1), name="act")])

        async def get_tools(self, ctx):
            return await self.inner.get_tools(ctx)

        async def call_tool(self, *arguments):
            return await self.inner.call_tool(*arguments)

    @hooks.on.after_tool_execute
    async def fail_once(ctx, *, call, tool_def, args, result):
        seen.append((tool_def.toolset_id, ctx.run_id))
        if len(seen) == 1:
            raise ConnectionError

    agent = Agent(FakeModel(), toolsets=[Own()], capabilities=[hooks])
    durable_agent(agent, retry=Retry(delay=0)).invoke("Go.")
    assert calls == [1] and seen[0] == seen[1] and seen[0][0] == "own"


def test_an_agent_finishes_the_call_of_one_of_our_tools():
    expert = Agent(saying("Oslo"))

    @ours.tool(then=expert)
    def consult(question: str) -> str:
        return question

    model = ScriptedModel([tool_call("consult", question="Where?"), lambda messages, _: messages[-1].text])
    assert ours.Agent("boss", model, [consult]).invoke("Go.").text == "Oslo"
    with pytest.raises(GraphError, match="Pass it as then="):
        ours.Agent("boss", model, [expert])


@pytest.mark.parametrize("shape", ["tool calls", "approvals", "turns"])
def test_records_and_stored_bytes_grow_no_faster_than_the_conversation(shape, tmp_path, monkeypatch):
    reads, aonce = [], Context.aonce
    monkeypatch.setattr(Context, "aonce", lambda ctx, key, fn: reads.append(key) or aonce(ctx, key, fn))

    def cost(size):
        def reply(messages, info):
            more = shape != "turns" and len(messages) < 2 * size
            return ModelResponse([ToolCallPart("look", {}) if more else TextPart("x" * 1000)])

        agent = Agent(FunctionModel(reply))
        agent.tool_plain(name="look", requires_approval=shape == "approvals")(lambda: "x" * 1000)
        reads.clear()
        with Client.local(
            durable_agent(agent, "a"), store=FileStore(folder := tmp_path / str(size))
        ) as client:
            for _ in range(size if shape == "turns" else 1):
                run = client.submit("a", "y" * 1000, thread="t")
                for _ in range(size if shape == "approvals" else 0):
                    with pytest.raises(Interrupted):
                        run.result()
                    run.resume(True)
                run.result()
        return len(reads), sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())

    (few, small), (many, large) = cost(6), cost(24)
    assert many <= 4 * few and large <= 4.2 * small
