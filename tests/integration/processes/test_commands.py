"""The commands that an operator uses on a live cluster."""

import json
import os
import pty
import subprocess
from contextlib import suppress

import pytest
from support.cluster import Cluster, clean_environment, wait_until
from support.commands import APP, COMMAND, error_of, orchestrator
from support.process_graphs import arrivals, open_gate


@pytest.fixture(scope="module")
def live(redis_url):
    with Cluster(APP, redis_url, "commands") as cluster:
        cluster.add_coordinator(wait=False)
        cluster.add_worker()
        yield cluster


@pytest.fixture
def cli(live):
    return lambda *arguments, **options: orchestrator(*arguments, **live.settings.environment(), **options)


def json_of(done):
    assert done.returncode == 0
    return json.loads(done.stdout)


def test_submit_show_fork_and_delete(live, cli):
    run_id = cli("submit", "letters", '"ab cde"').stdout.strip()
    events = [json.loads(line) for line in cli("runs", "watch", run_id, "--json").stdout.splitlines()]
    assert (events[0]["kind"], events[-1]["kind"]) == ("run_started", "run_succeeded")

    shown = json_of(cli("runs", "show", run_id, "--json"))
    assert (shown["status"], shown["result"], shown["waiting_for"]) == ("succeeded", 5, [])
    rows = [(each["node"], each["outcome"], each["worker"]) for each in shown["attempts"]]
    assert rows == [(node, "finished", live.nodes[1].id) for node in ("split", "length", "length", "total")]

    assert json_of(cli("runs", "fork", run_id, 1, "--follow")) == 5
    assert cli("runs", "delete", run_id).returncode == 0
    assert "There is no run" in error_of(cli("runs", "show", run_id))


def test_a_question_is_listed_and_answered_and_stays_text(cli):
    question = "[bold]ship?[/bold] \x1b[2J\x9b"
    paused = cli("submit", "asking", json.dumps(question), "--run-id", "asks", "--follow")
    assert paused.returncode == 3
    [listed] = json_of(cli("interrupts", "--json"))
    assert (listed["run_id"], listed["info"]) == ("asks", question)
    for text in (paused.stderr, cli("interrupts").stdout, cli("runs", "show", "asks").stdout):
        assert "[bold]ship?[/bold]" in text
        assert not {"\x1b", "\x9b"} & set(text)
    answer = cli(
        "runs", "resume", "asks", "-", "--interrupt", listed["id"], "--follow", stdin=b'{"ok": true}'
    )
    assert json_of(answer) == {"ok": True}


def test_a_failed_run_is_shown_and_retried(cli, tmp_path):
    assert cli("submit", "mendable", json.dumps(str(tmp_path)), "--run-id", "mend", "-f").returncode == 1
    shown = cli("runs", "show", "mend").stdout
    assert "failed" in shown
    assert "FileNotFoundError" in shown
    (tmp_path / "open").write_text("mended")
    assert json_of(cli("runs", "retry", "mend", "--follow")) == "mended"


def test_show_and_status_say_why_a_run_is_stuck(live, cli, tmp_path):
    client = live.client()
    held, stranded = client.submit("gated", str(tmp_path)), client.submit("elsewhere", 1)
    wait_until(lambda: arrivals(tmp_path) and live.store.backlog().get("gpu"))
    assert f"Waiting for work to finish on {live.nodes[1].id}" in cli("runs", "show", held.id).stdout
    assert "serves the queue gpu" in cli("runs", "show", stranded.id).stdout
    status = cli("status")
    assert status.returncode == 1
    assert "No worker serves the queue gpu" in status.stdout

    open_gate(tmp_path)
    assert json_of(cli("runs", "cancel", stranded.id, "--json")) == {"id": stranded.id, "status": "cancelled"}
    status = json_of(cli("status", "--json"))
    assert [member["id"] for member in status["members"]] == [node.id for node in live.nodes]
    assert {"name": "letters", "coordinators": 1, "workers": 1} in json_of(cli("graphs", "--json"))


def test_list_pages_and_filters(live, cli):
    client = live.client()
    for number in range(3):
        client.submit("echo", number, run_id=f"page-{number}").result(timeout=60)
    first = cli("runs", "list", "--graph", "echo", "--status", "succeeded", "--limit", 2)
    assert [line.split()[0] for line in first.stdout.splitlines()] == ["RUN", "page-2", "page-1"]
    assert "--before page-1" in first.stderr
    rest = json_of(cli("runs", "list", "--graph", "echo", "--before", "page-1", "--json"))
    assert [run["id"] for run in rest] == ["page-0"]


def test_a_terminal_gets_a_progress_bar_for_a_map(live):
    screen, device = pty.openpty()
    env = clean_environment(**live.settings.environment(), TERM="xterm")
    command = [COMMAND, "submit", "letters", json.dumps("ab " * 40), "--follow"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=device, env=env) as process:
        os.close(device)
        shown = b""
        with suppress(OSError):
            while chunk := os.read(screen, 65536):
                shown += chunk
        os.close(screen)
        assert process.stdout.read() == b"80\n"
    assert b"40/40" in shown
    assert shown.count(b"node_finished") == 2
