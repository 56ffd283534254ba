"""Real workers and coordinators serve the messages that wait in lanes."""

from contextlib import closing

import pytest
import redis
from support.cluster import Cluster, wait_until
from support.commands import APP
from support.process_graphs import arrivals, open_gate

from orchestrator.process.broker import Broker
from orchestrator.process.lanes import tokens_key

pytestmark = pytest.mark.filterwarnings("ignore::orchestrator.errors.ClusterWarning")


@pytest.fixture
def hasty(redis_url, namespace):
    with Cluster(APP, redis_url, namespace, lease_seconds=1) as cluster:
        yield cluster


def test_a_sweep_replaces_the_tokens_of_a_dead_worker_and_sends_only_lost_messages_again(hasty, tmp_path):
    coordinator, client = hasty.add_coordinator(wait=False), hasty.client()
    worker, tokens = hasty.add_worker(), tokens_key(hasty.namespace, "default")
    with redis.from_url(hasty.url) as server, closing(Broker(hasty.settings)) as broker:
        while True:  # The pending pop of a frozen worker takes the token, and never comes for the message.
            worker.freeze()
            run = client.submit("echo", "x", tenant="acme")
            wait_until(lambda: broker.length("default"))
            if not server.llen(tokens):
                break
            worker.thaw()  # It was between two pops.
            run.result(timeout=30)
        worker.kill()
        wait_until(lambda: server.llen(tokens) == 1)
        assert not coordinator.logs("sending lost messages again")

        assert len(broker._producer.channel.lanes.take("default", 1)) == 1  # As a worker that then dies.
        wait_until(lambda: broker.length("default") == 1)
        hasty.add_worker(slots=2, pool="prefork")
        assert run.result(timeout=30) == "x"
        wide = client.submit("all_gated", [str(tmp_path)] * 5, tenant="acme", priority=1)
        wait_until(lambda: len(arrivals(tmp_path)) == 2 and hasty.store.sweep().stale_queues)
        open_gate(tmp_path)
        wide.result(timeout=30)
        assert [record["tasks"] for record in coordinator.logs("sending lost messages again")] == [1]
        assert server.keys(f"{hasty.namespace}:queue:*") == []
