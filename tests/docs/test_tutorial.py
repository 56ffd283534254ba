"""The tutorial's commands work on a real cluster, and print what the page shows."""

import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

from docs.run_page import BLOCK
from support.cluster import clean_environment, wait_until
from support.commands import announced_url, assert_nothing_is_left, in_process, terminal

PAGE = (Path(__file__).parents[2] / "docs" / "tutorial.md").read_text(encoding="utf-8")

# The reader's pace and lease would make the test take a minute.
QUICKER = {"WORD_SECONDS": 0.3, "ORCHESTRATOR_LEASE_SECONDS": 3}

# Worker names, interrupt ids, durations, dates, process ids and the timeline's bars.
VARYING = re.compile(r'worker-\S+|[0-9a-f]{24}|[\d.]+ m?s\b|created .*|(?<="pid": )\d+|\|[ .#]+\|')


def session():
    """Each command in the page's console blocks, with the output that the page shows for it."""
    text = "".join(re.findall(r"(?ms)^```console\n(.*?)^```$", PAGE))
    steps = [step.partition("\n") for step in re.split(r"(?m)^\$ ", text)[1:]]
    return [(shlex.split(command), shown) for command, _, shown in steps]


def steady(output):
    return [line.split() for line in VARYING.sub("_", output).splitlines()]


def assert_prints(step, where):
    (program, *arguments), shown = step
    done = in_process(*arguments, **where)
    assert (program, done.returncode) == ("orchestrator", 0)
    assert steady(done.stdout) == steady(shown)


def test_the_ticket_is_approved_survives_a_killed_worker_and_is_paid_once(tmp_path):
    blocks = list(BLOCK.finditer(PAGE))
    (tmp_path / "helpdesk.py").write_text("".join(block["code"] for block in blocks if block["file"]))
    [program] = [block for block in blocks if block["skip"]]
    (dev, banner), submit, interrupts, (resume, events), (kill, later_events), show = session()
    assert dev[:2] == ["WORD_SECONDS=2", "orchestrator"] and kill[:2] == ["kill", "-9"]

    with terminal(tmp_path, *dev[2:], "--port=0", "--no-flower", **QUICKER) as (cluster, log):
        where = {"ORCHESTRATOR_REDIS_URL": announced_url(cluster, log)}
        assert all(line in log() for line in banner.splitlines() if "127.0.0.1" not in line)
        assert_prints(submit, where)
        wait_until(lambda: "T-1" in in_process("runs", "list", "--status=paused", **where).stdout)
        assert_prints(interrupts, where)

        (tmp_path / "second").mkdir()
        with terminal(tmp_path / "second", *resume[1:], **where) as (follower, followed):
            drafting = wait_until(lambda: re.search(r'"pid": (\d+)}', followed()))
            os.kill(int(drafting[1]), signal.SIGKILL)
            client = subprocess.run(
                [sys.executable, "-c", program["code"]],
                env=clean_environment(**where),
                capture_output=True,
                text=True,
            )
            assert client.stdout == program["output"], client.stderr
            assert follower.wait(60) == 0
            assert steady(followed()) == steady(events + later_events)

        assert_prints(show, where)
        assert log().count('"paying"') == 1
        cluster.send_signal(signal.SIGINT)
        assert cluster.wait(60) == 0
        assert_nothing_is_left(cluster, tmp_path)
