import base64
import json

import pytest
from support.cluster import wait_until
from support.commands import COMMAND, error_of, http, in_process
from support.process_graphs import arrivals, open_gate

from orchestrator.errors import NodeFailed, RunCancelled

LOGIN = {"Authorization": "Basic " + base64.b64encode(b"admin:sesame").decode()}


def test_flower_shows_tasks_without_user_data_and_a_revoke_cancels_the_run(live, cluster, tmp_path):
    """Flower watches `live`. The worker of `cluster` is on the same Redis, in another namespace."""
    command = [COMMAND, "flower", "--port=0", "--basic-auth=admin:sesame", "--inspect-timeout=500"]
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
    assert http(f"{ready['address']}/api/tasks")[0] == 401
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
    done = in_process("flower", *flags, ORCHESTRATOR_REDIS_URL=f"unix://{tmp_path}/none", **variables)
    assert message in error_of(done)
