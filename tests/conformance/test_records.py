"""`ctx.records` and `ctx.thread_records`, and the events of a node's inner graph."""

import pytest
from pydantic import BaseModel
from support import probe
from support.cluster import wait_until

from orchestrator import END, START, Chain, Context, InnerEvent, InnerGraph, NodeFailed, StateGraph, testing


class Tally(BaseModel):
    turns: list[int] = []


def tally(state: Tally, ctx: Context) -> None:
    state.turns.append(count := ctx.thread_records.get(["count"]).get("count", 0) + 1)
    ctx.thread_records.put({"count": count, f"turn {count}": b"\xff", f"turn {count - 1}": None})
    ctx.records.put({"count": -count})


class Host:
    async def invoke(self, _: None, ctx: Context) -> None:
        started = [InnerEvent("node_started", name, name, 1) for name in ("a", "b")]
        await ctx.records.aput({"a": 1}, [*started, InnerEvent("node_finished", "a", "a", 1, output=[1])])
        await probe.await_("go")

    def describe_inner_graph(self):
        return InnerGraph(
            ["a", "b"], [(START, "a", "edge"), ("a", "b", "branch")], {"type": "null"}, details=7
        )


def write_late(_: None, ctx: Context) -> None:
    probe.record("started")
    probe.wait("go")
    try:
        ctx.records.put({"late": True})
    finally:
        probe.record("tried")


counting = StateGraph(Tally).add_node("tally", tally).add_edge(START, "tally").add_edge("tally", END)
counting = counting.compile("records_counting")
hosting = Chain(None, None).append(Host(), key="host").compile("records_hosting")
late = Chain(None, None).append(write_late).compile("records_late")


def test_a_threads_records_outlast_its_turns_and_a_prune_but_not_the_thread(backend):
    client = backend.client
    thread = client.thread(counting, "t", tenant="records")
    for _ in range(2):
        (run := client.submit(counting, {}, thread="t", tenant="records")).result(30)
    assert run.records.get(["count", "turn 2"]) == {"count": -2}
    run.delete()
    thread.prune()
    assert thread.records.get(["count", "turn 1", "turn 2"]) == {"count": 2, "turn 2": b"\xff"}
    assert run.records.get(["count"]) == client.thread(counting, "t").records.get(["count"]) == {}
    thread.delete()
    assert thread.records.get(["count"]) == {}


def test_a_run_with_no_thread_has_no_thread_records(backend):
    with pytest.raises(NodeFailed, match="no thread"):
        backend.client.submit(counting, {}).result(30)


def test_a_cancelled_attempt_cannot_write(backend):
    run = backend.client.submit(late, None)
    probe.wait("started")
    run.cancel()
    probe.open_gate("go")
    probe.wait("tried")
    assert run.records.get(["late"]) == {}


def test_inner_nodes_show_in_the_graph_and_end_with_their_host(backend):
    run, graph = backend.client.submit(hosting, None), backend.client.graph(hosting)
    assert [(node.path, node.kind) for node in graph.nodes] == [
        ("host", "graph"),
        ("host/a", "task"),
        ("host/b", "task"),
    ]
    assert ("host/a", "host/b", "branch") in [(edge.source, edge.target, edge.kind) for edge in graph.edges]
    assert graph.details == {"host": 7}

    def outcomes():
        return [(each.node, each.outcome) for each in run.attempts()]

    wait_until(lambda: run.records.get(["a"]))
    assert outcomes() == [("host", "running"), ("host/a", "finished"), ("host/b", "running")]
    probe.open_gate("go")
    run.result(30)
    assert outcomes() == [("host", "finished"), ("host/a", "finished"), ("host/b", "stopped")]
    assert run.attempts("host/a")[0].output() == [1]


def test_a_fake_context_has_records():
    tally(state := Tally(), ctx := testing.context(thread="t"))
    tally(state, ctx)
    assert state.turns == [1, 2]
