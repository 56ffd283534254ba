"""In-process runs under gevent, and workers on each of Celery's pools."""

import subprocess
import sys

import pytest
from support.cluster import Cluster, clean_environment


@pytest.mark.parametrize("patched", ["early", "late"])
def test_async_nodes_run_under_gevent(patched):
    command = [sys.executable, "-m", "support.gevent_program", patched]
    done = subprocess.run(command, env=clean_environment(), capture_output=True, text=True, timeout=100)
    expected = ["['A!', 'B!', 'C!']", "True", "['D', '!'] E!", "F!", "G!", "TimeoutError"]
    assert done.stdout.splitlines() == expected, done.stderr
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr


def test_every_attempt_starts_clean_on_every_pool(redis_url, namespace):
    with Cluster("support.tenant_app", redis_url, namespace) as cluster:
        cluster.add_coordinator(wait=False)
        pools = ["threads", "prefork", "solo", "gevent"]
        for pool in pools:
            celery = [sys.executable, "-m", "celery", "-A", "orchestrator.workers", "worker"]
            # The gevent pool looks for work only every two seconds while it is full.
            cluster.start(pool, [*celery, "-P", pool, "-c", "8" if pool == "gevent" else "1", "-Q", pool])
        cluster.wait_until(lambda: len(cluster.members()) == 1 + len(pools))
        client = cluster.client()
        for pool in pools:
            found = [client.submit(pool, []).result(60) for _ in range(2)]
            assert (pool, found) == (pool, [["nobody"] * 4] * 2)
