"""Writes the stored samples of the current format again, and pins the keys of its records.

    PYTHONPATH=tests python tests/integration/durability/write_samples.py

It needs `redis-server`, and the extras `langgraph` and `pydantic-ai`.
Once a format is released its samples must stay as they are: they stand for what users have stored.
"""

import json
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

from compatibility.record_keys import KINDS, defaults_of
from support import feature_samples, framework_samples, redis_dump, samples, stored_samples
from support.cluster import TESTS, Cluster
from support.receiver import receiving
from support.redis_server import RedisServer
from support.stored_samples import BLOB_URL, NAMESPACE, SAMPLES, WEBHOOK, WRITING, WRITTEN

from orchestrator import Client, FileStore
from orchestrator.protocol.format import FORMAT
from orchestrator.store.file import state

APPS = {"features": feature_samples, "frameworks": framework_samples}
AGE = int(time.time()) - WRITTEN
PATHS = {sys.prefix: "/venv", sys.base_prefix: "/python", str(TESTS.parent): "/source"}
"""What tracebacks have in place of this machine's folders."""


def write_files(target, app, populate, settings):
    with tempfile.TemporaryDirectory() as folder:
        store = FileStore(folder, lease_seconds=600, clock=lambda: time.time() - AGE)
        with Client.local(*app.GRAPHS, store=store, **settings) as client:
            populate(client)
            with store._state:  # Nothing is written meanwhile.
                shutil.copytree(folder, target / "files")  # While it is open, as a killed process leaves it.


def write_redis(target, app, populate, settings):
    with (
        RedisServer() as server,
        Cluster(app.__name__, server.url, NAMESPACE, env={WRITING: "1"}, **settings) as cluster,
    ):
        cluster.add_coordinator(wait=False)
        cluster.add_worker(slots=8)
        populate(cluster.client())
        for node in cluster.nodes:
            node.kill()
        dump = redis_dump.dump(server.url, f"{NAMESPACE}:store:*", AGE)
        (target / "redis.jsonl").write_text(dump, encoding="ascii")


def write_sample(sample, app, write):
    (blobs := sample / "blobs").mkdir(parents=True)
    with receiving() as receiver:
        webhook = f"{receiver.prefix}/{','.join(['500'] * 9)}"
        write(
            sample,
            app,
            lambda client: app.populate(client, webhook),
            stored_samples.settings(blobs, receiver),
        )
    for heartbeats in list(blobs.glob("*/*.heartbeats")):  # They would seem to be a running store's.
        shutil.rmtree(heartbeats)
    addresses = {webhook: WEBHOOK, receiver.prefix: WEBHOOK, blobs.as_uri(): BLOB_URL}
    stored_samples.replace_texts(sample, addresses | {f"{old}/": f"{new}/" for old, new in PATHS.items()})
    with (
        tempfile.TemporaryDirectory() as folder,
        stored_samples.copy_of(sample, Path(folder)) as copy,
        copy.at_rest() as client,
    ):
        seen = json.dumps(stored_samples.outline(client), indent=0, sort_keys=True)
    (sample / "seen.json").write_text(seen + "\n")


def write_all(folder):
    folder.mkdir()
    for store, write in [("files", write_files), ("redis", write_redis)]:
        write(folder, samples, samples.populate, {"retention_seconds": samples.CENTURY})
        for name, app in APPS.items():
            write_sample(folder / name / store, app, write)
    pins = (f"{json.dumps(name)}: {json.dumps(defaults_of(kind))}" for name, kind in sorted(KINDS.items()))
    (folder / "record_keys.json").write_text("{\n" + ",\n".join(pins) + "\n}\n")
    for file in filter(Path.is_file, folder.rglob("*")):
        for path in (*PATHS, str(folder)):
            assert f"{path}/".encode() not in file.read_bytes(), f"{file} has the path {path}"


if __name__ == "__main__":
    os.environ[WRITING] = "1"
    state.SLACK = 2000  # Journals are rewritten sooner, which keeps them small.
    with tempfile.TemporaryDirectory() as scratch:
        write_all(written := Path(scratch, "samples"))
        shutil.rmtree(target := SAMPLES / f"v{FORMAT}", ignore_errors=True)
        shutil.copytree(written, target)
    print(f"Wrote {target}")
