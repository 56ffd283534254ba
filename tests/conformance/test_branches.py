"""Branches, and input and output keys."""

from collections.abc import Iterator
from enum import StrEnum
from typing import Any

import pytest
from support import probe
from support.sketch import appends, both_modes, sketch

from orchestrator import END, START, InvalidBranch, InvalidInput, NodeFailed, Passthrough, RunFailed

multi = both_modes(sketch("a*>E b*>E c*>E").add_branch(START, str.split, ["a", "b", "c"]), "branches.multi")


def test_a_branch_picks_any_subset(backend, trigger):
    assert backend.invoke(multi[trigger], "c a c") == {"a": "c a ca", "c": "c a cc"}
    assert sorted(probe.calls()) == ["a", "c"]


def test_picking_nothing_leaves_no_tasks(backend, trigger):
    with pytest.raises(RunFailed, match="no tasks left"):
        backend.invoke(multi[trigger], "")


def test_an_unlisted_pick_fails_before_any_node_runs(backend, trigger):
    with pytest.raises(InvalidBranch, match="chose 'zz', but its targets are 'a', 'b', 'c'"):
        backend.invoke(multi[trigger], "a zz")
    assert probe.calls() == []


identity = sketch("a>E b>E", Any).add_branch(START, lambda pick: pick, ["a"])
identity = identity.add_branch("a", lambda _: [], ["b"]).compile("branches.identity")


@pytest.mark.parametrize("pick", ["b", END, None, 1, [["a"]]], ids=repr)
def test_only_a_listed_name_is_a_pick(backend, pick):
    with pytest.raises(InvalidBranch):
        backend.invoke(identity, pick)


to_end = both_modes(sketch("a").add_branch(START, lambda _: END, ["a", END]), "branches.to_end")


def test_start_may_branch_straight_to_end(backend, trigger):
    assert backend.invoke(to_end[trigger]) == "x" and probe.calls() == []


class Verdict(StrEnum):
    GOOD = "good"
    BAD = "bad"


async def judge(text: str) -> Verdict:
    return Verdict(text)


labelled = sketch("fix>E").add_branch(START, judge, {Verdict.GOOD: END, Verdict.BAD: "fix"})
labelled = labelled.compile("branches.labelled")


def test_a_condition_may_be_async_and_return_labels(backend):
    assert [backend.invoke(labelled, text) for text in ("good", "bad")] == ["good", "badfix"]


union = sketch("S>a>b*>E c*>E d*>E e*>E")
union.add_branch("a", lambda _: "c", ["b", "c", "d", "e"]).add_branch("a", lambda _: ["c", "d"], ["c", "d"])
union = both_modes(union, "branches.union")


def test_edges_and_branches_of_one_node_are_a_union(backend, trigger):
    assert backend.invoke(union[trigger]) == {"b": "xab", "c": "xac", "d": "xad"}
    assert sorted(probe.calls()) == ["a", "b", "c", "d"]


def go_on(text: str) -> Iterator[str]:
    yield from ("go", "on")


def by_first_chunk(chunks: Iterator[str]) -> str:
    return "b" if next(chunks) == "go" else "c"


peeking = sketch("S>a b>E c>E", a=go_on).add_branch("a", by_first_chunk, ["b", "c"]).compile("branches.peek")


def test_without_streaming_a_stream_condition_sees_one_whole_value(backend):
    assert backend.invoke(peeking) == "goonc"


def spoils(value: list[str]) -> str:
    value.clear()
    return END


spoiling = sketch("", list[str]).add_branch(START, spoils, [END]).compile("branches.spoiling")


def test_a_condition_cannot_change_what_its_target_gets(backend):
    assert backend.invoke(spoiling, ["kept"]) == ["kept"]


raising = sketch("S>a").add_branch("a", lambda text: {}[text], [END]).compile("branches.raising")


def test_a_condition_that_raises_fails_its_run(backend):
    with pytest.raises(NodeFailed, match="branch condition") as caught:
        backend.invoke(raising)
    assert (caught.value.node, caught.value.type) == ("a", "KeyError")


keyed = sketch(
    "S>a*>b*>p>E",
    dict[str, Any],
    a=(appends("a"), {"input_key": "in"}),
    b=(sketch("S>c>E"), {"input_key": "a"}),
    p=(Passthrough(), {"input_key": "b", "output_key": "out"}),
)
keyed = both_modes(keyed, "branches.keyed")


def test_keys_unwrap_and_wrap_at_functions_subgraphs_and_passthroughs(backend, trigger):
    assert backend.invoke(keyed[trigger], {"in": "x", "other": 1}) == {"out": "xac"}


def test_a_missing_input_key_is_named(backend):
    with pytest.raises(InvalidInput, match="key 'in'") as caught:
        backend.invoke(keyed["any"], {"other": 1})
    assert caught.value.node == "a" and probe.calls() == []
