"""The manual's `curl` commands work on `orchestrator dev`, and its table of routes is the server's."""

import doctest
import os
import re
import signal
import subprocess
from pathlib import Path

from docs.run_page import BLOCK
from support.cluster import clean_environment
from support.commands import SCRIPTS, announced_url, terminal
from support.http_server import serving

from orchestrator import Client
from orchestrator.server import create_app

ROOT = Path(__file__).parents[2]
# The last one makes a key, after which the others' requests would be refused.
PAGES = [
    (ROOT / name).read_text("utf-8")
    for name in ("README.md", "docs/how-to/serve-over-http.md", "docs/how-to/control-access.md")
]
MARK = "--- next command"


def session(page):
    """Each command in the page's console blocks, with the output that the page shows for it."""
    text = "".join(re.findall(r"(?ms)^```console\n(.*?)^```$", page))
    return [step.partition("\n")[::2] for step in re.split(r"(?m)^\$ ", text)[1:]]


def test_the_commands_print_what_the_pages_show(tmp_path):
    files = [block["code"] for page in PAGES for block in BLOCK.finditer(page) if block["file"]]
    (tmp_path / "app.py").write_text("".join(files))
    flags = "--port=0", "--http-port=0", "--no-flower", "--workers=1"
    with terminal(tmp_path, "dev", "-A", "app.py", *flags) as (cluster, log):
        environment = clean_environment(
            ORCHESTRATOR_REDIS_URL=announced_url(cluster, log),
            PATH=f"{SCRIPTS}{os.pathsep}{os.environ['PATH']}",
            no_proxy="*",
        )
        url = re.search(r"http://127\.0\.0\.1:\d+", log())[0]
        for steps in map(session, PAGES):
            script = f"\necho '{MARK}'\n".join(command for command, _ in steps)
            done = subprocess.run(
                ["bash", "-euo", "pipefail", "-c", script.replace("http://127.0.0.1:8000", url)],
                cwd=tmp_path,
                env=environment,
                capture_output=True,
                text=True,
                timeout=100,
            )
            assert steps and done.returncode == 0, done.stdout + done.stderr
            for (command, shown), got in zip(steps, done.stdout.split(MARK), strict=True):
                loosely = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
                assert doctest.OutputChecker().check_output(shown, got, loosely), f"{command}\n{got}"
        cluster.send_signal(signal.SIGINT)
        assert cluster.wait(60) == 0


def test_the_reference_lists_every_route_with_its_role():
    with Client.local() as client, serving(create_app(client)) as http:
        paths = http.get("/openapi.json").json()["paths"]
    served = [(m.upper(), path, each["x-role"]) for path in paths for m, each in paths[path].items()]
    page = (ROOT / "docs" / "reference" / "http.md").read_text("utf-8")
    assert sorted(re.findall(r"(?m)^\| `([A-Z]+) (/\S+)` \| (\w+)", page)) == sorted(served)
