import pytest
from support.cluster import Cluster
from support.commands import APP


@pytest.fixture
def cluster(redis_url, namespace):
    """A cluster with no processes yet."""
    with Cluster(APP, redis_url, namespace, lease_seconds=2, callback_seconds=60) as cluster:
        yield cluster
