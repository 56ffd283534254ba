"""LangGraph threads and a Pydantic AI agent: `populate` leaves them unfinished, and `carry_on` finishes them.

The samples named `frameworks` hold what `populate` left. So a change here must suit the old samples.
"""

import asyncio
import operator
from typing import Annotated, TypedDict

from langgraph.config import get_store
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt
from pydantic_ai import Agent, ModelResponse, RequestUsage, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from support.asking import answered, paused
from support.cluster import wait_until
from support.probe import PATIENCE
from support.stored_samples import era

from orchestrator.integrations.langgraph import as_graph
from orchestrator.integrations.langgraph.reading import ThreadReader
from orchestrator.integrations.pydantic_ai import durable_agent


class State(TypedDict):
    log: Annotated[list[str], operator.add]


def remember(state: State) -> State:
    if (item := get_store().get(("users",), "ada")) is None:
        get_store().put(("users",), "ada", {"since": era()})
    return {"log": [f"known {item and item.value['since']}"]}


def prepare(state: State) -> State:
    return {"log": [f"prepare {era()}"]}


def ask(state: State) -> State:
    return {"log": [interrupt("Go on?") if state["log"][-3] == "ask" else "unasked"]}


async def slow(state: State) -> State:
    while era() == "old":
        await asyncio.sleep(0.02)
    return {"log": ["slow new"]}


def _nested():
    inner = StateGraph(State).add_sequence([prepare, ask]).add_edge(START, "prepare").compile()

    def review(state: State) -> State:
        return {"log": inner.invoke(state)["log"][-2:]}

    return StateGraph(State).add_sequence([remember, review]).add_edge(START, "remember")


def _parallel():
    return (
        StateGraph(State).add_node(prepare).add_node(slow).add_edge(START, "prepare").add_edge(START, "slow")
    )


def _reply(messages, info):
    usage = RequestUsage(input_tokens=10, output_tokens=1)
    if len(messages) == 1:
        calls = [ToolCallPart("balance", {}, "call-1"), ToolCallPart("pay", {"amount": 5}, "call-2")]
        return ModelResponse(calls, usage=usage)
    results = [part.content for each in messages for part in each.parts if part.part_kind == "tool-return"]
    return ModelResponse([TextPart(", ".join(results))], usage=usage)


def _cashier():
    agent = Agent(FunctionModel(_reply))

    @agent.tool_plain
    def balance() -> str:
        return f"balance {era()}"

    @agent.tool_plain(requires_approval=True)
    def pay(amount: int) -> str:
        return f"paid {amount} {era()}"

    return agent


nested, parallel = as_graph(_nested(), "nested"), as_graph(_parallel(), "parallel")
cashier = durable_agent(_cashier(), "cashier")
GRAPHS = nested, parallel, cashier
FIRST_TURN = ["hello", "known None", "prepare old", "unasked"]


def reader(client, graph):
    return ThreadReader(client.thread(graph, "t").records, "t")


def populate(client, webhook):
    client.submit(nested, {"log": ["hello"]}, run_id="first", thread="t").result(PATIENCE)
    paused(client.submit(nested, {"log": ["ask"]}, run_id="asking", thread="t"))
    client.submit(parallel, {"log": []}, run_id="running", thread="t")
    wait_until(lambda: (state := reader(client, parallel).state()) and state["next"] == ["slow"])
    paused(client.submit(cashier, "Pay the bill.", run_id="paying", thread="t"))


def carry_on(client, copy):
    state = reader(client, nested).state(subgraphs=True)
    assert state["values"] == {"log": [*FIRST_TURN, "ask", "known old"]}
    assert [each["value"] for each in state["interrupts"]] == ["Go on?"]
    assert state["tasks"][0]["state"]["next"] == ["ask"]
    history = reader(client, nested).history()
    assert [each["metadata"]["step"] for each in history] == [5, 4, 3, 2, 1, 0, -1]
    assert history[3]["values"] == {"log": FIRST_TURN}

    log = [*FIRST_TURN, "ask", "known old", "prepare old", "yes"]
    assert answered(client.run("asking"), "yes") == {"log": log}
    third = client.submit(nested, {"log": ["again"]}, thread="t").result(PATIENCE)
    assert third == {"log": [*log, "again", "known old", "prepare new", "unasked"]}
    assert client.run("running").result(PATIENCE) == {"log": ["prepare old", "slow new"]}

    paying = client.run("paying")
    assert answered(paying, True) == "balance old, paid 5 new"
    assert (paying.usage().calls, paying.usage().total_tokens) == (2, 22)
