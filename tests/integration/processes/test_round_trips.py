"""What a step asks of Redis, counted by Redis itself."""

from functools import cache

import pytest
import redis
from support.cluster import Cluster
from support.commands import APP
from support.redis_server import RedisServer

STEPS = 300


@pytest.fixture(scope="module")
def cost():
    """Gives what one step of a graph adds to a figure of INFO."""
    with (
        RedisServer("--appendonly", "yes") as server,
        Cluster(APP, server.url, "orchestrator", lease_seconds=60, task_events=False) as cluster,
        redis.Redis.from_url(server.url) as connection,
    ):
        cluster.add_coordinator(wait=False)
        cluster.add_worker()
        client = cluster.client()

        @cache
        def around(graph):
            assert client.submit(graph, 2).result(timeout=100) == 0  # Connects, and loads the scripts.
            before = connection.info()
            assert client.submit(graph, STEPS).result(timeout=100) == 0
            return before, connection.info()

        yield lambda graph, figure: (around(graph)[1][figure] - around(graph)[0][figure]) / STEPS


@pytest.mark.parametrize("graph", ["countdown", "state_countdown"])
def test_a_step_takes_six_round_trips(cost, graph):
    """A coordinator leases, commits and sends. A worker pops, claims and reports.

    A condition on the state adds none, because the lease brings the node's patch.
    """
    # Rounding takes out the run's own few, and the heartbeats.
    assert round(cost(graph, "total_reads_processed")) == 6


def test_a_step_takes_few_commands_and_bytes(cost):
    assert cost("countdown", "total_commands_processed") <= 46
    assert cost("state_countdown", "total_commands_processed") <= 48
    assert cost("countdown", "aof_current_size") <= 2460
