"""`orchestrator serve` and its commands, beside a real Redis, coordinator and worker."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import islice

import pytest
import redis
from integration.processes.test_tracing import collector  # noqa: F401 (A fixture.)
from support import probe
from support.cluster import Cluster, wait_until
from support.commands import error_of, in_process
from support.commands import http as fetch
from support.http_server import bearer, events_of, http_client, start_server
from support.redis_server import DURABLE, RedisServer

from orchestrator.server.gate import DEADLINE_SECONDS

APP = "support.http_held_app"
ORDER = {"lines": [{"price": 2}], "tags": ["private-tag"], "card": "private-card"}


@pytest.fixture(scope="module")
def store():
    with RedisServer(*DURABLE) as server:
        yield server


@pytest.fixture(scope="module")
def cluster(store, probe_folder):
    with Cluster(APP, store.url, "http") as cluster:
        cluster.add_coordinator(wait=False)
        cluster.add_worker()
        yield cluster


@pytest.fixture(scope="module")
def key(cluster):
    return cluster.client().keys.create("tests", role="admin")


@contextmanager
def server(cluster, key, *flags, env=None):
    """Gives a new server's process, and an HTTP client of it."""
    node, url = start_server(cluster, *flags, env=env)
    with http_client(url) as http:
        http.headers.update(bearer(key))
        yield node, http
    node.kill()


@pytest.fixture(scope="module")
def lasting(cluster, key):
    with server(cluster, key, "--metrics-port=0") as found:
        yield found


@pytest.fixture
def http(lasting):
    return lasting[1]


@pytest.fixture
def command(cluster):
    return lambda *arguments: in_process(*arguments, **cluster.settings.environment())


def submit(http, graph, input, headers=None, **options):
    response = http.post(f"/v1/graphs/{graph}/runs", json={"input": input, **options}, headers=headers)
    assert response.status_code == 201, response.text
    return f"/v1/runs/{response.json()['id']}"


@contextmanager
def following(http, path, read=()):
    """The events after those that have been read."""
    with http.stream("GET", path, headers={"Last-Event-ID": read[-1].id} if read else {}) as response:
        assert response.status_code == 200
        yield (event for event in events_of(response) if event.event != "heartbeat")


def text_of(event):
    return event.data.get("text", event.data["data"]) if event.event == "chunk" else None


def through(text, events):
    """The events up to and including the chunk that has this text."""
    for event in events:
        yield event
        if text_of(event) == text:
            return
    raise AssertionError(f"The stream ended before {text!r}.")


@pytest.mark.parametrize(
    ("graph", "path"),
    [("stammering", "events"), ("stammering", "events?output=true"), ("speaker", "agent-events")],
)
def test_a_reader_whose_servers_are_killed_misses_and_repeats_nothing(cluster, key, http, graph, path):
    with probe.fresh():
        path, read = f"{submit(http, graph, 'Go', stream=True)}/{path}", []
        # The first server dies in the attempt that is retracted, and the second in the one that counts.
        for last, unheard in (("lost ", ["lost ", "words "]), ("one ", ["one "])):
            with server(cluster, key) as (node, doomed), following(doomed, path, read) as events:
                read += through(last, events)
                node.kill()
            for word in unheard:
                probe.open_gate(f"after {word}")
        with following(http, path, read) as events:
            read += through("two ", events)
            probe.open_gate("after two ")
            probe.open_gate("after three")
            read += events

    with following(http, path) as events:
        assert read == list(events)
    assert len({event.id for event in read}) == len(read)
    story = [text_of(e) or "retracted" for e in read if text_of(e) or e.event.endswith("retracted")]
    assert story == ["lost ", "words ", "retracted", "one ", "two ", "three"]
    assert read[-1].event.endswith("succeeded")


def test_sigterm_ends_open_streams_cleanly_and_exits_with_0(cluster, key, http):
    run = submit(http, "held", "go", stream=True)
    with server(cluster, key) as (node, leaving), following(leaving, f"{run}/events") as events:
        read = list(through("o", events))
        node.terminate()
        read += events  # This raises if the response is cut off.
        assert node.wait(10) == 0  # Sooner than the server would give up on a request.
    assert {record["level"] for record in node.logs()} == {"info"}
    http.post(f"{run}/signals/go", json={"value": "!"})
    with following(http, f"{run}/events", read) as rest, following(http, f"{run}/events") as whole:
        assert [*read, *rest] == list(whole)


def test_health_and_metrics_need_no_key_and_have_a_port_of_their_own(lasting, http):
    monitor = lasting[0].monitor
    with following(http, f"{submit(http, 'held', 'go')}/events"):
        assert [fetch(f"{monitor}/{path}")[0] for path in ("healthz", "readyz")] == [200, 200]
        wait_until(lambda: "orchestrator_http_open_streams 1.0" in fetch(f"{monitor}/metrics")[1])
    wait_until(lambda: "orchestrator_http_open_streams 0.0" in fetch(f"{monitor}/metrics")[1])
    assert (
        'orchestrator_http_requests_total{operation="submit",status="201"}' in fetch(f"{monitor}/metrics")[1]
    )
    assert http.get("/metrics").status_code == 404


def test_a_run_joins_its_callers_trace_and_no_span_or_log_has_a_key_or_a_value(cluster, key, request):
    trace, parent = "ab" * 16, "cd" * 8
    address, received = request.getfixturevalue("collector")
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": address, "no_proxy": "127.0.0.1"}
    with server(cluster, key, "--log-level=debug", env=env) as (node, http):
        run = submit(http, "orders", ORDER, {"traceparent": f"00-{trace}-{parent}-01"})
        assert http.get(f"{run}/result?wait=30").json()["result"]["tags"] == ["private-tag"]
        replies = [
            http.post("/v1/graphs/orders/runs", json={"input": {"lines": "private-mistake"}}),
            http.post("/v1/graphs/orders/runs", json={"input": ORDER, "stream": "private-mistake"}),
            http.put("/v1/memory/note", json={"value": "private-note"}),
            http.get("/v1/runs?label=email=private-address"),
            http.get(f"{run}/events?key={key}"),
            http.get(run, headers=bearer(f"{key}private")),
        ]
        assert [each.status_code for each in replies] == [422, 422, 204, 200, 422, 401]
        node.terminate()
        assert node.wait() == 0

    assert {service for service, _ in received} == {"orchestrator-server"}
    spans = {span.span_id: span for _, span in received if span.trace_id.hex() == trace}
    [submission] = [span for span in spans.values() if span.name == "submit orders"]
    assert spans[submission.parent_span_id].parent_span_id.hex() == parent
    assert node.logs("request")[0]["caller"] == "tests"
    for text in (repr(received), *(each.output() for each in cluster.nodes)):
        assert [line for line in text.splitlines() if "private" in line or key[-64:] in line] == []


def test_a_key_is_printed_once_listed_and_revoked(command, http):
    made = command("keys", "create", "shop", "--role=user", "--tenant=acme")
    [key] = made.stdout.splitlines()
    assert (made.returncode, made.stderr) == (0, "")
    caller = {"name": "shop", "role": "user", "tenant": "acme"}
    assert http.get("/v1/caller", headers=bearer(key)).json() == caller
    assert "already" in error_of(command("keys", "create", "shop", "--role=admin"))
    table, as_json = command("keys", "list").stdout, command("keys", "list", "--json").stdout
    assert table.splitlines()[1].split()[:3] == [*caller.values()]
    assert json.loads(as_json)[0].items() > caller.items()
    assert key[-64:] not in table + as_json
    assert command("keys", "revoke", "shop").returncode == 0
    assert http.get("/v1/caller", headers=bearer(key)).status_code == 401
    assert "no key named 'shop'" in error_of(command("keys", "revoke", "shop"))


def test_runs_show_gives_reasons_and_on_request_values_but_no_secret(cluster, command):
    client = cluster.client()
    batch, order = client.submit("batch", [4, 0]), client.submit("orders", ORDER)
    batch.result(30), order.result(30)
    assert "ZeroDivisionError: division by zero" in command("runs", "show", batch.id).stdout
    assert "price" not in command("runs", "show", order.id).stdout
    assert "output: 0.25" in command("runs", "show", batch.id, "--values").stdout
    for flags in (["--values"], ["--values", "--json"]):
        shown = command("runs", "show", order.id, *flags).stdout
        assert shown.count('"card": "**********"') == 2 and "private-card" not in shown


def test_a_coordinator_that_is_rolled_back_leaves_no_description(store, namespace, tmp_path):
    for name, hint in (("old", "int"), ("new", "str")):
        graph = f"Chain({hint}, str).append(lambda given: str(given), key='show').compile('g')"
        (tmp_path / f"{name}.py").write_text(f"from orchestrator import Chain\ngraph = {graph}")
    with Cluster("old", store.url, namespace, cwd=tmp_path, lease_seconds=1) as cluster:
        client = cluster.client()
        cluster.add_coordinator()
        assert client.graph("g").input_schema == {"type": "integer"}
        new = cluster.add_coordinator(app="new")
        assert client.graph("g").input_schema == {"type": "string"}
        new.terminate()
        wait_until(lambda: client.graph("g").input_schema == {"type": "integer"}, timeout=15)


def assert_unavailable(response, why):
    assert (response.status_code, response.headers["content-type"]) == (503, "application/problem+json")
    # A request that had waited until its deadline would have another text.
    assert response.json()["detail"] == f"The store is {why}. Try again."
    assert "retry-after" in response.headers


def test_a_full_redis_refuses_new_runs_and_still_serves_old_ones(store, http):
    run = submit(http, "orders", ORDER)
    result = http.get(f"{run}/result?wait=30").json()
    with redis.Redis.from_url(store.url) as connection:
        connection.config_set("maxmemory", 1)
        try:
            assert_unavailable(http.post("/v1/graphs/orders/runs", json={"input": ORDER}), "full")
            assert_unavailable(http.put("/v1/memory/a", json={"value": 1}), "full")
            assert http.get(f"{run}/result").json() == result
        finally:
            connection.config_set("maxmemory", 0)
    assert http.get(f"{submit(http, 'orders', ORDER)}/result?wait=30").json() == result


def test_an_outage_of_redis_is_a_503_which_streams_outlast_and_which_holds_up_no_exit(
    store, cluster, key, lasting, http
):
    monitor, run = lasting[0].monitor, submit(http, "held", "go", stream=True)
    wait_until(lambda: http.get(run).json()["waiting"])
    with ExitStack() as opened:
        events = opened.enter_context(following(http, f"{run}/events?output=true"))
        # This server has many more streams than connections to Redis, and they all keep asking it.
        node, busy = opened.enter_context(server(cluster, key, "--heartbeat-seconds=0.05"))
        crowd = [opened.enter_context(busy.stream("GET", f"{run}/events")) for _ in range(40)]
        store.kill()
        try:
            with ThreadPoolExecutor(3) as pool:  # Each waits a few seconds for Redis to come back.
                refused = pool.submit(http.post, "/v1/graphs/orders/runs", json={"input": ORDER})
                probes = pool.map(fetch, [f"{monitor}/healthz", f"{monitor}/readyz"])
                heard = (event for event in events_of(crowd[0]) if event.event == "heartbeat")
                assert len(list(islice(heard, 10))) == 10
                assert busy.get(run, timeout=DEADLINE_SECONDS - 1).status_code == 503
            assert_unavailable(refused.result(), "unavailable")
            assert [status for status, _ in probes] == [200, 503]
            node.terminate()
            assert node.wait(10) == 0
        finally:
            store.restart()
        wait_until(lambda: fetch(f"{monitor}/readyz")[0] == 200)
        assert http.post(f"{run}/signals/go", json={"value": "xy"}).status_code == 200
        assert [text_of(event) or event.event for event in events] == ["x", "y", "run_succeeded"]
