"""Writes the stored samples of the current format again.

    PYTHONPATH=tests python tests/integration/durability/write_samples.py

Once a format is released its samples must stay as they are: they stand for what users have stored.
"""

import shutil
import tempfile
import time
from pathlib import Path

from support import redis_dump
from support.cluster import Cluster
from support.redis_server import RedisServer
from support.samples import CENTURY, GRAPHS, populate

from orchestrator import Client, FileStore
from orchestrator.protocol.format import FORMAT

FOLDER = Path(__file__).with_name("samples") / f"v{FORMAT}"
AGE = time.time() - 1_700_000_000
"""Samples are dated back to 2023, so that their leases have run out on any machine's clock."""


def write_files(target):
    with tempfile.TemporaryDirectory() as folder:
        store = FileStore(folder, lease_seconds=600, clock=lambda: time.time() - AGE)
        with Client.local(*GRAPHS, store=store, retention_seconds=CENTURY) as client:
            populate(client)
            shutil.copytree(folder, target)  # While it is open, as a killed process leaves it.


def write_redis(target):
    with (
        RedisServer() as server,
        Cluster("support.samples", server.url, "sample", retention_seconds=CENTURY) as cluster,
    ):
        cluster.add_coordinator(wait=False)
        cluster.add_worker()
        populate(cluster.client())
        for node in cluster.nodes:
            node.kill()
        target.write_text(redis_dump.dump(server.url, "sample:store:*", AGE), encoding="ascii")


if __name__ == "__main__":
    shutil.rmtree(FOLDER, ignore_errors=True)
    write_files(FOLDER / "files")
    write_redis(FOLDER / "redis.jsonl")
