"""One cluster of three one-slot workers, on a Redis of its own, whose connections the tests count and cut."""

import pytest
import redis
from support import probe
from support.cluster import Cluster
from support.redis_server import RedisServer

from orchestrator import Client


@pytest.fixture(scope="session")
def fleet(tmp_path_factory):
    env = {probe.VARIABLE: str(tmp_path_factory.mktemp("probe"))}
    with (
        RedisServer() as server,
        Cluster("support.stream_app", server.url, "streams", env=env, lease_seconds=3) as cluster,
    ):
        yield cluster, env[probe.VARIABLE]


@pytest.fixture
def cluster(fleet, monkeypatch):
    """A test may kill processes: the next one gets new ones."""
    cluster, folder = fleet
    monkeypatch.setenv(probe.VARIABLE, folder)
    alive = [node.id.partition("-")[0] for node in cluster.nodes if node.alive]
    if "coordinator" not in alive:
        cluster.add_coordinator(wait=False)
    for _ in range(3 - alive.count("worker")):
        cluster.add_worker(slots=1, wait=False)
    cluster.wait_ready()
    with probe.fresh():
        yield cluster


@pytest.fixture
def client(cluster):
    with Client(cluster.url, namespace=cluster.namespace) as client:
        yield client


class Login:
    """A Redis user, by which the connections of one client can be told from the rest."""

    def __init__(self, admin, url, name):
        self.admin, self.name, self.url = admin, name, url.replace("//", f"//{name}:any@")
        self.allow(True)

    def allow(self, on):
        """Whether it can make new connections."""
        self.admin.execute_command(f"ACL SETUSER {self.name} {'on' if on else 'off'} nopass ~* &* +@all")

    def connections(self):
        return [each for each in self.admin.client_list() if each["user"] == self.name]

    def subscriptions(self):
        return sum(int(each["sub"]) for each in self.connections())


@pytest.fixture
def admin(cluster):
    with redis.Redis.from_url(cluster.url) as connection:
        yield connection


@pytest.fixture
def login(cluster, admin, namespace):
    return Login(admin, cluster.url, namespace)
