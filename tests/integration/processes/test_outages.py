"""Real processes over each kind of connection, while Redis restarts, fills up or fails over."""

import json
import subprocess
import sys
import time

import pytest
from support.cluster import Cluster, wait_until
from support.commands import APP, error_of, http, in_process
from support.process_graphs import arrivals, open_gate
from support.redis_server import DURABLE, RedisServer

from orchestrator.process.broker import CeleryApp
from orchestrator.store.redis.connection import connect

pytestmark = pytest.mark.filterwarnings("ignore::orchestrator.errors.ClusterWarning")

FULL = "Redis is full, waiting for room"


@pytest.fixture(scope="module")
def fragile():
    """A cluster on a Unix socket with a password, and its Redis."""
    access = "--unixsocket", "redis.sock", "--requirepass", "hunter2"
    with RedisServer(*DURABLE, *access, "--maxmemory-policy", "volatile-lru") as server:
        url = f"unix://:hunter2@{server.folder}/redis.sock?db=2"
        with Cluster(APP, url, "fragile", lease_seconds=4, metrics_port=0) as cluster:
            cluster.add_coordinator(wait=False)
            cluster.add_worker()
            yield cluster, server


def what_flower_would_show(cluster):
    with CeleryApp(cluster.settings) as app:
        inspect = app.control.inspect([cluster.nodes[1].id], timeout=30)
        shown = repr([inspect.conf(), inspect.stats()])
    assert "global_keyprefix" in shown
    return shown


def test_a_worker_tells_flower_no_password(fragile):
    assert "hunter" not in what_flower_would_show(fragile[0])


def test_an_eviction_policy_draws_a_warning_at_the_start(fragile):
    coordinator = fragile[0].nodes[0]
    wait_until(lambda: coordinator.logs("coordinator ready"))
    assert any("volatile-lru" in record["event"] for record in coordinator.logs())


def test_a_full_redis_is_a_clear_error_and_its_runs_carry_on_afterwards(fragile, tmp_path):
    cluster, _ = fragile
    variables = cluster.settings.environment()
    run = cluster.client().submit("all_gated", [str(tmp_path)] * 6)
    wait_until(lambda: len(arrivals(tmp_path)) == 4)
    with connect(cluster.url) as redis:
        redis.config_set("maxmemory", 1)
        try:
            open_gate(tmp_path)
            wait_until(lambda: "out of memory" in cluster.nodes[1].output())
            assert "Raise its maxmemory" in error_of(in_process("submit", "echo", 1, **variables), code=4)
            assert "no run can advance" in in_process("status", **variables).stdout
        finally:
            redis.config_set("maxmemory", 0)
    assert run.result(timeout=60) == [cluster.nodes[1].pid] * 6
    assert len(arrivals(tmp_path)) == 6


def test_a_full_redis_is_logged_briefly_and_unfinished_runs_can_be_removed_from_it(fragile, tmp_path):
    cluster, _ = fragile
    coordinator, worker = cluster.nodes
    client, variables = cluster.client(), cluster.settings.environment()
    cancelled, deleted = (client.submit("gated", str(tmp_path)) for _ in range(2))
    wait_until(lambda: len(arrivals(tmp_path)) == 2)
    with connect(cluster.url) as redis:

        def refusals():
            return redis.info("errorstats").get("errorstat_OOM", {"count": 0})["count"]

        redis.config_set("maxmemory", 1)
        try:
            before, ends = refusals(), len(coordinator.logs("Redis is available again"))
            assert "is cancelled" in in_process("runs", "cancel", cancelled.id, **variables).stdout
            assert "is deleted" in in_process("runs", "delete", "--force", deleted.id, **variables).stdout
            assert deleted.id not in [run.id for run in client.runs()]
            wait_until(lambda: coordinator.logs(FULL) and refusals() > before + 15)
            assert len(coordinator.logs("Redis is available again")) == ends
        finally:
            redis.config_set("maxmemory", 0)
            open_gate(tmp_path)
    wait_until(lambda: len(coordinator.logs("Redis is available again")) > ends)
    assert "Traceback" not in worker.output() + coordinator.output()
    assert cancelled.retry().result(timeout=60) == worker.pid


def test_celerys_tracebacks_about_a_full_redis_become_one_line():
    """An idle worker writes to Redis only by chance, so a process of its own raises the errors."""
    program = """
import logging, redis
from orchestrator.process.log_output import configure_logging
from orchestrator.process.settings import Settings
configure_logging(Settings(log_format="json"))
for error in [redis.OutOfMemoryError("no room")] * 3 + [ValueError("another")]:
    logging.getLogger("celery.worker").error("It failed", exc_info=error)
"""
    logged = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True).stderr
    records = [json.loads(line) for line in logged.splitlines()]
    assert [(each["event"], "exception" in each) for each in records] == [(FULL, False), ("It failed", True)]


def test_a_worker_paces_its_attempts_to_reconnect_to_a_full_redis(fragile):
    cluster, _ = fragile
    worker = cluster.nodes[1]

    def attempts():
        return worker.output().count("Connection to broker lost")

    with connect(cluster.url) as redis:
        redis.config_set("maxmemory", 1)
        try:
            before, began = attempts(), time.monotonic()
            redis.client_kill_filter(_type="normal", skipme=True)
            wait_until(lambda: attempts() >= before + 3)
            assert time.monotonic() - began >= 1
        finally:
            redis.config_set("maxmemory", 0)
    assert "Traceback" not in worker.output()
    assert cluster.client().submit("letters", "ab c").result(timeout=60) == 3


def test_every_process_carries_on_after_redis_restarts(fragile, tmp_path):
    cluster, server = fragile
    client = cluster.client()
    run = client.submit("gated", str(tmp_path))
    wait_until(lambda: arrivals(tmp_path))

    def answers(path):
        return {http(node.monitor + path)[0] for node in cluster.nodes}

    server.kill()
    wait_until(lambda: answers("/readyz") == {503})
    assert answers("/healthz") == {200}
    server.restart()
    open_gate(tmp_path)
    assert run.result(timeout=60) == cluster.nodes[1].pid
    assert client.submit("letters", "ab c").result(timeout=60) == 3
    wait_until(lambda: answers("/readyz") == {200})
    assert set(cluster.members()) == {node.id for node in cluster.nodes}
    assert all(node.logs("Redis is unavailable, retrying") for node in cluster.nodes)
    assert not any("hunter2" in node.output() for node in cluster.nodes)
