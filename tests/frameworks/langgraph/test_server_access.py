"""Who may do what under `/langgraph`."""

import json
import re
from pathlib import Path

import pytest
from langgraph_sdk.errors import PermissionDeniedError
from support import probe
from support.http_server import http_client, serving
from support.langgraph_server import said, sdk_of, texts
from support.langgraph_server_app import chat

from orchestrator import Client
from orchestrator.integrations.langgraph import as_graph
from orchestrator.integrations.langgraph.server import router
from orchestrator.server import create_app

ROLES = ["viewer", "user", "admin"]
ROUTES = sorted(
    ((*route.methods, route.path, route.openapi_extra["x-role"]) for route in router.routes[:-1]),
    key=lambda each: (each[0] == "DELETE", -len(each[1])),
)
RUN = {"assistant_id": "chat", "input": said("x")}
ITEM = {"namespace": ["same"], "key": "same"}
BODIES = {
    r"PATCH .*": {"metadata": {"x": "x"}},
    r"POST .*/runs(/stream|/wait)?": RUN,
    r"POST .*/crons": RUN | {"schedule": "0 0 1 1 *"},
    r"POST .*/state": {"values": said("x")},
    r"PUT /store/items": ITEM | {"value": {}},
    r"DELETE /store/items": ITEM,
    r"POST .*": {},
}


def needed_role(line):
    if re.fullmatch(r"GET .*|POST .*/(search|count|history|checkpoint|namespaces)", line):
        return "viewer"
    return (
        "user"
        if re.fullmatch(r"POST /threads|PATCH /threads/.*|POST .*/runs(/stream|/wait)?", line)
        else "admin"
    )


def requests_of(names):
    """A well-formed request for each route, about the data that `fill` makes. Deletions come last."""
    for method, path, role in ROUTES:
        line = f"{method} {path}"
        assert role == needed_role(line), line
        body = next((body for pattern, body in BODIES.items() if re.fullmatch(pattern, line)), None)
        query = {"namespace": "same", "key": "same"} if line == "GET /store/items" else {}
        yield role, {"method": method, "url": path.format(**names), "json": body, "params": query}


def fill(sdk):
    sdk.threads.create(thread_id="same", metadata={"x": "PRIVATE"})
    run = sdk.runs.create("same", "chat", input=said("PRIVATE"), metadata={"x": "PRIVATE"})["run_id"]
    sdk.runs.join("same", run)
    sdk.store.put_item(["same"], "same", {"x": "PRIVATE"})
    cron = sdk.crons.create("chat", schedule="0 0 1 1 *", input=said("PRIVATE"))["cron_id"]
    checkpoint = sdk.threads.get_state("same")["checkpoint"]["checkpoint_id"]
    return {"thread": "same", "run": run, "cron": cron, "checkpoint": checkpoint, "assistant": "chat"}


def test_every_route_takes_a_key_of_its_role(server, sdk, key, key_of):
    keys = {"viewer": key_of("viewer"), "user": key_of("user"), "admin": key}
    requests = list(requests_of(fill(sdk)))
    assert len(requests) > 40
    with http_client(server.url) as http:
        for needed, request in requests:
            for headers in ({}, {"x-api-key": key[:-1] + "x"}):
                assert http.request(**request, headers=headers).status_code == 401, request
            for role in ROLES:
                response = http.request(**request, headers={"x-api-key": keys[role]})
                allowed = (200, 204, 409) if ROLES.index(role) >= ROLES.index(needed) else (403,)
                assert response.status_code in allowed, (request, role, response.text)


@pytest.mark.parametrize(("owned", "tenants"), [(True, True), (True, False), (False, True)])
def test_no_route_shows_or_touches_another_tenants_data(server, key_of, namespace, owned, tenants):
    def create(name, has_tenant):
        tenant = f"{namespace}.{name}" if has_tenant else None
        return server.client.keys.create(f"{namespace}.{name}", role="admin", tenant=tenant)

    def everything():
        found = [sdk.threads.search(), sdk.runs.list("same"), sdk.crons.search()]
        return [*found, sdk.threads.get_history("same"), sdk.store.search_items([])]

    with sdk_of(server.url, create("owner", owned)) as sdk, http_client(server.url) as http:
        names, headers = fill(sdk), {"x-api-key": create("other", tenants)}
        before, scoped = everything(), f"{namespace}.owner~{names['run']}"
        for given in (names, names | {"run": scoped}):
            http.post("/threads", json={"thread_id": "same"}, headers=headers)
            for _, request in requests_of(given):
                response = http.request(**request, headers=headers)
                assert response.status_code < 500 and "PRIVATE" not in response.text, request
        assert everything() == before and "PRIVATE" in json.dumps(before)
        sdk.threads.delete("same")


@pytest.mark.parametrize(
    ("allowance", "options"),
    [
        ("options", {"config": {"configurable": {"tone": "curt"}}}),
        ("options.tone", {"context": {"tone": "curt"}}),
        ("options", {"interrupt_before": []}),
        ("max_steps", {"config": {"recursion_limit": 9}}),
        ("state", {"command": {"update": said("x")}}),
        ("state", {"command": {"goto": "reply"}}),
        ("fork", {"checkpoint_id": "earlier"}),
        ("cancel", {"multitask_strategy": "interrupt"}),
        ("cancel", {"multitask_strategy": "rollback"}),
        ("webhook", {"webhook": "http://127.0.0.1:1/"}),
    ],
)
def test_a_user_needs_the_operators_leave(allowance, options, fresh_probe):
    with Client.local(as_graph(chat, "chat")) as client:
        key = client.keys.create("user", role="user")
        client.submit("chat", said("hold"), thread="t")
        probe.wait("held")
        for allowed in ([], [allowance]):
            with serving(create_app(client, user_allow=allowed)) as http:
                with sdk_of(f"{http.base_url}/langgraph", key) as sdk:
                    earlier = sdk.threads.get_history("t")[-1]["checkpoint"]["checkpoint_id"]
                body = {"assistant_id": "chat"} | json.loads(json.dumps(options).replace("earlier", earlier))
                status = http.post(
                    "/langgraph/threads/t/runs", json=body, headers={"x-api-key": key}
                ).status_code
            assert status == (403 if not allowed else 422 if allowance == "webhook" else 200)
        probe.open_gate("go")


def test_a_user_may_name_the_latest_checkpoint_and_pass_a_question(server, key_of, thread):
    with sdk_of(server.url, key_of("user")) as sdk:
        sdk.runs.wait(thread, "chat", input=said("send"))
        options = {
            "checkpoint": sdk.threads.get_state(thread)["checkpoint"],
            "multitask_strategy": "interrupt",
        }
        assert (
            texts(sdk.runs.wait(thread, "chat", command={"resume": "yes"}, **options))[-1] == "approved: yes"
        )
        with pytest.raises(PermissionDeniedError):
            list(sdk.runs.join_stream(thread, sdk.runs.list(thread)[0]["run_id"], cancel_on_disconnect=True))


def test_tracebacks_and_secrets_are_for_admins(server, sdk, key_of, thread):
    def read(sdk):
        found = [list(sdk.runs.join_stream(thread, run)), sdk.runs.join(thread, run), sdk.crons.search()]
        found += [sdk.threads.get_state(thread), sdk.threads.get_history(thread), sdk.threads.search()]
        return [json.dumps(each) for each in found]

    modes = ["values", "updates", "tasks", "checkpoints", "debug", "events", "tools"]
    run = sdk.runs.create(thread, "chat", input=said("fail"), stream_mode=modes)["run_id"]
    sdk.crons.create("chat", schedule="0 0 1 1 *", context={"token": "PRIVATE"})
    assert ["PRIVATE" in each for each in read(sdk)] == [True] * 5 + [False]
    with sdk_of(server.url, key_of("viewer")) as viewer:
        shown = read(viewer)
    assert not [each for each in shown if "PRIVATE" in each] and "No redis" in shown[3]


def test_a_stream_past_the_limit_starts_no_run(fresh_probe):
    with Client.local(as_graph(chat, "chat")) as client, serving(create_app(client, max_streams=1)) as http:
        with http.stream("POST", "/langgraph/runs/wait", json=RUN | {"input": said("hold")}) as waiting:
            assert http.post("/langgraph/runs/stream", json=RUN).status_code == 429
            probe.open_gate("go")
            assert texts(json.loads(waiting.read())) == ["hold", "HOLD"]
        assert len(client.runs()) == 1


def test_the_reference_lists_every_route():
    page = (Path(__file__).parents[3] / "docs/reference/langgraph-server.md").read_text()
    listed = re.findall(r"^\| `([A-Z]+) (/\S*)` \| (viewer|user|admin)", page, re.MULTILINE)
    assert sorted(listed) == sorted(ROUTES)
