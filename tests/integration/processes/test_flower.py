import base64
import json
import socket

import pytest
import redis
from support import process_graphs
from support.cluster import Cluster, wait_until
from support.commands import APP, COMMAND, error_of, http, in_process
from support.process_graphs import arrivals, open_gate
from support.redis_server import RedisServer

from orchestrator.cli.local_cluster import LocalCluster
from orchestrator.errors import NodeFailed, RunCancelled

LOGIN = {"Authorization": "Basic " + base64.b64encode(b"admin:sesame").decode()}


def test_flower_shows_tasks_without_user_data_and_a_revoke_cancels_the_run(live, cluster, tmp_path):
    """Flower watches `live`. The worker of `cluster` is on the same Redis, in another namespace."""
    command = [COMMAND, "flower", "--port", "0", "--basic-auth", "admin:sesame", "--inspect-timeout=500"]
    flower = cluster.start("flower", command, {"ORCHESTRATOR_NAMESPACE": live.namespace})
    cluster.add_worker()
    [ready] = wait_until(lambda: flower.logs("flower ready"))
    assert ready["address"].startswith("http://127.0.0.1:")

    def api(path, data=None):
        status, text = http(f"{ready['address']}/api/{path}", data, LOGIN)
        assert status == 200
        return json.loads(text)

    workers = {worker.id for worker in live.nodes[1:]}
    wait_until(lambda: set(api("workers?status=true")) >= workers)
    wait_until(lambda: set(api("workers?refresh=true")) >= workers)

    def task(name, state):
        def found():
            return [each for each in api("tasks").values() if (each["name"], each["state"]) == (name, state)]

        return wait_until(found, what=f"{name} to be {state}")[0]

    client = live.client()
    run = client.submit("letters", "private words")
    assert run.result(timeout=60) == 12
    assert task("letters.split", "SUCCESS")["args"].startswith(f"run {run.id}, step ")
    assert task("letters.length", "SUCCESS")["worker"] in workers

    with pytest.raises(NodeFailed, match="private"):
        client.submit("failing", "private").result(timeout=60)
    failure = task("failing.work", "FAILURE")
    assert "ValueError" in failure["exception"]
    assert "in refuse" in failure["traceback"]
    assert "private" not in json.dumps(api("tasks"))

    run = client.submit("gated", str(tmp_path))
    wait_until(lambda: arrivals(tmp_path))
    api(f"task/revoke/{task('gated.work', 'STARTED')['uuid']}?terminate=true", b"")
    with pytest.raises(RunCancelled):
        run.result(timeout=60)
    open_gate(tmp_path)
    task("gated.work", "REVOKED")
    assert len(arrivals(tmp_path)) == 1

    assert set(api("workers")) == set(api("workers?status=true")) == workers
    for path in ("api/tasks", "metrics"):
        assert [http(f"{ready['address']}/{path}", None, given)[0] for given in ({}, LOGIN)] == [401, 200]
    flower.terminate()
    assert flower.wait() == 0


def start_flower(cluster, *flags):
    flower = cluster.start("flower", [COMMAND, "flower", "--port=0", "--inspect-timeout=500", *flags])
    [ready] = wait_until(lambda: flower.logs("flower ready"))
    return ready["address"]


def test_only_the_buttons_of_a_local_clusters_own_pages_work_without_a_login(cluster):
    def answers(address, path="/api/tasks", **headers):
        return http(address + path, None, headers)

    plain = start_flower(cluster)
    status, text = answers(plain, Origin=plain)
    assert status == 401 and "FLOWER_BASIC_AUTH" in text

    with LocalCluster(
        process_graphs.__file__, 1, redis_url=cluster.url, namespace=cluster.namespace
    ) as local:
        address = local.start_flower()
        port = int(address.rpartition(":")[2])
        wait_until(lambda: listens(port))
        assert http(f"{address}/api/task/revoke/none.1?terminate=true", b"", {"Origin": address})[0] == 200
        assert answers(address, Referer=f"{address}/tasks")[0] == 200
        assert answers(address)[0] == answers(address, Origin="http://shop.example")[0] == 401
        assert answers(address, Origin=f"http://shop.example:{port}", Host=f"shop.example:{port}")[0] == 401


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_flower_counts_a_queue_in_any_database_and_leaves_task_events_off(tmp_path):
    with (
        RedisServer("--unixsocket", str(tmp_path / "r")),
        Cluster(APP, f"unix://{tmp_path}/r?db=3", "shop", task_events=False) as cluster,
    ):
        cluster.add_coordinator()
        address = start_flower(cluster, "--basic-auth=admin:sesame")

        def api(path):
            return json.loads(http(f"{address}/api/{path}", None, LOGIN)[1])

        runs = [cluster.client().submit("letters", "a") for _ in range(2)]
        wait_until(lambda: api("queues/length")["active_queues"] == [{"name": "default", "messages": 2}])

        with redis.from_url(f"unix://{tmp_path}/r", protocol=2) as server, server.pubsub() as control:
            control.psubscribe("*pidbox")
            address = start_flower(cluster, "--basic-auth=admin:sesame")
            worker = cluster.add_worker()
            assert [run.result(timeout=60) for run in runs] == [1, 1]
            wait_until(lambda: worker.id in api("workers?refresh=true"))
            sent = [each["data"] for each in iter(control.get_message, None) if each["pattern"]]
        commands = {json.loads(base64.b64decode(json.loads(each)["body"]))["method"] for each in sent}
        assert "stats" in commands and "enable_events" not in commands
        assert api("tasks") == {}


@pytest.mark.parametrize(
    ("flags", "variables", "message"),
    [
        (["--address=0.0.0.0"], {}, "needs a login"),
        ([], {"FLOWER_ADDRESS": ""}, "on every address it needs a login"),
        (["--basic-ath=admin:sesame"], {}, "Flower has no flag --basic-ath."),
        (["--port=0", "admin:sesame"], {}, "A value has no flag before it."),
        (["--port", "many"], {}, "options are wrong"),
    ],
)
def test_flower_refuses_options_that_are_wrong_or_unsafe(tmp_path, flags, variables, message):
    # With no Redis there, a Flower that let the options pass would still never listen.
    done = in_process("flower", *flags, ORCHESTRATOR_REDIS_URL=f"unix://{tmp_path}/none", **variables)
    assert message in error_of(done)
