"""A worker frees an attempt's values when it ends.

The garbage collector counts objects, not bytes, so large values in a reference cycle would pile up.
"""

from support.cluster import Cluster, wait_until

GRAPHS = ["plain", "coroutine", "generator", "async_generator"]
SUCCESSES = ["returns", "asks", "retries"]
FAILURES = ["raises", "unencodable", "times out"]


def test_a_worker_without_a_garbage_collector_keeps_no_input_or_state(redis_url):
    with Cluster("support.held_values_app", redis_url, "freed") as cluster:
        cluster.add_coordinator(wait=False)
        cluster.add_worker(slots=24)
        client = cluster.client()
        runs = [
            (client.submit(graph, {"ending": ending}, stream="generator" in graph), ending)
            for graph in GRAPHS
            for ending in SUCCESSES + FAILURES
        ]
        for run, ending in runs:
            wait_until(lambda run=run: run.status() in ("succeeded", "failed"))
            assert run.status() == ("succeeded" if ending in SUCCESSES else "failed")
        # A run can end before its last attempt has returned.
        wait_until(lambda: client.submit("held", None).result(30) == [], 20, "the values to be freed")
