"""The shortcuts that keep a large DAG's cost linear change nothing that its nodes see."""

import random

import pytest
from support.interpreter import run_graph
from support.random_graphs import Choice, CountedLog, Function, Log, Shape, Vertex, build
from support.simulation import Simulation

from orchestrator import END, START, Client
from orchestrator.planner import buckets, dag, lineage

INPUT = {"input": "x"}


@pytest.fixture(autouse=True)
def everything_is_large(monkeypatch):
    monkeypatch.setattr(buckets, "INLINE_ENTRIES", 2)
    monkeypatch.setattr(buckets, "RECENT_NODES", 1)
    monkeypatch.setattr(buckets, "SMALL_DAG", 3)
    monkeypatch.setattr(lineage, "SHORT_MERGE", 2)
    monkeypatch.setattr(dag, "_FEW_PREDECESSORS", 1)
    monkeypatch.setattr(lineage, "SMALL_DAG", 3)
    monkeypatch.setattr(lineage, "MAX_MERGED_AGAIN", 2)


def random_dag(rng):
    """Rows, ladders, fans and long edges. Some nodes change no state, and a branch may skip some."""
    keys = [f"n{number}" for number in range(rng.randint(10, 30))]
    reach, density = rng.choice([1, 2, 4, 30]), rng.choice([0, 0.3, 0.9])
    links = set()
    for place, key in enumerate(keys):
        near = [START, *keys[:place]][-reach:]
        links |= {
            (source, key) for source in [rng.choice(near), *(n for n in near if rng.random() < density)]
        }
        links |= {(rng.choice(keys[:place]), key)} if place and rng.random() < 0.2 else set()
    links |= {(key, END) for key in keys if all(source != key for source, _ in links)}
    source = rng.choice(keys)
    chosen = sorted(target for each, target in links if each == source)
    edges = sorted(link for link in links if link[0] != source)
    nodes = {key: Vertex(Function(key, uses_state=rng.random() < 0.7)) for key in rng.sample(keys, len(keys))}
    branches = [Choice(source, chosen, "state")]
    return Shape(nodes, edges, branches, True, rng.random() < 0.8, rng.choice([Log, CountedLog]))


@pytest.mark.parametrize("seed", range(40))
def test_nodes_see_their_ancestors_edits_and_the_history_has_every_edit_so_far(seed):
    shape = random_dag(rng := random.Random(seed))
    expected = run_graph(shape, INPUT, state := shape.state())
    run = Simulation(build(shape, "random"), rng).run(INPUT, stream=seed % 4 == 0)
    assert (run.result(), run.state()) == (expected, state)

    finished = set()
    for checkpoint in run.history():
        finished.update(checkpoint.nodes)
        shown = run.state(checkpoint.step)
        assert sorted(shown.entries) == sorted(e for e in state.entries if e.partition(":")[0] in finished)
        assert getattr(shown, "count", len(shown.entries)) == len(shown.entries)


@pytest.mark.parametrize("seed", range(10))
def test_a_fork_from_any_step_ends_as_its_run_did(seed):
    shape = random_dag(rng := random.Random(seed))
    expected = run_graph(shape, INPUT, state := shape.state())
    with Client.local(graph := build(shape, "random")) as client:
        run = client.submit(graph, INPUT)
        assert run.result(timeout=60) == expected
        fork = run.fork(rng.choice(run.history()).step)
        assert (fork.result(timeout=60), fork.state()) == (expected, state)
