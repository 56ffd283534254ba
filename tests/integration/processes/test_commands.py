"""The commands that an operator uses on a live cluster."""

import json
import os
import pty
import subprocess
from contextlib import suppress

import pytest
from support.cluster import clean_environment, wait_until
from support.commands import COMMAND, error_of, in_process
from support.process_graphs import arrivals, open_gate
from support.redis_server import RedisServer
from support.redis_store import opened, run_to_the_end

from orchestrator.store.redis.connection import connect


@pytest.fixture
def cli(live):
    return lambda *arguments, **options: in_process(*arguments, **live.settings.environment(), **options)


def json_of(done):
    assert done.returncode == 0
    return json.loads(done.stdout)


def outcomes(cli, run_id):
    return [each["outcome"] for each in json_of(cli("runs", "show", run_id, "--json"))["attempts"]]


def test_submit_show_fork_and_delete(live, cli):
    run_id = cli("submit", "letters", '"ab cde"').stdout.strip()
    events = [json.loads(line) for line in cli("runs", "watch", run_id, "--json").stdout.splitlines()]
    assert (events[0]["kind"], events[-1]["kind"]) == ("run_started", "run_succeeded")

    shown = json_of(cli("runs", "show", run_id, "--json"))
    assert (shown["status"], shown["result"], shown["waiting_for"]) == ("succeeded", 5, [])
    rows = [(each["node"], each["outcome"]) for each in shown["attempts"]]
    assert rows == [(node, "finished") for node in ("split", "length", "length", "total")]
    assert {each["worker"] for each in shown["attempts"]} <= {node.id for node in live.nodes[1:]}

    assert "length[1]" in cli("runs", "show", run_id).stdout

    forked = cli("runs", "fork", run_id, 1, "--follow")
    assert json_of(forked) == 5
    both = run_id, forked.stderr.split()[1]
    assert cli("runs", "delete", *both).returncode == 0
    for each in both:
        assert "There is no run" in error_of(cli("runs", "show", each))


def test_a_question_is_listed_and_answered_and_stays_text(cli):
    question = "[bold]ship?[/bold] \x1b[2J\x9b"
    paused = cli("submit", "asking", json.dumps(question), "--run-id", "asks", "--follow")
    assert paused.returncode == 3
    [listed] = json_of(cli("interrupts", "--json"))
    assert (listed["run_id"], listed["info"]) == ("asks", question)
    for text in (paused.stderr, cli("interrupts").stdout, cli("runs", "show", "asks").stdout):
        assert "[bold]ship?[/bold]" in text
        assert not {"\x1b", "\x9b"} & set(text)
    assert "orchestrator runs resume asks" in paused.stderr
    answer = cli(
        "runs", "resume", "asks", "-", "--interrupt", listed["id"], "--follow", stdin=b'{"ok": true}'
    )
    assert json_of(answer) == {"ok": True}
    assert outcomes(cli, "asks") == ["asked", "finished"]


def test_output_is_json_even_for_numbers_that_json_lacks(cli):
    assert cli("submit", "echo", "[NaN, -Infinity]", "-f").stdout == '["NaN", "-Infinity"]\n'


def test_an_attempt_that_was_put_off_is_not_shown_as_running(live, cli):
    run = live.client().submit("patient", [0, 600])
    wait_until(lambda: outcomes(cli, run.id) == ["put off", "put off"])
    assert "Waiting for the next attempt of work" in cli("runs", "show", run.id).stdout
    run.pause()
    assert "Waiting for someone to resume it" in cli("runs", "show", run.id).stdout
    run.cancel()


def test_following_a_run_that_no_worker_can_take_says_so(live):
    env = clean_environment(**live.settings.environment())
    command = [COMMAND, "submit", "elsewhere", "1", "--run-id", "stranded", "--follow"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, env=env, text=True) as process:
        warning = next(line for line in process.stderr if "gpu" in line)
        live.client().run("stranded").cancel()
        assert process.wait(60) == 1
    assert warning.startswith("warning: Run 'stranded' is waiting.")


def test_a_failed_run_is_shown_and_retried(cli, tmp_path):
    assert cli("submit", "mendable", json.dumps(str(tmp_path)), "--run-id", "mend", "-f").returncode == 1
    shown = cli("runs", "show", "mend").stdout
    assert "failed" in shown
    assert "FileNotFoundError" in shown
    (tmp_path / "open").write_text("mended")
    assert json_of(cli("runs", "retry", "mend", "--follow")) == "mended"


def test_a_password_is_masked_in_an_error_and_kept_in_a_result(cli):
    url = "postgres://app:hunter2@db/shop"
    followed = cli("submit", "failing", json.dumps(url), "--run-id", "leaky", "-f")
    others = [("show",), ("show", "--json"), ("watch", "--json")]
    for text in [followed.stderr, *(cli("runs", *words, "leaky").stdout for words in others)]:
        assert "postgres://app:***@db/shop" in text
        assert "hunter2" not in text
    assert json_of(cli("submit", "echo", json.dumps(url), "-f")) == url


def test_show_and_status_say_why_a_run_is_stuck(live, cli, tmp_path):
    client = live.client()
    held, stranded = client.submit("gated", str(tmp_path)), client.submit("elsewhere", 1)
    wait_until(lambda: arrivals(tmp_path) and live.store.backlog().get("gpu"))
    assert "Waiting for work to finish on worker-" in cli("runs", "show", held.id).stdout
    first, later = (json_of(cli("runs", "show", held.id, "--json"))["attempts"][0] for _ in range(2))
    assert later["outcome"] == "running"
    assert 0 < first["took"] < later["took"]
    assert "serves the queue gpu" in cli("runs", "show", stranded.id).stdout
    status = cli("status")
    assert status.returncode == 1
    assert "No worker serves the queue gpu" in status.stdout

    open_gate(tmp_path)
    assert json_of(cli("runs", "cancel", stranded.id, "--json")) == {"id": stranded.id, "status": "cancelled"}
    status = json_of(cli("status", "--json"))
    assert [member["id"] for member in status["members"]] == [node.id for node in live.nodes]
    assert {"name": "letters", "coordinators": 1, "workers": 2} in json_of(cli("graphs", "--json"))
    assert json_of(cli("graphs", "letters"))["input_schema"] == {"type": "string"}


def test_list_pages_and_filters(live, cli):
    client = live.client()
    for number in range(3):
        client.submit("echo", number, run_id=f"page-{number}").result(timeout=60)
    first = cli("runs", "list", "--graph", "echo", "--status", "succeeded", "--limit", 2)
    assert [line.split()[0] for line in first.stdout.splitlines()] == ["RUN", "page-2", "page-1"]
    assert "--before page-1" in first.stderr
    rest = json_of(cli("runs", "list", "--graph", "echo", "--before", "page-1", "--limit", 1, "--json"))
    assert [run["id"] for run in rest] == ["page-0"]


def test_list_pages_through_10_000_runs_without_scanning_keys():
    copy = """
    for n = 1, 10000 do
      redis.call('COPY', 'orchestrator:store:run:r', 'orchestrator:store:run:' .. n)
      redis.call('HSET', 'orchestrator:store:run:' .. n, 'created', n)
      redis.call('ZADD', 'orchestrator:store:runs:any', n, n)
    end
    """
    with RedisServer() as server, opened(server.url) as (store, client):
        run_to_the_end(store)
        with connect(server.url, socket_timeout=60) as patient:
            patient.eval(copy, 0)

        def listed(*flags):
            client.config_resetstat()
            runs = json_of(in_process("runs", "list", "--json", *flags, ORCHESTRATOR_REDIS_URL=server.url))
            commands = client.info("commandstats")
            assert not {"cmdstat_scan", "cmdstat_keys"} & set(commands)
            return [int(run["id"]) for run in runs], sum(each["calls"] for each in commands.values())

        assert listed("--before", "r", "--limit", 20_000)[0] == list(range(10_000, 0, -1))
        (_, early_cost), (late, late_cost) = listed("--before", 9_900), listed("--before", 100)
        assert (late, late_cost) == (list(range(99, 49, -1)), early_cost)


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
