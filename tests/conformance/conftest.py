"""Runs each test twice: in this process, and on one real cluster that the whole session shares."""

import os
from contextlib import contextmanager, suppress
from functools import cache

import pytest
from support.backend import SINGLE, UNSERVED, Backend, graphs_of
from support.cluster import TESTS, Cluster
from support.receiver import SECRET, receiving

from orchestrator import AlreadyFinished, Client, Status
from orchestrator.process.loading import queues_of

SLOTS = 8
BACKENDS = ["local", "cluster"]


@pytest.fixture(autouse=True)
def probing(fresh_probe):
    """Any test in this folder may use the probe."""


@pytest.fixture(scope="session")
def receiver():
    with receiving() as receiver:
        yield receiver


@pytest.fixture(scope="session")
def shared_cluster(request, redis_url, probe_folder, receiver):
    """A coordinator and two workers that serve the graphs of every collected module of this folder."""
    here = os.path.dirname(__file__)
    modules = {item.module for item in request.session.items if str(item.path.parent) == here}
    plans = [graph.plan for module in modules for graph in graphs_of(module)]
    queues = [queue for queue in queues_of(plans) if queue not in (SINGLE, UNSERVED)]
    env = {"CONFORMANCE_MODULES": " ".join(sorted(module.__name__ for module in modules))}
    env |= {"ORCHESTRATOR_WEBHOOK_PREFIXES": receiver.prefix, "ORCHESTRATOR_WEBHOOK_SECRET": SECRET}
    with Cluster("support.conformance_app", redis_url, "conformance", env=env, cwd=TESTS.parent) as cluster:
        cluster.add_coordinator(wait=False)
        cluster.add_worker(SLOTS, queues, wait=False)
        cluster.add_worker(SLOTS, queues)
        yield cluster


@pytest.fixture(scope="session")
def single_worker(shared_cluster):
    return shared_cluster.add_worker(1, [SINGLE])


@pytest.fixture(params=BACKENDS)
def backend(request, fresh_probe):
    with _backend(request, 2 * SLOTS) as backend:
        yield backend


@pytest.fixture(params=BACKENDS)
def one_slot(request, fresh_probe):
    """A backend on which all nodes with `queue=SINGLE` share one slot."""
    if request.param == "cluster":
        request.getfixturevalue("single_worker")
    with _backend(request, 1) as backend:
        yield backend


@pytest.fixture(params=["any", "all"])
def trigger(request):
    return request.param


_graphs_of = cache(graphs_of)


@contextmanager
def _backend(request, slots):
    if request.param == "local":
        webhooks = {
            "webhook_prefixes": [request.getfixturevalue("receiver").prefix],
            "webhook_secret": SECRET,
        }
        with Client.local(*_graphs_of(request.module), slots=slots, **webhooks) as client, _tidied(client):
            yield Backend(client)
        return
    cluster = request.getfixturevalue("shared_cluster")
    starts = {node: len(node.output()) for node in cluster.nodes}
    with Client(cluster.url, namespace=cluster.namespace) as client, _tidied(client):
        yield Backend(client, cluster)
        for node, start in starts.items():
            print(f"--- {node.id}\n{node.output()[start:]}")
        assert all(node.alive for node in cluster.nodes), "The test stopped a process of the shared cluster"


@contextmanager
def _tidied(client):
    """Cancel what a test leaves running, so that it takes no slot from the next."""
    yield
    for schedule in client.schedules():
        client.schedule(schedule.name, tenant=schedule.tenant).delete()
    for status in (Status.PENDING, Status.RUNNING):
        for summary in client.runs(status=status):
            with suppress(AlreadyFinished):
                client.run(summary.id).cancel()
