"""Steps, loops, the step limit and fan-in."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass

import pytest
from support import probe
from support.sketch import both_modes, held, sketch

from orchestrator import (
    END,
    Context,
    MaxStepsExceeded,
    MergeConflict,
    NodeFailed,
    Passthrough,
    RunFailed,
    register_merge,
)


async def waits(text: str) -> str:
    await asyncio.sleep(0)
    return text + "w"


def yields(text: str) -> Iterator[str]:
    yield from (text, "y")


async def yields_later(text: str) -> AsyncIterator[str]:
    yield text
    yield "l"


def gathers(chunks: Iterator[str]) -> str:
    return "|".join(chunks) + "g"


class Invokable:
    def invoke(self, text: str, ctx: Context) -> str:
        return text + ctx.node


kinds = sketch(
    "S>w>y>l>g>p>o>f>E",
    w=waits,
    y=yields,
    l=yields_later,
    g=gathers,
    p=Passthrough(),
    o=Invokable(),
    f=str.upper,
).compile("pregel.kinds")


def test_every_kind_of_node_runs(backend):
    assert backend.invoke(kinds) == "XWYLGO"


end_wins = sketch("S>a>E a>b>E").compile("pregel.end_wins")


def test_reaching_end_drops_other_work_and_says_so(backend):
    run = backend.submit(end_wins, "x")
    assert run.result() == "xa" and probe.calls() == ["a"]
    assert [event.data for event in run.events(kinds=["work_dropped"])] == [{"nodes": ["b"]}]


limited = {limit: sketch("S>a>b>c>E").compile(f"pregel.limit{limit}", max_steps=limit) for limit in (2, 3)}
nested_limit = {
    limit: sketch("S>sub>E", sub=graph).compile(f"pregel.nested_limit{limit}")
    for limit, graph in limited.items()
}


def test_a_limit_of_n_allows_exactly_n_steps(backend):
    with pytest.raises(MaxStepsExceeded, match=r"took 2 steps .* 'c' would run next"):
        backend.invoke(limited[2])
    assert probe.calls() == ["a", "b"]
    assert backend.invoke(limited[3]) == "xabc"


def test_a_call_overrides_the_limit(backend):
    assert backend.invoke(limited[2], max_steps=3) == "xabc"
    with pytest.raises(MaxStepsExceeded):
        backend.invoke(limited[3], max_steps=2)


def test_a_subgraph_is_one_step_and_has_its_own_limit(backend):
    assert backend.invoke(nested_limit[3], max_steps=1) == "xabc"
    with pytest.raises(MaxStepsExceeded) as caught:
        backend.invoke(nested_limit[2], max_steps=50)
    assert caught.value.node == "sub"


endless = sketch("S>a").add_branch("a", lambda text: "a", ["a", END]).compile("pregel.endless")


def test_the_default_limit_is_ten_more_than_the_nodes(backend):
    with pytest.raises(MaxStepsExceeded):
        backend.invoke(endless)
    assert probe.calls() == ["a"] * 11


passing = sketch("S>p>q>E", p=Passthrough(), q=Passthrough()).compile("pregel.passing")


def test_a_passthrough_costs_a_step(backend):
    assert backend.invoke(passing, max_steps=2) == "x"
    with pytest.raises(MaxStepsExceeded):
        backend.invoke(passing, max_steps=1)


def counts(seen: list[list[int | str]], ctx: Context) -> list[list[int | str]]:
    return [*seen, [ctx.step, ctx.attempt, ctx.idempotency_key]]


loop = sketch("S>a", list, a=counts).add_branch("a", lambda seen: END if len(seen) == 3 else "a", ["a", END])
loop = loop.compile("pregel.loop")


def test_each_pass_of_a_loop_is_a_step_with_its_own_key(backend):
    steps, attempts, keys = zip(*backend.invoke(loop, []), strict=True)
    assert (steps, attempts, len(set(keys))) == ((1, 2, 3), (1, 1, 1), 3)


def joins(parts: dict[str, str]) -> dict[str, str]:
    probe.record("join", parts)
    return parts


uneven = sketch("S>a*>join S>b>c*>join", join=joins)
uneven = uneven.add_branch("join", lambda parts: END if "c" in parts else [], [END]).compile("pregel.uneven")


def test_a_join_after_unequal_paths_runs_once_for_each_arrival(backend):
    assert backend.invoke(uneven) == {"c": "xbc"}
    assert probe.values("join") == [{"a": "xa"}, {"c": "xbc"}]


barrier = sketch("S>slow>s*>E S>a>b*>E", slow=held("slow", "go")).compile("pregel.barrier")


def test_a_step_waits_for_all_its_nodes(backend):
    run = backend.submit(barrier, "x")
    next(event for event in run.events(kinds=["node_finished"]) if event.node == "a")
    probe.open_gate("go")
    assert run.result() == {"s": "xslows", "b": "xab"}
    assert probe.calls().index("go") < probe.calls().index("b")


fan_in = both_modes(sketch("S>a*>E S>b*>E", a=held("a", "go")), "pregel.fan_in")


def test_dicts_unite_in_declared_order_whichever_finishes_first(backend, trigger):
    run = backend.submit(fan_in[trigger], "x")
    assert next(iter(run.events(kinds=["node_finished"]))).node == "b"
    probe.open_gate("go")
    assert list(run.result().items()) == [("a", "xa"), ("b", "xb")]


unmergeable = both_modes(sketch("S>a>E S>b>E"), "pregel.unmergeable")
same_key = sketch("S>a>E S>b>E", a=lambda _: {"k": 1}, b=lambda _: {"k": 1}).compile("pregel.same_key")
dropped_conflict = sketch("S>a>E a>c S>b>c").compile("pregel.dropped_conflict")


def test_strings_do_not_merge(backend, trigger):
    with pytest.raises(MergeConflict, match="output_key") as caught:
        backend.invoke(unmergeable[trigger])
    assert list(caught.value.nodes) == ["a", "b"]


def test_a_repeated_key_is_a_conflict(backend):
    with pytest.raises(MergeConflict, match="'k'"):
        backend.invoke(same_key)


def test_a_conflict_fails_the_run_even_at_a_node_that_end_would_drop(backend):
    with pytest.raises(MergeConflict):
        backend.invoke(dropped_conflict)


@dataclass
class Digits:
    value: int


register_merge(Digits, lambda parts: Digits(int("".join(str(part.value) for part in parts))))
digits = sketch("S>a>E S>b>E", output=Digits, a=lambda _: Digits(2), b=lambda _: Digits(5))
digits = both_modes(digits, "pregel.digits")


def test_a_registered_merge_gets_the_values_in_declared_order(backend, trigger):
    assert backend.invoke(digits[trigger]) == Digits(25)


def scribbles(name, after):
    def node(value: dict[str, list[str]]) -> list[str]:
        value["seen"].append(name)
        probe.record(name)
        probe.wait(after)
        return value["seen"]

    return node


fan_out = sketch("S>a*>E S>b*>E", dict[str, list[str]], a=scribbles("a", "b"), b=scribbles("b", "a"))
fan_out = fan_out.compile("pregel.fan_out")


def test_each_node_gets_its_own_copy_of_a_value(backend):
    given = {"seen": []}
    assert backend.invoke(fan_out, given) == {"a": ["a"], "b": ["b"]}
    assert given == {"seen": []}


dead_end = sketch("S>a").add_branch("a", lambda text: [], [END]).compile("pregel.dead_end")


def test_a_run_with_nothing_left_to_do_fails(backend):
    with pytest.raises(RunFailed, match="no tasks left"):
        backend.invoke(dead_end)


async def until_cancelled(text: str) -> str:
    probe.record("slow")
    try:
        await probe.await_("never")
    except asyncio.CancelledError:
        probe.record("cancelled")
        raise
    return text


def fails(text: str) -> str:
    probe.wait("slow")
    raise ValueError("no good")


failing = both_modes(sketch("S>slow*>E S>f*>E", slow=until_cancelled, f=fails), "pregel.failing")
failing_inside = {
    trigger: sketch("S>sub>E", sub=graph).compile(f"pregel.failing_inside.{trigger}")
    for trigger, graph in failing.items()
}


@pytest.mark.parametrize(("graphs", "path"), [(failing, "f"), (failing_inside, "sub/f")], ids=["top", "sub"])
def test_a_failure_cancels_its_running_siblings(backend, trigger, graphs, path):
    with pytest.raises(NodeFailed) as caught:
        backend.invoke(graphs[trigger])
    assert caught.value.node == path
    probe.wait("cancelled")


builder = sketch("S>a>E")
frozen = builder.compile("pregel.frozen")
builder.add_node("late", str.upper).add_edge("start", "late").add_edge("late", END)


def test_a_compiled_graph_ignores_later_changes_to_its_builder(backend):
    assert backend.invoke(frozen) == "xa"
