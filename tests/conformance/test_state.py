"""The state of a `Graph`: copies, merges, and `before` and `after` handlers."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Annotated

import pytest
from pydantic import BaseModel
from support import probe
from support.sketch import appends, both_modes, sketch

from orchestrator import END, Context, Each, Merge, MergeConflict, NodeFailed, Passthrough


class Notes(BaseModel):
    count: int = 0
    total: Annotated[int, Merge.sum] = 0
    log: list[str] = []
    nested: dict[str, dict[str, list[str]]] = {"shared": {"list": []}}


def logs(text: str, ctx: Context) -> str:
    """Gives the log as this node found it."""
    seen = ",".join(ctx.state.log)
    ctx.state.log.append(ctx.node)
    ctx.state.total += 1
    return seen


def counts(value, state: Notes):
    state.count += 1
    return value


counter = (lambda text, ctx: ctx.state.count, {"before": counts})
counting = sketch("S>a*>E S>b*>E", state=Notes, a=counter, b=counter).compile("state.counting")


def test_all_before_handlers_of_a_step_run_first_and_each_run_has_its_own_state(backend):
    assert [backend.invoke(counting), backend.invoke(counting)] == [{"a": 2, "b": 2}] * 2


def scribbles(text: str, ctx: Context) -> dict[str, dict[str, list[str]]]:
    ctx.state.nested["shared"]["list"].append(ctx.node)
    ctx.state.nested["shared"][ctx.node] = [text]
    probe.record("changed")
    probe.wait("changed", 2)
    return ctx.state.nested


isolated = both_modes(sketch("S>a*>E S>b*>E", state=Notes, a=scribbles, b=scribbles), "state.isolated")


def test_parallel_nodes_never_see_each_other_s_changes(backend, trigger):
    run = backend.submit(isolated[trigger], "x")
    assert run.result() == {key: {"shared": {"list": [key], key: ["x"]}} for key in "ab"}
    assert run.state().nested == {"shared": {"list": ["a", "b"], "a": ["x"], "b": ["x"]}}


def sets(text: str, ctx: Context) -> str:
    ctx.state.count = 1
    return text


clashing = both_modes(sketch("S>a*>E S>b*>E", state=Notes, a=sets, b=sets), "state.clashing")


def test_setting_one_field_twice_is_a_conflict_even_to_the_same_value(backend, trigger):
    with pytest.raises(MergeConflict, match="count") as caught:
        backend.invoke(clashing[trigger])
    assert list(caught.value.nodes) == ["a", "b"]


def after_slow(text: str, ctx: Context) -> str:
    probe.wait("go")
    return logs(text, ctx)


family = sketch("S>a>b*>d>E S>c*>d", state=Notes, a=after_slow, b=logs, c=logs, d=Passthrough())
family = family.compile("state.family", trigger="all")


def test_a_dag_node_sees_only_what_its_ancestors_changed(backend):
    run = backend.submit(family, "x")
    assert next(iter(run.events(kinds=["node_finished"]))).node == "c"
    probe.open_gate("go")
    assert run.result() == {"b": "a", "c": ""}
    assert (run.state().log, run.state().total) == (["a", "b", "c"], 3)


def replaces(text: str, ctx: Context) -> str:
    ctx.state = Notes(count=7)
    return text


replacing = sketch("S>a>b>E", state=Notes, a=logs, b=replaces).compile("state.replacing")


def test_a_node_may_assign_a_new_state(backend):
    run = backend.submit(replacing, "x")
    run.result()
    assert run.state() == Notes(count=7)


def before(value: dict[str, str], state: Notes) -> dict[str, str]:
    state.log.append(f"before {value}")
    return {"in": value["p"] + "<"}


async def after(value: dict[str, str], state: Notes) -> str:
    state.log.append(f"after {value}")
    return value["out"] + ">"


def chooses(text: str, state: Notes) -> str:
    return END if text.endswith(">") and len(state.log) == 2 else "p"


handled = (appends("a"), {"before": before, "input_key": "in", "output_key": "out", "after": after})
ordered = sketch("S>p*>a", state=Notes, p=Passthrough(), a=handled).add_branch("a", chooses, [END, "p"])
ordered = ordered.compile("state.ordered")


def test_a_value_goes_through_before_the_keys_after_and_then_the_branch(backend):
    run = backend.submit(ordered, "x")
    assert run.result() == "x<a>"
    assert run.state().log == ["before {'p': 'x'}", "after {'out': 'x<a'}"]


def reads_log(value, state: Notes):
    return {next(iter(value)): list(state.log)}


late = (logs, {"after": reads_log})
merged_first = sketch("S>a*>E S>b*>E", state=Notes, a=late, b=late).compile("state.merged_first")


def test_after_handlers_see_the_merged_state_of_their_step(backend):
    assert backend.invoke(merged_first) == {"a": ["a", "b"], "b": ["a", "b"]}


def p_q(text: str) -> Iterator[str]:
    yield from "pq"


exclaimed = sketch("S>a>E", state=Notes, a=(p_q, {"after": lambda text, state: text + "!"}))
exclaimed = exclaimed.compile("state.exclaimed")


def test_a_handler_of_values_gets_a_stream_joined(backend):
    assert backend.invoke(exclaimed) == "pq!"


def breaks(text: str, ctx: Context) -> str:
    ctx.state.count = 5
    raise ValueError(text)


def noted(value, state):
    probe.record("after")
    return value


broken = sketch("S>a>b>E", state=Notes, a=logs, b=(breaks, {"after": noted})).compile("state.broken")


def test_a_failed_node_changes_nothing_and_has_no_after(backend):
    run = backend.submit(broken, "x")
    with pytest.raises(NodeFailed):
        run.result()
    assert (run.state().log, run.state().count, probe.calls()) == (["a"], 0, [])


refusing = {
    when: sketch("S>a>E", state=Notes, a=(appends("a"), {when: lambda value, state: 1 / 0})).compile(
        f"state.refusing_{when}"
    )
    for when in ("before", "after")
}


@pytest.mark.parametrize("when", refusing)
def test_a_state_handler_that_raises_fails_the_run(backend, when):
    with pytest.raises(NodeFailed, match=f"`{when}` handler") as caught:
        backend.invoke(refusing[when])
    assert (caught.value.node, caught.value.type) == ("a", "ZeroDivisionError")


def marks(text: str, ctx: Context) -> str:
    ctx.state.log.append("seen")
    return text


borrowing = (sketch("S>deeper>E", deeper=sketch("S>a>E", a=marks)), {"after": lambda t, s: t + s.log[0]})
borrowed = both_modes(sketch("S>sub>E", state=Notes, sub=borrowing), "state.borrowed")


def test_a_subgraph_without_state_changes_the_nearest_one(backend, trigger):
    assert backend.invoke(borrowed[trigger]) == "xseen"


twice = sketch("S>a>b>E", a=logs, b=logs)
siblings = both_modes(sketch("S>l*>E S>r*>E", state=Notes, l=twice, r=twice), "state.siblings")


def test_sibling_subgraphs_each_work_on_a_copy(backend, trigger):
    run = backend.submit(siblings[trigger], "x")
    assert run.result() == {"l": "l/a", "r": "r/a"}
    assert (run.state().log, run.state().total) == (["l/a", "l/b", "r/a", "r/b"], 4)


@dataclass
class Scratch:
    total: int = 0
    log: list[str] = field(default_factory=list)


own = sketch("S>a>sub", state=Notes, a=logs, sub=sketch("S>a>b>E", state=Scratch, a=logs, b=logs))
own = own.add_branch("sub", lambda _, state: END if state.total == 2 else "a", ["a", END]).compile(
    "state.own"
)


def test_a_subgraph_with_state_gets_a_fresh_one_each_time(backend):
    run = backend.submit(own, "x")
    assert run.result() == "sub/a" and run.state().log == ["a", "a"]


def tallies(item: str, ctx: Context) -> int:
    if item == "first":
        probe.wait("item", 2)
    ctx.state.log.append(item)
    ctx.state.total += len(item)
    probe.record("item")
    return len(ctx.state.log)


items = sketch("S>a>E", list[str], state=Notes, a=Each(tallies)).compile("state.items")


def test_the_changes_of_items_merge_in_their_order(backend):
    run = backend.submit(items, ["first", "b", "cc"])
    assert run.result() == [1, 1, 1]
    assert (run.state().log, run.state().total) == (["first", "b", "cc"], 8)
