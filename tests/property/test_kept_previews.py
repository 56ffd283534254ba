"""A preview that is kept between transitions starts all that a fresh one would, and changes no result.

For a longer search: PROPERTY_SEEDS=5000 pytest tests/property
"""

import os
import random
from collections import Counter
from collections.abc import Iterator
from functools import partial

import pytest
from support.interpreter import Stuck, run_graph
from support.random_graphs import build, joined, random_shape
from support.simulation import Simulation, give_way

from orchestrator import END, START, Chain, Graph, Retry
from orchestrator.planner import buckets, output, pipelining, scopes
from orchestrator.planner.preview import Preview, texts_of

SEEDS = int(os.environ.get("PROPERTY_SEEDS", 40))
INPUT = {"input": "x"}


@pytest.fixture(autouse=True)
def seen(monkeypatch):
    """Makes every domain large, and compares each continued preview with a fresh one."""
    monkeypatch.setattr(pipelining, "MANY_STREAMS", 0)
    monkeypatch.setattr(buckets, "INLINE_ENTRIES", 2)
    monkeypatch.setattr(output, "MAX_PARTS_IN_HEAD", 1)
    seen, continued = Counter(), pipelining._continued_preview

    def compared(transition, streams):
        unblocks = any(call in streams.blocked for call in streams.news)
        if not (kept := continued(transition, streams)):
            return None
        fresh = Preview(transition.plan, transition.lease, transition.run_spec, partial(texts_of, transition))
        for task in streams.producing.keys() - streams.provisional.keys():
            scopes.deliver(fresh, task, pipelining._as_if_ended(task, streams.producing[task]))
        pipelining._play(fresh)
        started = {task: spec.input for task, spec in {**streams.provisional, **kept.wanted}.items()}
        assert {task: spec.input for task, spec in fresh.wanted.items()}.items() <= started.items()
        assert kept.wanted.keys() <= fresh.wanted.keys()
        assert kept.output == fresh.output or (kept.output is None and output._parts(transition))
        seen.update({"continued": 1, "started a task": bool(kept.wanted), "bound": kept.output is not None})
        seen["unblocked"] += unblocks
        return kept

    monkeypatch.setattr(pipelining, "_continued_preview", compared)
    return seen


def test_random_graphs(seen):
    for seed in range(SEEDS):
        shape = random_shape(rng := random.Random(seed))
        try:
            expected = run_graph(shape, INPUT, state := shape.state())
        except Stuck:
            continue
        run = Simulation(build(shape, "random"), rng).run(INPUT, stream=True)
        assert (run.result(), run.state(), joined(run.stream())) == (expected, state, expected), seed
    assert seen["continued"]


def layers(rng):
    """Layers of nodes that stream, some of which fail once. Some have conditions or state functions."""
    failed, branches, befores = set(), rng.choice([0, 0.4]), rng.choice([0, 0.3])

    def body(key):
        flaky = rng.random() < 0.05

        def relay(chunks: Iterator[dict]) -> Iterator[dict]:
            yield {key: "<"}
            give_way()
            if flaky and key not in failed:
                failed.add(key)
                raise ConnectionError
            yield {key: str(sum(len(text) for chunk in chunks for text in chunk.values()))}

        def plain(value: dict) -> dict:
            return {key: "<" + str(sum(map(len, value.values())))}

        inner = Chain(dict, dict).append(passing).append(relay)
        routed = Graph(dict, dict).add_node("first", passing).add_node("last", relay).add_edge("last", END)
        connect(routed, START, "first")
        connect(routed, "first", "last")
        return rng.choice([relay, relay, relay, plain, inner, routed])

    def connect(builder, source, target):
        def peek(chunks: Iterator[dict]) -> str:
            next(chunks)
            return target

        if rng.random() < branches:
            builder.add_branch(source, rng.choice([peek, lambda _: target]), [target])
        else:
            builder.add_edge(source, target)

    def passing(chunks: Iterator[dict]) -> Iterator[dict]:
        yield from chunks

    builder, above, sizes = Graph(dict, dict), [START], {START: 1}
    for depth in range(rng.randint(2, 4)):
        keys = [f"n{depth}_{index}" for index in range(rng.randint(1, 5))]
        edges = {(rng.choice(above), key) for key in keys} | {(source, rng.choice(keys)) for source in above}
        expected = {}
        for key in keys:
            after = (lambda output: output) if rng.random() < branches / 4 else None
            before = (lambda input: input) if rng.random() < befores else None
            builder.add_node(key, body(key), retry=Retry(delay=0), before=before, after=after)
            expected[key] = f"<{sum(sizes[source] for source, target in edges if target == key)}"
            sizes[key] = len(expected[key])
        for edge in sorted(edges):
            connect(builder, *edge)
        above = keys
    for key in above:
        connect(builder, key, END)
    return builder.compile("layers", trigger=rng.choice(["any", "all"])), expected


class WithRetries(Simulation):
    def _actions(self):
        self._store.sweep()  # Fires the timer of a retry.
        return super()._actions()


def test_layers_of_streams(seen):
    for seed in range(SEEDS):
        graph, expected = layers(rng := random.Random(seed))
        run = (simulation := WithRetries(graph, rng)).run(INPUT, stream=True)
        assert run.result() == joined(run.stream()) == expected, seed
        assert not [name for name in simulation._store.records(run.id) if name.startswith("preview:")], seed
    assert min(seen[kind] for kind in ("started a task", "bound", "unblocked")) > SEEDS / 15, seen
