"""Graphs, schedules and the fleet."""

import re
import sys
from pathlib import Path

from playwright.sync_api import expect
from support import probe
from support.cluster import wait_until
from support.commands import assert_nothing_is_left, terminal
from support.probe import PATIENCE

from orchestrator import Schedule
from orchestrator.protocol.records import Member


def test_a_graph_has_its_picture_and_a_form_that_starts_a_run(visit, client):
    tab = visit("graphs")
    tab.tolerate(422)
    tab.field("Filter graphs").fill("ORD")
    expect(tab(".tile h2")).to_have_text(["order"])
    tab(".tile").click()
    expect(tab(".node-name")).to_have_text(["check_stock", "score_risk", "charge", "ship"])
    tab.field("Customer").fill("Ada")
    tab.page.get_by_role("textbox", name="Item").fill("mug")
    tab.button("Edit as JSON").click()
    text = tab.field("Input, as JSON").input_value()
    tab.field("Input, as JSON").fill(text.replace('"valid"', '"stolen"'))
    tab.button("Start run").click()
    tab.shows("card", "form [role=alert]")
    tab.field("Input, as JSON").fill(text.replace("Ada", "Bo"))
    tab.button("Use the form").click()
    expect(tab.field("Customer")).to_have_value("Bo")
    tab("summary", "Options").click()
    tab.field("Run id").fill("mine")
    tab.field("Labels").fill("a=b=c")
    tab.button("Start run").click()
    expect(tab("h1")).to_have_text("mine")
    assert client.run("mine").result(PATIENCE)["customer"] == "Bo"
    assert client.run("mine").summary().labels == {"a": "b=c"}


def test_a_schedule_shows_its_next_and_last_runs_and_is_steered(visit, client):
    tab = visit("schedules")
    tab.shows("No schedules")
    schedule = client.put_schedule(Schedule("yearly", "echo", cron="0 3 1 7 *", input=1, tenant="acme"))
    tab.shows(re.compile(r"0 3 1 7 \*.*Jul 1, .*None stored"))
    tab.button("Run now").click()
    tab.confirm("Start run")
    expect(tab(".history a")).to_have_attribute("aria-label", re.compile("^Succeeded"))
    tab.button("Pause").click()
    tab.shows("Paused", "tbody")
    assert schedule.summary().status == "paused"
    tab.button("Resume").click()
    tab.shows("Active", "tbody")
    tab.button("Delete yearly").click()
    tab.confirm("Delete schedule")
    tab.shows("No schedules")
    assert client.schedules() == []


def test_the_fleet_shows_processes_queues_limits_problems_and_live_charts(visit, client, cluster):
    tab = visit("fleet", "viewer")
    tab.shows("Working", ".heading")
    expect(tab(".table-members .id")).to_have_text(sorted(cluster.members()))
    expect(tab.link("Open Flower")).to_have_attribute("href", "http://127.0.0.1:1/flower")
    for _ in range(2):
        client.submit("slow", "gate")
    client.submit("unserved", "x")
    cluster.store.register(Member("gone", "coordinator", ["retired"]))
    stranded = client.submit("retired", None)
    cluster.store.retire("gone")
    expect(tab(".table-limits tr", "slow")).to_contain_text("1 of 1 runningFull")
    tab.shows("No worker serves the queue nowhere.")
    expect(tab(".table-queues tr", "nowhere")).to_have_text("nowhere1No worker")
    tab.shows(stranded.id, ".table-stranded")
    expect(tab(".legend li", "running")).to_have_text("running3")
    probe.open_gate("gate")
    expect(tab(".legend li", "succeeded")).to_have_text("succeeded2")
    line = tab(".chart", "Unfinished runs").locator(".plot .line").first.get_attribute("d")
    heights = [float(each) for each in re.findall(r" ([\d.]+)", line)]
    assert heights[0] == 100 and min(heights) == 25 and heights[-1] == 75
    tab.link(stranded.id).click()
    tab.shows("Waiting for a process that can advance it.")
    tab.shows("This graph has no picture")
    tab.go("graphs")
    expect(tab(".tile", "retired")).to_contain_text("No coordinator")


def test_the_example_prints_the_address_of_a_console_with_runs_of_every_kind(visit, tmp_path):
    shop = Path(__file__).parents[2] / "examples" / "shop.py"
    with terminal(tmp_path, shop, "--port=0", command=sys.executable) as (process, output):
        found = wait_until(lambda: re.search(r"The console is at (\S+)/ ", output()) or process.poll())
        tab = visit("runs", None, at=found[1])
        tab.shows(re.compile("Paused3Failed2Succeeded5"), ".tabs")
        expect(tab.link("Flower", ".menu")).to_have_attribute("href", re.compile(r"^http://127\.0\.0\.1:"))
        tab.page.goto("about:blank")
        process.terminate()
        assert process.wait(PATIENCE) == 0
        assert_nothing_is_left(process, tmp_path)
