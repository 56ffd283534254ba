"""Schedules, sleeps, signals and tenants, while real processes come and go."""

import io
import os
import signal
import subprocess
import sys
import tarfile
import time
from contextlib import closing
from pathlib import Path

import pytest
from support.asking import waiting
from support.cluster import Cluster, wait_until
from support.probe import PATIENCE
from support.redis_dump import contents
from support.redis_server import DURABLE, RedisServer
from support.wait_promise import audit_ticks

from orchestrator import Schedule, Status
from orchestrator.ai import RedisFiles
from orchestrator.protocol.attributes import tag
from orchestrator.store.redis.connection import connect

APP, EVERY = "support.waiting_app", 0.25
FIRST_RELEASE = "5bd1f20"


@pytest.fixture
def cluster(redis_url, namespace):
    with Cluster(APP, redis_url, namespace, lease_seconds=1) as cluster:
        yield cluster


def ticks(cluster, name):
    return cluster.store.runs(tags=[tag("label", "schedule", name)], limit=10_000)


def assert_it_ticks_and_has_missed_none(cluster, name):
    now = time.time()
    wait_until(lambda: any(run.attributes.tick > now for run in ticks(cluster, name)))
    runs = ticks(cluster, name)
    audit_ticks(runs, min(run.attributes.tick for run in runs), EVERY, overlaps=True, skips=False)


FAILS_AT_ITS_START = """
from pathlib import Path

from support.waiting_app import often, ticking

from orchestrator import StoreUnavailable
from orchestrator.engine.schedules import Ticker

calls, declare = Path(__file__).with_name("calls"), Ticker.declare

def failing_once(self, *, starting=False):
    with calls.open("a") as file:
        file.write(f"{starting} ")
    if calls.read_text() == "True ":
        raise StoreUnavailable("Cannot use Redis.")
    declare(self, starting=starting)

Ticker.declare = failing_once
"""


def test_a_start_that_an_outage_cuts_short_is_made_again_and_only_once(cluster, tmp_path):
    (app := tmp_path / "failing_app.py").write_text(FAILS_AT_ITS_START)
    node = cluster.add_coordinator(app=app)
    wait_until(lambda: node.logs("coordinator ready") or node.logs("main process replaced"))
    assert node.logs("coordinator ready")
    assert_it_ticks_and_has_missed_none(cluster, "one")
    for pid in node.children():
        os.kill(pid, signal.SIGKILL)
    wait_until(lambda: node.logs("main process replaced"))
    assert (tmp_path / "calls").read_text().count("True") == 2 and len(node.logs("coordinator ready")) == 1


def test_a_declared_schedule_ticks_while_any_coordinator_of_its_own_app_lives(cluster):
    first, second = (cluster.add_coordinator(wait=False) for _ in range(2))
    cluster.add_coordinator(env={"APP": "two"})
    client = cluster.client()
    assert_it_ticks_and_has_missed_none(cluster, "one")
    first.kill()
    for name in ("one", "two"):
        assert_it_ticks_and_has_missed_none(cluster, name)

    second.kill()
    wait_until(lambda: client.schedule("one").summary().status == "undeclared")
    assert_it_ticks_and_has_missed_none(cluster, "two")
    count = len(ticks(cluster, "one"))
    for _ in range(2):
        assert_it_ticks_and_has_missed_none(cluster, "two")
    assert len(ticks(cluster, "one")) == count

    cluster.add_coordinator()
    assert_it_ticks_and_has_missed_none(cluster, "one")


def test_a_coordinator_whose_schedule_is_wrong_says_so_and_exits(cluster, tmp_path):
    app = tmp_path / "app.py"
    app.write_text(f"from {APP} import *\nsecond = Schedule('one', ticking, every=9)\n")
    node = cluster.add_coordinator(app=app, wait=False)
    assert node.wait(PATIENCE) == 1
    assert node.output() == "error: Two schedules are named 'one'. Rename one of them.\n"


def test_a_sleep_a_delay_and_a_kept_signal_outlive_every_process_and_redis():
    with (
        RedisServer(*DURABLE) as server,
        Cluster(APP, server.url, "restarts", lease_seconds=1) as cluster,
    ):
        nodes = [cluster.add_coordinator(wait=False), cluster.add_worker()]
        client = cluster.client()
        long, receiving = client.submit("waiting", 86400), client.submit("waiting", 0)
        before = waiting(long), waiting(receiving)
        short = client.submit("waiting", 2).signal("news", "kept", id="1")
        delayed = client.submit("waiting", 0, delay=2).signal("news", "early")
        [sleep] = waiting(short)
        for node in nodes:
            node.kill()
        assert (short.status(), delayed.status()) == (Status.RUNNING, Status.PENDING)
        server.restart()

        cluster.add_coordinator(wait=False)
        cluster.add_worker()
        assert (waiting(long), waiting(receiving)) == before
        short.signal("news", "repeated", id="1")
        receiving.signal("news", "late")
        assert [run.result(PATIENCE) for run in (short, delayed, receiving)] == ["kept", "early", "late"]
        assert short.summary().updated >= sleep.until
        assert len(list(short.events(kinds="signal_sent"))) == 1
        assert_it_ticks_and_has_missed_none(cluster, "one")


def test_an_agents_tool_can_wait_and_erase_leaves_nothing_of_a_tenant_in_redis(cluster):
    cluster.add_coordinator(wait=False)
    cluster.add_worker()
    client, tenants = cluster.client(), ["gone", "kept"]
    for tenant in tenants:
        options = {"tenant": tenant, "labels": {"for": tenant}, "then": "ticking-one"}
        turn = client.submit("clerk", f"{tenant} secret", thread="chat", **options)
        wait_until(lambda turn=turn: [wait.kind for wait in turn.summary().waiting] == ["signal"])
        turn.signal("paid", 5).result(PATIENCE)
        assert "pen: 5" in str(turn.state())
        unfinished = client.submit("clerk", f"{tenant} secret", run_id="open", **options)
        waiting(unfinished.signal("unread", tenant))
        client.submit("clerk", f"{tenant} secret", thread="later", delay=86400, **options)
        client.put_schedule(
            Schedule("own", "ticking-one", every=EVERY, input=tenant, thread="t", tenant=tenant)
        )
    wait_until(lambda: client.runs(tenant="gone", labels={"schedule": "own"}))

    def keys_that_hold(tenant):
        with connect(cluster.url, cluster.namespace) as server:
            found = contents(server, f"{cluster.namespace}:*")
        return {key: value for key, value in found.items() if tenant in str(value)}

    with closing(RedisFiles(cluster.url, namespace=cluster.namespace)) as files:

        def notes(tenant):
            trees = files.of_thread("clerk", "chat", tenant=tenant), files.of_run(f"{tenant}~open")
            return [tree.read(path).decode() for tree in trees for path in tree.walk("")]

        assert [notes(tenant) for tenant in tenants] == [[f"{tenant} secret"] * 2 for tenant in tenants]
        client.erase(tenant="gone")
        assert [notes(tenant) for tenant in tenants] == [[], ["kept secret"] * 2]
    for schedule in client.schedules():
        client.schedule(schedule.name, tenant=schedule.tenant).pause()
    wait_until(lambda: all(run.status.finished for run in client.runs(graph="ticking-one", limit=None)))
    for node in cluster.nodes:  # So that no key changes while it is read.
        node.kill()
    assert keys_that_hold("kept") and not keys_that_hold("gone")


OLD_APP = """
from orchestrator import Chain

def wrong(_):
    return "wrong"

waiting = Chain(object, object).append(wrong, key="wait").compile("waiting")
ticking = Chain(object, object).append(wrong, key="tick").compile("ticking-one")
"""


@pytest.fixture
def first_release(tmp_path):
    """A folder with the first release's package, and an app of it."""
    command = ["git", "archive", FIRST_RELEASE, "orchestrator", "workers"]
    archive = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True)
    if archive.returncode:
        pytest.skip(f"This clone lacks commit {FIRST_RELEASE}.")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(tmp_path, filter="data")
    (tmp_path / "workers").rename(tmp_path / "orchestrator/workers")  # As installing it would.
    (tmp_path / "old_app.py").write_text(OLD_APP)
    return tmp_path


def test_a_coordinator_of_the_first_release_harms_no_schedule_tenant_or_waiting_run(cluster, first_release):
    command = [sys.executable, "-P", "-m", "orchestrator", "coordinator", "-A", "old_app"]
    old = cluster.start("old", command, {"PYTHONPATH": first_release})
    new = cluster.add_coordinator(wait=False)
    cluster.add_worker()
    wait_until(lambda: "coordinator ready" in old.output() or not old.alive)
    client = cluster.client()
    runs = [
        client.submit("waiting", 1, tenant=tenant, thread="t", then="ticking-one") for tenant in (None, "a")
    ]
    runs += [client.submit("waiting", 0, tenant="a", thread="t", delay=1)]
    for run in runs:
        waiting(run.signal("news", run.id))
    new.kill()
    runs += [client.submit("waiting", 0, tenant="b", thread="t", then="ticking-one")]
    # The old coordinator is alone with the timers that fall due.
    wait_until(lambda: new.id not in cluster.members())

    cluster.add_coordinator()
    runs[-1].signal("news", runs[-1].id)
    assert [run.result(PATIENCE) for run in runs] == [run.id for run in runs]
    assert [len(client.runs(parent=run.id)) for run in runs] == [1, 1, 0, 1]
    assert [len(client.thread("waiting", "t", tenant=each).runs()) for each in (None, "a", "b")] == [1, 2, 1]
    assert_it_ticks_and_has_missed_none(cluster, "one")
    assert old.alive


def test_a_worker_of_the_first_release_drops_todays_messages_and_harms_no_run(cluster, first_release):
    command = [sys.executable, "-P", "-m", "orchestrator", "worker", "-A", "old_app"]
    old = cluster.start("old", command, {"PYTHONPATH": first_release})
    coordinator = cluster.add_coordinator()
    wait_until(lambda: old.logs("worker ready") or not old.alive)
    run = cluster.client().submit("waiting", 0).signal("news", "right")
    wait_until(lambda: coordinator.logs("sending lost messages again"))
    # Before it stops, since Celery warns of a message that comes just then.
    assert {record["level"] for record in old.logs()} == {"info"}
    old.terminate()
    assert old.wait() == 0
    cluster.add_worker()
    assert run.result(PATIENCE) == "right"
