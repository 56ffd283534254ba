"""Graphs as nodes."""

from collections import Counter

import pytest
from support.backend import SINGLE
from support.sketch import appends, held, sketch

from orchestrator import END, START, Chain, Each, NodeFailed, RunFailed, StateGraph, Workflow


def nest(depth, node):
    for _ in range(depth):
        node = sketch("S>a>sub>b>E", sub=node)
    return node


five = sketch("S>sub>E", sub=(nest(5, appends("!")), {"queue": SINGLE})).compile("subgraphs.five")


def test_five_nested_subgraphs_finish_on_one_slot(one_slot):
    run = one_slot.submit(five, "x")
    assert run.result(timeout=30) == "xaaaaa!bbbbb"
    started = list(run.events(kinds=["node_started"]))
    assert [event.node for event in started[4:7]] == ["sub/" * 5 + key for key in ("a", "sub", "b")]
    assert len(started) == 11 and len({event.worker for event in started}) == 1


wide = Chain(list[list[str]], list[list[str]]).append(Each(Each(nest(2, str.upper))), queue=SINGLE)
wide = wide.compile("subgraphs.wide")


def test_subgraphs_under_each_hold_no_slot_either(one_slot):
    assert one_slot.invoke(wide, [["x", "y"], ["z"]]) == [["XAAbb", "YAAbb"], ["ZAAbb"]]


siblings = sketch("S>l*>E S>r*>E", l=sketch("S>slow>E", slow=held("slow", "c")), r=sketch("S>a>b>c>E"))
siblings = siblings.compile("subgraphs.siblings")


def test_sibling_subgraphs_advance_independently(backend):
    assert backend.invoke(siblings) == {"l": "xslow", "r": "xabc"}


deep_failure = nest(3, lambda text: 1 / 0).compile("subgraphs.deep_failure")


def test_an_error_and_its_event_carry_the_whole_path(backend):
    run = backend.submit(deep_failure, "x")
    with pytest.raises(NodeFailed, match="'sub/sub/sub'") as caught:
        run.result()
    assert caught.value.node == "sub/sub/sub"
    assert [event.node for event in run.events(kinds=["node_failed"])] == ["sub/sub/sub"]


stuck = sketch("S>sub>E", sub=sketch("S>a").add_branch("a", lambda _: [], [END])).compile("subgraphs.stuck")


def test_a_subgraph_that_never_reaches_its_end_is_named(backend):
    with pytest.raises(RunFailed, match="Subgraph 'sub' has no tasks left"):
        backend.invoke(stuck)


mixed = sketch(
    "S>chain>dag>flow>last>E",
    chain=Chain(str, str).append(appends("c")),
    dag=sketch("S>l*>E S>m>r*>E").compile(trigger="all"),
    flow=Workflow(dict[str, str], str).add_edge(START, END, {"": "r"}),
    last=StateGraph(str).add_node("s", appends("s")).add_edge(START, "s"),
).compile("subgraphs.mixed")


def test_every_builder_makes_a_subgraph(backend):
    assert backend.invoke(mixed) == "xcmrs"


shared = sketch("S>a>E").compile("subgraphs.shared")
again = sketch("S>one>two", one=shared, two=shared)
again = again.add_branch("two", lambda text: END if len(text) > 3 else "one", ["one", END])
again = again.compile("subgraphs.again")


def test_one_compiled_graph_serves_as_several_nodes_in_a_loop_and_alone(backend):
    run = backend.submit(again, "x")
    assert run.result() == "xaaaa" and backend.invoke(shared) == "xa"
    events = Counter(
        (event.kind, event.node) for event in run.events(kinds=["scope_started", "scope_finished"])
    )
    assert events == {
        (kind, node): 2 for kind in ("scope_started", "scope_finished") for node in ("one", "two")
    }
