"""A run's history, the state at any step, and forks."""

from typing import Annotated

import pytest
from pydantic import BaseModel
from support import probe
from support.asking import answered, asks, paused, snapshot
from support.sketch import both_modes, sketch
from support.streaming import gives, upper

from orchestrator import (
    END,
    START,
    Context,
    InvalidInput,
    Merge,
    NodeFailed,
    RunConflict,
    StateGraph,
    UnknownRun,
)


class Trail(BaseModel):
    note: str = ""
    visited: list[str] = []
    cost: Annotated[int, Merge.sum] = 0


def visit(trail: Trail, ctx: Context) -> None:
    probe.record(ctx.node, ctx.idempotency_key)
    if trail.note == f"fail at {ctx.node}":
        raise ValueError
    trail.visited.append(ctx.node)
    trail.cost += 1


walk = StateGraph(Trail).add_edge(START, "a").add_parallel("a", ["b", "c"], then="d")
for key in "abcd":
    walk.add_node(key, visit)
walk = walk.compile("history.walk")


def finished(backend, graph, input, **options):
    run = backend.submit(graph, input, **options)
    run.result(timeout=30)
    return run


def test_history_has_every_step_and_the_state_after_it(backend):
    run = finished(backend, walk, Trail())
    history = run.history()
    assert [(each.step, each.nodes, each.next) for each in history] == [
        (0, [], ["a"]),
        (1, ["a"], ["b", "c"]),
        (2, ["b", "c"], ["d"]),
        (3, ["d"], [END]),
    ]
    assert [each.time for each in history] == sorted(each.time for each in history)
    assert ["".join(run.state(each.step).visited) for each in history] == ["", "a", "abc", "abcd"]


@pytest.mark.parametrize("step", [0, 1, 2, 3])
def test_a_fork_runs_only_what_follows_its_step_and_leaves_its_parent_alone(backend, step):
    run = finished(backend, walk, Trail())
    before = snapshot(run)
    fork = run.fork(step)
    assert fork.id != run.id and fork.result(timeout=30) == run.result()
    repeated = "".join(key for key in "abcd" if len(set(probe.values(key))) == 2)
    assert repeated == ["abcd", "bcd", "d", ""][step]
    assert [(each.step, each.next) for each in fork.history()] == [(e.step, e.next) for e in before[3][step:]]
    assert snapshot(run) == before


def test_a_fork_with_another_state_mends_a_failed_run(backend):
    run = backend.submit(walk, Trail(note="fail at d"))
    with pytest.raises(NodeFailed):
        run.result(timeout=30)
    mended = run.state(2).model_copy(update={"note": ""})
    assert run.fork(2, state=mended).result(timeout=30) == Trail(visited=list("abcd"), cost=4)


def test_a_bad_step_state_or_id_starts_nothing(backend):
    run = finished(backend, walk, Trail())
    with pytest.raises(RunConflict, match="steps 0 to 3"):
        run.state(4)
    with pytest.raises(RunConflict, match="steps 0 to 3"):
        run.fork(-1)
    with pytest.raises(InvalidInput, match="cost"):
        run.fork(1, state={"cost": "much"})
    with pytest.raises(RunConflict, match="already"):
        run.fork(1, run_id=run.id)
    assert [summary.id for summary in backend.client.runs(limit=1)] == [run.id]


def noting(text: str, ctx: Context) -> str:
    ctx.state.visited.append(ctx.node)
    ctx.state.cost += 1
    return text + ctx.node


def summing(parts: dict, ctx: Context) -> list:
    return [ctx.interrupt(), parts, ctx.state]


diamond = sketch("S>a>b*>d>E a>c*>d", state=Trail, a=noting, b=noting, c=noting, d=summing)
diamond = both_modes(diamond, "history.diamond")
LONG = "x" * 1000
PARTS = {"b": LONG + "ab", "c": LONG + "ac"}


def test_a_fork_outlives_its_parent_and_can_itself_be_forked(backend, trigger):
    run = backend.submit(diamond[trigger], LONG)
    paused(run)
    forks = [run.fork(each.step) for each in run.history()]
    run.cancel().delete()
    with pytest.raises(UnknownRun):
        run.status()
    for fork in [*forks, forks[1].fork(1)]:
        assert answered(fork, "ok") == ["ok", PARTS, Trail(visited=list("abc"), cost=3)]


def test_a_fork_s_new_state_is_what_the_following_nodes_see(backend, trigger):
    run = backend.submit(diamond[trigger], LONG)
    paused(run)
    fork = run.fork(1, state=Trail(visited=["new"], cost=10))
    assert answered(fork, "ok") == ["ok", PARTS, Trail(visited=["new", "b", "c"], cost=12)]
    assert fork.state(1) == Trail(visited=["new"], cost=10) and len(run.interrupts()) == 1


line = sketch("S>a>b>c>E", state=Trail, a=noting, b=noting, c=noting)
edited = {t: line.compile(f"history.edited.{t}", trigger=t, interrupt_before=["b"]) for t in ("any", "all")}


def test_a_fork_keeps_an_edit_that_was_made_before_its_step_and_not_one_after(backend, trigger):
    run = backend.submit(edited[trigger], "x")
    answered(run, state=Trail(visited=["new"], cost=10))
    assert [each.next for each in run.history()] == [["a"], ["b"], ["c"], [END]]
    early, late = run.fork(1), run.fork(2)
    assert answered(early) == late.result(timeout=30) == "xabc"
    assert early.state() == Trail(visited=list("abc"), cost=3)
    assert late.state() == run.state() == Trail(visited=["new", "b", "c"], cost=12)


choice = sketch("S>a>b>E", b=asks("b")).compile("history.choice")
skipping = sketch("S>a b>d>E c>d").add_branch("a", lambda _: "c", ["b", "c"])
skipping = skipping.compile("history.skipping", trigger="all")
piped = both_modes(sketch("S>a>b>E", a=gives("p", "q"), b=upper), "history.piped")


def test_a_fork_asks_again_and_may_get_another_answer(backend, namespace):
    run = backend.submit(choice, "x")
    (asked,) = paused(run)
    assert answered(run, "1") == "xa1" and run.state() is None
    fork = run.fork(1, run_id=namespace)
    assert fork.id == namespace and paused(fork)[0].id != asked.id
    assert answered(fork, "2") == "xa2"


def test_a_fork_keeps_the_branches_that_were_taken(backend):
    assert finished(backend, skipping, "x").fork(1).result(timeout=30) == "xacd"
    assert probe.calls() == list("acdcd")


@pytest.mark.parametrize("step", [1, 2])
def test_a_fork_of_a_streaming_run_streams(backend, trigger, step):
    run = finished(backend, piped[trigger], "x", stream=True)
    fork = run.fork(step)
    run.delete()
    assert list(fork.stream()) == ["P", "Q"] and fork.result() == "PQ"
