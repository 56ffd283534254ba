"""What large values cost in memory, with the blobs in a folder and in S3. It needs Linux's /proc."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest import mock

import numpy as np
import psutil

from orchestrator import Client
from orchestrator.cli.process_group import ORCHESTRATOR
from orchestrator.errors import ClusterWarning

from .blob_graphs import MB, QUEUES
from .figures import Figure, check
from .rig import Rig, rig

APP = "benchmarks.blob_graphs"
MOST_REDIS_GROWTH, MOST_COORDINATOR, MOST_WORKER_PER_VALUE = 20 * MB, 200 * MB, 3
MOST_KEPT = 250 * MB


def blobs() -> Iterator[Figure]:
    for system, place in (("Blobs in a folder", _folder), ("Blobs in S3", _s3)):
        with place() as url, rig(0, app=APP, blob_url=url) as ours, _workers(ours) as workers:
            yield from _measure(ours, workers, system, "A 500 MB array through three workers", 500, _relay)
            yield from _measure(ours, workers, system, "Twenty 50 MB shards join", 1000, _join)


def _relay(client: Client) -> None:
    run = client.submit("relay", np.zeros(500 * MB, np.uint8))
    result = run.result()
    check((result.shape, result.min(), result.max()), ((500 * MB,), 3, 3))
    check(len({event.worker for event in run.events() if event.kind == "node_finished" and event.node}), 3)


def _join(client: Client) -> None:
    check(client.submit("join", list(range(20))).result(), [number * 50 * MB for number in range(20)])


def _measure(
    ours: Rig, workers: list[int], system: str, work: str, megabytes: int, job: Callable[[Client], None]
) -> Iterator[Figure]:
    """The job runs twice, so that a value that stays referenced raises the peak."""
    processes = ours.processes()
    redis, main = processes["Redis"].pid, processes["coordinator"]
    coordinator = [main.ppid(), *(child.pid for child in psutil.Process(main.ppid()).children())]
    for pid in (redis, *coordinator, *workers):
        Path(f"/proc/{pid}/clear_refs").write_text("5")  # Its peak starts again from its present size.
    before, times = _bytes(redis, "VmRSS"), []
    for _ in range(2):
        began = time.perf_counter()
        job(ours.client)
        times.append(time.perf_counter() - began)
    yield Figure(work, system, "s", times)
    deadline = time.monotonic() + 5  # A worker lets go of its values just after it has reported.
    while (kept := max(_bytes(pid, "VmRSS") for pid in workers)) >= MOST_KEPT and time.monotonic() < deadline:
        time.sleep(0.05)
    most_worker = MOST_WORKER_PER_VALUE * megabytes * MB
    for what, size, most in (
        ("Redis's growth at its peak", _bytes(redis, "VmHWM") - before, MOST_REDIS_GROWTH),
        ("the coordinator's peak", sum(_bytes(pid, "VmHWM") for pid in coordinator), MOST_COORDINATOR),
        ("the highest peak of a worker", max(_bytes(pid, "VmHWM") for pid in workers), most_worker),
        ("the largest worker afterwards", kept, MOST_KEPT),
    ):
        yield Figure(f"{work}: {what}", system, "MB", [size / MB])
        if size >= most:
            raise SystemExit(f"{work}: {what} is {size / MB:,.0f} MB, and must be under {most / MB:,.0f}.")


def _bytes(pid: int, field: str) -> int:
    return int(re.findall(rf"{field}:\s+(\d+) kB", Path(f"/proc/{pid}/status").read_text())[0]) * 1024


@contextmanager
def _workers(ours: Rig) -> Iterator[list[int]]:
    """Gives the process ids of a worker for each queue."""
    with ExitStack() as started:
        pids = []
        for queue in QUEUES:
            env = os.environ | ours.cluster.settings.environment()
            worker = started.enter_context(subprocess.Popen([*ORCHESTRATOR, "worker", "-Q", queue], env=env))
            started.callback(worker.kill)
            pids.append(worker.pid)
        with warnings.catch_warnings(action="ignore", category=ClusterWarning):  # They are still starting.
            check(ours.client.submit("relay", np.zeros(1)).result(120).tolist(), [3])
        yield pids


@contextmanager
def _folder() -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder).as_uri()


@contextmanager
def _s3() -> Iterator[str]:
    command, tests = [sys.executable, "-m", "support.s3_server"], Path(__file__).parents[1] / "tests"
    with subprocess.Popen(command, cwd=tests, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        if not (line := server.stdout and server.stdout.readline()):
            raise SystemExit("The S3 server did not start.")
        url, variables = json.loads(line)
        with mock.patch.dict(os.environ, variables):
            yield url
