"""Signing in, what each role is offered, and outages."""

import re

import pytest
from fastapi import FastAPI
from playwright.sync_api import expect
from support import probe
from support.cluster import Cluster
from support.http_server import serving, start_server
from support.redis_server import RedisServer

from orchestrator import Schedule
from orchestrator.server import Caller, create_app

ACTIONS = ".heading > .row :is(.button, .icon-button)"


def test_a_key_signs_in_until_it_is_revoked_or_signed_out(visit, client, keys):
    key = client.keys.create("temporary", role="viewer")
    tab = visit("graphs", None)
    tab.tolerate(401)
    for wrong in (key[:-1], "schlüssel ☃"):
        tab.field("API key").fill(wrong)
        tab.button("Sign in").click()
        tab.shows("does not know this key")
    assert tab.violations() == []
    tab.field("API key").fill(key)
    tab.field("API key").press("Enter")
    expect(tab("h1")).to_have_text("Graphs")
    assert key not in tab.page.evaluate("JSON.stringify(localStorage) + location.href + document.cookie")
    client.keys.revoke("temporary")
    tab.shows("no longer accepts your key")

    tab.field("API key").fill(keys["viewer"])
    tab.field("Stay signed in").check()
    tab.button("Sign in").click()
    tab.shows("viewer", ".account")
    assert keys["viewer"] in tab.page.evaluate("JSON.stringify(localStorage)")
    tab.button("Sign out").click()
    expect(tab.field("API key")).to_be_visible()
    assert "orch_" not in tab.page.evaluate("JSON.stringify([localStorage, sessionStorage])")
    assert not any("orch_" in each for each in tab.requests)


@pytest.mark.parametrize(
    ("role", "on_paused", "on_failed"),
    [
        ("viewer", [], []),
        ("user", ["Send signal"], ["Run again"]),
        ("admin", ["Send signal", "Cancel", "Fork"], ["Retry", "Fork", "Run again", ""]),
    ],
)
def test_each_role_is_offered_only_what_it_may_do(visit, client, rest, role, on_paused, on_failed):
    paused, failed = rest("asking", {"info": "Go?", "type": "bool"}), rest("brittle", "x")
    client.put_schedule(Schedule("rare", "echo", every=99999, input=1))
    admin, acts = int(role == "admin"), int(role != "viewer")
    tab = visit(f"runs/{paused.id}", role)
    tab.shows("Go?")
    expect(tab(ACTIONS)).to_have_text(on_paused)
    expect(tab.button("Yes")).to_have_count(acts)
    tab.go(f"runs/{failed.id}?node=fragile").shows("ValueError", ".inspector")
    expect(tab(ACTIONS)).to_have_text(on_failed)
    expect(tab(".traceback")).to_have_count(admin)
    for route, text, button, count in [
        ("runs?status=failed", "Counted all", "Retry all…", admin),
        ("schedules", "rare", "Run now", admin),
        ("graphs/echo", "same", "Start run", acts),
    ]:
        tab.go(route).shows(text)
        expect(tab.button(button)).to_have_count(count)


def test_a_tenants_caller_sees_its_own_runs_and_no_fleet(visit, rest):
    rest("echo", 1, run_id="other")
    rest("echo", 1, run_id="own", tenant="acme")
    tab = visit("runs", "acme")
    expect(tab(".row-link")).to_have_text(["acme~own"])
    expect(tab(".menu a")).to_have_text(["Runs", "Inbox", "Threads", "Graphs", "Schedules"])
    tab.tolerate(403)
    tab.go("fleet").shows("Not allowed")


def test_it_works_under_a_host_apps_prefix_with_its_cookies(visit, client):
    def auth(request):
        return Caller(name, "user") if (name := request.cookies.get("login")) else None

    host, api = FastAPI(), create_app(client, auth, user_allow=["cancel"])
    host.mount("/tools/ops", api)
    run = client.submit("listening", None)
    with serving(host) as http:
        tab = visit(f"runs/{run.id}", None, at=(url := f"{http.base_url}/tools/ops"))
        tab.tolerate(401)
        tab.shows("Sign in to the app")
        tab.page.context.add_cookies([{"name": "login", "value": "dana", "url": f"{url}/"}])
        tab.button("Try again").click()
        expect(tab(ACTIONS)).to_have_text(["Send signal", "Cancel"])
        tab.button("Cancel").click()
        tab.confirm("Cancel run")
        tab.shows("Cancelled by dana.")
        tab.page.goto("about:blank")
        api.drain()


@pytest.mark.parametrize("stop", ["kill", "terminate"])
def test_it_recovers_by_itself_when_the_server_restarts(visit, client, cluster, stop):
    server, url = start_server(cluster)
    client.submit("parrot", "hello", thread=stop, stream=True)
    tab = visit(f"threads/parrot/{stop}", at=url)
    tab.tolerate("ERR_", 503)
    replies = tab("[data-role=assistant] .said")
    expect(replies).to_have_text(["You said"])
    tab.field("Next message").fill("half written")
    getattr(server, stop)()
    server.wait()
    tab.shows("Trying again", ".outage")
    tab.button("Send").click()
    tab.shows("cannot be reached", ".composer")
    probe.open_gate("speak")
    server, _ = start_server(cluster, f"--port={re.search(r'[0-9]+$', url)[0]}")
    expect(replies).to_have_text(["You said hello"])
    expect(tab(".outage")).to_be_empty()
    tab.button("Send").click()
    expect(replies).to_have_text(["You said hello", "You said half written"])
    tab.page.goto("about:blank")
    server.kill()


def test_a_hidden_tab_holds_no_stream_and_catches_up_when_it_is_shown(visit, client):
    def hide(hidden):
        tab.page.evaluate(
            """(value) => {
              Object.defineProperty(document, "hidden", {value, configurable: true});
              document.dispatchEvent(new Event("visibilitychange"));
            }""",
            hidden,
        )

    run = client.submit("slow", "gate")
    tab = visit(f"runs/{run.id}")
    expect(tab.node("held")).to_have_attribute("data-status", "running")
    with tab.page.expect_event("requestfailed", lambda request: "/events" in request.url):
        hide(True)
    probe.open_gate("gate")
    run.result(probe.PATIENCE)
    expect(tab.node("after")).to_have_attribute("data-status", "idle")
    hide(False)
    expect(tab.node("after")).to_have_attribute("data-status", "finished")


def test_it_recovers_by_itself_when_redis_restarts(visit):
    with RedisServer() as redis, Cluster("support.console_app", redis.url, "away") as cluster:
        tab = visit("runs", None, at=start_server(cluster)[1])
        tab.tolerate(503)
        tab.shows("No runs yet")
        redis.kill()
        tab.shows("Trying again", ".outage")
        redis.restart()
        expect(tab(".outage")).to_be_empty()
        tab.page.goto("about:blank")


@pytest.mark.parametrize("status", [500, 503])
def test_one_failing_route_keeps_the_banner_up_and_a_typed_answer_in_place(visit, rest, status):
    rest("refund", {"order": "A", "amount": 1})
    tab = visit("inbox")
    tab.tolerate(status)
    tab.field("Note").fill("Half written")
    tab.page.route("**/interrupts?limit=500", lambda route: route.fulfill(status=status, json={}))
    tab.shows(f"The server replied {status}.", ".outage")
    before = len(tab.requests)
    with tab.page.expect_response("**/interrupts?limit=99") as count:
        pass
    count.value.finished()
    assert tab(".outage").inner_text() and len(tab.requests) - before < 8
    expect(tab.field("Note")).to_have_value("Half written")
