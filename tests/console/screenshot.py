"""Takes the README's picture: python tests/console/screenshot.py OUT.png"""

import sys
from pathlib import Path

from support.browser import Tab, chromium
from support.console_app import start_runs

from orchestrator.cli.local_cluster import LocalCluster

SHOP = Path(__file__).parents[2] / "examples" / "shop.py"

if __name__ == "__main__":
    with LocalCluster(SHOP, log_level="error") as cluster, chromium() as browser:
        url = cluster.start_server()
        start_runs(client := cluster.client())
        client.run("order-1045").result()
        tab = Tab(browser.new_context(viewport={"width": 1360, "height": 750}), url)
        tab.go("runs/order-1045?node=ship%2Fpack").button("State change").click()
        tab.shows("teapot", ".changes")
        tab.button("Show all of the graph").click()
        tab.page.mouse.move(0, 0)
        tab.page.evaluate("scrollTo(0, 0)")
        tab.page.screenshot(path=sys.argv[1])
        tab.check()
