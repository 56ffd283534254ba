import base64
import json
import urllib.error
import urllib.request

import pytest
from support.cluster import Cluster, wait_until
from support.commands import APP, COMMAND, error_of, orchestrator
from support.process_graphs import arrivals, open_gate

from orchestrator.errors import NodeFailed, RunCancelled

DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
LOGIN = {"Authorization": "Basic " + base64.b64encode(b"admin:sesame").decode()}


def test_flower_shows_tasks_without_user_data_and_a_revoke_cancels_the_run(cluster, tmp_path):
    flower = cluster.start("flower", [COMMAND, "flower", "--port=0", "--basic-auth=admin:sesame"])
    with Cluster(APP, cluster.url, cluster.namespace + "-other") as other:
        other.add_worker(wait=False)
        cluster.add_coordinator(wait=False)
        workers = [cluster.add_worker(wait=False), cluster.add_worker()]
        other.wait_ready()
        [ready] = wait_until(lambda: flower.logs("flower ready"))
        assert ready["address"].startswith("http://127.0.0.1:")

        def api(path, data=None, headers=LOGIN):
            with DIRECT.open(
                urllib.request.Request(f"{ready['address']}/api/{path}", data, headers)
            ) as reply:
                return json.load(reply)

        wait_until(lambda: set(api("workers?status=true")) >= {worker.id for worker in workers})
        assert set(api("workers?refresh=true")) == {worker.id for worker in workers}

    def task(name, state):
        def found():
            return [each for each in api("tasks").values() if (each["name"], each["state"]) == (name, state)]

        return wait_until(found, what=f"{name} to be {state}")[0]

    client = cluster.client()
    run = client.submit("letters", "private words")
    assert run.result(timeout=60) == 12
    assert task("letters.split", "SUCCESS")["args"].startswith(f"run {run.id}, step ")
    assert task("letters.length", "SUCCESS")["worker"] in {worker.id for worker in workers}

    with pytest.raises(NodeFailed, match="private"):
        client.submit("failing", "private").result(timeout=60)
    failure = task("failing.work", "FAILURE")
    assert "ValueError" in failure["exception"]
    assert "in refuse" in failure["traceback"]
    assert "private" not in json.dumps(api("tasks"))

    run = client.submit("gated", str(tmp_path))
    api(f"task/revoke/{task('gated.work', 'STARTED')['uuid']}?terminate=true", b"")
    with pytest.raises(RunCancelled):
        run.result(timeout=60)
    open_gate(tmp_path)
    task("gated.work", "REVOKED")
    assert len(arrivals(tmp_path)) == 1

    with pytest.raises(urllib.error.HTTPError, match="401") as refusal:
        api("tasks", headers={})
    refusal.value.close()
    flower.terminate()
    assert flower.wait() == 0


@pytest.mark.parametrize(
    ("flags", "variables", "message"),
    [
        (["--address=0.0.0.0"], {}, "needs a login"),
        ([], {"FLOWER_ADDRESS": ""}, "on every address it needs a login"),
        (["--basic-ath=admin:sesame"], {}, "Flower has no flag --basic-ath."),
        (["--port", "0"], {}, "--port=5555"),
    ],
)
def test_flower_refuses_options_that_are_wrong_or_unsafe(tmp_path, flags, variables, message):
    # With no Redis there, a Flower that let the options pass would still never listen.
    done = orchestrator("flower", *flags, ORCHESTRATOR_REDIS_URL=f"unix://{tmp_path}/none", **variables)
    assert message in error_of(done)
