"""Real processes that die, freeze, drain and lose Redis, each at a chosen moment."""

import json
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from subprocess import PIPE, STDOUT, Popen

import pytest
import redis
from chaos.mixed_app import loop
from support import probe
from support.by_hand import ByHand
from support.cluster import Cluster, clean_environment, wait_until
from support.redis_server import DURABLE, RedisServer

from orchestrator import NodeFailed, RunCancelled, Status
from orchestrator.process.broker import Broker, queue_key
from orchestrator.protocol.records import Dispatch
from orchestrator.store.redis import RedisStore

APP = "chaos.crash_app"
LEASE = 1.5

# These runs wait for processes that are not there, on purpose.
pytestmark = pytest.mark.filterwarnings("ignore::orchestrator.errors.ClusterWarning")


@pytest.fixture(autouse=True)
def fresh_probe(tmp_path, monkeypatch):
    monkeypatch.setenv(probe.VARIABLE, str(tmp_path))
    with probe.fresh():
        yield


@pytest.fixture
def cluster(redis_url, namespace):
    with Cluster(APP, redis_url, namespace, lease_seconds=LEASE) as cluster:
        yield cluster


def start(cluster, workers=1, coordinators=1, **options):
    nodes = [cluster.add_coordinator(wait=False) for _ in range(coordinators)]
    nodes += [cluster.add_worker(wait=False, **options) for _ in range(workers)]
    cluster.wait_ready()
    return nodes


def speaker(cluster, attempt):
    """The worker that runs this attempt of the node `speaks`, once it is at its gate."""
    probe.wait("speaks", attempt)
    return next(node for node in cluster.nodes if node.pid == probe.values("speaks")[attempt - 1])


def next_event(run, kind, node, attempt=1):
    with run.events(kinds=[kind], nodes=[node]) as events:
        return next(event for event in events if event.attempt == attempt)


def test_a_killed_and_a_frozen_worker_are_replaced_and_late_writes_are_refused(cluster):
    start(cluster, workers=3)
    run = cluster.client().submit("story", "x", stream=True)
    for attempt, fault in enumerate(["kill", "freeze"], 1):
        worker = speaker(cluster, attempt)
        next_event(run, "chunk", "speaks", attempt)
        getattr(worker, fault)()
        silent_since = time.time()
        assert next_event(run, "node_started", "speaks", attempt + 1).time - silent_since < LEASE + 2

    probe.open_gate("go 2")
    worker.thaw()
    probe.wait("woke 2")
    probe.open_gate("go 3")
    assert run.result(timeout=30) == "xa3!3z"
    said = [event.data for event in run.events(kinds=["chunk"], nodes=["speaks"])]
    assert said == ["xa1", "xa2", "xa3", "!3"]
    retracted = run.events(kinds=["attempt_retracted"], nodes=["speaks"])
    assert [event.attempt for event in retracted] == [1, 2]
    assert (probe.values("a"), probe.values("z")) == (["x"], ["xa3!3"])

    # Its pending BRPOP takes the next message, which then exists nowhere else.
    for node in cluster.nodes[1:]:
        if node is not worker:
            node.kill()
    with redis.from_url(cluster.url) as server:
        while True:
            worker.freeze()
            lost = cluster.client().submit("echo", "x")
            wait_until(cluster.store.backlog)
            time.sleep(0.1)  # For the send, which follows the commit.
            if not server.llen(queue_key(cluster.namespace, "default")):
                break
            worker.thaw()  # It was between two of them.
            lost.result(timeout=30)
    worker.kill()
    cluster.add_worker()
    assert lost.result(timeout=30) == "x!"


def test_a_live_worker_runs_a_node_once_whatever_happens_around_it(namespace):
    with (
        RedisServer(*DURABLE) as server,
        Cluster(APP, server.url, namespace, lease_seconds=2) as cluster,
        ThreadPoolExecutor() as threads,
    ):
        coordinator, *_ = start(cluster, workers=2)
        run = cluster.client().submit("story", "x", stream=True)
        worker = speaker(cluster, 1)
        waiters = [threads.submit(run.result, 60), threads.submit(list, run.stream())]
        try:
            task = next_event(run, "node_started", "speaks").task
            with closing(Broker(cluster.settings)) as broker, redis.from_url(server.url) as admin:
                broker.send([Dispatch(run.id, task, "story", ["speaks"], 2, "default", 0)] * 3)
                wait_until(lambda: not admin.llen(queue_key(namespace, "default")))
                assert not admin.keys("*unacked*")  # So kombu has nothing to restore, and no lock to leave.
                assert admin.client_kill_filter(_type="normal") and admin.client_kill_filter(_type="pubsub")
            assert cluster.client().submit("echo", "x").result(timeout=30) == "x!"

            worker.terminate()
            wait_until(lambda: worker.logs("worker draining"))
            server.kill()  # For longer than a lease: the inbox and the sweeper each give up after 3 s.
            wait_until(lambda: len(coordinator.logs("Redis is unavailable, retrying")) >= 2)
            server.restart()
            assert cluster.client().submit("swept", None).result(timeout=30) == "swept"
        finally:
            probe.open_gate("go 1")
        assert [waiter.result(60) for waiter in waiters] == ["xa1!1z", ["xa1!1z"]]
        assert probe.values("speaks") == [worker.pid] and worker.wait() == 0
        assert not list(run.events(kinds=["attempt_lost"]))


def test_coordinators_may_all_die_within_a_turn_or_between_a_commit_and_its_send(cluster):
    *coordinators, _ = start(cluster, coordinators=2)
    run = cluster.client().submit("routed", "x")
    assert [node.wait() for node in coordinators] == [-9, -9]
    assert run.status() is Status.RUNNING
    cluster.add_coordinator()
    assert run.result(timeout=30) == "xab"
    assert probe.calls() == ["a", "send", "send", "b", "condition", "condition"]


def test_a_node_that_kills_its_worker_is_given_up_and_its_neighbour_finishes(cluster):
    _, worker = start(cluster)
    client = cluster.client()
    poisoned, bystander = client.submit("poisoned", None), client.submit("bystander", None)
    for _ in range(2):
        assert worker.wait() == 9
        worker = cluster.add_worker(wait=False)
    assert bystander.result(timeout=60) == 3
    with pytest.raises(NodeFailed, match="Its process died 5 times") as caught:
        poisoned.result(timeout=60)
    assert (caught.value.node, caught.value.type, len(probe.values("poison"))) == ("work", "WorkerLost", 5)
    assert client.submit("echo", "x").result(timeout=30) == "x!" and worker.alive


def test_the_prefork_pool_kills_a_node_that_will_not_stop(cluster):
    start(cluster, slots=1, pool="prefork")
    client = cluster.client()
    with pytest.raises(NodeFailed, match="TimeoutError"):
        client.submit("stuck_briefly", None).result(timeout=30)
    run = client.submit("stuck", None)
    probe.wait("deaf", 2)
    waiting = client.submit("echo", "x")
    with redis.from_url(cluster.url) as server:  # A busy worker holds no message back.
        wait_until(lambda: server.llen(queue_key(cluster.namespace, "default")))
    with pytest.raises(RunCancelled):
        run.cancel().result()
    assert waiting.result(timeout=30) == "x!"
    for pid in probe.values("deaf"):
        with pytest.raises(ProcessLookupError):
            os.kill(pid, 0)


def test_an_old_release_leaves_what_it_does_not_know_to_a_new_one(cluster):
    old = {"OLD_RELEASE": "1"}
    new_coordinator, old_worker = cluster.add_coordinator(wait=False), cluster.add_worker(env=old)
    client = cluster.client()
    added, changed = client.submit("added", ["x"]), client.submit("changed", "x")
    for run in (added, changed):
        wait_until(lambda run=run: any("handed_back" in task.spec for task in cluster.store.tasks(run.id)))
    new_worker = cluster.add_worker()
    assert added.result(timeout=30) == ["x!"] and speaker(cluster, 1) is new_worker

    cluster.add_coordinator(env=old)
    new_coordinator.freeze()
    waiting, version = client.submit("added", ["y"]), cluster.store.run(changed.id).version
    probe.open_gate("go 1")
    wait_until(lambda: cluster.store.run(changed.id).version > version)
    assert client.submit("echo", "x").result(timeout=30) == "x!"
    assert (changed.status(), waiting.status()) == (Status.RUNNING, Status.PENDING)

    new_coordinator.thaw()
    assert (changed.result(timeout=30), waiting.result(timeout=30)) == ("xa1!1z", ["y!"])
    started = list(changed.events(kinds=["node_started"]))
    assert [event.attempt for event in started] == [1, 1, 1] and started[0].worker == old_worker.id


def test_a_task_that_runs_alone_waits_for_redis_and_is_not_taken_for_a_crash():
    command = [sys.executable, "-m", "orchestrator.workers.supervision"]
    with RedisServer(*DURABLE) as server, closing(RedisStore(server.url)) as store:
        hand = ByHand(loop, 1, store=store)
        order = json.dumps(["elsewhere", [["loop", hand.claim("top")]]])
        server.kill()
        env = clean_environment(ORCHESTRATOR_APP="chaos.mixed_app", ORCHESTRATOR_REDIS_URL=server.url)
        with Popen(command, env=env, stdin=PIPE, stdout=PIPE, stderr=STDOUT, text=True) as child:
            child.stdin.write(order)
            child.stdin.close()
            said = child.stdout.readline()
            server.restart()
        assert "waiting for the store" in said
        hand.advance()
        assert set(hand.sent) == {"a", "b"}
