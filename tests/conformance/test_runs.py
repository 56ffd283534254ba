"""Submitting a run and following it, and what bad input does."""

import asyncio
import os
import socket
import sys
import uuid

import pytest
from pydantic import BaseModel
from support import probe
from support.backend import UNSERVED, graphs_of
from support.cluster import Cluster
from support.sketch import held, sketch

from orchestrator import (
    AsyncClient,
    Client,
    ClusterWarning,
    Context,
    Each,
    InvalidId,
    InvalidInput,
    NodeFailed,
    RunConflict,
    Status,
    StoreUnavailable,
    UnknownGraph,
    UnknownRun,
)
from orchestrator.protocol.records import Member

line = sketch("S>a>b>E").compile("runs.line")
slow = sketch("S>a>E", a=held("a", "go")).compile("runs.slow")


@pytest.fixture
def run_id():
    return f"user@example:{uuid.uuid4()}_v1.0"


def test_a_run_is_followed_by_its_id(backend, run_id):
    backend.submit("runs.slow", "x", run_id=run_id)
    run = backend.client.run(run_id)
    probe.wait("a")
    assert run.status() is Status.RUNNING
    with pytest.raises(TimeoutError):
        run.result(timeout=0.01)
    probe.open_gate("go")
    assert (run.id, run.result(), run.status()) == (run_id, "xa", Status.SUCCEEDED)


def test_events_tell_the_run_in_order_and_go_on_from_a_cursor(backend):
    run = backend.submit(line, "x")
    events = list(run.events())
    assert [(event.kind, event.node, event.step, event.attempt) for event in events[1:-1]] == [
        ("node_started", "a", 1, 1),
        ("node_finished", "a", 1, 1),
        ("node_started", "b", 2, 1),
        ("node_finished", "b", 2, 1),
    ]
    assert (events[0].kind, events[-1].kind) == ("run_started", "run_succeeded")
    assert list(run.events(after=events[2].cursor)) == events[3:]


def test_the_same_request_with_the_same_id_is_one_run(backend, run_id):
    assert [backend.invoke(line, run_id=run_id) for _ in range(2)] == ["xab", "xab"]
    assert probe.calls() == ["a", "b"]


def test_an_id_cannot_be_used_for_another_request(backend, run_id):
    backend.invoke(line, run_id=run_id)
    for graph, input in [(line, "y"), (slow, "x")]:
        with pytest.raises(RunConflict):
            backend.submit(graph, input, run_id=run_id)
    assert backend.client.run(run_id).result() == "xab"


def test_a_bad_id_is_refused(backend):
    for bad in ["", "a/b", "a\\b", "a..b", "a b", "é", "a\n", "{a}", "x" * 129, 7]:
        with pytest.raises(InvalidId):
            backend.submit(line, "x", run_id=bad)
        with pytest.raises(InvalidId):
            backend.client.run(bad).status()
    assert backend.invoke(line, run_id=uuid.uuid4().hex * 4) == "xab"


def test_an_unknown_graph_or_run_is_named(backend):
    with pytest.raises(UnknownGraph, match=r"runs\.lime"):
        backend.submit("runs.lime", "x")
    for ask in (lambda run: run.status(), lambda run: run.result(), lambda run: list(run.events())):
        with pytest.raises(UnknownRun, match="nobody"):
            ask(backend.client.run("nobody"))


class Order(BaseModel):
    counts: list[int]


orders = sketch("S>a>E", Order, a=lambda order: sum(order.counts)).compile("runs.orders")


@pytest.mark.parametrize("graph", [orders, "runs.orders"], ids=["typed", "by name"])
def test_input_of_the_wrong_type_says_where(backend, graph):
    with pytest.raises(InvalidInput, match=r"counts.*1"):
        backend.invoke(graph, {"counts": [1, "2"]})
    assert backend.invoke(graph, {"counts": [1, 2]}) == 3


class OutOfStock(Exception):
    def __init__(self, *, item):
        super().__init__(f"no {item} left")


def deep_inside(how):
    if how == "exit":
        sys.exit("enough")
    raise StopIteration("dry") if how == "stop" else OutOfStock(item="tea")


async def in_the_loop(how: str) -> str:
    return deep_inside(how)


raising = {
    kind: sketch("S>shop>E", shop=node).compile(f"runs.raising_{kind}")
    for kind, node in {"sync": deep_inside, "async": in_the_loop}.items()
}


@pytest.mark.parametrize("kind", raising)
def test_an_exception_arrives_with_its_traceback(backend, kind):
    run = backend.submit(raising[kind], "raise")
    with pytest.raises(NodeFailed) as caught:
        run.result()
    error = caught.value
    assert (error.run_id, error.node, error.step) == (run.id, "shop", 1)
    assert (error.type, error.message) == ("OutOfStock", "no tea left")
    assert "in deep_inside" in error.traceback and error.traceback.strip() in str(error)
    assert run.status() is Status.FAILED


@pytest.mark.parametrize("kind", raising)
def test_a_node_that_exits_or_stops_fails_only_its_own_run(backend, kind):
    for how, name in [("exit", "SystemExit"), ("stop", "StopIteration"), ("raise", "OutOfStock")]:
        with pytest.raises(NodeFailed, match=name):
            backend.invoke(raising[kind], how)


def test_many_runs_go_on_while_one_waits(backend):
    waiting = backend.submit(slow, "x")
    runs = [backend.submit(line, str(number)) for number in range(10)]
    assert [run.result() for run in runs] == [f"{number}ab" for number in range(10)]
    assert not waiting.status().finished


async def meets(number: int, ctx: Context) -> list[int]:
    probe.record("here")
    await probe.await_("here", 12)
    return [os.getpid(), id(asyncio.get_running_loop())]


crowd = sketch("S>a>E", list[int], a=Each(meets)).compile("runs.crowd")


def test_a_wide_step_uses_every_worker_and_each_has_one_event_loop(backend):
    places = {tuple(place) for place in backend.invoke(crowd, list(range(12)))}
    assert len(places) == len({pid for pid, _ in places}) == (2 if backend.cluster else 1)


def test_the_async_client_is_the_same(backend):
    async def main():
        cluster = backend.cluster
        client = (
            AsyncClient(cluster.url, namespace=cluster.namespace)
            if cluster
            else AsyncClient.local(*graphs_of(sys.modules[__name__]))
        )
        async with client:
            run = await client.submit(line, "x")
            kinds = [event.kind async for event in run.events()]
            assert (await run.result(), await run.status(), kinds[-1]) == (
                "xab",
                "succeeded",
                "run_succeeded",
            )
            with pytest.raises(NodeFailed, match="no tea left"):
                await (await client.submit(raising["sync"], "raise")).result()
            with pytest.raises(UnknownGraph):
                await client.submit("runs.lime", "x")

    asyncio.run(main())


unserved = sketch("S>a>E", a=(str.upper, {"queue": UNSERVED})).compile("runs.unserved")


@pytest.mark.parametrize("backend", ["cluster"], indirect=True)
def test_a_client_is_told_that_no_worker_serves_a_queue(backend):
    with pytest.raises(ClusterWarning, match=r"No worker .* serves the queue 'unserved'"):
        backend.invoke(unserved)


def test_a_client_is_told_that_no_coordinator_is_alive(redis_url, namespace):
    with Cluster("support.conformance_app", redis_url, namespace) as cluster:
        cluster.store.register(Member("gone", "coordinator", [line.name]))
        cluster.store.retire("gone")
        with pytest.raises(TimeoutError, match="No coordinator that has the graph"):
            cluster.client().submit(line, "x").result(timeout=0.01)


def test_an_unreachable_redis_is_named_without_its_password():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        with Client(f"redis://:hunter2@{address}") as client, pytest.raises(StoreUnavailable) as caught:
            client.submit(line, "x")
    assert address in str(caught.value) and "hunter2" not in str(caught.value)


def test_a_compiled_graph_runs_by_itself():
    assert line.invoke("x") == asyncio.run(line.ainvoke("x")) == "xab"
    with pytest.raises(NodeFailed, match="no tea left"):
        raising["sync"].invoke("raise")
    with pytest.raises(InvalidInput):
        line.invoke(1)
