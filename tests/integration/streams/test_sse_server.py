"""examples/sse_server.py, as a process in front of the cluster."""

import json
import re
import sys
from contextlib import closing
from http.client import HTTPConnection

import pytest
from support.cluster import wait_until
from support.commands import http
from support.stream_app import SSE_SERVER


@pytest.fixture
def server(cluster, login):
    process = cluster.start(
        "sse", [sys.executable, str(SSE_SERVER), "--port", "0"], {"ORCHESTRATOR_REDIS_URL": login.url}
    )
    wait_until(lambda: "\n" in process.output())
    yield re.match(r"Serving on (\S+)", process.output())[1]
    process.kill()
    assert "Traceback" not in process.output()


def first_frame(server, path, last=None):
    """Read one event and hang up. None if the server says that there are no more."""
    with closing(HTTPConnection(server.removeprefix("http://"), timeout=30)) as connection:
        connection.request("GET", path, headers={"Last-Event-ID": last["id"]} if last else {})
        with connection.getresponse() as reply:
            if reply.status == 204:
                return None
            assert (reply.status, reply.headers["Content-Type"]) == (200, "text/event-stream")
            return fields("".join(line.decode() for line in iter(reply.readline, b"\n")))


def fields(frame):
    return dict(line.split(": ", 1) for line in frame.splitlines())


def submit(server, body):
    status, text = http(f"{server}/runs", body)
    assert status == 201
    return json.loads(text)["id"]


def test_a_reader_resumes_from_last_event_id_and_bad_requests_are_refused(server, client, login):
    run_id = submit(server, "Café 555\r\nid: <b>".encode("utf-8-sig"))
    path = f"/runs/{run_id}/events"
    frames = [first_frame(server, path)]
    while frame := first_frame(server, path, frames[-1]):
        frames.append(frame)
    assert [(frame["event"], json.loads(frame["data"])["data"]) for frame in frames] == [
        *(("chunk", word) for word in ("Café ", "### ", "id: ", "<b> ")),
        ("run_succeeded", None),
    ]
    assert [fields(frame) for frame in http(server + path)[1].split("\n\n")[:-1]] == frames

    endless = client.run(submit(server, b"on " * 1000))
    first_frame(server, f"/runs/{endless.id}/events")
    wait_until(lambda: login.subscriptions() == 0)
    assert endless.status() == "running"
    endless.cancel()

    foreign = client.submit("counter", [1])
    for status, cause, request in [
        (404, "no run", [f"{server}/runs/absent/events"]),
        (404, "another graph", [f"{server}/runs/{foreign.id}/events"]),
        (400, "not a cursor", [server + path, None, {"Last-Event-ID": "latest"}]),
        (400, "no event at that cursor", [server + path, None, {"Last-Event-ID": "9999"}]),
        (400, "empty", [f"{server}/runs", b" "]),
        (400, "UTF-8", [f"{server}/runs", b"Caf\xe9"]),
    ]:
        code, text = http(*request)
        assert code == status and cause in json.loads(text)["error"]
    assert "EventSource" in http(server)[1]
