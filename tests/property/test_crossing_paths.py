"""Merging field by field gives exactly what the long merge does, whatever the merge rules.

For a longer search: PROPERTY_SEEDS=2000 pytest tests/property/test_crossing_paths.py
"""

import os
import random
from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Annotated
from zlib import crc32

import pytest
from support.simulation import Simulation

from orchestrator import END, START, Client, Context, Graph, Interrupted, Merge, MergeConflict
from orchestrator.planner import crossings, lineage, state
from orchestrator.values.patches import apply
from orchestrator.values.trees import same

SEEDS = int(os.environ.get("PROPERTY_SEEDS", 30))


def fingerprint(base, values):
    """Any other base, order, grouping or number of calls gives another result."""
    return crc32(repr((base, values)).encode())


@dataclass
class Inner:
    mixed: Annotated[int, Merge(fingerprint)] = 0


@dataclass
class Outer:
    inner: Inner = field(default_factory=Inner)
    mixed: Annotated[int, Merge(fingerprint)] = 0
    by_row: dict[str, int] = field(default_factory=lambda: {"r1": 0})
    shared: dict[str, Annotated[int, Merge(fingerprint)]] = field(default_factory=dict)
    whole: Annotated[Inner, Merge(lambda base, values: Inner(fingerprint(base, values)))] = field(
        default_factory=Inner
    )


@dataclass
class State:
    outer: Outer = field(default_factory=Outer)
    latest: dict[str, int] = field(default_factory=dict)
    often: Annotated[int, Merge(fingerprint)] = 0
    seldom: Annotated[int, Merge(fingerprint)] = 0
    cost: Annotated[float, Merge.sum] = 0.0
    owned: int = 0
    inner: Inner = field(default_factory=Inner)
    notes: list[str] = field(default_factory=lambda: ["given"])
    results: dict[str, int] = field(default_factory=lambda: {"given": 0})
    doubled: dict[str, Annotated[int, Merge(fingerprint)]] = field(default_factory=dict)
    ruled: Annotated[list[str], Merge(lambda base, values: [*base, repr(values)[-9:]])] = field(
        default_factory=list
    )


def random_graph(rng, pauses=False, nested=False):
    """Rows that read each other at random, declared in any order. A branch may skip a node."""
    rows, length = rng.randint(2, 4), rng.randint(3, 7)
    keys = [f"r{row}_{place}" for row in range(rows) for place in range(length)]
    edges = set()
    for row in range(rows):
        line = [START, *keys[row * length : (row + 1) * length], END]
        edges.update(pairwise(line))
    for _ in range(rng.randint(length, rows * length)):
        early, late = sorted(rng.sample(range(length), 2))
        edges.add((f"r{rng.randrange(rows)}_{early}", f"r{rng.randrange(rows)}_{late}"))
    strays, appends = rng.choice([0, 0, 0.1]), rng.choice([0, 0.5, 1])

    def node(key):
        odds = {"often": 0.8, "seldom": 0.2, "cost": 0.5, "owned": strays, "inner": strays, "notes": strays}
        odds |= dict.fromkeys(["owned", "inner", "notes"], 0.5) if key.startswith("r0") else {}
        odds |= {"notes": max(odds["notes"], appends), "ruled": 0.2, "trimmed": 0.02}
        odds |= {"results": rng.choice([0.5, 1]), "clash": strays, "moved": strays, "doubled": strays}
        if nested:
            odds = dict.fromkeys(["outer.inner", "outer.mixed", "outer.whole", "by_row", "latest"], 0.5)
            odds |= {"shared": 0.2, "removed": 0.02, "other row": strays}
        changed = {name for name, chance in odds.items() if rng.random() < chance}
        notes = [f"{key}.{number}" for number in range(rng.choice([1, 1, 2, 5]))]

        def run(_: dict, ctx: Context) -> dict:
            state, mark = ctx.state, crc32(repr((key, ctx.state)).encode())
            for name in changed & {"often", "seldom", "owned"}:
                setattr(state, name, mark)
            state.cost += mark / 7 if "cost" in changed else 0
            state.inner.mixed += mark if "inner" in changed else 0
            state.notes = state.notes[("trimmed" in changed) :] + (notes if "notes" in changed else [])
            state.results |= dict.fromkeys(notes if "results" in changed else [], mark)
            state.results |= {"clash": 0} if "clash" in changed else {}
            state.results |= {"given": state.results.pop("given")} if "moved" in changed else {}
            state.doubled |= {key: mark} if "doubled" in changed else {}
            state.ruled += notes if "ruled" in changed else []
            outer, row = state.outer, "r0" if "other row" in changed else key[:2]
            outer.inner.mixed += mark if "outer.inner" in changed else 0
            outer.mixed += mark if "outer.mixed" in changed else 0
            outer.whole.mixed += mark if "outer.whole" in changed else 0
            outer.by_row |= {row: mark} if "by_row" in changed else {}
            outer.shared |= {str(mark % 2): mark} if "shared" in changed else {}
            if "removed" in changed:
                state.latest.pop(row, None)
            state.latest |= {row: mark} if "latest" in changed else {}
            return {key: mark}

        return run

    def first(_: dict, ctx: Context) -> dict:
        ctx.state.notes = ["replaced", "before", "the paths part"]
        return {}

    builder = Graph(dict, dict, state=State)
    if rng.random() < 0.5:
        builder.add_node("first", first)
        edges = {(START, "first"), *(("first" if source == START else source, to) for source, to in edges)}
    for key in rng.choice([keys, keys[::-1], rng.sample(keys, len(keys))]):
        builder.add_node(key, node(key))
    chooser = rng.choice(keys)
    targets = sorted(target for source, target in edges if source == chooser)
    for source, target in sorted(edges):
        if source != chooser:
            builder.add_edge(source, target)
    builder.add_branch(chooser, lambda _: targets[0], targets)
    return builder.compile("crossing", trigger="all", interrupt_after=rng.sample(keys, 2 * pauses))


def outcome(graph, seed):
    run = Simulation(graph, random.Random(seed)).run({})
    try:
        return run.result(), run.state()
    except MergeConflict as error:
        return str(error)


@pytest.fixture
def seen(monkeypatch):
    """Compares each join with the long merge, and counts them."""
    seen, by_field = Counter(), crossings.state_after

    def checked(transition, scope, follows):
        version = by_field(transition, scope, follows)
        seen["by field" if version else "left to the long merge"] += 1
        if version:
            made = transition.commit.values.get(version)
            seen["inserted"] += bool(made and '"splice"' in made.text)
            seen["reordered"] += bool(made and '"order"' in made.text)
            edits = lineage._since_common_state(scope, scope.done, follows, float("inf"))
            try:
                long = lineage._merged(transition, scope, *edits)
                seen["differs"] += not same(transition.reads.tree(version), transition.reads.tree(long))
            except MergeConflict:
                seen["differs"] += 1
        return version

    def counted(field, follows, parts, by_part=crossings._Field.by_part):
        patch = by_part(field, follows, parts)
        seen["by part"] += bool(patch)
        return patch

    monkeypatch.setattr(crossings, "state_after", checked)
    monkeypatch.setattr(crossings._Field, "by_part", counted)
    monkeypatch.setattr(lineage, "SHORT_MERGE", 1)
    return seen


def compare_with_the_long_merge(seen, seeds, **options):
    for seed in range(seeds):
        graph = random_graph(random.Random(seed), **options)
        try:
            found = outcome(graph, seed)
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(crossings, "MAX_HEADS", 0)
                assert found == outcome(graph, seed) and not seen["differs"]
        except BaseException as error:
            error.add_note(f"seed={seed}")
            raise
        seen["conflict"] += isinstance(found, str)


def test_joins_of_nested_edits_get_what_the_long_merge_gives(seen):
    compare_with_the_long_merge(seen, SEEDS // 2, nested=True)
    assert min(seen["by part"], seen["by field"]) > SEEDS and seen["left to the long merge"], seen


def test_every_join_gets_what_the_long_merge_gives(seen):
    compare_with_the_long_merge(seen, SEEDS)
    assert seen["inserted"] > SEEDS and seen["reordered"] > SEEDS, seen
    assert seen["by field"] > 3 * SEEDS and seen["left to the long merge"] and seen["conflict"], seen


def test_joins_after_a_new_state_get_what_the_long_merge_gives(seen):
    for seed in range(SEEDS // 2):
        with Client.local(graph := random_graph(random.Random(seed), pauses=True), slots=1) as client:
            run = client.submit(graph, {})
            while not run.status().finished:
                try:
                    run.result(timeout=60)
                except Interrupted:
                    run.resume(state=replace(run.state(), often=seed, cost=0.5, notes=["new"]))
                    seen["rewritten"] += 1
                except MergeConflict:
                    break
        assert not seen["differs"], seed
    assert seen["by field"] > SEEDS / 3 and seen["rewritten"] > SEEDS / 4, seen


def test_appends_go_on_top_of_another_state_as_any_edit_does(monkeypatch):
    rebased, results = state.rebased, []

    def checked(transition, scope, edit, new):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(state, "concatenates", lambda *_: False)
            slow = rebased(transition, scope, edit, new)
        quick = rebased(transition, scope, edit, new)
        results.append(quick == slow or same(apply(new, quick), apply(new, slow)))
        return quick

    monkeypatch.setattr(state, "rebased", checked)
    monkeypatch.setattr(lineage, "SMALL_DAG", 0)
    monkeypatch.setattr(lineage, "MAX_MERGED_AGAIN", 1)
    for seed in range(SEEDS // 3):
        outcome(random_graph(random.Random(seed)), seed)
    assert len(results) > SEEDS and all(results)


def two_paths(a, b, c, d):
    """`b` and `d` follow `a`. The path of `d` joins `c` first, and so has more edits than that of `b`."""
    builder = Graph(dict, dict, state=State)
    for key, edit in {"a": a, "b": b, "c": c, "d": d, "j": lambda _: None}.items():
        builder.add_node(key, lambda _, ctx, edit=edit: (edit(ctx.state), {})[1])
    for edge in [(START, "a"), (START, "c"), "ab", "ad", "cj", "dj", ("j", END), ("b", END)]:
        builder.add_edge(*edge)
    return outcome(builder.compile("two", trigger="all"), 0)


def adds(key):
    return lambda state: state.results.update({key: 1})


def test_a_key_that_two_paths_add_is_a_conflict(seen):
    assert "'b' and 'd' both changed" in two_paths(adds("a"), adds("same"), adds("c"), adds("same"))


def test_a_key_that_is_removed_and_added_again_moves_no_other(seen):
    _, state = two_paths(lambda state: state.results.clear(), adds("b"), adds("c"), adds("given"))
    assert list(state.results) == ["given", "b", "c"]


def test_an_item_that_is_removed_beside_an_append_is_a_conflict(seen):
    found = two_paths(adds("a"), lambda s: s.notes.append("b"), adds("c"), lambda s: s.notes.clear())
    assert "'b' and 'd' both changed" in found
