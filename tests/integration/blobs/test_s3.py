"""Blobs in a real S3-compatible server. `make test-s3` runs these, and `make test` leaves them out."""

import json
import signal
from contextlib import contextmanager

import numpy as np
import pytest
from support import blob_app as app
from support import probe
from support.asking import paused
from support.cluster import Cluster, wait_until
from support.commands import in_process
from support.probe import PATIENCE
from support.redis_proxy import Proxy
from support.s3_server import BUCKET, ENVIRONMENT, S3Server, blob_url

from orchestrator import Client, Status, StoreUnavailable, UnreadableRecord
from orchestrator.store.blobs.backends import open_backend

ARRAY = np.arange(6000, dtype=np.float32)


@pytest.fixture(scope="module")
def server():
    with pytest.MonkeyPatch.context() as patch:
        for name, value in ENVIRONMENT.items():
            patch.setenv(name, value)
        with S3Server() as server:
            yield server


@contextmanager
def started(server, redis_url, namespace):
    """A cluster with no process yet. `keys` lists its blobs."""
    settings = {"blob_threshold": app.THRESHOLD, "blob_grace_seconds": 1, "lease_seconds": 2}
    with Cluster("support.blob_app", redis_url, namespace, **settings) as cluster:
        cluster.keys = lambda tenant="": [
            key
            for key in server.keys(f"some/prefix/{namespace}/")
            if tenant in key.split("/")[-2] and ".heartbeats/" not in key
        ]
        yield cluster


def told(port):
    return {"ORCHESTRATOR_BLOB_URL": blob_url(port)}


@pytest.fixture(scope="module")
def cluster(server, redis_url, probe_folder):
    with started(server, redis_url, "s3") as cluster:
        cluster.add_worker(8, wait=False)
        cluster.add_coordinator(env=told(server.port))
        yield cluster


@pytest.fixture
def submit(cluster, namespace):
    client = cluster.client()
    return lambda graph, input, **options: client.submit(graph, input, tenant=namespace, **options)


def status(cluster):
    done = in_process("status", "--json", "--redis-url", cluster.url, "--namespace", cluster.namespace)
    return json.loads(done.stdout)


def test_values_go_to_the_bucket_and_come_back(server, cluster, submit, namespace):
    array = np.random.default_rng(1).random((3, 2**19))  # It takes several reads.
    result = submit(app.doubled, array).result(PATIENCE)
    assert (result == array * 2).all() and result.flags.writeable
    stored = [server.s3.get_object(Bucket=BUCKET, Key=key)["Body"].read() for key in cluster.keys(namespace)]
    assert sorted(stored) == sorted([array.tobytes(), result.tobytes()])
    value = {"bytes": bytes(range(256)) * 40, "text": "é" * 9999}
    assert submit(app.echo, value).result(PATIENCE) == value
    assert submit(app.shards, [1, 2, 3]).result(PATIENCE) == 30000
    assert submit(app.judged, {"weights": ARRAY}).result(PATIENCE).passes == 1
    assert list(submit(app.streamed, 2, stream=True).stream()) == ["X" * 5000, "X" * 10000]
    shown = status(cluster)
    assert (shown["blobs"]["url"], shown["problems"]) == (blob_url(server.port), [])


def test_the_coordinator_collects_only_what_nothing_needs(cluster, submit, namespace):
    kept = submit(app.doubled, ARRAY)
    kept.result(PATIENCE)
    needed = cluster.keys(namespace)
    run = submit(app.doubled, ARRAY)
    run.result(PATIENCE)
    assert (len(needed), len(cluster.keys(namespace))) == (2, 4)
    run.delete()
    wait_until(lambda: cluster.keys(namespace) == needed)
    assert (kept.result() == ARRAY * 2).all()


def test_erase_removes_one_tenants_blobs_at_once(cluster, namespace):
    client = cluster.client()
    runs = [client.submit(app.cached, ARRAY, tenant=f"{namespace}{end}") for end in ("a", "a-b")]
    for run in runs:
        run.result(PATIENCE)
    client.erase(tenant=f"{namespace}a")
    assert len(cluster.keys(namespace)) == len(cluster.keys(f"{namespace}a-b-")) == 2
    assert (runs[1].result() == ARRAY + 1).all()


def test_a_listing_goes_past_its_first_page(server):
    backend, paths = open_backend(blob_url(server.port, "a b+é"), "many"), [f"f/{n:04}" for n in range(1001)]
    for path in paths:
        backend.write(path, memoryview(b"x"))
    assert list(backend.paths()) == list(backend.paths("f")) == paths


@pytest.mark.parametrize("problem", ["missing", "damaged"])
def test_a_lost_blob_fails_its_run_by_name(server, cluster, submit, namespace, problem):
    probe.open_gate("go")
    paused(run := submit(app.waits, 1))
    [key] = cluster.keys(namespace)
    data = server.s3.get_object(Bucket=BUCKET, Key=key)["Body"].read()
    if problem == "missing":
        server.s3.delete_object(Bucket=BUCKET, Key=key)
    else:
        server.s3.put_object(Bucket=BUCKET, Key=key, Body=data[:-1] + b"!")
    with pytest.raises(UnreadableRecord, match=f"{key.rpartition('/')[2]} in s3://.* is {problem}"):
        run.resume().result(PATIENCE)
    server.s3.put_object(Bucket=BUCKET, Key=key, Body=data)
    assert run.retry().result(PATIENCE).sum() == 10000


@pytest.mark.parametrize(
    ("bucket", "secret", "cause"), [("absent", None, "NoSuchBucket"), (BUCKET, "wrong-secret", "Signature")]
)
def test_a_wrong_bucket_or_login_is_refused_at_the_start(server, monkeypatch, bucket, secret, cause):
    if secret:
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", secret)
    with pytest.raises(StoreUnavailable, match=f"s3://{bucket} cannot be used.*{cause}") as refusal:
        Client.local(app.echo, blob_url=blob_url(server.port, bucket=bucket))
    assert "-secret" not in str(refusal.value)


def test_a_worker_that_is_killed_during_an_upload_leaves_nothing(server, redis_url, namespace):
    with started(server, redis_url, namespace) as cluster, Proxy(server.port, rate=200_000) as slow:
        doomed = cluster.add_worker(env=told(slow.port), wait=False)
        cluster.add_coordinator(env=told(server.port))
        run = cluster.client().submit(app.filled, 10**7)
        wait_until(lambda: slow.requests > 5)
        doomed.kill()
        assert run.status() is Status.RUNNING
        cluster.add_worker()
        assert run.result(PATIENCE).sum() == 10**7 and probe.calls() == ["fill"] * 2
        assert len(cluster.keys()) == 1
        run.delete()
        wait_until(lambda: not cluster.keys() and not cluster.store.entries("blobs"))


def test_a_coordinator_keeps_its_lease_and_its_new_blobs_through_slow_transfers(server, redis_url, namespace):
    with started(server, redis_url, namespace) as cluster, Proxy(server.port, rate=200_000) as slow:
        cluster.add_worker(env=told(server.port), wait=False)
        for _ in range(2):  # The second would take over if the lease ran out.
            cluster.add_coordinator(env=told(slow.port) | {"NOTE_BLOB_READS": "1"})
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("ORCHESTRATOR_BLOB_URL", blob_url(server.port))
            result = cluster.client().submit(app.cut, {}).result(60)
        assert result.pieces == [letter.encode() * 200_000 for letter in "abcdef"]
        assert probe.calls() == ["the planner read a blob"] * 2


def test_status_does_not_wait_long_for_a_silent_server(server, cluster, monkeypatch):
    monkeypatch.setattr("orchestrator.client.fleet.BLOB_CHECK_SECONDS", 0.3)
    server.process.send_signal(signal.SIGSTOP)
    try:
        assert "no answer within 0.3 s" in status(cluster)["problems"][0]
    finally:
        server.process.send_signal(signal.SIGCONT)


def test_in_an_outage_only_the_runs_that_need_a_blob_wait(server, cluster, submit):
    judged = submit(app.judged, {"weights": ARRAY})
    judged.result(PATIENCE)
    paused(writing := submit(app.waits, 1))
    writing.resume()
    probe.wait("arrived")
    server.kill()
    try:
        probe.open_gate("go")
        branching = judged.fork(0)
        with pytest.raises(StoreUnavailable, match="s3://blobs cannot be used"):
            submit(app.doubled, ARRAY)
        assert submit(app.echo, "small").result(PATIENCE) == "small"
        assert writing.status() is branching.status() is Status.RUNNING
        assert "cannot reach the blob store" in status(cluster)["problems"][0]
    finally:
        server.start()
    assert writing.result(60).sum() == 10000 and branching.result(60).passes == 1
    assert probe.calls().count("arrived") == 1
