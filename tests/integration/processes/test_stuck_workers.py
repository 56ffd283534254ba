"""Workers that users' code holds up, and workers whose slots or queues change."""

import json
import os
import signal
import subprocess

import pytest
from support.cluster import Cluster, wait_until
from support.commands import APP, SCRIPTS, http, in_process
from support.process_graphs import arrivals, open_gate

from orchestrator.errors import NodeFailed
from orchestrator.process.broker import CeleryApp
from orchestrator.workers.subprocesses import MOST_SUBPROCESSES

pytestmark = pytest.mark.filterwarnings("ignore::orchestrator.errors.ClusterWarning")


@pytest.fixture
def cluster(redis_url, namespace):
    with Cluster(APP, redis_url, namespace, lease_seconds=1, metrics_port=0) as cluster:
        cluster.add_coordinator(wait=False)
        yield cluster


def status(cluster):
    done = in_process("status", "--json", **cluster.settings.environment())
    return done.returncode, json.loads(done.stdout)


def probes(worker):
    return [http(worker.monitor + path)[0] for path in ("/healthz", "/readyz")]


def time_out(cluster, graph, folder):
    with pytest.raises(NodeFailed, match="TimeoutError"):
        cluster.client().submit(graph, str(folder)).result(timeout=60)


def test_a_blocked_event_loop_is_named_and_its_other_tasks_run_elsewhere(cluster, tmp_path_factory):
    blocked, waiting = tmp_path_factory.mktemp("blocked"), tmp_path_factory.mktemp("waiting")
    worker, client = cluster.add_worker(slots=8), cluster.client()
    runs = [client.submit("awaiting", str(waiting))]
    wait_until(lambda: arrivals(waiting))
    time_out(cluster, "blocking_too_long", blocked)
    runs.append(client.submit("awaiting", str(waiting)))

    wait_until(lambda: not cluster.members()[worker.id].slots)
    name = "the node 'work' of the graph 'blocking_too_long'"
    code, shown = status(cluster)
    assert code == 1 and any(worker.id in text and name in text for text in shown["problems"])
    assert probes(worker) == [503, 503] and name in http(worker.monitor + "/healthz")[1]
    assert "orchestrator_stuck_slots 8.0" in http(worker.monitor + "/metrics")[1]
    [record] = worker.logs("event loop is blocked, taking no tasks")
    assert (record["graph"], record["node"]) == ("blocking_too_long", "work")
    assert any("process_graphs.py" in line and line.endswith("in gate") for line in record["at"])

    runs += [client.submit("awaiting", str(waiting)) for _ in range(3)]
    open_gate(waiting)
    healthy = cluster.add_worker()
    assert {run.result(timeout=60) for run in runs} == {healthy.pid}
    worker.terminate()
    assert worker.wait() == 0 and worker.id not in cluster.members()


@pytest.mark.parametrize("graph", ["blocking", "blocking_in_a_callback"])
def test_a_node_that_blocks_the_loop_for_a_while_finishes_and_the_worker_recovers(cluster, tmp_path, graph):
    worker, client = cluster.add_worker(), cluster.client()
    run = client.submit(graph, str(tmp_path))
    wait_until(lambda: probes(worker) == [503, 503])
    assert f"of the graph {graph!r}" in http(worker.monitor + "/healthz")[1]
    open_gate(tmp_path)
    assert run.result(timeout=60) == worker.pid and len(arrivals(tmp_path)) == 1
    assert client.submit("awaiting", str(tmp_path)).result(timeout=60) == worker.pid
    wait_until(lambda: status(cluster)[0] == 0 and cluster.members()[worker.id].slots == 4)
    assert probes(worker) == [200, 200]


def test_a_timeout_stands_still_while_another_node_keeps_the_loop(redis_url, namespace, tmp_path_factory):
    """The lease is so long that the worker never gives the loop up."""
    with Cluster(APP, redis_url, namespace, lease_seconds=120) as cluster:
        cluster.add_coordinator(wait=False)
        worker, client = cluster.add_worker(slots=8), cluster.client()
        blocked, waiting, later, never = (tmp_path_factory.mktemp("gate") for _ in range(4))
        blocker = client.submit("blocking_in_a_while", [str(waiting), str(blocked)])
        runs = [client.submit("hurried", str(waiting))]
        wait_until(lambda: arrivals(blocked))
        runs.append(client.submit("hurried", str(waiting)))
        hopeless = client.submit("hurried", str(never))
        time_out(cluster, "hanging_longer", blocked)  # A sync node, whose timeout is the longer one.
        open_gate(waiting)
        open_gate(blocked)
        assert [run.result(timeout=60) for run in (blocker, *runs)] == [worker.pid] * 3
        with pytest.raises(NodeFailed, match="no result within 1 s"):
            hopeless.result(timeout=60)

        hog = client.submit("holding_the_gil", str(later))
        run = client.submit("hurried", str(later))
        with pytest.raises(NodeFailed, match="no result within 1 s"):
            hog.result(timeout=60)
        assert run.result(timeout=60) == worker.pid


def test_slots_of_dead_attempts_are_shown_and_a_drain_waits_only_for_live_ones(cluster, tmp_path_factory):
    never, later = tmp_path_factory.mktemp("never"), tmp_path_factory.mktemp("later")
    full = cluster.add_worker(slots=1)
    time_out(cluster, "hanging", never)
    wait_until(lambda: not cluster.members()[full.id].slots)
    partly = cluster.add_worker(slots=3)
    time_out(cluster, "hanging", never)
    wait_until(lambda: cluster.members()[partly.id].slots == 2)

    name = "the node 'work' of the graph 'hanging'"
    code, shown = status(cluster)
    [problem] = shown["problems"]
    assert code == 1 and full.id in problem and name in problem
    assert any(partly.id in text and name in text for text in shown["warnings"])
    assert (probes(full), probes(partly)) == ([503, 503], [200, 200])
    [record] = full.logs("stopped node has not returned, and holds its slot")
    assert (record["graph"], record["node"]) == ("hanging", "work")

    time_out(cluster, "leaving_a_thread", never)
    run = cluster.client().submit("gated", str(later))
    wait_until(lambda: arrivals(later))
    full.terminate()
    partly.terminate()
    assert full.wait() == 0
    wait_until(lambda: partly.logs("worker draining"))
    open_gate(later)
    assert run.result(timeout=60) == partly.pid
    assert partly.wait() == 0 and partly.logs("exiting without waiting for threads")


def test_a_solo_worker_has_one_slot_and_ends_though_its_node_will_not(cluster, tmp_path):
    celery = [str(SCRIPTS / "celery"), "-A", "orchestrator.workers", "worker"]
    worker = cluster.start("solo@box", [*celery, "-P", "solo", "-n", "solo@box"])
    assert wait_until(lambda: cluster.members().get(worker.id)).slots == 1
    cluster.wait_ready()
    time_out(cluster, "hanging", tmp_path)
    worker.terminate()
    assert worker.wait() == 0 and worker.id not in cluster.members()


def test_the_fleet_follows_flowers_controls(cluster, tmp_path):
    worker, client = cluster.add_worker(slots=1), cluster.client()

    def listed():
        member = cluster.members()[worker.id]
        return list(member.queues), member.slots

    with CeleryApp(cluster.settings) as app:
        to = {"destination": [worker.id], "reply": True, "timeout": 30}
        assert "ok" in app.control.pool_grow(2, **to)[0][worker.id]
        wait_until(lambda: listed() == (["default"], 3))
        run = client.submit("all_gated", [str(tmp_path)] * 4)
        wait_until(lambda: len(arrivals(tmp_path)) == 3)
        assert "error" in app.control.pool_shrink(3, **to)[0][worker.id]
        app.control.pool_shrink(1, **to)
        app.control.add_consumer("gpu", **to)
        app.control.cancel_consumer("default", **to)
        wait_until(lambda: listed() == (["gpu"], 2))
        open_gate(tmp_path)
        assert client.submit("elsewhere", 1).result(timeout=60) == 1
        code, shown = status(cluster)
        assert code == 1 and "No worker serves the queue default" in shown["problems"][0]
        app.control.add_consumer("default", **to)
        assert len(run.result(timeout=60)) == 4


def test_the_tasks_of_two_dead_workers_share_a_few_subprocesses(cluster, tmp_path):
    count = 3 * MOST_SUBPROCESSES
    worker = cluster.add_worker(slots=count)
    run = cluster.client().submit("all_awaiting", [str(tmp_path)] * count)
    for _ in range(2):
        wait_until(lambda pid=worker.pid: arrivals(tmp_path).count(pid) == count)
        worker.kill()
        wait_until(lambda: cluster.store.backlog().get("default") == count)
        worker = cluster.add_worker(slots=count)
    wait_until(lambda: len(arrivals(tmp_path)) >= 2 * count + MOST_SUBPROCESSES)
    listing = subprocess.check_output(["ps", "-A", "-o", "pid=,ppid="], text=True)
    children = [int(pid) for pid, parent in map(str.split, listing.splitlines()) if int(parent) == worker.pid]
    assert len(children) == MOST_SUBPROCESSES

    # The tasks that a subprocess takes down with it run again.
    wait_until(lambda: children[0] in arrivals(tmp_path))
    os.kill(children[0], signal.SIGKILL)
    open_gate(tmp_path)
    pids = run.result(timeout=100)
    assert not {worker.pid, children[0]} & set(pids) and len(set(pids)) < count
