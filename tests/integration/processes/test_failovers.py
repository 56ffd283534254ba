"""Real processes under load, while Sentinel or a cluster moves the primary."""

import json
import signal
from contextlib import closing, contextmanager
from itertools import count

import pytest
from support.cluster import Cluster, wait_until
from support.commands import COMMAND, http
from support.failover_app import APP, Load
from support.redis_acl import documented_user
from support.redis_proxy import Proxy
from support.redis_server import RedisServer
from support.redis_setups import PASSWORD, RedisCluster, Sentinels, command
from support.redis_store import opened, run_to_the_end

from orchestrator.ai import RedisFiles
from orchestrator.errors import StoreUnavailable
from orchestrator.process.broker import CeleryApp
from orchestrator.protocol.records import Submission
from orchestrator.store.redis import RedisStore, transport

pytestmark = pytest.mark.filterwarnings("ignore::orchestrator.errors.ClusterWarning")

NAMESPACE = "fleet"


@contextmanager
def fleet(url, folder, **settings):
    with Cluster(
        APP, url, NAMESPACE, env={"CALLS": folder / "calls"}, lease_seconds=3, **settings
    ) as cluster:
        cluster.add_coordinator(wait=False)
        cluster.add_worker()
        yield cluster
        assert all(node.alive and "hunter" not in node.output() for node in cluster.nodes)


@contextmanager
def losing_nothing(cluster, folder):
    """Gives a load. Afterwards runs still finish, the worker answers Celery, and the files are whole."""
    with closing(RedisFiles(cluster.url, namespace=NAMESPACE)) as backend:
        files = backend.of_run("files")
        files.write("notes", b"before")
        with Load(cluster.client(), folder.name) as load:
            yield load
            load.goes_on()
        load.check(cluster.client(), folder / "calls")
        files.update("notes", lambda content: content + b" and after")
        assert files.read("notes") == b"before and after"
    with CeleryApp(cluster.settings) as app:
        worker = cluster.nodes[1].id
        inspect = app.control.inspect([worker], timeout=2)
        assert "hunter" not in repr([wait_until(inspect.conf), wait_until(inspect.stats)])


def test_a_planned_sentinel_failover_loses_nothing_even_without_min_replicas(tmp_path):
    with (
        Sentinels(down_after=30) as setup,
        fleet(setup.url, tmp_path) as cluster,
        losing_nothing(cluster, tmp_path) as load,
    ):
        old = setup.promote()
        load.goes_on()
        assert command(old, "ROLE")[0] == "master"
        # Only the sentinel and this test are left on the old primary, which would still take writes.
        others = [line for line in command(old, "CLIENT", "LIST").splitlines() if "name=sentinel" not in line]
        assert len(others) == 1


def test_with_min_replicas_a_dead_primary_loses_nothing(tmp_path):
    with (
        Sentinels() as setup,
        fleet(setup.url, tmp_path, min_replicas=1) as cluster,
        losing_nothing(cluster, tmp_path),
    ):
        # The replica falls behind for good, so without min-replicas it would lack finished runs.
        [replica], primary = setup.replicas, setup.primary
        command(replica, "CONFIG", "SET", "masterauth", "wrong")
        command(primary, "CLIENT", "KILL", "TYPE", "replica")
        wait_until(lambda: "up-to-date replicas" in cluster.nodes[0].output())
        setup.kill_primary()
        assert setup.primary is replica
        # On a busy machine Sentinel may fail over once more, and this server must then be able to follow.
        command(replica, "CONFIG", "SET", "masterauth", PASSWORD)
        setup.bring_back(primary)


def test_work_leaves_a_primary_that_has_gone_silent(tmp_path):
    with Sentinels() as setup, fleet(setup.url, tmp_path) as cluster:
        client, old = cluster.client(), setup.primary
        assert client.submit("thrice", 0).result(timeout=60) == 3
        old.process.send_signal(signal.SIGSTOP)
        setup.wait_for_successor(old)
        assert client.submit("thrice", 1).result(timeout=20) == 4


def test_work_resumes_after_every_connection_is_dropped_in_silence(tmp_path):
    with (
        RedisServer() as server,
        Proxy(server.port) as proxy,
        fleet(proxy.url, tmp_path) as cluster,
        losing_nothing(cluster, tmp_path),
    ):
        proxy.silence()
        assert cluster.client().submit("thrice", 1).result(timeout=20) == 4


@pytest.fixture(scope="module")
def shards():
    with RedisCluster(NAMESPACE) as setup:
        yield setup


def test_a_cluster_is_followed_through_failovers_and_a_move_of_the_slot(shards, tmp_path):
    for node in shards.nodes:
        command(node, *documented_user(NAMESPACE, PASSWORD, clustered=True))
    with fleet(shards.url.replace("//", "//orchestrator"), tmp_path, min_replicas=1) as cluster:
        flower = cluster.start(
            "flower", [COMMAND, "flower", "--port=0"], {"FLOWER_UNAUTHENTICATED_API": "true"}
        )
        [ready] = wait_until(lambda: flower.logs("flower ready"))
        with losing_nothing(cluster, tmp_path) as load:
            for strike in (shards.fail_over, shards.migrate, shards.crash):
                before = shards.primary
                strike()
                assert shards.primary is not before
                load.goes_on()

        def shown(path):
            return json.loads(http(ready["address"] + path)[1])

        wait_until(lambda: cluster.nodes[1].id in shown("/api/workers?refresh=1"))
        assert shown("/api/queues/length") == {"active_queues": [{"name": "default", "messages": 0}]}
        # Flower misses the events that are sent while it reconnects.
        client, numbers = cluster.client(), count()
        wait_until(
            lambda: (
                client.submit("thrice", 0, run_id=f"late-{next(numbers)}").result(timeout=60)
                and any(task.startswith("late-") for task in shown("/api/tasks"))
            )
        )
    # Celery's keys, the store's and the files' are all in the namespace's slot.
    assert {key.split(":")[0] for key in command(shards.primary, "KEYS", "*")} == {"{fleet}"}
    assert [command(node, "ACL", "LOG") for node in shards.nodes] == [[]] * 6


def test_no_script_runs_while_a_namespace_is_on_two_nodes(shards, monkeypatch):
    with opened(shards.url, namespace=NAMESPACE) as (store, _):
        store.submit(Submission("early", "g", "digest", "input"))

        def halfway():
            with monkeypatch.context() as patches, pytest.raises(StoreUnavailable, match="is being moved"):
                patches.setattr(transport, "RETRY_SECONDS", 0.05)
                store.submit(Submission("refused", "g", "digest", "input"))

        shards.migrate(halfway)
        assert (store.run("early").id, store.run("refused")) == ("early", None)
        assert command(shards.primary, "KEYS", "*refused*") == []


def test_processes_start_while_the_first_node_of_their_url_is_down(shards, tmp_path):
    with RedisServer() as gone:
        url = shards.url.replace("@", f"@127.0.0.1:{gone.port},")
    with fleet(url, tmp_path) as cluster:
        assert cluster.client().submit("thrice", 0).result(timeout=60) == 3


def test_several_servers_that_are_no_cluster_are_refused(monkeypatch):
    monkeypatch.setattr(transport, "RETRY_SECONDS", 0.05)
    with (
        RedisServer() as one,
        RedisServer() as other,
        pytest.raises(StoreUnavailable, match="not in cluster mode, so the URL may name only one host"),
        closing(RedisStore(f"redis://127.0.0.1:{one.port},127.0.0.1:{other.port}")) as store,
    ):
        store.graphs()


def test_namespaces_spread_over_the_primaries(shards):
    names = [f"team-{number}" for number in range(8)]
    for name in names:
        with opened(shards.url, namespace=name) as (store, _):
            run_to_the_end(store)
    primaries = [node for node in shards.nodes if command(node, "ROLE")[0] == "master"]
    held = [{key.split(":")[0] for key in command(node, "KEYS", "{team-*")} for node in primaries]
    assert sum(map(bool, held)) >= 2
    assert sorted(name for each in held for name in each) == [f"{{{name}}}" for name in names]
