"""What needs no cluster to show: where answers go, retries, forks, contexts and cached results."""

import asyncio
import threading
from itertools import count

import pytest
from langgraph.cache.memory import InMemoryCache
from langgraph.graph import START, StateGraph
from langgraph.types import CachePolicy, interrupt
from pydantic import BaseModel
from support.cluster import wait_until
from support.langgraph_cases import IN, Log, Order, Settings, asks, row, says
from support.langgraph_turns import questions

from orchestrator import (
    Client,
    NodeFailed,
    Retry,
    RunFailed,
)
from orchestrator.integrations.langgraph import as_graph
from orchestrator.integrations.langgraph.reading import ThreadReader


class Refund(BaseModel):
    cents: int


def sdk_answer(client, value):
    """As LangGraph's SDKs answer: with a new run on the thread, which names no question."""
    options = {"langgraph": {"command": {"resume": value}}}
    return client.submit("g", None, thread="t", if_busy="dismiss", options=options)


def test_an_answer_without_an_id_goes_to_no_later_question():
    def asks_and_fails_once(state):
        answers = [interrupt("one?"), interrupt("two?")]
        if outages:
            raise outages.pop()
        return {"log": [*answers, interrupt("three?")]}

    outages = []
    with Client.local(as_graph(row(ask=asks_and_fails_once).compile(), "g")) as client:
        questions(client.submit("g", {"log": []}, thread="t"))
        questions(run := sdk_answer(client, "1"))
        assert list(questions(run.resume("2"))) == ['"three?"']
        assert run.resume("3").result(60) == {"log": ["1", "2", "3"]}

        questions(client.submit("g", {"log": []}, thread="t"))
        questions(sdk_answer(client, "1"))
        outages.append(ConnectionError())
        with pytest.raises(NodeFailed):
            (run := sdk_answer(client, "2")).result(60)
        run.retry()
        assert list(questions(run)) == ['"three?"']


def failing_at(call, work):
    calls = count(1)

    def node(state):
        if next(calls) == call:
            raise ConnectionError
        return work(state)

    return node


@pytest.mark.parametrize("source", [START, "a"])
@pytest.mark.parametrize("nested", [False, True])
def test_a_retry_takes_the_edge_that_failed(source, nested):
    graph = row(a=says("a")).add_node("b", says("b"))
    graph = graph.add_conditional_edges(source, failing_at(1, lambda state: "b"), ["b"]).compile()
    graph = row(sub=graph).compile() if nested else graph
    assert as_graph(graph, "g", retry=Retry(delay=0)).invoke({"log": []}) == {"log": ["a", "b"]}


def test_a_retry_has_the_answer_that_the_failed_attempt_did_not_come_to():
    graph = as_graph(row(ask=failing_at(2, asks("sure?"))).compile(), "g", retry=Retry(delay=0))
    with Client.local(graph) as client:
        questions(run := client.submit("g", {"log": []}))
        assert run.resume("yes").result(60) == {"log": ["yes"]}


@pytest.mark.parametrize("thread", [None, "t"])
def test_a_fork_does_not_go_on_without_the_checkpoints(thread):
    with Client.local(as_graph(row(ask=asks("sure?")).compile(), "g")) as client:
        questions(run := client.submit("g", IN["input"], thread=thread))
        questions(fork := run.fork(len(run.history()) - 1))
        with pytest.raises(RunFailed, match="A fork has none of LangGraph's checkpoints"):
            fork.resume("yes").result(60)
        assert run.resume("yes").result(60) == {"log": ["in", "yes"]}


@pytest.mark.parametrize(
    ("schema", "options", "context"),
    [
        (Settings, {}, {"name": "nobody"}),
        (Refund, {"cents": 5, "other": 1}, {"cents": 5}),
        (Refund, {}, None),
        (Order, {}, None),
    ],
)
def test_a_context_is_made_of_the_options_and_may_be_left_out(schema, options, context):
    graph = StateGraph(Log, context_schema=schema).add_edge(START, "a")
    graph.add_node("a", lambda state, runtime: {"log": [runtime.context]})
    assert as_graph(graph, "g").invoke({"log": []}, options=options) == {"log": [context]}


@pytest.mark.parametrize("nested", [False, True])
def test_tenants_share_no_cached_result(nested):
    calls = count(1)
    graph = StateGraph(Log).add_node("a", lambda state: {"log": [next(calls)]}, cache_policy=CachePolicy())
    inner = graph.add_edge(START, "a").compile(cache=InMemoryCache())
    served = as_graph(row(sub=lambda state: inner.invoke(state)).compile() if nested else inner, "g")
    results = [served.invoke({"log": []}, tenant=tenant)["log"] for tenant in (None, "a", "b", "a", None)]
    assert results == [[1], [2], [3], [2], [1]]


@pytest.mark.parametrize("cut", ["cancelled", "failed"])
def test_an_answer_that_is_sent_again_goes_to_no_later_question(cut):
    calls, began = count(1), threading.Event()

    async def work(state):
        if next(calls) == 1:
            await asyncio.to_thread(wait_until, lambda: shown()["tasks"][0]["state"]["next"] == ["work"])
            began.set()
            await asyncio.sleep(60 if cut == "cancelled" else 0)
            raise ConnectionError

    def shown():
        return ThreadReader(client.thread("g", "t").records, "t").state(subgraphs=True)

    inner = row(read=asks("read?"), work=work, delete=asks("delete?")).compile()
    with Client.local(as_graph(row(sub=inner).compile(), "g")) as client:
        questions(client.submit("g", {"log": []}, thread="t"))
        run = sdk_answer(client, "yes")
        assert began.wait(60)
        if cut == "cancelled":
            run.cancel()
        wait_until(lambda: run.status().value == cut)
        assert [each["value"] for each in shown()["interrupts"]] == ["read?"]
        assert list(questions(sdk_answer(client, "yes"))) == ['"delete?"']


def test_a_node_that_failed_after_its_answer_takes_the_next_one_for_the_same_question():
    work = failing_at(1, lambda state: None)
    graph = row(a=lambda state: {"log": [interrupt("read?"), work(state), interrupt("delete?")]})

    with Client.local(as_graph(graph.compile(), "g")) as client:
        questions(client.submit("g", {"log": []}, thread="t"))
        with pytest.raises(NodeFailed):
            sdk_answer(client, "first try").result(60)
        assert list(questions(sdk_answer(client, "second try"))) == ['"delete?"']
        assert sdk_answer(client, "no").result(60) == {"log": ["second try", None, "no"]}
