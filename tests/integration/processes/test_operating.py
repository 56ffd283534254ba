"""The commands for waits, endings, tenants, schedules, usage and many runs at once."""

import asyncio
import io
import json
import os
import pty
import subprocess
import sys
import time
import uuid
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from unittest import mock

import pytest
import rich.progress
import typer
from support.cluster import Cluster, clean_environment, wait_until
from support.commands import COMMAND, announced_url, error_of, in_process, terminal
from support.receiver import SECRET, receiving
from support.redis_store import opened

from orchestrator import AsyncRun, Chain, Client, Schedule, Status, StoreUnavailable
from orchestrator.cli import batches, bulk, erasing, watching
from orchestrator.cli.output import moment
from orchestrator.cli.process_group import ORCHESTRATOR
from orchestrator.cli.times import read_delay, read_duration, read_past
from orchestrator.client.schedules import declarations
from orchestrator.client.submissions import SubmitOptions
from orchestrator.engine.schedules import Ticker
from orchestrator.protocol.records import Charge
from orchestrator.protocol.usage import Usage, model_counters

APP = "support.operator_app"
HOSTILE = "[b]x\x1b[2J\x9b\ny"


@pytest.fixture(scope="module")
def receiver():
    with receiving() as receiver:
        yield receiver


@pytest.fixture(scope="module")
def fleet(redis_url, receiver):
    prefixes = f"{receiver.prefix},{receiver.url}/t0ken"
    with Cluster(APP, redis_url, "operating", webhook_prefixes=prefixes, callback_seconds=60) as cluster:
        cluster.add_coordinator(wait=False)
        flags = ["-c", "2", "-P", "prefork", "--webhook-secret", SECRET]
        worker = cluster.start("worker", [*ORCHESTRATOR, "worker", *flags])
        cluster.wait_ready()
        wait_until(lambda: worker.logs("worker ready") or not worker.alive)
        yield cluster


@pytest.fixture
def client(fleet):
    with Client(fleet.url, namespace=fleet.namespace) as client:
        yield client


@pytest.fixture
def cli(fleet):
    where = {"ORCHESTRATOR_REDIS_URL": fleet.url, "ORCHESTRATOR_NAMESPACE": fleet.namespace}
    return lambda *arguments: in_process(*arguments, **where)


@pytest.fixture
def tenant(client):
    yield (name := f"t{uuid.uuid4().hex[:8]}")
    client.erase(tenant=name)


def json_of(done):
    assert done.returncode == 0
    return json.loads(done.stdout)


def lines_of(done):
    return {line["id"]: line["status"] for line in map(json.loads, done.stdout.splitlines())}


def ended(run):
    wait_until(lambda: run.status().finished)
    return run


def waiting(run):
    wait_until(lambda: run.summary().waiting)
    return run


def assert_is_text(done):
    assert not {"\x1b", "\x9b"} & set(done.stdout + done.stderr)
    assert not any(line.startswith("y") for line in (done.stdout + done.stderr).splitlines())


def test_submit_has_a_flag_for_every_option(cli):
    flags = {
        "run_id": (["--run-id", "r"], "r"),
        "stream": (["--stream"], True),
        "options": (["--options", '{"a": 1}'], {"a": 1}),
        "node_options": (["--node-options", '{"n": {}}'], {"n": {}}),
        "max_steps": (["--max-steps", 3], 3),
        "timeout": (["--timeout", 4], 4),
        "thread": (["--thread", "t"], "t"),
        "if_busy": (["--if-busy", "cancel"], "cancel"),
        "tenant": (["--tenant", "acme"], "acme"),
        "labels": (["--label", "a=b=c", "--label", "d="], {"a": "b=c", "d": ""}),
        "priority": (["--priority", -2], -2),
        "delay": (["--delay", "1h30m"], 5400),
        "then": (["--then", "notify"], "notify"),
        "webhook": (["--webhook", "http://127.0.0.1/"], "http://127.0.0.1/"),
        "by": (["--by", "ada"], "ada"),
    }
    assert set(flags) == set(SubmitOptions.__annotations__)
    with mock.patch.object(Client, "submit", return_value=mock.Mock(id="r")) as submit:
        cli("submit", "job", 1, *(word for words, _ in flags.values() for word in words))
    submit.assert_called_once_with("job", 1, **{name: value for name, (_, value) in flags.items()})


def test_a_run_that_waits_for_a_signal_is_listed_shown_signalled_and_watched(cli, client, tenant):
    own = "--tenant", tenant
    order = json.dumps({"receive": HOSTILE, "timeout": 3600})
    cli("submit", "job", order, "--run-id", "o", *own, "--label", f"k={HOSTILE}", "--priority", 3)
    run = waiting(client.run("o", tenant=tenant))
    [listed] = json_of(cli("runs", "list", *own, "--json"))
    assert (listed["id"], listed["tenant"], listed["labels"]) == (run.id, tenant, {"k": HOSTILE})
    [wait] = listed["waiting"]
    said = f"the signal {HOSTILE!r} at work, until {moment(wait['until'])}"
    table, shown = cli("runs", "list", *own), cli("runs", "show", "o", *own)
    assert said in table.stdout
    assert [line for line in shown.stdout.splitlines() if "Waiting" in line] == [f"Waiting for {said}"]
    assert all(fact in shown.stdout for fact in (f"Tenant: {tenant}", "Labels: k=[b]x", "Priority: 3"))
    assert "another --tenant" in error_of(cli("runs", "show", "o"))

    for value in (5, 6):
        assert cli("runs", "signal", "o", HOSTILE, value, "--id", "e1", "--by", "dana", *own).returncode == 0
    watched = cli("runs", "watch", "o", *own)
    assert json_of(watched) == 5
    assert all(words in watched.stderr for words in ("for the signal", "id 'e1'  by 'dana'", "' came"))
    attempts = json_of(cli("runs", "show", run.id, "--json"))["attempts"]
    assert [each["outcome"] for each in attempts] == ["waited", "finished"]
    for done in (table, shown, watched):
        assert_is_text(done)


def test_show_gives_sleeps_delays_and_limits(cli, client, tenant):
    def waits(run):
        return json_of(cli("runs", "show", run.id, "--json"))["waiting_for"]

    sleeper = client.submit("jobs", [{"sleep": 3600}] * 12, tenant=tenant)
    more = "sleeps or signals in 2 more tasks"
    *sleeps, _ = wait_until(lambda: (found := waits(sleeper))[10:] == [more] and found)
    assert all(each.startswith("a sleep at all, until 2") for each in sleeps)
    delayed = waiting(client.submit("job", 1, tenant=tenant, delay=3600))
    assert waits(delayed) == [f"its delay, until {moment(delayed.summary().waiting[0].until)}"]
    ended(client.submit("limited", 1, tenant=tenant))
    held = client.submit("limited", 1, tenant=tenant)
    wait_until(lambda: waits(held) == ["room under the limit provider for work"])


def test_a_delivery_that_is_being_retried_is_shown_and_is_spared(cli, client, tenant, receiver):
    hook = f"{receiver.prefix}/{'503,' * 20}"
    run = ended(client.submit("job", 1, tenant=tenant, then="notify", webhook=hook))

    def failure():
        [delivery] = json_of(cli("runs", "show", run.id, "--json"))["deliveries"]
        return delivery["last_failure"] and delivery

    delivery = wait_until(failure)
    [follow_up] = client.runs(parent=run.id, graph="notify")
    ended(client.run(follow_up.id))
    shown = cli("runs", "show", run.id).stdout
    assert f"Webhook delivery {delivery['id']}: running. Last failure: WebhookFailed" in shown
    assert f"Follow-up run {follow_up.id} of notify: succeeded" in shown
    assert f"Parent: {run.id}" in cli("runs", "show", follow_up.id).stdout
    assert len(json_of(cli("runs", "list", "--parent", run.id, "--json"))) == 2

    assert json_of(cli("check", "-A", APP, "--json"))["stranded"] == []
    spared = cli("runs", "cancel", "--tenant", tenant, "-y", "--json")
    assert (lines_of(spared), "Left out 1 run" in spared.stderr) == ({}, True)
    chosen = cli("runs", "cancel", "--tenant", tenant, "--graph", "orchestrator:webhook", "--json")
    assert lines_of(chosen) == {delivery["id"]: "cancelled"}


def test_the_fleet_is_described_without_secrets_or_the_built_in_graph(cli, fleet):
    status = cli("status", "--json")
    assert json_of(status)["webhooks"] == {"coordinators": 1, "workers": 1}
    assert set(json_of(status)["members"][0]) == {"id", "role", "graphs", "queues", "slots", "trouble"}
    for done in (status, cli("status"), cli("graphs")):
        assert "notify" in done.stdout
        assert "t0ken" not in done.stdout and "orchestrator:webhook" not in done.stdout


@pytest.mark.skipif(not Path("/proc/self/cmdline").exists(), reason="It reads /proc.")
def test_the_webhook_secret_is_on_no_command_line_and_in_no_log(fleet):
    worker = fleet.nodes[1]
    assert worker.children()
    for pid in [worker.pid, *worker.children()]:
        assert SECRET not in Path(f"/proc/{pid}/cmdline").read_text()
    assert SECRET not in worker.output()


def test_dev_prints_the_declared_schedules(tmp_path, receiver):
    flags = ["--workers=1", "--port=0", "--no-flower", "--no-http", f"--webhook-prefixes={receiver.prefix}"]
    with terminal(tmp_path, "dev", "-A", APP, *flags, f"--webhook-secret={SECRET}") as (process, output):
        announced_url(process, output)
        assert "Schedule yearly: job, 0 3 1 1 * (Europe/Oslo)" in output()
        assert (
            "Graphs:  job, jobs, batch, notes, notify, chat, limited\n" in output() and SECRET not in output()
        )


@pytest.mark.parametrize(
    ("schedule", "problem"),
    [
        ("Schedule('yearly', job, every=5)", "Two schedules are named 'yearly'"),
        ("Schedule('s', job, every=5, webhook='http://127.0.0.1:1/')", "no allowed prefix"),
        ("Schedule('s', 'absent', every=5)", "names the graph 'absent'"),
    ],
)
def test_check_refuses_a_schedule_that_cannot_be_defined(cli, tmp_path, schedule, problem):
    app = tmp_path / f"app_{uuid.uuid4().hex}.py"
    app.write_text(f"from {APP} import *\nbad = {schedule}\n")
    assert problem in error_of(cli("check", "-A", app))


def test_runs_are_filtered_and_grouped_by_error(cli, client, tenant):
    errors = ["no order 17", "no order a8", f"redis://u:hunter2@h {HOSTILE}"]
    runs = [
        ended(client.submit("job", {"fail": text}, tenant=tenant, labels={"a": "1", "n": str(number)}))
        for number, text in enumerate(errors)
    ]

    def listed(*flags):
        return [each["id"] for each in json_of(cli("runs", "list", "--tenant", tenant, "--json", *flags))]

    second = datetime.fromtimestamp(runs[1].summary().created, UTC).isoformat()
    assert listed("--label", "a=1", "--label", "n=1") == [runs[1].id]
    assert listed("--since", "1h", "--until", second) == [runs[0].id]
    assert listed("--until", "1h") == listed("--graph", "") == []
    groups = json_of(cli("runs", "list", "--tenant", tenant, "--group-by", "error", "--json"))
    assert [(each["count"], each["example"]) for each in groups] == [(2, runs[1].id), (1, runs[2].id)]
    for flags in ([], ["--json"], ["--group-by", "error"], ["--group-by", "error", "--json"]):
        done = cli("runs", "list", "--tenant", tenant, *flags)
        assert "ValueError" in done.stdout and "u:***@h" in done.stdout
        assert_is_text(done)


def test_many_runs_are_retried_cancelled_and_deleted(cli, client, tenant, tmp_path):
    own, file = ("--tenant", tenant), tmp_path / "mended"
    mendable, broken, superseded, _ = (
        ended(client.submit("job", order, tenant=tenant, thread=thread))
        for order, thread in [
            ({"read": str(file)}, None),
            ({"fail": "x"}, None),
            ({"fail": "x"}, "t"),
            (1, "t"),
        ]
    )
    stopped = client.submit("job", {"sleep": 3600}, tenant=tenant).cancel()
    file.write_text("mended")
    preview = cli("runs", "retry", *own, "--dry-run", "--json")
    assert lines_of(preview) == {run.id: "failed" for run in (mendable, broken, superseded)}
    assert mendable.status() is Status.FAILED

    retried = cli("runs", "retry", *own, "-y", "--json")
    assert (retried.returncode, set(lines_of(retried))) == (1, {mendable.id, broken.id})
    refusal, summary = retried.stderr.splitlines()
    assert superseded.id in refusal and summary == "Retried 2 of 3 runs. 1 refused."
    assert mendable.result(60) == "mended"
    assert len(list(ended(broken).events(kinds=["run_resumed"]))) == 1

    assert set(lines_of(cli("runs", "retry", *own, "--status", "cancelled", "--json"))) == {stopped.id}
    delayed = client.submit("job", 1, tenant=tenant, delay=3600)
    assert len(lines_of(cli("runs", "delete", *own, "--json", "--yes"))) == 4
    assert lines_of(cli("runs", "cancel", *own, "-y", "--json")) == {
        stopped.id: "cancelled",
        delayed.id: "cancelled",
    }
    named = cli("runs", "delete", "absent", stopped.id, *own, "--json")
    assert (named.returncode, lines_of(named)) == (1, {stopped.id: "deleted"})
    client.submit("job", 1, tenant=tenant, delay=3600)
    assert cli("runs", "delete", *own, "--force", "-y").returncode == 0
    assert client.runs(tenant=tenant) == []


def test_a_retry_of_many_runs_does_not_wait_for_a_coordinator_that_is_not_there(fleet, namespace):
    where = {"ORCHESTRATOR_REDIS_URL": fleet.url, "ORCHESTRATOR_NAMESPACE": namespace}
    with opened(fleet.url, namespace=namespace), Client(fleet.url, namespace=namespace) as client:
        client.submit("g", 1).cancel()
    done = in_process("runs", "retry", "--status", "cancelled", **where)
    assert "No coordinator that has the graph 'g'" in error_of(done)


def test_a_few_runs_are_under_way_at_once(cli, client, tenant, monkeypatch):
    for _ in range(7):
        client.submit("job", 1, tenant=tenant, delay=3600)
    cancel, under_way, counts = AsyncRun.cancel, set(), []

    async def counting(run):
        under_way.add(run.id)
        await asyncio.sleep(0)
        counts.append(len(under_way))
        await cancel(run)
        under_way.remove(run.id)

    monkeypatch.setattr(AsyncRun, "cancel", counting)
    monkeypatch.setattr(batches, "AT_ONCE", 3)
    assert cli("runs", "cancel", "--tenant", tenant, "-y").stderr == "Cancelled 7 of 7 runs.\n"
    assert (max(counts), len(counts)) == (3, 7)


def test_an_outage_stops_a_bulk_command_which_says_what_was_under_way(cli, client, tenant, monkeypatch):
    for _ in range(3):
        client.submit("job", 1, tenant=tenant, delay=3600)
    monkeypatch.setattr(batches, "AT_ONCE", 1)
    monkeypatch.setattr(AsyncRun, "cancel", mock.AsyncMock(side_effect=[None, StoreUnavailable("Gone.")]))
    done = cli("runs", "cancel", "--tenant", tenant, "-y")
    assert done.returncode == 4
    assert done.stderr == "Cancelled 1 of 3 runs. 1 under way, which may have changed.\nerror: Gone.\n"


def test_a_terminal_gets_a_progress_bar_for_many_runs(fleet, client, tenant):
    for _ in range(3):
        client.submit("job", 1, tenant=tenant, delay=3600)
    screen, device = pty.openpty()
    env = clean_environment(**fleet.settings.environment(), TERM="xterm")
    command = [COMMAND, "runs", "cancel", "--tenant", tenant, "-y"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=device, env=env) as process:
        os.close(device)
        shown = b""
        with suppress(OSError):
            while chunk := os.read(screen, 65536):
                shown += chunk
        os.close(screen)
        assert process.stdout.read().count(b" is cancelled.\n") == 3
    assert b"3/3" in shown


@pytest.mark.parametrize(
    ("words", "problem"),
    [
        ("runs retry", "Give a run's id, or a filter"),
        ("runs cancel --dry-run", "Give a run's id, or a filter"),
        ("runs delete --force", "Give a run's id, or a filter"),
        ("runs delete r --graph g", "either a run's id or filters"),
        ("runs delete --graph g", "Add --yes"),
        ("runs cancel --tenant t", "Add --yes"),
        ("runs retry --tenant t", "Add --yes"),
        ("runs delete --status running", "Add --force"),
        ("runs retry --status succeeded", "Only a failed or cancelled run"),
        ("runs retry --graph g --follow", "the id of one run"),
        ("runs list --label plan", "Give KEY=VALUE"),
        ("runs list --label a=1 --label a=2", "only one value"),
        ("runs delete --since 60", "Give an age such as 2h"),
        ("schedules put s job", "either --cron or --every"),
        ("schedules --tenant acme delete s", "Put the flags after `delete`"),
        ("erase --tenant acme", "Add --yes"),
    ],
)
def test_wrong_usage_is_refused(cli, words, problem):
    done = cli(*words.split())
    assert done.returncode == 2
    assert problem in done.stderr


def test_times_and_durations():
    assert [read_duration(text, "--x") for text in ("90", "1.5m", "1w2d")] == [90, 90, 9 * 86400]
    assert read_past("2026-05-01T09:00Z", "--x") == read_past("1777626000", "--x") == 1777626000
    assert read_past("2026-05-01", "--x") == time.mktime((2026, 5, 1, 0, 0, 0, 0, 0, -1))
    assert read_delay("2026-05-01T11:00+02:00", "--x").timestamp() == 1777626000
    for text in ("", "h", "-1h", "2 h", "nan", "0001-01-01T00:00+10:00"):
        with pytest.raises(typer.BadParameter):
            read_past(text, "--x")


def test_a_schedule_is_put_steered_and_deleted(cli, client, tenant):
    def schedules(*words):
        return cli("schedules", *words, "--tenant", tenant)

    put = schedules("put", "s", "job", 7, "--every", "2h", "--overlap", "queue", "--options", '{"a": 1}')
    assert put.stdout.startswith("Schedule s is active. Its next tick is at 2")
    [listed] = json_of(schedules("--json"))
    assert (listed["name"], listed["every"], listed["overlap"]) == ("s", 7200, "queue")
    assert json_of(schedules("pause", "s", "--json"))["status"] == "paused"
    assert json_of(schedules("trigger", "s", "--follow")) == [7, {"a": 1}]
    assert json_of(schedules("resume", "s", "--json"))["status"] == "active"
    assert "When: every 7200 s" in schedules("show", "s").stdout
    assert schedules("delete", "s").returncode == 0
    assert "There is no schedule 's'" in error_of(schedules("show", "s"))
    assert "not a cron expression" in error_of(schedules("put", "s", "job", "--cron", "often"))

    wait_until(lambda: "0 3 1 1 * (Europe/Oslo)" in cli("schedules").stdout)
    assert "declares the schedule" in error_of(cli("schedules", "delete", "yearly"))


def test_usage_never_counts_an_unknown_cost_as_nothing(cli, client, fleet, tenant):
    used = Usage(input_tokens=1000, output_tokens=1, total_tokens=1001)
    for plan, model, cost in [("a", "m", 0.5), ("a", "m", 0.25), ("b", "m", 1), ("b", HOSTILE, None)]:
        run = client.submit("job", 1, tenant=tenant, labels={"plan": plan})
        fleet.store.charge(run.id, Charge("call", model_counters(model, used, cost)))
    done = cli("usage", "--by", "label:plan", "--tenant", tenant)
    assert [line.split() for line in done.stdout.splitlines()[1:4]] == [
        ["a", "2", "2,000", "2", "2,002", "$0.7500"],
        ["b", "2", "2,000", "2", "2,002", "$1.0000", "+", "unknown"],
        ["(total)", "4", "4,000", "4", "4,004", "$1.7500", "+", "unknown"],
    ]
    assert_is_text(done)
    [row] = json_of(cli("usage", "--tenant", tenant, "--json"))
    assert (row["key"], row["cost"], row["by_model"]["m"]["cost"]) == (tenant, None, 1.75)
    assert "label:KEY" in error_of(cli("usage", "--by", "colour"))


def test_a_thread_is_listed_and_deleted_with_its_forks(cli, client, tenant):
    own = "--tenant", tenant
    fork = ended(client.submit("chat", 0, tenant=tenant, thread=HOSTILE)).fork(1)
    listed = json_of(cli("threads", "list", "chat", *own, "--forks", "--json"))
    assert listed == [{"id": HOSTILE, "forks": [fork.id]}]
    assert_is_text(cli("threads", "list", "chat", *own))
    assert "has no thread" in error_of(cli("threads", "delete", "chat", HOSTILE))
    assert "--forks" in cli("threads", "delete", "chat", HOSTILE, *own).stderr
    assert [run.id for run in client.runs(tenant=tenant)] == [fork.id]
    assert_is_text(cli("threads", "delete", "chat", HOSTILE, *own, "--forks"))
    assert client.runs(tenant=tenant) == client.threads("chat", tenant=tenant) == []


def test_a_batch_shows_its_counts_and_failures_and_is_finished_by_a_fork(cli, client, tenant, tmp_path):
    late = tmp_path / "late"
    run = ended(client.submit("batch", [*range(58), {"read": str(late)}, {"fail": HOSTILE}], tenant=tenant))
    assert "60 of 60 finished, 2 failed" in cli("runs", "list", "--tenant", tenant).stdout
    assert "Items: 60 of 60 finished, 2 failed" in cli("runs", "show", run.id).stdout
    assert_is_text(shown := cli("runs", "failures", run.id))
    assert "all[58]" in shown.stdout and "in work" in shown.stdout
    assert "--after 1" in cli("runs", "failures", run.id, "--limit", 1).stderr
    late.write_text("here")
    assert "STEP or --failed" in cli("runs", "fork", run.id).stderr
    fork = ended(client.run(json_of(cli("runs", "fork", run.id, "--failed", "--json"))["id"]))
    [failure] = json_of(cli("runs", "failures", fork.id, "--json"))
    assert (failure["item"], fork.result()[58]) == ({"fail": HOSTILE}, "here")
    for watched in (run, fork):
        bars = watching._EachBars(progress := rich.progress.Progress())
        for event in watched.events():
            bars.count(event)
        assert [(bar.completed, bar.total) for bar in progress.tasks] == [(60, 60)]


def test_a_thread_is_pruned(cli, client, tenant):
    own, thread = ("--tenant", tenant), client.thread("notes", HOSTILE, tenant=tenant)
    thread.update({"text": "a"})
    [old] = thread.runs()
    assert "has no thread" in error_of(cli("threads", "prune", "notes", HOSTILE))
    assert json_of(cli("threads", "prune", "notes", HOSTILE, *own, "--keep", 1, "--json"))["freed"] == 0
    assert_is_text(done := cli("threads", "prune", "notes", HOSTILE, *own))
    assert "Freed 2 versions" in done.stdout and "was pruned" in cli("runs", "show", old.id).stdout


def test_erase_and_a_delete_by_filters_ask_first_on_a_terminal(
    cli, client, fleet, tenant, monkeypatch, capsys
):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    no_filters = dict.fromkeys(["status", "graph", "thread", "label", "parent", "since", "until"])
    delete = partial(bulk.delete, force=True, **no_filters)

    def answer(text, command=erasing.erase):
        monkeypatch.setattr(sys, "stdin", Terminal(text))
        command(tenant=tenant, redis_url=fleet.url, namespace=fleet.namespace, min_replicas=0)

    client.submit("job", 1, tenant=tenant, delay=3600)
    with pytest.raises(typer.Abort):
        answer("n\n", delete)
    assert "Delete 1 run" in capsys.readouterr().err and client.runs(tenant=tenant)
    answer("y\n", delete)
    assert not client.runs(tenant=tenant)

    client.submit("job", 1, tenant=tenant, delay=3600)
    with pytest.raises(typer.Abort):
        answer("n\n")
    assert "with 1 run and 0 schedules" in capsys.readouterr().err
    assert client.runs(tenant=tenant)
    answer("y\n")
    assert not client.runs(tenant=tenant)
    client.submit("job", 1, tenant=tenant, delay=3600)
    assert json_of(cli("erase", "--tenant", tenant, "--yes", "--json"))["runs"] == 1
    assert not client.runs(tenant=tenant)


def test_erase_names_the_schedules_that_code_would_declare_again(fleet, namespace):
    where = {"ORCHESTRATOR_REDIS_URL": fleet.url, "ORCHESTRATOR_NAMESPACE": namespace}
    graph = Chain(int, int).append(abs).compile(name="g")
    with opened(fleet.url, namespace=namespace) as (store, _):
        schedule = Schedule("nightly", graph, cron="@daily", input=1, tenant="acme")
        Ticker(store, declarations([schedule], {"g": graph.plan}, ())).declare()
        assert "'nightly' comes back" in in_process("erase", "--tenant", "acme", "-y", **where).stderr
