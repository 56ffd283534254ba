"""What a step asks of Redis, counted by Redis itself."""

import redis
from support.cluster import Cluster
from support.commands import APP
from support.redis_server import RedisServer

STEPS = 300


def test_a_step_takes_six_round_trips():
    """A coordinator leases, commits and sends. A worker pops, claims and reports."""
    with (
        RedisServer() as server,
        Cluster(APP, server.url, "trips", lease_seconds=60, task_events=False) as cluster,
        redis.Redis.from_url(server.url) as connection,
    ):
        cluster.add_coordinator(wait=False)
        cluster.add_worker()
        client = cluster.client()

        def trips(steps):
            before = connection.info("stats")["total_reads_processed"]
            assert client.submit("countdown", steps).result(timeout=100) == 0
            return connection.info("stats")["total_reads_processed"] - before

        trips(1)  # Connects, and loads the scripts.
        # Rounding takes out the run's own few, and the heartbeats.
        assert round(trips(STEPS) / STEPS) == 6
