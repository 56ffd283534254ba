import random
from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date
from typing import Annotated, Any, TypedDict

import pytest
from pydantic import BaseModel, Field, field_validator, model_validator

from orchestrator.errors import InvalidInput, MergeConflict, NodeFailed
from orchestrator.values.codec import Codec
from orchestrator.values.merge import (
    Change,
    Merge,
    Replace,
    has_rules,
    merge_changes,
    merge_values,
    mergeable,
    next_turn,
    register_merge,
)
from orchestrator.values.patches import apply, diff


class Usage(BaseModel):
    tokens: Annotated[int, Merge.sum] = 0


class State(BaseModel):
    log: list[str] = []
    data: dict[str, Any] = {}
    title: str = "t"
    total: Annotated[int, Merge.sum] = 10
    agreed: Annotated[str, Merge.same] | None = None
    capped: Annotated[int, Merge(lambda base, values: min(5, sum(values)))] = 0
    broken: Annotated[int, Merge(lambda base, values: 1 // 0)] = 0
    usage: Usage | None = Usage()
    counts: dict[str, Annotated[int, Merge.sum]] = {}


class Run:
    """Builds changes as a planner would: each against the merge of its ancestors."""

    def __init__(self, state_type=State, start=None, tree=None):
        self.codec = Codec([state_type])
        self.types = {"s": state_type}
        self.base = {"s": tree or self.codec.encode(start or state_type())}
        self.changes = []

    def view(self, indexes):
        position = {index: at for at, index in enumerate(sorted(indexes))}
        changes = [self.changes[index] for index in position]
        changes = [c._replace(after=frozenset(position[index] for index in c.after)) for c in changes]
        return apply(self.base, merge_changes(self.base, changes, self.types, self.codec))

    def node(self, name, code, *parents):
        after = frozenset(parents).union(*(self.changes[parent].after for parent in parents))
        seen = self.view(after)
        state = self.codec.decode(seen["s"])
        exec(code, {"s": state})
        self.changes.append(Change(name, diff(seen, {"s": self.codec.encode(state)}), after))
        return len(self.changes) - 1

    def result(self):
        return self.codec.decode(self.view(range(len(self.changes)))["s"])


def parallel(*codes, **options):
    run = Run(**options)
    for name, code in zip("abcdef", codes, strict=False):
        run.node(name, code)
    return run.result()


def test_appends_concatenate_and_keys_unite():
    state = parallel(
        "s.log.append('a'); s.data['deep']['a'] = 1; del s.data['old']",
        "pass",
        "s.log += ['c', 'c']; s.data['deep']['c'] = 2; s.title = 'new'",
        start=State(log=["0"], data={"deep": {}, "old": 1}),
    )
    assert state == State(log=["0", "a", "c", "c"], data={"deep": {"a": 1, "c": 2}}, title="new")


@pytest.mark.parametrize(
    ("first", "second", "place"),
    [
        ("s.title = 'x'", "s.title = 'x'", "title"),
        ("s.title += 'a'", "s.title += 'b'", "title"),
        ("s.data['k'] = 1", "s.data['k'] = 2", "data.k"),
        ("s.log.append('a')", "s.log[0] = 'b'", "log"),
        ("s.log.clear()", "s.log.append('b')", "log"),
        ("s.usage.tokens = 1", "s.usage = None", "usage"),
        ("s.agreed = 'x'", "s.agreed = 'y'", "agreed"),
        ("s.counts['k'] = 2", "del s.counts['k']", "counts.k"),
    ],
)
def test_a_conflict_names_both_nodes_and_the_field(first, second, place):
    with pytest.raises(MergeConflict, match=f"'a' and 'c' both changed '{place}'") as caught:
        parallel(first, "s.total += 1", second, start=State(log=["0"], counts={"k": 1}))
    assert caught.value.nodes == ["a", "c"]


def test_a_conflict_over_a_new_key_says_to_create_it_first():
    with pytest.raises(MergeConflict, match="Each created it"):
        parallel(*(f"s.data.setdefault('k', []).append({n})" for n in (1, 2)))


def test_merge_same_names_a_node_that_disagrees():
    with pytest.raises(MergeConflict) as caught:
        parallel("s.agreed = 'x'", "s.agreed = 'x'", "s.agreed = 'y'")
    assert caught.value.nodes == ["a", "c"]


def test_rules_apply_at_any_depth():
    code = "s.total += 2; s.agreed = 'x'; s.usage.tokens += 3; s.counts['k'] = 1"
    assert parallel(code, code) == State(total=14, agreed="x", usage=Usage(tokens=6), counts={"k": 2})


def test_a_rule_runs_for_a_single_changer_and_not_for_none():
    assert parallel("s.capped = 9").capped == 5
    assert parallel("s.title = 'x'", start=State(capped=9)).capped == 9


def test_a_rule_that_raises_is_named():
    with pytest.raises(NodeFailed, match="Merge rule of 'broken' raised ZeroDivisionError"):
        parallel("s.broken = 1")


def test_dataclasses_and_typed_dicts_have_rules_too():
    @dataclass
    class Counted:
        n: Annotated[int, Merge.sum] = 0

    class Keyed(TypedDict, total=False):
        n: Annotated[int, Merge.sum]

    assert parallel("s.n += 1", "s.n += 1", state_type=Counted) == Counted(2)
    assert parallel("s['n'] = 1", "s['n'] = 1", state_type=Keyed) == {"n": 2}
    assert has_rules(Keyed)
    assert not has_rules(dict[str, int])


def test_fields_added_since_the_state_was_stored_do_not_conflict():
    state = parallel(
        "s.log.append('a'); s.total += 1", "s.log.append('b'); s.total += 1", tree={"$": "State"}
    )
    assert state == State(log=["a", "b"], total=12)


def test_a_later_change_overrides_its_ancestors_but_not_their_siblings():
    run = Run()
    a = run.node("a", "s.title = 'a'; s.log.append('a')")
    b = run.node("b", "s.log.append('b')")
    c = run.node("c", "s.title = 'c'", a)
    run.node("d", "s.log.reverse()", b, c)
    assert run.result() == State(title="c", log=["b", "a"])
    run.node("e", "s.title = 'e'", a)
    with pytest.raises(MergeConflict) as caught:
        run.result()
    assert caught.value.nodes == ["c", "e"]


@pytest.mark.parametrize("seed", range(40))
def test_in_any_partial_order_each_change_counts_once(seed):
    rng, run = random.Random(seed), Run()
    amounts, logged = [], []
    for index in range(rng.randrange(2, 14)):
        parents = rng.sample(range(index), min(index, rng.randrange(4)))
        amounts.append(rng.choice([0, 1, 1, -1, 2**index]))
        code = f"s.total += {amounts[-1]}; s.usage.tokens += 1; s.data['n{index}'] = s.total"
        if rng.random() < 0.7:
            code += f"; s.log.append('{index}')"
            logged.append(str(index))
        run.node(str(index), code, *parents)
    state = run.result()
    assert (state.total, state.usage.tokens, state.log) == (10 + sum(amounts), len(amounts), logged)
    for index, change in enumerate(run.changes):
        assert state.data[f"n{index}"] == 10 + sum(amounts[seen] for seen in {index, *change.after})


@pytest.mark.parametrize("seed", range(40))
def test_a_plain_field_conflicts_exactly_when_parallel_nodes_set_it(seed):
    rng, changes, writers = random.Random(seed), [], []
    for index in range(8):
        parents = rng.sample(range(index), min(index, 2))
        after = frozenset(parents).union(*(changes[parent].after for parent in parents))
        writers += [index] * (rng.random() < 0.5)
        changes.append(Change(str(index), [["set", ["s", "n"], index]] * (index in writers), after))
    clashes = [[str(a), str(b)] for a in writers for b in writers if a < b and a not in changes[b].after]
    base = {"s": {"n": -1}}
    if clashes:
        with pytest.raises(MergeConflict) as caught:
            merge_changes(base, changes, {}, Codec())
        assert caught.value.nodes in clashes
    else:
        assert apply(base, merge_changes(base, changes, {}, Codec())) == {
            "s": {"n": max(writers, default=-1)}
        }


def test_long_chains_and_wide_steps_merge():
    run = Run()
    chain = [Change("n", [["set", ["s", "total"], 11 + i]], frozenset(range(i))) for i in range(1200)]
    wide = [
        Change("w", [["set", ["s", "total"], 11], ["set", ["s", "data", str(i)], i]]) for i in range(5000)
    ]
    for changes, total in [(chain + wide[:1], 1211), (wide, 5010)]:
        assert apply(run.base, merge_changes(run.base, changes, run.types, run.codec))["s"]["total"] == total


class Chat(BaseModel):
    user: str
    lines: list[str] = Field([], max_length=3)
    files: Annotated[list[str], Replace] = []
    day: date | None = Field(None, alias="Day")
    budget: int = Field(1, ge=0)
    spent: int = 0

    @field_validator("user")
    @classmethod
    def greet(cls, user):
        return user + "!"

    @model_validator(mode="after")
    def within_budget(self):
        assert self.spent <= self.budget, "over budget"
        return self


def turn(carried, given, state_type=Chat):
    codec = Codec([state_type])
    tree = Codec().encode_input(given, only_set=True)
    return codec.decode(next_turn(codec.encode(carried), tree, state_type, codec))


def test_a_turn_replaces_given_fields_and_extends_lists():
    carried = Chat(user="a", lines=["1"], files=["x"], budget=5)
    expected = Chat(user="a", lines=["1", "2"], files=["y"], Day=date(2024, 1, 2), budget=5, spent=4)
    assert turn(carried, {"lines": ["2"], "files": ["y"], "Day": "2024-01-02", "spent": 4}) == expected
    assert turn(carried, Chat(user="b", lines=["2"])) == Chat(
        user="b", lines=["1", "2"], files=["x"], budget=5
    )


@pytest.mark.parametrize("given", [{"lines": [1]}, {"lines": ["2", "3", "4"]}, {"spent": 9}, "text"])
def test_a_turn_is_validated(given):
    with pytest.raises(InvalidInput):
        turn(Chat(user="a", lines=["1"]), given)


def test_what_a_node_left_in_other_fields_does_not_block_a_turn():
    state = turn(Chat.model_construct(user=None, budget=-1), {"lines": ["1"]})
    assert (state.user, state.budget, state.lines) == (None, -1, ["1"])


def test_turns_work_for_dataclasses_and_typed_dicts():
    @dataclass
    class Notes:
        n: int = 0
        lines: list[str] = field(default_factory=list)

    class Keyed(TypedDict):
        n: int
        lines: list[str]

    assert turn(Notes(1, ["a"]), Notes(lines=["b"]), Notes) == Notes(1, ["a", "b"])
    assert turn({"n": 1, "lines": ["a"]}, {"lines": ["b"]}, Keyed) == {"n": 1, "lines": ["a", "b"]}


def fan_in(*values, types=()):
    codec = Codec(types)
    return codec.decode(
        merge_values([(n, codec.encode(v)) for n, v in zip("abc", values, strict=False)], codec)
    )


def test_fan_in_unites_dicts_in_declared_order():
    assert fan_in("alone") == "alone"
    assert list(fan_in({"z": 1}, {}, {2: 2})) == ["z", 2]
    assert repr(fan_in(OrderedDict(a=1), OrderedDict(b=2))) == repr(OrderedDict(a=1, b=2))
    with pytest.raises(MergeConflict, match="'a' and 'c' both gave the key 'k'"):
        fan_in({"k": 1}, {}, {"k": 1})
    with pytest.raises(MergeConflict, match="output_key"):
        fan_in("x", "y")


def test_fan_in_uses_a_registered_function():
    @dataclass
    class Sum:
        n: int

    assert mergeable(Sum) is False
    register_merge(Sum, lambda values: Sum(sum(value.n for value in values)))
    register_merge(list[Sum], lambda lists: [item for items in lists for item in items])
    assert mergeable(Sum) is mergeable(list[Sum]) is True
    assert fan_in(Sum(2), Sum(5), types=[Sum]) == Sum(7)
    assert fan_in([Sum(2)], [], [Sum(5)], types=[Sum]) == [Sum(2), Sum(5)]
    with pytest.raises(NodeFailed, match="TypeError"):
        fan_in(Sum(2), Sum(None), types=[Sum])
    with pytest.raises(MergeConflict):
        fan_in([1], [2])
    with pytest.raises(TypeError, match="Give it a class"):
        register_merge(dict[str, int], dict)


def test_mergeable_says_when_it_cannot_tell():
    hints = [dict[str, int], Mapping, str, list[int], Any, dict | None]
    assert [mergeable(hint) for hint in hints] == [True, True, False, False, None, None]
