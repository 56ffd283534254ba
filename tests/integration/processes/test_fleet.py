"""Coordinators and workers as they join and leave."""

import signal

import pytest
import redis
from support.cluster import Cluster, wait_until
from support.commands import APP, SCRIPTS, http
from support.process_graphs import arrivals, open_gate
from support.redis_setups import behind_tls

from orchestrator.process.broker import queue_key

# Several of these tests wait on a run while its queue has no worker, on purpose.
pytestmark = pytest.mark.filterwarnings("ignore::orchestrator.errors.ClusterWarning")


def test_a_worker_joins_a_run_and_another_drains_without_losing_a_task(cluster, tmp_path):
    cluster.add_coordinator(wait=False)
    first = cluster.add_worker(slots=2)
    cluster.client().submit("resourceful", str(tmp_path)).result(timeout=60)
    run = cluster.client().submit("all_gated", [str(tmp_path)] * 9)
    wait_until(lambda: len(arrivals(tmp_path)) == 2)
    second = cluster.add_worker(slots=3)
    wait_until(lambda: len(arrivals(tmp_path)) == 5)
    assert cluster.store.backlog()["default"] == 4

    first.terminate()
    wait_until(lambda: not cluster.members()[first.id].queues)
    assert [http(first.monitor + path)[0] for path in ("/healthz", "/readyz", "/")] == [200, 503, 404]
    assert not (tmp_path / "closed").exists()
    open_gate(tmp_path)
    assert sorted(run.result(timeout=60)) == sorted([first.pid] * 2 + [second.pid] * 7)
    assert len(arrivals(tmp_path)) == 9
    assert first.wait() == 0
    assert first.id not in cluster.members()
    assert (tmp_path / "closed").exists()


def test_a_draining_worker_hides_no_message(cluster, tmp_path):
    coordinator = cluster.add_coordinator(wait=False)
    worker = cluster.add_worker(slots=2)
    client = cluster.client()
    client.submit("gated", str(tmp_path))
    wait_until(lambda: arrivals(tmp_path))
    worker.terminate()
    wait_until(lambda: worker.logs("worker draining"))
    client.submit("echo", 1)
    with redis.from_url(cluster.url) as server:
        wait_until(lambda: server.llen(queue_key(cluster.namespace, "default")) == 1)
    assert not coordinator.logs("sending lost messages again")

    # The first Ctrl-C drains too, so it takes two to give up on the node.
    def interrupted():
        worker.process.send_signal(signal.SIGINT)
        return not worker.alive

    wait_until(interrupted)
    assert worker.wait() == 130


def test_a_prefork_worker_over_tls_outlives_a_crash_and_closes_its_resources(tmp_path):
    with behind_tls(tmp_path) as url, Cluster(APP, url, "tls", lease_seconds=1) as cluster:
        coordinator = cluster.add_coordinator(wait=False)
        worker = cluster.add_worker(slots=1, pool="prefork")
        client = cluster.client()
        assert client.submit("crashing", str(tmp_path)).result(timeout=60) == "survived"
        client.submit("resourceful", str(tmp_path)).result(timeout=60)
        assert not (tmp_path / "closed").exists()
        worker.terminate()
        coordinator.terminate()
        assert (worker.wait(), coordinator.wait()) == (0, 0)
        assert (tmp_path / "closed").exists()
        assert cluster.members() == {}
        assert len(worker.logs()) == len(worker.output().splitlines())


def test_a_deleted_queue_is_sent_again_and_a_backlog_is_not(cluster, tmp_path):
    coordinator = cluster.add_coordinator(wait=False)
    cluster.add_worker(slots=1)
    client = cluster.client()
    waiting = client.submit("all_gated", [str(tmp_path)] * 3)
    wait_until(lambda: arrivals(tmp_path))
    lost = client.submit("elsewhere", "found")
    with redis.from_url(cluster.url) as server:
        wait_until(lambda: server.delete(queue_key(cluster.namespace, "gpu")))
    resent = wait_until(lambda: coordinator.logs("sending lost messages again"))
    assert [(record["queue"], record["tasks"]) for record in resent] == [("gpu", 1)]

    open_gate(tmp_path)
    cluster.add_worker(queues="gpu")
    assert lost.result(timeout=60) == "found"
    assert len(waiting.result(timeout=60)) == 3


def test_slow_conditions_hold_up_no_other_run(live, tmp_path):
    client = live.client()
    slow = [client.submit("branching", str(tmp_path)) for _ in range(3)]
    wait_until(lambda: len(arrivals(tmp_path)) >= 3)
    assert client.submit("letters", "ab c").result(timeout=30) == 3
    open_gate(tmp_path)
    assert [run.result(timeout=60) for run in slow] == [str(tmp_path)] * 3


def test_celerys_own_command_starts_a_worker(cluster, tmp_path):
    celery = [str(SCRIPTS / "celery"), "-A", "orchestrator.workers", "worker"]
    cluster.add_coordinator(wait=False)
    plain = cluster.start("plain", celery)
    forking = cluster.start(
        "forking", [*celery, "-Q", "gpu,default", "-P", "prefork", "-c", "1", "-n", "big@box"]
    )
    [ready] = wait_until(lambda: plain.logs("worker ready"))
    wait_until(lambda: forking.logs("worker ready"))
    cluster.wait_ready()
    members = cluster.members()
    assert ready["worker"].startswith(f"worker-{plain.pid}-")
    assert (list(members[ready["worker"]].queues), members[ready["worker"]].slots) == (["default"], 16)
    assert (list(members["big@box"].queues), members["big@box"].slots) == (["gpu", "default"], 1)

    client = cluster.client()
    assert client.submit("elsewhere", 1).result(timeout=60) == 1
    run = client.submit("all_gated", [str(tmp_path)] * 17)
    wait_until(lambda: len(arrivals(tmp_path)) == 17)
    open_gate(tmp_path)
    pids = run.result(timeout=60)
    assert pids.count(plain.pid) == 16
    assert forking.pid not in pids
