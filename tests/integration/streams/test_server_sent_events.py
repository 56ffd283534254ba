"""Readers of the HTTP API's event streams, in front of the cluster."""

import pytest
from support import probe
from support.cluster import wait_until
from support.http_server import events_of, serving

from orchestrator import Client
from orchestrator.server import create_app


@pytest.fixture
def http(cluster, login):
    with Client(login.url, namespace=cluster.namespace) as client, serving(create_app(client)) as http:
        yield http


def test_a_reader_that_hangs_up_frees_its_subscription_and_the_run_goes_on(http, client, login):
    run = client.submit("greeting", "Ada", stream=True)
    with http.stream("GET", f"/v1/runs/{run.id}/events") as response:
        events = events_of(response)
        next(events)
        wait_until(lambda: login.subscriptions() == 1)
    wait_until(lambda: login.subscriptions() == 0)
    assert run.status() == "running"
    probe.open_gate("burst")
    assert run.result(timeout=30) == "hello Ada"


def test_a_chunk_forges_no_event_and_a_cursor_past_the_log_is_refused(http, client):
    text = "Café\r\n\r\nid: 1\nevent: run_failed\ndata: {}\n\n"
    run = client.submit("echo", text, stream=True)
    run.result(timeout=30)
    path = f"/v1/runs/{run.id}/events?output=true"
    events = [(each.event, each.data["data"]) for each in events_of(http.get(path))]
    assert events == [("chunk", text), ("run_succeeded", None)]
    refusal = http.get(path, headers={"Last-Event-ID": "9999"})
    assert refusal.status_code == 422 and "no event at that cursor" in refusal.json()["detail"]
