"""What a worker with many slots spends on its tasks, in threads and in round trips."""

import time
from itertools import islice

import pytest
import redis
from support.cluster import Cluster, wait_until
from support.redis_proxy import Proxy
from support.redis_server import RedisServer

APP = "support.crowd_app"
CROWD = 500


@pytest.fixture
def server():
    with RedisServer() as server, redis.Redis.from_url(server.url) as server.admin:
        yield server


@pytest.mark.parametrize("graph", ["coroutines", "generators", "decorated"])
def test_async_nodes_that_wait_and_end_together_hold_no_threads(crowd, graph):
    run = crowd.client().submit(graph, [CROWD] * CROWD)
    results = run.result(timeout=100)
    assert len(results) == CROWD
    assert {attempt for attempt, _ in results} == {1}
    assert max(threads for _, threads in results) <= 64


@pytest.fixture(scope="module")
def crowd(redis_url):
    with Cluster(APP, redis_url, "crowd", window=CROWD) as cluster:
        cluster.add_coordinator(wait=False)
        cluster.add_worker(slots=CROWD)
        yield cluster


def test_calls_that_hang_in_to_thread_keep_no_other_from_running(crowd):
    """Each call returns only once all have begun, and asyncio's own executor has at most 32 threads."""
    assert sorted(crowd.client().submit("threaded", [40] * 40).result(timeout=100)) == list(range(40))


def test_a_worker_whose_loop_is_overloaded_leaves_most_messages_in_the_queue(crowd):
    client = crowd.client()
    hog = client.submit("hogging", [100] * 100)
    with hog.events(kinds=["progress"]) as turns:
        next(turn for turn in turns if turn.data == 1)
        # The worker measures the lag when it asks for messages, which may have been before the lag began.
        for _ in range(2):
            client.submit("plain", [0]).result(timeout=60)
            with hog.events(kinds=["progress"]) as later:
                now = time.time()
                list(islice((turn for turn in later if turn.time > now), 2))
    run = client.submit("plain", list(range(200)))
    with run.events(kinds=["node_finished"]) as finished:
        assert len(list(islice(finished, 3))) == 3
    assert crowd.store.backlog()["default"] > 100
    hog.cancel()
    assert run.result(timeout=60) == list(range(200))


def test_a_distant_worker_takes_a_map_in_few_round_trips(server):
    with (
        Proxy(server.admin.info("server")["tcp_port"], delay=0.02) as link,
        Cluster(APP, server.url, "far", window=200, lease_seconds=60) as cluster,
    ):
        cluster.add_coordinator(wait=False)
        cluster.add_worker(slots=200, env={"ORCHESTRATOR_REDIS_URL": link.url})
        client = cluster.client()
        client.submit("plain", [0]).result(timeout=60)
        before = link.requests
        assert client.submit("plain", list(range(200))).result(timeout=60) == list(range(200))
        assert link.requests - before < 100  # One by one, its pops, claims and reports would be 600.


def test_a_worker_takes_no_more_messages_than_it_has_slots_even_without_blmpop(server):
    if "blmpop" in server.admin.command():
        server.admin.execute_command("ACL SETUSER default -blmpop")
    with Cluster(APP, server.url, "old") as cluster:
        cluster.add_coordinator(wait=False)
        worker = cluster.add_worker(slots=8)
        run = cluster.client().submit("coroutines", [9] * 20)
        wait_until(lambda: cluster.store.backlog().get("default") == 12)
        assert server.admin.llen("old:celery:default") == 12
        run.cancel()
        assert cluster.client().submit("plain", list(range(20))).result(timeout=60) == list(range(20))
        assert not [record for record in worker.logs() if record["level"] != "info"]


def test_celerys_task_signals_surround_a_sync_node_on_its_own_thread(redis_url, namespace):
    with Cluster(APP, redis_url, namespace, env={"LISTEN": "1"}) as cluster:
        cluster.add_coordinator(wait=False)
        cluster.add_worker()
        assert cluster.client().submit("signalled", [0, 0]).result(timeout=60) == ["orchestrator.task"] * 2
