"""Hosted models' calls in a run's usage, in `runs show`, in the metrics and in spans."""

import asyncio
import json
import threading

import pytest
from support.cluster import Cluster, wait_until
from support.commands import http, in_process
from support.provider import Raw, Reply, Status

from orchestrator import Budget, BudgetExceeded, Chain, Client, Meter, NodeFailed, Retry, Usage
from orchestrator.ai import Agent, OpenAIChat, OpenAIEmbedder, OpenAIResponses, register_price


@pytest.mark.parametrize("kind", [OpenAIChat, OpenAIResponses])
def test_every_form_of_a_call_is_counted_priced_and_held_to_the_budget(provider, kind):
    model = kind("gpt-4o", base_url=provider.url, api_key="k")

    async def ask(text: str) -> str:
        await model.ainvoke(text)
        return "".join([chunk.text async for chunk in model.astream(text)])

    chain = Chain(str, object).append(lambda text: model.invoke(text).text).append(ask).append(model)
    graph = chain.compile("asking", budget=Budget(model_calls=3))
    provider.script(Reply("a"), Status(429, retry_after=0), Reply("b"), Reply("c"))
    with Client.local(graph) as client:
        with pytest.raises(BudgetExceeded):
            (run := client.submit(graph, "Hi")).result()
        (usage,) = run.usage().by_model.values()
    assert (usage.calls, len(provider.requests)) == (3, 4)
    assert 0 < usage.cost < usage.total_tokens * 1e-4


def test_a_request_that_is_cancelled_while_the_model_works_counts(provider):
    model, over = OpenAIChat("m", base_url=provider.url, api_key="k"), threading.Event()
    provider.script(lambda _: over.wait(30) and "Late.")

    async def impatient(text: str) -> str:
        first = asyncio.ensure_future(model.ainvoke(text))
        await asyncio.to_thread(wait_until, lambda: provider.requests)
        first.cancel()
        await asyncio.wait([first])
        over.set()
        return (await model.ainvoke(text)).text

    graph = Chain(str, str).append(impatient).compile("impatient", budget=Budget(model_calls=1))
    with Client.local(graph) as client:
        with pytest.raises(BudgetExceeded):
            (run := client.submit(graph, "Hi")).result()
        wait_until(lambda: run.usage().calls == 1)


def usage_of(node):
    with Client.local(graph := Chain(str, object).append(node).compile("spend")) as client:
        (run := client.submit(graph, "Hi")).result()
        return run.usage()


def test_cache_reads_and_writes_have_the_users_prices(provider):
    register_price("caching", input=1e3, output=0, cached_input=1e2, cache_write=1e4)
    usage = {"prompt_tokens": 111, "prompt_tokens_details": {"cached_tokens": 100, "cache_write_tokens": 1}}
    provider.script(Raw({"id": "1", "choices": [{"message": {"content": "Hi"}}], "usage": usage}))
    model = OpenAIChat("caching", base_url=provider.url, api_key="k")
    assert usage_of(lambda text: model.invoke(text).text).cost == pytest.approx(0.03)


def test_a_call_that_is_counted_by_hand_gets_its_total_and_no_senseless_cost():
    used = Usage(input_tokens=5, output_tokens=2)
    assert usage_of(lambda _: Meter.of().end_model_call("own", used)).total_tokens == 7
    with pytest.raises(NodeFailed, match=r"cannot have used .* at a cost of nan"):
        usage_of(lambda _: Meter.of().end_model_call("own", used, float("nan")))


def test_a_broken_reply_of_a_deployment_does_not_end_a_budget_of_cost(provider):
    """A deployment's name has no price. The model's, which comes with the last chunk, has."""
    said = {"id": "1", "model": "gpt-4o", "choices": [{"delta": {"content": "Hi"}}]}
    end = {**said, "choices": [{"finish_reason": "stop"}], "usage": {"prompt_tokens": 10}}
    provider.script(Raw([said]), Raw([said, end]))
    agent = Agent("a", OpenAIChat("deployed", base_url=provider.url, api_key="k"), budget=Budget(cost=1))
    with Client.local(agent) as client:
        assert (run := client.submit(agent, "Hi", stream=True)).result().text == "Hi"
        assert run.usage().calls == 2 and run.usage().cost > 0


def test_a_budget_that_is_spent_in_a_nodes_own_graph_is_not_retried(provider):
    inner, attempts = Agent("a", OpenAIChat("m", base_url=provider.url, api_key="k")), []
    chain = Chain(str, object).append(
        lambda text: inner.invoke(attempts.append(text) or text), retry=Retry(3)
    )
    with pytest.raises(BudgetExceeded, match="model_calls=0"):
        chain.compile(budget=Budget(model_calls=0)).invoke("Hi")
    assert attempts == ["Hi"]


def test_embeddings_are_counted(provider):
    embedder = OpenAIEmbedder("embedding", base_url=provider.url, api_key="k", batch_size=1)
    with Client.local(graph := Chain(list[str], object).append(embedder).compile("embed")) as client:
        (run := client.submit(graph, ["a", "b"])).result()
        assert (run.usage().calls, run.usage().input_tokens, run.usage().cost) == (2, 2, None)


APP = '''
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor
from orchestrator.ai import Agent, Message, Usage, register_price
from orchestrator.ai.testing import ScriptedModel, tool_call

trace.set_tracer_provider(provider := TracerProvider())
exporter = ConsoleSpanExporter(out=open("spans", "a"), formatter=lambda span: span.to_json(None) + "\\n")
provider.add_span_processor(SimpleSpanProcessor(exporter))
register_price("tiny", input=1000, output=2000)

def look(word: str) -> str:
    """Look."""
    return "private result"

usage = {"usage": Usage(input_tokens=7, output_tokens=3, total_tokens=10)}
parts = tool_call("look", word="private"), "ok"
replies = [Message.assistant(part).model_copy(update=usage) for part in parts]
agent = Agent("looker", ScriptedModel(replies, by="turn", model="tiny"), [look])
'''


@pytest.mark.parametrize("content", ["false", "true"])
def test_usage_is_shown_measured_and_traced(redis_url, namespace, tmp_path, content):
    (tmp_path / "looking.py").write_text(APP)
    env = {"OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": content}
    with Cluster("looking", redis_url, namespace, env=env, cwd=tmp_path, metrics_port=0) as cluster:
        coordinator = cluster.add_coordinator()
        cluster.add_worker()
        cluster.client().submit("looker", "private question", run_id="r").result(60)
        shown = in_process("runs", "show", "r", **cluster.settings.environment()).stdout
        metrics = http(f"{coordinator.monitor}/metrics")[1]
    assert "Model tiny: 2 calls, 14 tokens in, 6 out, $0.0260" in shown
    assert 'orchestrator_model_tokens_total{graph="looker",kind="input",model="tiny"} 14.0' in metrics
    assert 'orchestrator_model_calls_total{graph="looker",model="tiny"} 2.0' in metrics

    lines = (tmp_path / "spans").read_text().splitlines()
    spans = {span["name"]: span for span in map(json.loads, lines)}
    chat, tool = spans["chat tiny"], spans["execute_tool look"]
    assert chat["parent_id"] == spans["looker.model"]["context"]["span_id"]
    assert (chat["attributes"]["gen_ai.usage.input_tokens"], tool["attributes"]["gen_ai.tool.name"]) == (
        7,
        "look",
    )
    assert sum("private" in line for line in lines) == (3 if content == "true" else 0)
