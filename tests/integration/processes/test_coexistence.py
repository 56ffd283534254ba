"""A project that has its own Celery app on the same Redis, in its own `workers` package."""

import pytest
import redis
from support.cluster import Cluster, wait_until
from support.commands import SCRIPTS
from support.redis_server import RedisServer

WORKERS = """
import os
from celery import Celery, shared_task

app = Celery("shop")
app.conf.task_default_queue = "default"

@shared_task
def whose():
    return os.environ["WHO"]
"""

FLOWS = """
import os
from celery import current_app
from support.process_graphs import single
from workers import whose

def call_own_task(_):
    return [current_app.main, os.environ["WHO"], whose.delay().get(timeout=60)]

graph = single("both", call_own_task)
"""


@pytest.mark.parametrize("pool", ["threads", "prefork"])
def test_neither_side_takes_the_others_tasks(tmp_path, pool):
    (tmp_path / "workers").mkdir()
    (tmp_path / "workers" / "__init__.py").write_text(WORKERS)
    (tmp_path / "flows.py").write_text(FLOWS + "import workers; workers.app.set_default()")
    with RedisServer() as server, redis.from_url(server.url) as keys:
        env = {"CELERY_BROKER_URL": server.url, "CELERY_RESULT_BACKEND": server.url, "WHO": "ours"}
        with Cluster("flows", server.url, "orchestrator", env=env, cwd=tmp_path) as cluster:
            cluster.add_coordinator(wait=False)
            worker = cluster.add_worker(slots=2, pool=pool)
            assert all(key.startswith(b"orchestrator:") for key in keys.scan_iter())
            wait_until(keys.pubsub_numpat)
            assert all(b"orchestrator:" in name for name in keys.pubsub_channels())

            runs = [cluster.client().submit("both", None) for _ in range(3)]
            wait_until(lambda: keys.llen("default") == 2)
            command = [str(SCRIPTS / "celery"), "-A", "workers", "worker", "-P", "solo", "--without-mingle"]
            theirs = cluster.start("theirs", command, {"WHO": "theirs"})
            assert [run.result(timeout=60) for run in runs] == [["shop", "ours", "theirs"]] * 3
            assert "unregistered" not in worker.output() + theirs.output()
