import re
import socket
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families
from support.cluster import Cluster, wait_until
from support.commands import APP, COMMAND, http

from orchestrator.errors import NodeFailed, OrchestratorError
from orchestrator.process.monitoring import endpoints
from orchestrator.process.settings import Settings

ROOT = Path(__file__).parents[3]


def scrape(cluster):
    return [http(f"{node.monitor}/metrics")[1] for node in cluster.nodes if node.monitor]


def samples(cluster):
    families = [family for text in scrape(cluster) for family in text_string_to_metric_families(text)]
    return [each for family in families for each in family.samples]


def total(cluster, name, **labels):
    found = [each for each in samples(cluster) if each.name == f"orchestrator_{name}"]
    return sum(each.value for each in found if labels.items() <= each.labels.items())


def test_metrics_count_what_happened_and_name_no_run(live, tmp_path):
    client = live.client()
    run = client.submit("flaky", 2, thread="private")
    assert run.result(timeout=60) == 3
    with pytest.raises(NodeFailed):
        client.submit("flaky", 3).result(timeout=60)
    stranded = client.submit("elsewhere", 1)

    wait_until(lambda: total(live, "queue_depth", queue="gpu") == 1)
    wait_until(lambda: total(live, "node_seconds_count", graph="flaky", node="work") == 6)
    assert total(live, "node_seconds_sum", graph="flaky") >= 6 * 0.02
    assert total(live, "queue_wait_seconds_count", queue="default") >= 6
    assert total(live, "step_seconds_count", graph="flaky") == 1
    assert total(live, "step_seconds_sum", graph="flaky") >= 3 * 0.02
    assert [total(live, "attempts_total", graph="flaky", outcome=o) for o in ("failed", "done")] == [5, 1]
    assert total(live, "retries_total", graph="flaky") == 4
    assert [total(live, "runs_finished_total", graph="flaky", status=s) for s in ("failed", "succeeded")] == [
        1,
        1,
    ]
    assert total(live, "runs", status="failed") == len(client.runs(status="failed"))
    assert [total(live, "queue_slots", queue=queue) for queue in ("default", "gpu")] == [6, 0]
    assert total(live, "processes", role="worker") == 2
    stranded.cancel()

    with Cluster(APP, live.url, live.namespace, metrics_port=0) as front:
        server = front.start("server", [COMMAND, "serve", "--port=0"])
        [ready] = wait_until(lambda: server.logs("server ready"))
        assert http(f"http://127.0.0.1:{ready['port']}/v1/runs/{run.id}")[0] == 200
        everything, texts = samples(live) + samples(front), scrape(live) + scrape(front)
    assert not {run.id, "private"} & {value for each in everything for value in each.labels.values()}
    exported = {each.name for each in everything if each.name.startswith("orchestrator_")}
    for queries in ("prometheus/alerts.yaml", "kubernetes/autoscaler.yaml"):
        assert set(re.findall(r"orchestrator_\w+", (ROOT / "deploy" / queries).read_text())) <= exported
    declared = re.findall(r"# TYPE (orchestrator_\w+)", "".join(texts))
    families = {name for name in declared if not name.endswith("_created")}
    assert (
        set(re.findall(r"orchestrator_\w+", (ROOT / "docs/reference/monitoring.md").read_text())) == families
    )


def test_a_workers_series_exist_before_its_first_task(redis_url, namespace):
    with Cluster(APP, redis_url, namespace, metrics_port=0) as cluster:
        cluster.add_worker(queues="default,gpu")
        found = {(each.name, *sorted(each.labels.values())): each.value for each in samples(cluster)}
    assert found["orchestrator_queue_wait_seconds_count", "gpu"] == 0
    assert found["orchestrator_node_seconds_count", "flaky", "work"] == 0
    assert found["orchestrator_node_seconds_count", "all_gated", "work"] == 0


def test_a_port_that_is_taken_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        settings = Settings(metrics_port=taken.getsockname()[1])
        with pytest.raises(OrchestratorError, match="its own --metrics-port"), endpoints(settings, bool):
            pass
