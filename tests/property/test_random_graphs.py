"""Whatever the order of tasks, and with or without pipelining, a graph gives what the interpreter does.

For a longer search: PROPERTY_SEEDS=5000 pytest tests/property
"""

import os
import random
from collections import Counter

import pytest
from support.interpreter import Stuck, run_graph
from support.random_graphs import build, joined, random_shape
from support.simulation import Simulation

from orchestrator import MaxStepsExceeded, RunFailed

SEEDS = int(os.environ.get("PROPERTY_SEEDS", 100))
BATCH = 25
INPUT = {"input": "x"}


def check(seed, stream):
    rng = random.Random(seed)
    shape = random_shape(rng)
    simulation = Simulation(build(shape, "random"), rng)
    run = simulation.run(INPUT, stream=stream)
    try:
        expected = run_graph(shape, INPUT, state := shape.state())
    except Stuck:
        with pytest.raises(RunFailed) as caught:
            run.result()
        assert isinstance(caught.value, MaxStepsExceeded) or "no tasks left" in str(caught.value)
        return {"stuck": 1}
    assert run.result() == expected
    assert run.state() == state
    assert joined(run.stream()) == expected
    return {"changed the state": bool(state.entries), "pipelined": bool(simulation.early)}


@pytest.mark.parametrize("first", range(0, SEEDS, BATCH))
@pytest.mark.parametrize("stream", [False, True], ids=["values", "streams"])
def test_a_random_graph_gives_the_interpreter_s_result_and_state(first, stream):
    seen = Counter()
    for seed in range(first, first + BATCH):
        try:
            seen.update(check(seed, stream))
        except BaseException as error:
            error.add_note(f"check(seed={seed}, stream={stream})")
            raise
    assert seen["stuck"] < BATCH / 2 and seen["changed the state"] and bool(seen["pipelined"]) == stream
