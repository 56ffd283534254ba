"""`trigger="all"`: joins, skips and eager scheduling."""

import pytest
from support import probe
from support.sketch import held, sketch

from orchestrator import END, START, InvalidInput, RunFailed

uneven = sketch("S>a*>join>E S>b>c*>join", join=lambda parts: [probe.record("join"), parts])
uneven = uneven.compile("dag.uneven", trigger="all")


def test_a_join_runs_once_when_all_its_predecessors_are_done(backend):
    assert backend.invoke(uneven) == [1, {"a": "xa", "c": "xbc"}]


def test_a_dag_takes_no_step_limit(backend):
    with pytest.raises(InvalidInput, match="no max_steps"):
        backend.invoke(uneven, max_steps=5)
    assert probe.calls() == []


skipping = (
    sketch("a*>E b>d*>E").add_branch(START, lambda _: "a", ["a", "b"]).compile("dag.skip", trigger="all")
)


def test_a_skip_propagates(backend):
    assert backend.invoke(skipping) == {"a": "xa"} and probe.calls() == ["a"]


diamond = sketch("a>join>E b>c>join").add_branch(START, lambda text: text, ["a", "b"])
diamond = diamond.compile("dag.diamond", trigger="all")


def test_a_node_runs_if_any_predecessor_did(backend):
    assert [backend.invoke(diamond, pick) for pick in "ab"] == ["aajoin", "bbcjoin"]


outvoted = sketch("S>a S>b c>E").add_branch("a", lambda _: [], ["c"]).add_branch("b", lambda _: "c", ["c"])
outvoted = outvoted.compile("dag.outvoted", trigger="all")


def test_a_selection_beats_a_skip_and_only_the_selecting_node_sends_data(backend):
    assert backend.invoke(outvoted) == "xbc"


no_end = sketch("a>E b").add_branch(START, lambda _: "b", ["a", "b"]).compile("dag.no_end", trigger="all")


def test_a_skipped_end_fails_the_run(backend):
    with pytest.raises(RunFailed, match="nothing reached END"):
        backend.invoke(no_end)


paced = {
    eager: sketch("S>slow*>E S>a>b*>E", slow=held("slow", "go")).compile(
        f"dag.eager_{eager}", trigger="all", eager=eager
    )
    for eager in (True, False)
}


def test_a_node_starts_as_soon_as_its_own_predecessors_are_done(backend):
    run = backend.submit(paced[True], "x")
    probe.wait("b")
    probe.open_gate("go")
    assert run.result() == {"slow": "xslow", "b": "xab"}


def test_without_eager_a_node_waits_for_the_whole_step(backend):
    run = backend.submit(paced[False], "x")
    next(event for event in run.events(kinds=["node_finished"]) if event.node == "a")
    probe.open_gate("go")
    assert run.result() == {"slow": "xslow", "b": "xab"}
    assert probe.calls().index("go") < probe.calls().index("b")


aside = sketch("S>slow>after S>a", slow=held("slow", "never"), a=held("a", "slow"))
aside = aside.add_edge("a", END).compile("dag.aside", trigger="all")


def test_end_does_not_wait_for_a_node_that_does_not_lead_to_it(backend):
    run = backend.submit(aside, "x")
    assert run.result() == "xa" and "after" not in probe.calls()
    assert [event.data for event in run.events(kinds=["work_dropped"])] == [{"nodes": ["slow"]}]
