"""One cluster, one server and one browser serve all tests. Each test starts with no runs."""

from contextlib import ExitStack, suppress

import pytest
from support import probe
from support.browser import DESKTOP, PHONE, Tab, chromium
from support.cluster import Cluster
from support.http_server import start_server

from orchestrator import UnknownRun

FLOWER = "http://127.0.0.1:1/flower"


@pytest.fixture(scope="session")
def cluster(redis_url, probe_folder):
    with Cluster("support.console_app", redis_url, "console", task_events=False) as cluster:
        cluster.add_coordinator(wait=False)
        cluster.add_worker(slots=8, wait=False)
        cluster.add_worker(slots=8)
        yield cluster


@pytest.fixture(scope="session")
def keys(cluster):
    """By their names. That of `acme` is an admin's of that tenant."""
    create = cluster.client().keys.create
    roles = {role: create(role, role=role) for role in ("viewer", "user", "admin")}
    return roles | {"acme": create("acme", role="admin", tenant="acme")}


@pytest.fixture(scope="session")
def url(cluster, keys):
    return start_server(cluster, f"--flower-url={FLOWER}", "--requests-per-minute=100000")[1]


@pytest.fixture(scope="session")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="session")
def shared_client(cluster):
    return cluster.client()


@pytest.fixture
def client(shared_client):
    with probe.fresh():
        yield shared_client
        for schedule in shared_client.schedules():
            shared_client.schedule(schedule.name, tenant=schedule.tenant).delete()
        for run in shared_client.runs(limit=None):
            with suppress(UnknownRun):
                shared_client.run(run.id).delete(force=True)


@pytest.fixture
def visit(browser, url, keys, client):
    """Opens a route as some caller. The test fails if its tab logs an error, or reaches another host."""
    tabs = []

    def visit(route, caller="admin", *, phone=False, at=url, **options):
        size = {"viewport": PHONE if phone else DESKTOP, "has_touch": phone}
        context = stack.enter_context(browser.new_context(**size, reduced_motion="reduce", **options))
        tabs.append(Tab(context, at, keys.get(caller)))
        return tabs[-1].go(route)

    with ExitStack() as stack:
        yield visit
        for tab in tabs:
            print(tab("body").inner_text()[:3000])
    for tab in tabs:
        tab.check()


@pytest.fixture
def rest(client):
    """Submits a run, and gives it once it has paused or ended."""

    def rest(graph, input, **options):
        run = client.submit(graph, input, **options)
        list(run.events(kinds=[]))
        return run

    return rest
