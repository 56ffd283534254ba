"""A cluster to measure."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import psutil
import redis

from orchestrator import Client
from orchestrator.cli.local_cluster import LocalCluster
from orchestrator.cli.local_redis import redis_program

SLOTS = 16


@dataclass
class Rig:
    cluster: LocalCluster
    client: Client
    redis: redis.Redis

    def processes(self) -> dict[str, psutil.Process]:
        """One of each role."""
        found = {"Redis": psutil.Process(self.redis.info("server")["process_id"])}
        for child in psutil.Process().children():
            if child.status() != psutil.STATUS_ZOMBIE and "orchestrator" in (command := child.cmdline()):
                role = command[command.index("orchestrator") + 1]
                found[role] = child.children()[0] if role == "coordinator" else child  # Not its supervisor.
        return found

    def stored_bytes(self, run_id: str) -> int:
        """What Redis spends on every key of a run."""
        return sum(self.redis.memory_usage(key, samples=0) for key in self.redis.scan_iter(f"*{run_id}*"))


def cpu_seconds(process: psutil.Process) -> float:
    return sum(process.cpu_times()[:2])


def megabytes(process: psutil.Process) -> float:
    return process.memory_info().rss / 2**20


@contextmanager
def rig(
    workers: int = 1, slots: int = SLOTS, app: str = "benchmarks.graphs", **settings: Any
) -> Iterator[Rig]:
    """A new Redis with an append-only file, a coordinator and workers."""
    if not redis_program():
        raise SystemExit("The benchmarks need redis-server on PATH.")
    for name in [name for name in os.environ if name.startswith("ORCHESTRATOR_")]:
        del os.environ[name]
    settings = {"task_events": False, "log_level": "error", **settings}
    with (
        LocalCluster(app, workers, concurrency=slots, **settings) as cluster,
        redis.Redis.from_url(cluster.url) as connection,
    ):
        yield Rig(cluster, cluster.client(), connection)
