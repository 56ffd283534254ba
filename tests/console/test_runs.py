"""The list of runs: its filters, the causes of failures, and actions on many runs."""

import re

from playwright.sync_api import expect
from support import probe
from support.cluster import wait_until
from support.http_server import start_server


def ids(tab):
    return tab(".table-runs .row-link")


def test_the_list_is_live_and_its_filters_are_in_the_url(visit, client, rest):
    tab = visit("runs")
    tab.shows("No runs yet")
    rest("echo", 1, run_id="red-one", labels={"colour": "dark red"})
    rest("brittle", "The disk is full", run_id="broken")
    client.submit("slow", "gate", run_id="going", tenant="acme")
    expect(ids(tab)).to_have_text(["acme~going", "broken", "red-one"])
    expect(tab(".state")).to_have_text(["Running", "Failed", "Succeeded"])

    tab.link("colour=dark red").click()
    expect(ids(tab)).to_have_text(["red-one"])
    for sought, found in [("DISK full", ["broken"]), ("tenant:acme", ["acme~going"]), ("nothing", [])]:
        tab.field("Search runs").fill(sought)
        expect(ids(tab)).to_have_text(found)
    tab.shows("Searched all 3 runs.")
    tab.link("Clear the filters").click()
    tab.link("Failed 1").click()
    tab.field("Graph").select_option("brittle")
    tab.field("Created").select_option("1h")
    expect(tab.page).to_have_url(re.compile(r"#/runs\?status=failed&graph=brittle&age=1h$"))
    tab.page.reload()
    expect(ids(tab)).to_have_text(["broken"])
    expect(tab.field("Graph")).to_have_value("brittle")
    tab.page.go_back()
    expect(tab.field("Created")).to_have_value("")


def test_failures_are_grouped_by_cause_and_one_cause_is_retried(visit, client, rest):
    runs = [rest("brittle", f"Order A-{number} has no line '{number * 'x'}'") for number in (1, 22, 3)]
    other = rest("brittle", "other")
    tab = visit("runs?status=failed")
    expect(tab(".cause-count")).to_have_text(["3", "1"])
    tab.shows("Counted all 4 failed runs.")
    tab(".cause a", "KeyError").click()
    expect(ids(tab)).to_have_text([other.id])

    probe.open_gate("mended")
    tab.button("Retry the runs that failed with ValueError").click()
    tab.shows("Retry 3 runs?", "dialog")
    assert client.counts()["failed"] == 4
    tab.confirm("Retry 3 runs")
    tab.shows("Retried 3 of 3 runs.", "dialog")
    assert all(run.result(probe.PATIENCE) for run in runs)
    assert other.status() == "failed"


def test_selected_runs_are_cancelled_after_a_question_and_a_refusal_is_named(visit, client, rest):
    kept, first, gone = (client.submit("listening", None) for _ in range(3))
    done = rest("echo", 1)
    tab = visit("runs")
    tab.tolerate(404)
    for run in (first, gone, done):
        tab.field(f"Select {run.id}").check()
    expect(tab.button("Retry 0")).to_be_disabled()
    tab.button("Cancel 2").click()
    tab.confirm("Go back")
    assert first.status() != "cancelled"
    tab.button("Cancel 2").click()
    tab.shows("Cancel 2 runs?", "dialog")
    gone.delete(force=True)
    tab.confirm("Cancel 2 runs")
    tab.shows(
        re.compile(f"Cancelled 1 of 2 runs.*1 request failed.*{gone.id} There is no such run"), "dialog"
    )
    assert [run.status() for run in (kept, first, done)] == ["running", "cancelled", "succeeded"]


def test_all_that_match_are_cancelled_on_every_page(visit, client):
    for number in range(60):
        client.submit("echo", 1, delay=9999, run_id=f"late-{number}", labels={"batch": str(number > 0)})
    tab = visit("runs?status=pending")
    expect(ids(tab)).to_have_count(50)
    tab.link("Older").click()
    expect(ids(tab)).to_have_text([f"late-{number}" for number in range(9, -1, -1)])
    tab.field("Search runs").fill("batch=True")
    expect(ids(tab)).to_have_count(50)
    tab.button("Cancel all…").click()
    tab.confirm("Cancel 59 runs")
    tab.shows("Cancelled 59 of 59 runs.", "dialog")
    assert [run.id for run in client.runs(status="pending")] == ["late-0"]


def test_a_bulk_action_waits_at_the_limit_on_requests_until_it_is_stopped(visit, client, cluster):
    for _ in range(40):
        client.submit("echo", 1, delay=9999)
    server, url = start_server(cluster, "--requests-per-minute=30")
    tab = visit("runs?status=pending", at=url)
    tab.tolerate(429)
    tab.button("Cancel all…").click()
    tab.confirm("Cancel 40 runs")
    tab.shows("30 requests in a minute", ".outage")
    tab.confirm("Stop")
    tab.shows("It was stopped before the rest.", "dialog")
    cancelled = wait_until(lambda: client.counts()["cancelled"])
    tab.shows(f"Cancelled {cancelled} of 40 runs.", "dialog")
    expect(tab("dialog .callout")).to_have_count(0)
    tab.page.goto("about:blank")
    server.kill()


def test_the_rows_stay_while_runs_are_selected(visit, client):
    chosen, other = (client.submit("echo", 1, delay=9999, run_id=name) for name in ("chosen", "other"))
    tab = visit("runs")
    tab.field("Select chosen").check()
    client.submit("echo", 1, delay=9999, run_id="new")
    other.cancel()
    expect(tab("tr", "other")).to_contain_text("Cancelled")
    expect(ids(tab)).to_have_text(["other", "chosen"])
    tab.button("Cancel 1").click()
    tab.confirm("Cancel 1 run")
    expect(ids(tab)).to_have_text(["new", "other", "chosen"])
    assert chosen.status() == "cancelled"


def test_a_label_with_quotes_leads_to_its_runs(visit, rest):
    for name, size in [("quoted", 'a 12" pot'), ("plain", "a 12 pot")]:
        rest("echo", 1, run_id=name, labels={"size": size})
    tab = visit("runs")
    tab.link('size=a 12" pot').click()
    expect(ids(tab)).to_have_text(["quoted"])
