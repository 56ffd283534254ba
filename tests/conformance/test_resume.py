"""Static interrupts, `pause()`, resuming with a new state, and the requests that are refused."""

from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

import pytest
from pydantic import BaseModel
from support import probe
from support.asking import answered, asks, paused, snapshot
from support.cluster import wait_until
from support.sketch import both_modes, held, sketch
from support.streaming import drain, forward, gives, paced, upper

from orchestrator import (
    END,
    START,
    AlreadyFinished,
    Chain,
    Context,
    Each,
    Interrupted,
    InvalidInput,
    Merge,
    NotPaused,
    StateGraph,
    Status,
    UnknownInterrupt,
)


class Notes(BaseModel):
    suffix: str = ""
    lines: list[str] = []
    cost: Annotated[int, Merge.sum] = 0


def add_suffix(text: str, state: Notes) -> str:
    probe.record("before b")
    return text + state.suffix


def stopping(graph, name, **options):
    return {
        trigger: graph.compile(f"resume.{name}.{trigger}", trigger=trigger, **options)
        for trigger in ("any", "all")
    }


between = sketch("S>a>b>E", state=Notes, b=(held("b", "a"), {"before": add_suffix}))
between = stopping(between, "between", interrupt_after=["a"], interrupt_before=["b"])


@pytest.mark.parametrize(("options", "result"), [({}, "xab"), ({"state": {"suffix": "R"}}, "xaRb")])
def test_one_pause_lists_after_and_before(backend, trigger, options, result):
    run = backend.submit(between[trigger], "x")
    assert [(each.node, each.info) for each in paused(run)] == [("a", {"after": "a"}), ("b", {"before": "b"})]
    assert probe.calls() == ["a"]
    assert answered(run, **options) == result


last = sketch("S>a>b>E").compile("resume.last", interrupt_after=["b"])
batch = stopping(sketch("S>a*>E S>b*>E"), "batch", interrupt_before=["a"])


def test_reaching_end_beats_interrupt_after(backend):
    assert backend.invoke(last) == "xab"


def test_interrupt_before_holds_all_nodes_that_are_ready(backend, trigger):
    run = backend.submit(batch[trigger], "x")
    paused(run)
    assert probe.calls() == []
    assert answered(run) == {"a": "xa", "b": "xb"}


again = sketch("S>a").add_branch("a", lambda text: END if len(text) > 2 else "a", ["a", END])
again = again.compile("resume.again", interrupt_before=["a"])
limited = sketch("S>a>b>c>E").compile("resume.limited", max_steps=2, interrupt_before=["b"])


def test_a_loop_pauses_on_every_visit(backend):
    run = backend.submit(again, "x")
    assert paused(run) != paused(run.resume())
    assert answered(run) == "xaa"


def test_resuming_restarts_the_step_count(backend):
    assert answered(backend.submit(limited, "x")) == "xabc"


inner = sketch("S>a>b>E").compile(interrupt_before=["b"])
items = Chain(list[str], list[str]).append(Each(inner), key="each").compile("resume.items")


def test_a_static_interrupt_holds_only_its_own_subgraph_or_item(backend):
    run = backend.submit(items, ["x", "y"])
    first, second = paused(run)
    assert first.node == second.node == "each/b" and first.id != second.id
    assert paused(run.resume(answers={second.id: None})) == [first]
    assert probe.values("b") == ["ya"]
    assert answered(run) == ["xab", "yab"]


streamed = sketch("S>a>b>E", a=gives("p", "q"), b=forward).compile("resume.streamed", interrupt_before=["b"])


def test_a_stream_waits_at_an_interrupt_and_goes_on_as_chunks_or_as_a_value(backend):
    with pytest.raises(Interrupted) as caught:
        backend.stream(streamed)
    run = caught.value.run
    assert list(run.events(nodes="b", kinds="node_started")) == []
    assert list(run.resume().stream()) == ["p", "q"] and run.result() == "pq"


def test_events_end_at_a_pause_and_go_on_from_there(backend):
    run = backend.submit(streamed, "x", stream=True)
    (rest,) = run.events(output=True)
    assert rest.kind == "run_paused" and list(run.events(rest.cursor)) == []
    later = list(run.resume().events(rest.cursor, output=True))
    assert [event.data or event.kind for event in later] == ["p", "q", "run_succeeded"]


slow = both_modes(
    sketch("S>a>b>E", state=Notes, a=held("a", "go"), b=(str, {"before": add_suffix})), "resume.slow"
)
plain = sketch("S>a>b>E", a=held("a", "go")).compile("resume.plain")


def test_pause_lets_a_running_node_finish_and_starts_no_other(backend):
    run = backend.submit(plain, "x")
    probe.wait("a")
    assert run.pause().status() == Status.RUNNING
    probe.open_gate("go")
    assert paused(run) == [] and probe.values("b") == []
    with pytest.raises(UnknownInterrupt, match="takes no answer"):
        run.resume("Y")
    assert answered(run) == "xab" and probe.values("a") == ["x"]


then_asking = sketch("S>a>E", a=asks("a")).compile("resume.then_asking", interrupt_before=["a"])


def test_unpause_passes_a_breakpoint_and_ends_a_pause_but_answers_no_question(backend):
    run = backend.submit(then_asking, "x")
    paused(run)
    [question] = paused(run.unpause())
    assert paused(run.pause().unpause()) == [question]
    with pytest.raises(UnknownInterrupt, match="waits for an answer"):
        run.unpause()
    assert paused(run) == [question]


def test_pause_with_a_time_limit_stops_a_running_node_which_runs_again(backend):
    run = backend.submit(plain, "x")
    probe.wait("a")
    paused(run.pause(0))
    probe.open_gate("go")
    assert answered(run) == "xab"
    assert (probe.values("a"), probe.values("b")) == (["x", "x"], ["xa"])


def test_a_pause_needs_a_sensible_time_limit(backend):
    run = backend.submit(plain, "x")
    for seconds in (-1, float("nan"), "soon"):
        with pytest.raises(InvalidInput, match="seconds"):
            run.pause(seconds)
    probe.open_gate("go")
    assert run.result(timeout=30) == "xab"


def test_a_pause_can_be_called_off_before_it_takes_hold(backend):
    run = backend.submit(plain, "x")
    probe.wait("a")
    run.pause().resume()
    probe.open_gate("go")
    assert run.result(timeout=30) == "xab"


piped = sketch("S>a>b>c>E", a=paced("p", "q"), b=upper, c=forward).compile("resume.piped")


@pytest.mark.parametrize("seconds", [None, 0])
def test_a_pipeline_can_be_paused(backend, seconds):
    run = backend.submit(piped, "x", stream=True)
    with run.stream() as chunks:
        next(chunks)
    run.pause(seconds)
    if seconds == 0:
        paused(run)
        run.resume()
    drain("pq")
    assert run.result(timeout=30) == "PQ" and list(run.stream()) == ["P", "Q"]


def writes(name, gate=None):
    def node(notes: Notes, ctx: Context) -> None:
        probe.record(name)
        notes.lines.append(name + notes.suffix)
        notes.cost += 1
        if gate == "ask":
            ctx.interrupt()
        elif gate:
            probe.wait(gate)

    return node


def state_graph(**gates):
    graph = StateGraph(Notes).add_edge(START, "a").add_parallel("a", ["b", "c"], then="d")
    for key in "abcd":
        graph.add_node(key, writes(key, gates.get(key)))
    return graph


editable = state_graph().compile("resume.editable", interrupt_before=["d"])
halfway = state_graph(c="ask").compile("resume.halfway")
pausable = state_graph(a="go").compile("resume.pausable")
outer = StateGraph(Notes).add_node("sub", state_graph(d="ask")).add_edge(START, "sub").compile("resume.outer")


def test_a_new_state_replaces_the_old(backend):
    run = backend.submit(editable, Notes())
    paused(run)
    assert run.state() == Notes(lines=["a", "b", "c"], cost=3)
    assert answered(run, state=Notes(lines=["new"])) == Notes(lines=["new", "d"], cost=1)


def test_a_sibling_that_had_finished_is_merged_into_the_new_state(backend):
    run = backend.submit(halfway, Notes())
    paused(run)
    assert run.state() == Notes(lines=["a"], cost=1)
    result = answered(run, "ok", state=Notes(suffix="!", lines=[], cost=100))
    assert result == Notes(suffix="!", lines=["b", "c!", "d!"], cost=103)
    assert len(probe.values("b")) == 1


def test_tasks_that_a_pause_kept_from_starting_see_the_new_state(backend):
    run = backend.submit(pausable, Notes())
    probe.wait("a")
    run.pause()
    with pytest.raises(NotPaused, match="running tasks"):
        run.resume(state=Notes())
    probe.open_gate("go")
    assert answered(run, state=Notes(suffix="!")) == Notes(suffix="!", lines=["b!", "c!", "d!"], cost=3)


def test_an_edit_reaches_into_a_subgraph_and_keeps_what_that_has_done(backend):
    run = backend.submit(outer, Notes())
    paused(run)
    edited = run.state().model_copy(update={"suffix": "!"})
    assert answered(run, "ok", state=edited) == Notes(suffix="!", lines=["a", "b", "c", "d!"], cost=4)


def test_an_invalid_state_is_refused_with_the_answer_that_came_with_it(backend):
    run = backend.submit(halfway, Notes())
    paused(run)
    before = snapshot(run)
    with pytest.raises(InvalidInput, match="cost"):
        run.resume("ok", state={"cost": "much"})
    with pytest.raises(InvalidInput, match="no field 'line'"):
        run.resume("ok", state={"line": ["a"], "cost": 1})
    with pytest.raises(InvalidInput, match="no field 'line'"):
        run.fork(0, state={"line": ["a"]})
    assert snapshot(run) == before
    assert answered(run, "ok").cost == 4


def noting(text: str, ctx: Context) -> str:
    ctx.state.lines.append(ctx.node + ctx.state.suffix)
    ctx.state.cost += 1
    return ctx.interrupt() if ctx.node == "b" else text


beside = sketch("S>a*>E S>b*>E", state=Notes, a=noting, b=noting).compile("resume.beside", trigger="all")


@pytest.mark.parametrize(
    ("edit", "lines", "cost"),
    [({"suffix": "!"}, ["a", "b!"], 2), ({"lines": ["new"], "cost": 10}, ["new", "b"], 11)],
)
def test_an_edit_in_a_dag_reaches_a_task_that_never_saw_what_was_edited(backend, edit, lines, cost):
    run = backend.submit(beside, "x")
    paused(run)
    assert run.state() == Notes(lines=["a"], cost=1)
    answered(run, "ok", state=run.state().model_copy(update=edit))
    assert (run.state().lines, run.state().cost) == (lines, cost)


def counting(number: int, ctx: Context) -> int:
    ctx.state.lines.append(str(number))
    ctx.state.cost += number
    return ctx.interrupt() if number == 2 else number


counted = sketch("S>a>E", input=list[int], state=Notes, a=Each(counting)).compile("resume.counted")


def test_an_item_that_had_finished_is_merged_into_the_new_state(backend):
    run = backend.submit(counted, [1, 2, 3])
    answered(run, 0, state=Notes(lines=["new"], cost=10))
    assert run.state() == Notes(lines=["new", "1", "2", "3"], cost=16)


def shout(notes: Notes) -> None:
    notes.lines[0] = "A"


amending = StateGraph(Notes).add_node("a", writes("a")).add_node("b", shout).add_node("c", writes("c", "ask"))
amending = amending.add_edge(START, "a").add_parallel("a", ["b", "c"], then=END).compile("resume.amending")


def test_a_new_state_must_have_a_place_for_what_a_finished_sibling_changed(backend):
    run = backend.submit(amending, Notes())
    paused(run)
    before = snapshot(run)
    with pytest.raises(InvalidInput, match="'b' has changed"):
        run.resume("ok", state=Notes())
    assert snapshot(run) == before


once = sketch("S>a>b>E", a=asks("a")).compile("resume.once")
both = sketch("S>a*>E S>b*>E", a=asks("a"), b=asks("b")).compile("resume.both")


def test_a_running_run_takes_no_answer_and_a_finished_one_no_request(backend):
    run = backend.submit(plain, "x")
    probe.wait("a")
    with pytest.raises(NotPaused):
        run.resume("Y")
    probe.open_gate("go")
    assert run.result(timeout=30) == "xab"
    before = snapshot(run)
    for request in (run.resume, run.pause):
        with pytest.raises(AlreadyFinished):
            request()
    assert snapshot(run) == before


def test_a_request_that_is_wrong_in_any_part_settles_nothing(backend):
    run = backend.submit(both, "x")
    a, b = paused(run)
    before = snapshot(run)
    with pytest.raises(UnknownInterrupt, match="'nope'"):
        run.resume(answers={a.id: "1", "nope": "2"})
    with pytest.raises(UnknownInterrupt, match="several"):
        run.resume("1")
    with pytest.raises(InvalidInput, match="no state"):
        run.resume(answers={a.id: "1"}, state={})
    assert snapshot(run) == before
    assert answered(run, answers={a.id: "1", b.id: "2"}) == {"a": "x1", "b": "x2"}


def test_of_racing_answers_exactly_one_wins(backend):
    def answer(number):
        try:
            return str(handles[number].resume(str(number)) and number)
        except (NotPaused, AlreadyFinished):
            return None

    run = backend.submit(once, "x")
    paused(run)
    handles = [backend.client.run(run.id) for _ in range(6)]
    with ThreadPoolExecutor(6) as pool:
        (winner,) = filter(None, pool.map(answer, range(6)))
    assert run.result(timeout=30) == f"x{winner}b" and len(probe.values("b")) == 1


twice = sketch("S>a>wait>b>E", a=asks("a"), wait=held("wait", "go"), b=asks("b")).compile("resume.twice")


def test_a_stale_or_repeated_answer_never_settles_a_later_question(backend):
    probe.open_gate("go")
    run = backend.submit(twice, "x")
    (first,) = paused(run)
    late, watcher = backend.client.run(run.id), backend.client.run(run.id)
    assert late.interrupts() == [first]
    run.resume("1")
    paused(watcher)
    for stale in (
        lambda: run.resume("1"),
        lambda: late.resume("1"),
        lambda: late.resume(answers={first.id: "1"}),
    ):
        with pytest.raises(UnknownInterrupt, match="answered already"):
            stale()
    assert answered(watcher, "2") == "x1wait2"


def test_an_answer_that_is_slow_to_arrive_never_settles_a_question_that_opened_meanwhile(
    backend, monkeypatch
):
    run = backend.submit(twice, "x")
    paused(run)
    run.resume("1")
    store = backend.client._session.store
    post = store.post

    def delayed(*request):
        probe.open_gate("go")
        wait_until(run.interrupts)
        return post(*request)

    with monkeypatch.context() as patch, pytest.raises(UnknownInterrupt):
        patch.setattr(store, "post", delayed)
        backend.client.run(run.id).resume("1")
    assert answered(run, "2") == "x1wait2"
