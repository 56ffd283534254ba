"""What a step costs, beside the peers: 100 in a row, a fan-out of 200, and 100 runs of 10."""

import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any

from . import graphs
from .figures import Figure, race
from .on_celery import bare_celery
from .rig import SLOTS, Rig, rig

IN_A_ROW, FAN_OUT, MANY_RUNS = "100 steps in a row", "Fan-out of 200 and join", "100 runs x 10 steps"


def compare(systems: Mapping[str, Any], suffix: str = "") -> Iterator[Figure]:
    workloads: list[tuple[str, str, tuple[int, ...], object, str, Callable[[float], float]]] = [
        (IN_A_ROW, "runs", (1, 100), [100], "ms/step", lambda took: took * 10),
        (FAN_OUT, "fan_out", (200,), 20100, "ms", lambda took: took * 1000),
        (MANY_RUNS, "runs", (100, 10), [10] * 100, "steps/s", lambda took: 1000 / took),
    ]
    for work, method, arguments, expected, unit, convert in workloads:
        jobs = {name: partial(getattr(system, method), *arguments) for name, system in systems.items()}
        for name, times in race(jobs, expected).items():
            yield Figure(work + suffix, name, unit, [convert(took) for took in times])


def on_cluster(ours: Rig) -> SimpleNamespace:
    submit = ours.client.submit
    return SimpleNamespace(
        runs=lambda count, steps: [
            run.result() for run in [submit(f"steps_{steps}", 0) for _ in range(count)]
        ],
        fan_out=lambda width: submit("fan_out", list(range(width))).result(),
    )


def _beside_celery(task_events: bool) -> Iterator[Figure]:
    with (
        rig(task_events=task_events) as ours,
        bare_celery(ours.cluster.url, "default", SLOTS, task_events) as bare,
        bare_celery(ours.cluster.url, "tuned", SLOTS, task_events) as tuned,
    ):
        systems = {"Orchestrator": on_cluster(ours), "bare Celery": bare}
        if not task_events:
            systems["bare Celery, our transport"] = tuned
            systems["Celery chain or chord"] = SimpleNamespace(runs=bare.chains, fan_out=bare.chord)
        yield from compare(systems, ", task events on" if task_events else "")


def celery() -> Iterator[Figure]:
    return _beside_celery(False)


def events() -> Iterator[Figure]:
    return _beside_celery(True)


def temporal() -> Iterator[Figure]:
    if not (shutil.which("temporal") and find_spec("temporalio")):
        print("Skipped Temporal, which needs the bench extra and `temporal` on PATH.")
        return
    from .on_temporal import temporal

    with temporal(SLOTS) as system:
        yield from compare({"Temporal": system})


def in_process() -> Iterator[Figure]:
    def runs(count: int, steps: int) -> list[int]:
        with ThreadPoolExecutor(SLOTS) as pool:
            return list(pool.map(getattr(graphs, f"steps_{steps}").invoke, [0] * count))

    ours = SimpleNamespace(runs=runs, fan_out=lambda width: graphs.fan_out.invoke(list(range(width))))
    systems: dict[str, Any] = {"Orchestrator": ours}
    with tempfile.TemporaryDirectory() as folder:
        if find_spec("langgraph"):
            from .on_langgraph import LangGraph

            systems["LangGraph, memory"] = LangGraph(SLOTS)
            systems["LangGraph, SQLite"] = LangGraph(SLOTS, f"{folder}/runs.db")
        else:
            print("Skipped LangGraph, which needs the bench extra.")
        yield from compare(systems, ", in-process")
