"""Chromium, and a tab of the web console that notes whatever goes wrong in it."""

import json
import re
import shutil
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

from .probe import PATIENCE

AXE = Path(__file__).parents[2] / "build" / "console" / "node_modules" / "axe-core" / "axe.min.js"
DESKTOP, PHONE = {"width": 1360, "height": 820}, {"width": 360, "height": 740}
_QUIET = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"
)

expect.set_options(timeout=PATIENCE * 1000)


@contextmanager
def chromium():
    program = shutil.which("chromium")
    assert program, "This needs chromium on PATH."
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program, args=[*_QUIET.split(), "--disable-sync"])


class Tab:
    """`problems` has every error and warning in the browser's log, which also has policy violations."""

    def __init__(self, context, url, key=None):
        self.url, self.page = url, context.new_page()
        self.problems, self.requests, self._tolerated = [], [], []
        self.page.set_default_timeout(PATIENCE * 1000)
        self.page.on("console", self._note)
        self.page.on("pageerror", lambda error: self.problems.append(error.stack))
        self.page.on("dialog", lambda dialog: self.problems.append(f"A script said: {dialog.message}"))
        self.page.on("request", lambda request: self.requests.append(request.url))
        if key:
            self.page.add_init_script(
                f"location.host && sessionStorage.setItem('orchestrator key /', {json.dumps(key)})"
            )

    def _note(self, message):
        if message.type in ("error", "warning"):
            self.problems.append(f"{message.text} at {message.location['url']}")

    def tolerate(self, *failures):
        """Chromium logs each failed request. Name the statuses, or the network errors, that a test causes."""
        self._tolerated += [rf"Failed to load resource: .*\b{each}" for each in failures]

    def check(self):
        problems = [each for each in self.problems if not any(re.match(ok, each) for ok in self._tolerated)]
        problems += [each for each in self.requests if not each.removeprefix("blob:").startswith(self.url)]
        assert not problems, problems

    def go(self, route):
        self.page.goto(f"{self.url}/#/{route}")
        return self

    def __call__(self, selector, text=None):
        return self.page.locator(selector, has_text=text)

    def button(self, name, within="body"):
        return self.page.locator(within).get_by_role("button", name=name, exact=True)

    def link(self, name, within="main"):
        return self.page.locator(within).get_by_role("link", name=name, exact=True)

    def field(self, label):
        return self.page.get_by_label(label).and_(self("input, select, textarea")).filter(visible=True)

    def node(self, path):
        return self.page.locator(f".node[data-path={json.dumps(path)}]")

    def shows(self, text, within="main"):
        expect(self.page.locator(within)).to_contain_text(text)

    def confirm(self, verb):
        self.button(verb, "dialog").click()

    def settle(self):
        expect(self.page.locator("h1")).to_have_count(1)
        expect(self.page.locator(".loading")).to_have_count(0)

    def size(self):
        """How many elements the page has, and how many characters of text."""
        return self.page.evaluate("[document.querySelectorAll('*').length, document.body.textContent.length]")

    def overflows(self):
        return self.page.evaluate(
            "document.documentElement.scrollWidth > document.documentElement.clientWidth"
        )

    def violations(self):
        """What axe-core finds serious or critical."""
        if not self.page.evaluate("'axe' in window"):
            self.page.evaluate(AXE.read_text() + "; null")
        found = self.page.evaluate("axe.run({resultTypes: ['violations']}).then((all) => all.violations)")
        return [
            f"{each['id']}: {node['html'][:200]} {node['failureSummary']}"
            for each in found
            if each["impact"] in ("serious", "critical")
            for node in each["nodes"]
        ]
