import pytest
from support.cluster import Cluster
from support.commands import APP


@pytest.fixture
def cluster(redis_url, namespace):
    """A cluster with no processes yet."""
    with Cluster(APP, redis_url, namespace, lease_seconds=2, callback_seconds=60, metrics_port=0) as cluster:
        yield cluster


@pytest.fixture(scope="session")
def live(redis_url):
    """A coordinator and a worker of each pool, for tests that leave them as they were."""
    with Cluster(APP, redis_url, "live", callback_seconds=60, metrics_port=0) as cluster:
        cluster.add_coordinator(wait=False)
        cluster.add_worker(slots=4, wait=False)
        cluster.add_worker(slots=2, pool="prefork")
        yield cluster
