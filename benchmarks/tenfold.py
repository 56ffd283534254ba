"""What ten times the job costs in one process: CPU time, and bytes from and to the store."""

import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from .figures import Figure

WORKS = {
    "DAG nodes in a row, with state": "dag_row_sum",
    "DAG nodes side by side, with state": "dag_wide_sum",
    "DAG nodes on paths that keep crossing, with state": "dag_ladder_sum",
    "DAG nodes on paths that keep crossing, and append to one list": "dag_ladder_list",
    "DAG nodes on paths that keep crossing, and add to one dict": "dag_ladder_dict",
    "DAG nodes on paths that keep crossing, and change one nested model": "dag_ladder_nested",
    "Items, with state": "each_sum",
    "Items that stream to a consumer": "each_pipeline",
    "Items that stream to a consumer, all at once": "each_pipeline_at_once",
    "DAG nodes that stream to a consumer, all at once": "dag_streams_edge",
    "DAG nodes that stream to a consumer with a condition, all at once": "dag_streams_branch",
    "DAG nodes that stream to a consumer with a `before` function, all at once": "dag_streams_before",
    "Questions, answered one by one": "questions_one_by_one",
    "Nodes with options of their own": "node_options",
}


def tenfold() -> Iterator[Figure]:
    for work, scenario in WORKS.items():
        command = [
            sys.executable,
            "-m",
            "support.growth",
            scenario,
            "--sizes",
            "40",
            "400",
            "--cpu",
            "--json",
        ]
        counts = json.loads(subprocess.check_output(command, cwd=Path(__file__).parents[1] / "tests"))
        counts["bytes"] = [sum(pair) for pair in zip(counts["read"], counts["written"], strict=True)]
        for kind, unit in (("cpu_ms", "x the CPU"), ("bytes", "x the bytes")):
            yield Figure(f"{work}, 400 to 40", "Orchestrator", unit, [counts[kind][1] / counts[kind][0]])
