"""Who may do what over HTTP."""

import json
import re
from contextlib import suppress

import pytest
from support.http_server import bearer, events_of, serving
from support.probe import PATIENCE

from orchestrator import Interrupted, InvalidInput, Schedule
from orchestrator.server import Caller, create_app

ROLES = ["viewer", "user", "admin"]
FOR_USERS = {"submit", "resume", "signal"}
BODIES = {
    "submit": {"input": {"owner": "x", "notes": []}, "thread": "same"},
    "resume": {"answers": {"none": "x"}},
    "fork": {"step": 0},
    "update_thread": {"state": {"owner": "x"}},
    "replace_thread": {"state": {"owner": "x", "notes": []}},
    "put_schedule": {"graph": "letters", "input": "x", "every": 999},
    "put_memory": {"value": "x"},
}


def requests_of(document, run_id, tenant):
    """A well-formed request for each operation, all about the data that `fill` makes. Deletions come last."""
    names = {"id": run_id, "graph": "notes", "attempt": "2", "thread": "same", "key": "same"}
    operations = [(m.upper(), p, each) for p, path in document["paths"].items() for m, each in path.items()]
    for method, path, operation in sorted(operations, key=lambda each: each[0] == "DELETE"):
        name = re.sub(r"^submit_.*", "submit", operation["operationId"])
        url = path.format(**names, name=tenant if "tenants" in path else "same")
        parameters = operation.get("parameters", [])
        query = {each["name"]: "same" for each in parameters if each["in"] == "query" and each["required"]}
        role = "viewer" if method == "GET" else "user" if name in FOR_USERS else "admin"
        assert operation["x-role"] == role
        takes_tenant = any(each["name"] == "tenant" for each in parameters)
        yield role, takes_tenant, {"method": method, "url": url, "params": query, "json": BODIES.get(name)}


def fill(client, tenant):
    """Gives a function that reads all that the tenant has."""
    run = client.submit("asking", "PRIVATE", run_id="same", tenant=tenant, labels={"x": "PRIVATE"})
    with suppress(Interrupted):
        run.result(PATIENCE)
    client.submit("notes", {"owner": "PRIVATE", "notes": []}, thread="same", tenant=tenant).result(PATIENCE)
    client.put_schedule(Schedule("same", "letters", every=12345, input="PRIVATE", tenant=tenant))
    client.memory(tenant).put("same", "PRIVATE")
    return lambda: (
        [each for each in client.runs() if each.tenant == tenant],
        list(run.events()),
        client.thread("notes", "same", tenant=tenant).state(),
        client.schedule("same", tenant=tenant).summary(),
        client.memory(tenant).list(),
    )


def test_every_route_takes_a_key_of_its_role(http, client):
    document = http.get("/openapi.json").json()
    keys = {role: client.keys.create(role, role=role) for role in ROLES}
    fill(client, None)
    requests = list(requests_of(document, "same", "acme"))
    assert len(requests) > 50
    for needed, _, request in [*requests, ("viewer", False, {"method": "GET", "url": "/openapi.json"})]:
        for headers in ({}, bearer(keys["admin"][:-1] + "x"), bearer(f"orch_admin_{'0' * 64}")):
            assert http.request(**request, headers=headers).status_code == 401, request
        for role in ROLES:
            with http.stream(**request, headers=bearer(keys[role])) as response:
                assert response.status_code not in (401, 500), request
                assert (response.status_code == 403) == (ROLES.index(role) < ROLES.index(needed)), request


@pytest.mark.parametrize("owner", ["acme", None])
def test_no_route_shows_or_touches_another_tenants_data(http, client, owner):
    document = http.get("/openapi.json").json()
    before = (snapshot := fill(client, owner))()
    headers = bearer(client.keys.create("intruder", role="admin", tenant="other"))
    for run_id in ("same", "acme~same"):
        for _, takes_tenant, request in requests_of(document, run_id, "acme"):
            response = http.request(**request, headers=headers)
            assert not re.search("PRIVATE|12345|acme~", response.text), request
            if f"/runs/{run_id}" in request["url"]:
                assert response.status_code == 404, request
            if takes_tenant or "tenants" in request["url"]:
                request["params"] |= {"tenant": "acme"} if takes_tenant else {}
                assert http.request(**request, headers=headers).status_code == 403, request
    as_another = {"input": "x", "tenant": "acme"}
    assert http.post("/v1/graphs/letters/runs", json=as_another, headers=headers).status_code == 403
    for path in ("runs?after=acme~same", "runs?parent=acme~same", "interrupts?after=acme~same/x", "status"):
        assert "PRIVATE" not in http.get(f"/v1/{path}", headers=headers).text
    assert snapshot() == before


def test_a_user_sets_only_what_the_operator_allows(serve, client):
    http, headers = (
        serve(user_allow=["timeout", "options.tone", "cancel"]),
        bearer(client.keys.create("u", role="user")),
    )

    def submit(**options):
        return http.post("/v1/graphs/asking/runs", json={"input": "?", **options}, headers=headers)

    guarded = {
        "max_steps": 9,
        "priority": 9,
        "then": "letters",
        "webhook": "x",
        "node_options": {"node_0": {}},
    }
    for name, value in [*guarded.items(), ("options", {"tone": "dry", "model": "dear"})]:
        assert f"--user-allow {name}" in submit(**{name: value}).json()["detail"]
    run = f"/v1/runs/{submit(timeout=99, options={'tone': 'dry'}).json()['id']}"
    for body in ({}, {"answers": {"x": 1}, "state": {}}):
        assert http.post(f"{run}/resume", json=body, headers=headers).status_code == 403
    assert http.post(f"{run}/cancel", headers=headers).json()["status"] == "cancelled"
    with pytest.raises(InvalidInput, match="cannot be allowed 'tenant'"):
        create_app(client, user_allow=["tenant"])


@pytest.mark.parametrize(("allowed", "status"), [([], 403), (["cancel"], 201)])
def test_a_submit_that_cancels_a_turn_needs_the_right_to_cancel(serve, client, allowed, status):
    http, headers = serve(user_allow=allowed), bearer(client.keys.create("u", role="user"))
    client.submit("asking", "?", thread="t")
    body = {"input": "?", "thread": "t", "if_busy": "cancel"}
    assert http.post("/v1/graphs/asking/runs", json=body, headers=headers).status_code == status


@pytest.mark.parametrize(("graph", "input"), [("inverse", 0), ("nested", 0), ("batch", [0])])
def test_tracebacks_are_for_admins(http, client, graph, input):
    run = client.submit(graph, input)
    list(run.events())
    paths = [
        "",
        *(f"/{run.id}{end}" for end in ("", "/result", "/events", "/agent-events", "/attempts", "/failures")),
    ]
    for role in ("user", "admin"):
        headers = bearer(client.keys.create(role, role=role))
        text = "".join(http.get(f"/v1/runs{path}", headers=headers).text for path in paths)
        assert "division by zero" in text
        assert ("http_app.py" in text) == (role == "admin")


def test_the_callers_name_is_in_the_runs_events(http, client):
    headers = bearer(client.keys.create("dana", role="user"))
    run = client.run(http.post("/v1/graphs/asking/runs", json={"input": "?"}, headers=headers).json()["id"])
    [question] = http.get(f"/v1/runs/{run.id}/result?wait=30", headers=headers).json()["interrupts"]
    http.post(f"/v1/runs/{run.id}/resume", json={"answers": {question["id"]: "yes"}}, headers=headers)
    assert [each.data["by"] for each in run.events(kinds=["requested", "interrupt_answered"])] == ["dana"] * 2


def test_without_keys_only_this_machine_is_served(http, client):
    own = str(http.base_url).rstrip("/")
    assert http.get("/v1/caller", headers={"Origin": own}).json()["role"] == "admin"
    foreign = [
        {"Host": "rebound.example"},
        {"Host": "["},
        {"Origin": "http://localhost:1"},
        {"Origin": "null"},
    ]
    for headers in [*foreign, {"X-Forwarded-For": "127.0.0.1"}]:
        response = http.get("/v1/caller", headers=headers)
        assert response.status_code == 403
        assert "access-control-allow-origin" not in response.headers
    app = create_app(client)

    async def from_afar(scope, receive, send):
        await app({**scope, "client": ("192.0.2.1", 1)}, receive, send)

    with serving(from_afar) as remote:
        assert remote.get("/v1/caller").status_code == 403


def test_a_revoked_key_loses_its_streams_and_the_server_stays_shut(serve, client):
    http, key = serve(heartbeat_seconds=0.05), client.keys.create("temp", role="viewer", tenant="acme")
    assert key.rpartition("_")[2] not in str(client._session.store.entries("keys"))
    with pytest.raises(InvalidInput, match="already"):
        client.keys.create("temp", role="admin")
    assert [(each.name, each.role, each.tenant) for each in client.keys.list()] == [
        ("temp", "viewer", "acme")
    ]
    run = client.submit("held", "go", tenant="acme")
    with http.stream("GET", f"/v1/runs/{run.id}/events", headers=bearer(key)) as response:
        next(events := events_of(response))
        client.keys.revoke("temp")
        list(events)
    assert client.keys.list() == []
    for server in (http, serve()):
        assert [server.get("/v1/runs", headers=each).status_code for each in ({}, bearer(key))] == [401, 401]


def test_erasing_a_tenant_revokes_its_keys(client):
    gone, kept = (client.keys.create(name, role="user", tenant=name) for name in ("acme", "other"))
    client.erase(tenant="acme")
    assert (client.keys.find(gone), client.keys.find(kept).tenant) == (None, "other")


@pytest.mark.parametrize("asynchronous", [False, True])
def test_an_auth_function_takes_the_place_of_keys(serve, client, asynchronous):
    def auth(request):
        return Caller(name, "user", "acme") if (name := request.cookies.get("who")) else None

    async def async_auth(request):
        return auth(request)

    http, ada = serve(async_auth if asynchronous else auth), {"Cookie": "who=ada"}
    assert http.get("/v1/runs", headers=bearer(client.keys.create("k", role="admin"))).status_code == 401
    submit = {"url": "/v1/graphs/letters/runs", "json": {"input": "a"}}
    assert http.post(**submit, headers=ada).json()["tenant"] == "acme"
    assert http.post(**submit, headers=ada | {"Origin": "https://other.example"}).status_code == 403
    with pytest.raises(ValueError, match="tenant"):
        Caller("ada", "user", "")


def test_cors_is_on_only_for_named_origins(serve, client):
    http = serve(cors_origins=["https://app.example"])
    for origin, allowed in (("https://app.example", "https://app.example"), ("https://other.example", None)):
        asked = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}
        for response in (
            http.options("/v1/runs", headers={"Origin": origin} | asked),
            http.get("/v1/runs", headers={"Origin": origin}),
        ):
            assert response.headers.get("access-control-allow-origin") == allowed
            assert response.is_success == bool(allowed)
    with pytest.raises(InvalidInput, match="not an origin"):
        create_app(client, cors_origins=["*"])


def test_bodies_and_nesting_have_limits(serve, client):
    http, url = serve(max_body_bytes=100_000), "/v1/graphs/signals/runs"
    headers, large = {"Content-Type": "application/json"}, json.dumps({"input": "x" * 100_000}).encode()
    deep = [
        b'{"input": "x", "options": {"x": %s}}' % (b"[" * depth + b"]" * depth) for depth in (200, 40_000)
    ]
    for body, status in ((large, 413), (iter([large]), 413), (deep[0], 422), (deep[1], 400), (b"{", 422)):
        response = http.post(url, content=body, headers=headers)
        assert (response.status_code, response.json()["status"]) == (status, status)
    assert "Content-Type" in http.post(url, content=b'{"input": "x"}').json()["detail"]
    assert client.runs() == []


def test_rates_and_streams_have_limits_that_spare_other_callers(serve, client):
    http = serve(requests_per_minute=3, max_tenant_streams=1, max_streams=2)
    keys = {name: bearer(client.keys.create(name, role="user", tenant=name)) for name in "abc"}
    for name in keys:
        client.submit("held", "go", run_id="r", tenant=name)

    def stream(name):
        return http.stream("GET", "/v1/runs/r/events", headers=keys[name])

    with stream("a") as first, stream("a") as second, stream("b") as third, stream("c") as fourth:
        assert [each.status_code for each in (first, second, third, fourth)] == [200, 429, 200, 429]
    replies = [http.get("/v1/runs", headers=keys[name]) for name in "aab"]
    assert [each.status_code for each in replies] == [200, 429, 200]
    assert 0 < int(replies[1].headers["retry-after"]) <= 61
