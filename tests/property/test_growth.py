"""Ten times the job costs at most fifteen times the work. These are counts, so no machine is too slow.

A scenario takes several seconds, so only one of each kind runs by default. `make simulate` runs them all,
with ALL_SCENARIOS=1. Smaller jobs would not do: they are stored another way, which is cheaper for each node.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

SCENARIOS = [
    *("dag_row_sum", "dag_wide_sum", "dag_ladder_sum", "dag_diamonds_list"),
    *("dag_two_rows_list", "dag_ladder_list", "dag_ladder_dict", "dag_grid_sum"),
    *("dag_grid_list", "dag_ladder_nested", "dag_grid_nested", "dag_ladder_keys", "dag_streams_before"),
    *("loop_stream", "pregel_wide_stream", "pregel_streams_relay", "dag_streams_branch", "dag_streams_after"),
    *("each_sum", "each_max_concurrency", "each_pipeline", "each_beyond_the_cache"),
    *("questions_at_once", "questions_one_by_one", "node_options", "turns"),
]
MANY_STREAMS = ["each_pipeline_at_once", "dag_streams_subgraph"]
MANY_STREAMS += ["dag_streams_peek", "dag_streams_router", "pregel_streams_branch"]
"""These have two nodes for each unit of size, and so take half the size."""

WAITS = ["receivers"]
"""This has two attempts for each unit of size, and takes half the size too."""

ALL = SCENARIOS + MANY_STREAMS + WAITS
ONE_OF_EACH_KIND = ["dag_diamonds_list", "each_sum", "questions_at_once", "pregel_wide_stream"]


def measured(scenario, small, large):
    command = [sys.executable, "-m", "support.growth", scenario, "--sizes", str(small), str(large), "--json"]
    return json.loads(subprocess.check_output(command, cwd=Path(__file__).parents[1]))


@pytest.mark.parametrize("scenario", ALL if os.environ.get("ALL_SCENARIOS") else ONE_OF_EACH_KIND)
def test_cost_grows_no_faster_than_the_job(scenario):
    counts = measured(scenario, *((20, 200) if scenario in MANY_STREAMS + WAITS else (40, 400)))
    for kind in ("calls", "lines", "read", "written"):
        small, large = counts[kind]
        assert 3 * small < large <= 15 * small, kind


@pytest.mark.parametrize(
    ("scenario", "linear", "calls"),
    [("signals_to_one_node", ["read", "written"], 200), ("questions_from_one_node", ["written"], 240)],
)
def test_a_node_that_waits_often_pays_little_for_each_call_that_it_repeats(scenario, linear, calls):
    """Its own calls grow with the square. In one process, a run that has paused reads its answers anew."""
    counts = measured(scenario, 5, 50)
    for kind in linear:
        small, large = counts[kind]
        assert 3 * small < large <= 15 * small, kind
    assert counts["calls"][1] <= calls * sum(range(51))
