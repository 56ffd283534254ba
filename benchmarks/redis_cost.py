"""What a step costs Redis, beside the first release."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from .figures import REPEATS, Figure
from .steps import IN_A_ROW, MANY_RUNS

ROOT = Path(__file__).parents[1]
RELEASE = "5bd1f20"

MEASURES = {"Redis commands": "a step", "Append-only file": "bytes a step", "Redis CPU": "ms a step"}


@contextmanager
def _meter(tree: Path) -> Iterator[Callable[[int, int], list[float]]]:
    command = [sys.executable, "-P", str(ROOT / "benchmarks/redis_meter.py")]
    env, pipe = os.environ | {"PYTHONPATH": str(tree)}, subprocess.PIPE
    with subprocess.Popen(command, cwd=tree, env=env, stdin=pipe, stdout=pipe, text=True) as process:

        def measure(count: int, steps: int) -> list[float]:
            assert process.stdin and process.stdout
            print([count, steps], file=process.stdin, flush=True)
            return list(json.loads(process.stdout.readline()))

        yield measure


def redis_cost() -> Iterator[Figure]:
    with ExitStack() as cleanup:
        trees = {"Orchestrator": ROOT}
        archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True)
        if archive.returncode:
            print(f"Skipped commit {RELEASE}, which this clone lacks.")
        else:
            tree = trees[f"commit {RELEASE}"] = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
            subprocess.run(["tar", "-x"], cwd=tree, input=archive.stdout, check=True)
            (tree / "workers").rename(tree / "orchestrator/workers")  # As installing it would.
        meters = {name: cleanup.enter_context(_meter(tree)) for name, tree in trees.items()}
        for work, job in ((IN_A_ROW, (1, 100)), (MANY_RUNS, (100, 10))):
            # The systems take turns, and the first round warms them up.
            rounds = [{name: measure(*job) for name, measure in meters.items()} for _ in range(REPEATS + 1)]
            for place, (measure, unit) in enumerate(MEASURES.items()):
                for name in meters:
                    yield Figure(f"{measure}, {work}", name, unit, [each[name][place] for each in rounds[1:]])
