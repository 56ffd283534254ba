"""How long the web console takes to show very large things, and how long it ever holds the page up."""

import shutil
import time
from collections.abc import Iterator
from contextlib import closing

from playwright.sync_api import Browser, Page, sync_playwright

from orchestrator.protocol.records import Member, Submission
from orchestrator.store.redis import RedisStore

from .figures import REPEATS, Figure, check
from .rig import rig

RUNS, FAILED, ITEMS = 100_000, 2_000, 10_000
_QUIET = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"
)
_LONG_TASKS = """
window.longest = 0;
new PerformanceObserver((list) => {
  longest = Math.max(longest, ...list.getEntries().map((task) => task.duration));
}).observe({type: "longtask"});
"""
_APPEARS = """([selector, text]) => new Promise((resolve) => {
  const look = () => [...document.querySelectorAll(selector)].some((each) => each.textContent.includes(text))
    ? requestAnimationFrame(() => setTimeout(resolve)) : setTimeout(look, 10);
  look();
})"""
_GIVE_UP = "new Promise((_, reject) => setTimeout(reject, 300_000, 'It was never shown.'))"


def _open(browser: Browser, url: str) -> Page:
    """A tab that has loaded the console, and shows no data."""
    page = browser.new_page(viewport={"width": 1360, "height": 820})
    page.goto(f"{url}/#/nothing")
    page.wait_for_selector(".menu")
    page.evaluate(f"() => {{ {_LONG_TASKS} }}")
    return page


def _visits(
    browser: Browser, work: str, url: str, route: str, *shown: str, repeats: int = REPEATS
) -> Iterator[Figure]:
    """`shown` is a selector, and its text once all is there. Chromium reports no task under 50 ms."""
    times, stalls, sizes = [], [], []
    for _ in range(repeats):
        with closing(_open(browser, url)) as page:
            began = time.perf_counter()
            page.evaluate("(route) => { location.hash = route }", f"#/{route}")
            page.evaluate(f"(shown) => Promise.race([({_APPEARS})(shown), {_GIVE_UP}])", shown)
            times.append(1000 * (time.perf_counter() - began))
            stalls.append(page.evaluate("longest"))
            sizes.append(page.locator("*").count())
    yield Figure(f"Console, {work}: until shown", "Orchestrator", "ms", times)
    yield Figure(f"Console, {work}: longest stall", "Orchestrator", "ms", stalls)
    yield Figure(f"Console, {work}: size of the page", "Orchestrator", "elements", sizes)


def console() -> Iterator[Figure]:
    if not (program := shutil.which("chromium")):
        print("The part console is skipped: it needs chromium on PATH.")
        return
    with rig(app="benchmarks.console_graphs") as made, sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=program, args=[*_QUIET.split(), "--disable-sync"])
        client, url = made.client, made.cluster.start_server()

        def visits(work: str, route: str, *shown: str, repeats: int = REPEATS) -> Iterator[Figure]:
            return _visits(browser, work, url, route, *shown, repeats=repeats)

        client.submit("grid", {}, run_id="grid").result()
        yield from visits("a run of 200 nodes", "runs/grid", '[data-path="n19_9"]', "Finished")

        value = {"text": "word " * 1_000_000, "rows": [{"n": n, "name": "x" * 26} for n in range(100_000)]}
        check(client.submit("echo", value, run_id="echo").result(), value)
        yield from visits(
            "a 10 MB input and result", "runs/echo", ".stack:not(:has(.loading))", "100,000 items"
        )

        client.submit("mapped", list(range(ITEMS)), run_id="map")
        done = '[data-path="each"]', f"Finished · {ITEMS:,} items"
        yield from visits(f"a map of {ITEMS:,} items, while it runs", "runs/map?node=each", *done, repeats=1)
        yield from visits(f"a map of {ITEMS:,} items", "runs/map?node=each", *done)
        yield from visits(
            "that map's timeline", "runs/map?tab=timeline", ".lane-count", f"{ITEMS:,} attempts"
        )

        for number in range(FAILED):
            client.submit("failing", number)
        while client.counts()["failed"] < FAILED:
            time.sleep(0.1)
        with closing(RedisStore(made.cluster.url)) as store:
            store.register(Member("absent", "coordinator", ["idle"]))
            for number in range(RUNS - FAILED - 3):
                store.submit(Submission(f"run-{number}", "idle", "digest", "input"))
        check(sum(client.counts().values()), RUNS)
        yield from visits(f"the list of {RUNS:,} runs", "runs", "tbody", "run-")
        yield from visits(
            "their failures by cause", "runs?status=failed", ".card-head", "newest 1,000 failed"
        )
        yield from visits("a search that finds nothing", "runs?q=no+such+words", "footer", "5,000 newest")
