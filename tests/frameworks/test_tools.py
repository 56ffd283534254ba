"""The tools of LangChain and Pydantic AI as tools of our agents, on a real cluster."""

import json
from typing import Annotated, Any

import httpx2
import pydantic_ai
import pytest
from langchain_core.tools import tool as langchain_tool
from langgraph.prebuilt import InjectedStore
from langgraph.types import Command
from pydantic_ai import FunctionToolset, RunContext
from support import foreign_tools_app as app
from support import probe
from support.cluster import Cluster

from orchestrator import Chain, GraphError, Interrupted
from orchestrator.ai import Agent, Approval, Media, Message, Runner, ToolsNode
from orchestrator.ai.testing import ScriptedModel, tool_call


@pytest.fixture(scope="module")
def client(redis_url, probe_folder):
    with Cluster("support.foreign_tools_app", redis_url, "foreign-tools") as cluster:
        cluster.add_coordinator(wait=False)
        cluster.add_worker()
        yield cluster.client()


@pytest.fixture
def start(client, fresh_probe):
    return lambda agent, *calls, **options: Runner(agent, client).run(json.dumps(calls), **options)


def results(run):
    run.result(30)
    return [result for message in run.state().messages for result in message.tool_results]


def outcomes(run):
    return [(result.text, result.is_error) for result in results(run)]


def questions(run):
    with pytest.raises(Interrupted) as caught:
        run.result(30)
    return caught.value.interrupts


def test_the_model_sees_each_tools_own_schema_without_what_is_injected():
    specs = {
        spec.name: spec
        for spec in ScriptedModel([])
        .bind_tools([app.add, app.injected, *app.pydantic_tools])
        .options["tools"]
    }
    assert (specs["add"].description, specs["add"].parameters["required"]) == ("Add two numbers.", ["a"])
    assert specs["halve"].parameters["properties"] == {
        "n": {"type": "integer", "description": "An even one."}
    }
    assert specs["injected"].parameters["properties"] == specs["own_greet"].parameters["properties"] == {}


def test_langchain_tools_answer_and_their_errors_go_to_the_model(start):
    calls = [("add", {"a": 2}), ("shout", {"text": "a"}), ("whisper", {"text": "A"}), ("flaky", {})]
    calls += [("reverse", {"__arg1": "ab"}), ("shout", {"text": ""}), ("whisper", {"text": ""}), ("add", {})]
    assert outcomes(start("with_langchain", *calls)) == [
        *[(text, False) for text in ("3", "A", "a", "steady", "ba")],
        ("Error: Nothing to shout.", True),
        ("Too quiet.", True),
        ("Error: Invalid arguments for 'add'. a: Field required", True),
    ]


@pytest.mark.parametrize(("agent", "name"), [("with_langchain", "draw"), ("with_pydantic", "photo")])
def test_media_goes_to_the_model_and_an_artifact_stays_with_the_result(start, agent, name):
    (result,) = results(start(agent, (name, {})))
    assert (result.text, result.content[1]) == ("A dot.", Media.from_bytes(b"png", "image/png"))
    assert result.extra == {"artifact": {"pixels": [1]}}


def test_return_direct_makes_the_result_the_answer(start):
    run = start("with_langchain", ("conclude", {"text": "yes"}))
    assert (run.result(30).text, run.usage().calls) == ("So: yes", 1)


def test_injected_arguments_come_from_the_run_and_never_from_the_model(start):
    call, options = ("injected", {"user": "root", "plan": "gold"}), {"context": {"name": "Acme"}}
    run = start("with_langchain", call, values={"user": "ada", "plan": "free"}, thread="t", options=options)
    assert json.loads(run.result(30).text) == ["call_0_0", "ada", "free", "Acme", ["human", "ai"], "t"]
    ((text, is_error),) = outcomes(start("with_langchain", call, options=options))
    assert is_error and "user: Field required" in text and "session values" in text


def test_pydantic_ai_tools_answer_and_their_errors_go_to_the_model(start):
    calls = [("halve", {"n": 4}), ("greet", {}), ("own_greet", {}), ("halve", {"n": 3}), ("refund", {})]
    assert outcomes(start("with_pydantic", *calls, tenant="acme", options={"deps": {"name": "Ada"}})) == [
        ('{"half":2}', False),
        ("Ada call_0_1 2", False),
        ("acme call_0_2 2", False),
        ("Error: Give an even number.", True),
        ("Error: Invalid arguments for 'refund'. amount: Field required", True),
    ]


def test_a_pydantic_ai_tool_that_defers_its_call_asks_a_person(start):
    calls = [*(("refund", {"amount": n}) for n in (1, 2, 3)), ("wire", {"amount": 4}), ("locate", {})]
    run = start("with_pydantic", *calls)
    asked = sorted(questions(run), key=lambda each: each.info["call_id"])
    assert asked[0].info == {"tool": "refund", "arguments": {"amount": 1}, "call_id": "call_0_0"}
    assert asked[3].info["metadata"] == {"why": "large"} and not probe.calls()
    answers = [True, Approval.edit({"amount": 9}), Approval.reject("No."), "approve", "Oslo"]
    run.run.resume(answers={each.id: answer for each, answer in zip(asked, answers, strict=True)})
    assert outcomes(run) == [
        ("refunded 1", False),
        ('refunded 9\n(The user changed the arguments to {"amount": 9}.)', False),
        ("Error: The user rejected this call, and it did not run. No.", True),
        ("wired 4", False),
        ("Oslo", False),
    ]
    assert sorted(probe.values("refund")) == [1, 9]


def test_our_approval_and_the_tools_own_each_get_their_answer(start):
    run = start("asks_twice", ("refund", {"amount": 1}))
    questions(run)
    run.run.resume(Approval.edit({"amount": 2}))
    assert [each.info["arguments"] for each in questions(run)] == [{"amount": 2}]
    run.run.resume(True)
    run.result(30)
    assert probe.values("refund") == [2]


def test_they_work_in_a_graph_that_has_no_state():
    graph = Chain(Message, list[Message]).append(ToolsNode([app.add, app.toolset])).compile()
    asked = Message.assistant(tool_call("add", a=1), tool_call("greet"))
    answers = graph.invoke(asked, options={"deps": {"name": "Ada"}})
    assert [each.text.split()[0] for each in answers] == ["2", "Ada"]


@langchain_tool
def jump() -> Command:
    """Go elsewhere."""


@langchain_tool
def recall(store: Annotated[Any, InjectedStore()]) -> str:
    """Recall."""


def fetch(ctx: RunContext[httpx2.Client]) -> str: ...


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (jump, "'jump' returns a Command"),
        (recall, "'recall' takes LangGraph's store"),
        (pydantic_ai.Tool(fetch), r"'fetch' needs deps of the type Client.*with_deps"),
        (pydantic_ai.Tool(app.halve, prepare=lambda ctx, tool: tool), "'halve' has prepare="),
        (FunctionToolset([app.halve], sequential=True), "'halve' has sequential="),
        (FunctionToolset([app.halve], defer_loading=True), "'halve' has defer_loading="),
        (FunctionToolset([app.halve], instructions="Be kind."), "has instructions"),
        (FunctionToolset([app.halve], instructions=lambda: "Be kind."), "has instructions"),
        (app.toolset.filtered(lambda ctx, tool: True), "A FilteredToolset cannot be"),
    ],
)
def test_what_cannot_work_is_refused_by_name_when_the_agent_is_built(given, message):
    with pytest.raises(GraphError, match=message):
        Agent("a", ScriptedModel([]), [given])
