"""What holds for all screens: access for everyone, text that stays text, and a bounded size."""

import re
from urllib.parse import quote

import pytest
from playwright.sync_api import expect
from support import probe
from support.browser import DESKTOP, PHONE
from support.cluster import Cluster
from support.console_app import HOSTILE, start_runs
from support.http_server import start_server

from orchestrator import Schedule
from orchestrator.protocol.records import Member, Submission

SCREENS = {
    "runs": "refund-1017",
    "runs?status=failed": "Counted all",
    "runs/order-1042?node=charge": "Traceback",
    "runs/order-1045?tab=timeline&node=ship%2Fpack": "State change",
    "runs/order-1045?tab=steps": "Customer 1045",
    "runs/order-1045?tab=events": "run_succeeded",
    "runs/refund-1017": "Approve",
    "inbox": "Run the tool",
    "threads": "leaking-kettle",
    "threads/support/leaking-kettle": "Run the tool",
    "graphs": "catalogue",
    "graphs/order": "order-1041",
    "schedules": "None stored",
    "fleet": "0 of 4 running",
    "nowhere": "no such page",
}


@pytest.mark.timeout(300)
def test_every_screen_passes_axe_in_both_themes_and_fits_a_phone(visit, client):
    start_runs(client)
    client.put_schedule(Schedule("rare", "echo", every=99999, input=1))
    tab, found = visit("runs"), []

    def check(name):
        tab.settle()
        for theme, size in [("dark", PHONE), ("light", DESKTOP)]:
            tab.page.emulate_media(color_scheme=theme)
            tab.page.set_viewport_size(size)
            problems = tab.violations() + ["It is too wide."] * tab.overflows()
            found.extend(f"{name}, {theme}: {each}" for each in problems)

    for route, text in SCREENS.items():
        tab.go(route).shows(text)
        check(route)
    tab.go("runs/catalogue-spring").button("Open describe").click()
    check("an open map")
    tab.button("Run again").click()
    check("a dialog")
    assert found == []


def test_the_theme_can_be_chosen_and_is_kept(visit):
    tab = visit("graphs", color_scheme="light")
    light = tab("html").evaluate("(page) => getComputedStyle(page).backgroundColor")
    for _ in range(2):
        tab.page.get_by_role("button", name="The theme is").click()
    tab.page.reload()
    expect(tab("html")).to_have_attribute("data-theme", "dark")
    expect(tab("html")).not_to_have_css("background-color", light)


def test_a_run_is_found_inspected_and_cancelled_by_keyboard(visit, client):
    run = client.submit("listening", None, run_id="wanted")
    client.submit("listening", None)
    tab = visit("runs")
    keyboard = tab.page.keyboard

    def tab_to(target):
        expect(target).to_be_visible()
        for _ in range(40):
            if target.evaluate("(element) => element === document.activeElement"):
                return expect(target).to_have_css("outline-style", "solid")
            keyboard.press("Tab")
        raise AssertionError(f"Tab never reaches {target}")

    tab_to(tab.button("Skip to the content"))
    keyboard.press("Enter")
    expect(tab("h1")).to_be_focused()
    keyboard.press("/")
    keyboard.type("wanted")
    expect(tab(".row-link")).to_have_text(["wanted"])
    tab_to(tab.link("wanted"))
    keyboard.press("Enter")
    expect(tab("h1", "wanted")).to_be_focused()
    tab_to(tab(".node-main"))
    keyboard.press("Enter")
    tab.shows("Waited", ".inspector")
    with tab.page.expect_response("**/runs/wanted"):
        pass
    expect(tab(".node-main")).to_be_focused()
    tab_to(tab.button("Cancel"))
    keyboard.press("Enter")
    expect(tab.button("Go back")).to_be_focused()
    keyboard.press("Escape")
    expect(tab.button("Cancel")).to_be_focused()
    keyboard.press("Enter")
    tab_to(tab.button("Cancel run"))
    keyboard.press("Enter")
    tab.shows("Cancelled by admin.")
    assert run.status() == "cancelled"


def test_hostile_text_stays_text(visit, client, rest):
    probe.open_gate("speak")
    failed = rest("hostile", HOSTILE, labels={"label": HOSTILE})
    value = rest("echo", {HOSTILE: HOSTILE, "__proto__": {"name": "img", "children": []}, "sum": "\u202e01$"})
    asked = rest("asking", {"info": {"question": HOSTILE, HOSTILE: "x" * 999}, "type": "bool"})
    rest("parrot", HOSTILE, thread=HOSTILE, stream=True)
    tab = visit("inbox", phone=True)
    tab.shows(HOSTILE, ".question h2")
    asked.resume(True, by=HOSTILE)
    tab.shows(f"{HOSTILE} answered.")
    for route in [
        "runs?status=failed",
        f"runs/{failed.id}?attempt=2",
        f"runs/{failed.id}?tab=events",
        f"runs/{asked.id}?node={quote(HOSTILE, '')}",
        "threads",
        f"threads/parrot/{quote(HOSTILE, '')}",
        f"runs/{value.id}",
    ]:
        tab.go(route).shows(HOSTILE)
        tab.settle()
        expect(tab("main :is(img, script, b, [onerror], [onclick], a:not([href^='#/']))")).to_have_count(0)
        assert not tab.overflows(), route
    tab.shows(re.compile(r"__proto__.*img.*\\u202e01\$"))
    tab.check()

    with pytest.raises(Exception, match="TrustedHTML"):
        tab("h1").evaluate("(heading) => { heading.innerHTML = '<i></i>' }")
    tab.page.evaluate("document.body.setAttribute('style', 'color: red')")
    expect(tab("body")).not_to_have_css("color", "rgb(255, 0, 0)")
    assert any("Content Security Policy" in each for each in tab.problems)
    tab.problems.clear()


def test_large_values_maps_and_graphs_make_small_pages(visit, rest):
    value = {"text": "word " * 1_000_000, "rows": [{"number": n, "name": "x" * 25} for n in range(100_000)]}
    tab = visit(f"runs/{rest('echo', value).id}")
    result = tab(".card", "Result")
    result.get_by_role("button", name="Show all 5,000,000 characters").click()
    result.get_by_role("button", name="100,000 items").click()
    result.get_by_role("button", name="Last").last.click()
    expect(result).to_contain_text("99,951\N{EN DASH}100,000 of 100,000")
    tab.button("Run again").click()
    tab.shows("too large to edit", "dialog")
    elements, characters = tab.size()
    assert elements < 1500 and characters < 30_000

    tab.go(f"runs/{rest('mapped', list(range(8800, 9200))).id}?node=odd").shows("400 attempts")
    tab.button("Open odd").click()
    tab.shows("+363")
    tab.shows("ZeroDivisionError", ".inspector")
    for name, text in [("Graph", "1 failed of 400"), ("Timeline", "Queued"), ("Events", "100 of 80")]:
        tab.link(name, ".tabs").click()
        tab.shows(text)
        assert tab.size()[0] < 1500

    tab.go(f"runs/{(large := rest('large', {})).id}")
    expect(tab(".node[data-status=finished]")).to_have_count(200)
    assert len({each for each in tab.requests if f"/v1/runs/{large.id}" in each}) <= 6


def test_a_search_among_many_runs_reads_a_bounded_number_and_says_so(visit, redis_url):
    with Cluster("support.console_app", redis_url, "crowded") as crowded:
        crowded.store.register(Member("absent", "coordinator", ["idle"]))
        for number in range(5200):
            crowded.store.submit(Submission(f"run-{number:04}", "idle", "digest", "input"))
        tab = visit("runs?q=run-0007", None, at=start_server(crowded)[1])
        tab.shows("Searched the 5,000 newest runs.")
        tab.shows("An older run has this id: run-0007")
        assert len([each for each in tab.requests if "/v1/runs?" in each]) == 5
        tab.link("Search older runs").click()
        expect(tab(".row-link")).to_have_text(["run-0007"])
        tab.shows("Searched the last 200 runs.")
        tab.page.goto("about:blank")
