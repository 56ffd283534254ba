"""Finished runs expire. Paused runs and threads stay, and cost an idle coordinator nothing."""

import itertools
import re
import time
from contextlib import suppress
from pathlib import Path

import pytest
import redis
from support.asking import paused
from support.cluster import Cluster, wait_until
from support.redis_server import RedisServer
from support.samples import GRAPHS, Ledger, chat, dag, pregel

from orchestrator import Client, FileStore, MemoryStore, Status, UnknownRun


@pytest.fixture(scope="module")
def cluster():
    with (
        RedisServer() as server,
        Cluster("support.samples", server.url, "rest", retention_seconds=0.3, lease_seconds=1) as cluster,
    ):
        cluster.add_coordinator(wait=False)
        cluster.add_worker()
        yield cluster


@pytest.fixture
def raw(cluster):
    with redis.Redis.from_url(cluster.url) as client:
        yield client


def expire_all_but_a_paused_run(client):
    """Gives that run. The thread "t" has had one turn."""
    waiting, dropped = client.submit(dag, "a"), client.submit(pregel, "ask")
    paused(waiting), paused(dropped)
    client.submit(pregel, "a b", stream=True)
    client.submit(pregel.name, {"not": "text"})
    client.submit(chat, Ledger(lines=["a"]), thread="t")
    with suppress(UnknownRun):  # It may expire before the reply is read.
        dropped.cancel()
    wait_until(lambda: [run.id for run in client.runs()] == [waiting.id])
    with pytest.raises(UnknownRun, match="expired"):
        dropped.status()
    return waiting


def finish(client, waiting):
    thread = client.thread(chat, "t")
    assert thread.runs() == [] and thread.state().lines == ["a", "A"]
    client.submit(chat, Ledger(lines=["b"]), thread="t")
    with suppress(UnknownRun):
        waiting.resume()
    wait_until(lambda: client.runs() == [])
    assert thread.state().lines == list("aAbB")
    thread.delete()


def test_finished_runs_leave_no_key_and_nothing_else_expires(cluster, raw):
    client, before = cluster.client(), set(raw.keys())
    waiting = expire_all_but_a_paused_run(client)
    assert {raw.ttl(key) for key in raw.keys("rest:store:*") if b":bell:" not in key} == {-1}
    assert not raw.exists("rest:store:expiry")
    finish(client, waiting)
    assert set(raw.keys("rest:store:*")) - before == set()


def test_finished_runs_leave_no_file(tmp_path):
    with Client.local(*GRAPHS, store=FileStore(tmp_path), retention_seconds=0.05) as client:
        finish(client, expire_all_but_a_paused_run(client))
    assert [file.name for file in tmp_path.glob("*.journal")] == ["fleet.journal"]


def test_a_finished_run_is_kept_for_seven_days():
    days = 0
    store = MemoryStore(clock=lambda: time.time() + days * 24 * 3600)
    with Client.local(pregel, store=store) as client:
        client.submit(pregel, "a").result(timeout=30)
        paused(client.submit(pregel, "ask"))
        kept = []
        for days in (6.99, 7.01, 1000):  # noqa: B007
            store.sweep()
            kept.append([run.status for run in client.runs()])
    assert kept == [[Status.PAUSED, Status.SUCCEEDED], [Status.PAUSED], [Status.PAUSED]]


def idle_cost(cluster, raw):
    """Redis's commands and bytes over two sweeps, and the coordinator's megabytes."""
    before = raw.info("stats")
    time.sleep(cluster.settings.lease_seconds)
    after = raw.info("stats")
    main = cluster.nodes[0].children()[0]
    kilobytes = re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{main}/status").read_text())[1]
    traffic = (after[name] - before[name] for name in ("total_commands_processed", "total_net_output_bytes"))
    return *traffic, int(kilobytes) / 1024


def test_paused_runs_cost_an_idle_coordinator_nothing(cluster, raw):
    def pause(count):
        for _ in range(count):
            paused(client.submit(pregel, "ask" + " " * 200_000, run_id=f"{next(ids):064}"))

    ids = itertools.count()
    with cluster.client() as client:
        pause(5)
        few = idle_cost(cluster, raw)
        pause(75)
        many = idle_cost(cluster, raw)
        for question in client.interrupts():
            with suppress(UnknownRun):
                client.run(question.run_id).cancel()
        wait_until(lambda: client.runs() == [])
    print(few, many)
    # Each bound is about half of what one command, one id or one input for each run would add.
    commands, sent, megabytes = (late - early for early, late in zip(few, many, strict=True))
    assert commands < 40 and sent < 2400 and megabytes < 7
