"""Runs that a deploy strands are shown with their reason, and `check` finds them beforehand."""

import json
import logging
from contextlib import closing
from dataclasses import make_dataclass
from typing import Any

import pytest
import redis
from support.asking import answered, paused, snapshot
from support.by_hand import ByHand
from support.cluster import Cluster, wait_until
from support.commands import error_of, http, in_process, orchestrator
from support.releases import COMPATIBLE, INCOMPATIBLE, release
from support.sketch import sketch

from orchestrator import Chain, Client, IncompatibleGraph, MemoryStore, RetryTask, Status
from orchestrator.engine.stranding import misfit, review
from orchestrator.execution.runner import TaskRunner
from orchestrator.protocol.format import FORMAT
from orchestrator.protocol.records import Commit, Member, Timer

APP = "support.shop_app"
LACKS = "It lacks the node 'ask'"

pytestmark = pytest.mark.filterwarnings("ignore::orchestrator.errors.ClusterWarning")


@pytest.fixture
def cluster(redis_url, namespace):
    with Cluster(APP, redis_url, namespace, lease_seconds=1, metrics_port=0) as cluster:
        yield cluster


def cli(cluster, *arguments):
    return in_process(*arguments, **cluster.settings.environment())


def stranded(cluster):
    """The reasons that `status` gives, by run."""
    listed = json.loads(cli(cluster, "status", "--json").stdout)["stranded"]
    return {run_id: reason for each in listed for run_id, reason in each["reasons"].items()}


def test_a_rename_is_found_before_the_deploy_shown_after_it_and_undone_by_a_rollback(cluster):
    old = cluster.add_coordinator(wait=False)
    cluster.add_worker()
    client = cluster.client()
    paused(idle := client.submit("shop", None, run_id="idle"))
    paused(dropped := client.submit("legacy", None, run_id="dropped"))
    assert cli(cluster, "check").stdout == "Checked 2 unfinished runs. This code strands none.\n"

    before = cluster.store.run("idle")
    done = orchestrator("check", "--json", NEW_RELEASE=1, **cluster.settings.environment())
    found = {row["id"]: row["reason"] for row in json.loads(done.stdout)["stranded"]}
    assert done.returncode == 1 and cluster.store.run("idle") == before
    assert LACKS in found["idle"] and "no graph named 'legacy'" in found["dropped"]

    paused(due := client.submit("shop", 3, run_id="due"))
    old.kill()
    new = cluster.add_coordinator(env={"NEW_RELEASE": 1})
    wait_until(lambda: len(stranded(cluster)) == 3 and '"stranding"' in cluster.store.records("due")["head"])
    status = cli(cluster, "status")
    assert status.returncode == 1
    assert "The graph shop has 2 stranded runs: idle, due." in status.stdout
    for run_id, reason in stranded(cluster).items():
        assert (LACKS if run_id != "dropped" else "No coordinator that has the graph 'legacy'") in reason
        assert reason in cli(cluster, "runs", "show", run_id).stdout
        wait_until(lambda: any(r.get("run") == run_id and r["reason"] == reason for r in new.logs()))  # noqa: B023
    metrics = http(f"{new.monitor}/metrics")[1]
    assert 'stranded_runs{graph="shop"} 2.0' in metrics and 'stranded_runs{graph="legacy"} 1.0' in metrics
    assert [record["run"] for record in new.logs("run is stranded")].count("idle") == 1

    new.terminate()
    new.wait()
    cluster.add_coordinator()
    wait_until(lambda: due.status().finished and not stranded(cluster))
    assert [due.result(), answered(idle, "yes"), answered(dropped, "no")] == ["too late", "yes", "no"]


@pytest.mark.parametrize(("role", "other"), [("coordinator", "worker"), ("worker", "coordinator")])
def test_status_names_the_runs_of_a_graph_that_a_deploy_dropped(cluster, role, other):
    store = cluster.store
    store.register(Member("old", "coordinator", ["dropped", "unused"]))
    runs = [cluster.client().submit("dropped", number) for number in range(12)]
    store.retire("old")
    store.register(Member("new", role, ["kept"]))
    store.register(Member("other", other, ["kept", "dropped"]))
    status = cli(cluster, "status", "--json")
    [problem] = json.loads(status.stdout)["problems"]
    assert status.returncode == 1
    assert problem.startswith(f"The graph dropped has 12 stranded runs: among them {runs[-1].id}, ")
    assert f"No {role} that has the graph 'dropped' is alive" in problem


def test_runs_of_a_format_that_no_coordinator_reads_are_shown_and_checked(cluster):
    store = cluster.store
    store.register(Member("coordinator", "coordinator", ["shop"]))
    cluster.client().submit("shop", None, run_id="timed")
    store.commit(store.lease(["shop"], 0), Commit(Status.PAUSED, timers={"t": Timer(0, "rang")}))
    cluster.client().submit("shop", None, run_id="woken")
    cluster.client().submit("shop", None, run_id="readable")
    with closing(redis.from_url(cluster.url)) as server:
        for run_id in ("timed", "woken"):
            server.hset(f"{cluster.namespace}:store:run:{run_id}", "format", FORMAT + 1)

    def shown():
        store.register(Member("coordinator", "coordinator", ["shop"]))
        return len(found := stranded(cluster)) == 2 and found

    assert all(f"in format {FORMAT + 1}" in wait_until(shown)[run_id] for run_id in ("timed", "woken"))
    rows = json.loads(cli(cluster, "check", "--json").stdout)["stranded"]
    assert {row["id"] for row in rows if "newer" in row["reason"]} == {"timed", "woken"}


def test_check_takes_only_the_named_graphs_and_refuses_a_name_that_nobody_has(cluster):
    cluster.store.register(Member("other", "coordinator", ["foreign"]))
    cluster.client().submit("foreign", 1, run_id="theirs")
    assert "theirs  foreign  pending" in cli(cluster, "check").stdout
    assert cli(cluster, "check", "--graph", "shop").returncode == 0
    assert "'shpo'" in error_of(cli(cluster, "check", "--graph", "shpo"))


@pytest.mark.parametrize("change", COMPATIBLE | INCOMPATIBLE)
def test_check_agrees_with_the_planner_and_changes_nothing(change):
    store, new = MemoryStore(), release("shop", change)
    with Client.local(release("shop"), store=store) as client:
        paused(run := client.submit("deploy.shop", "pen"))
        before = snapshot(run), store.run(run.id), store.records(run.id)
        reason = misfit(store, {new.name: new.plan}, store.run(run.id))
        assert (snapshot(run), store.run(run.id), store.records(run.id)) == before
    assert (reason is not None) == (change in INCOMPATIBLE)
    if reason:
        with Client.local(new, store=store) as client, pytest.raises(IncompatibleGraph):
            client.run(run.id).resume("ok")
        assert store.run(run.id).stranded == reason
        review(store, new.plan, store.run(run.id))
        assert store.run(run.id).stranded == reason


def holding(receipt, where):
    """A graph that keeps an instance of `receipt` while it waits. Only its input names the class."""

    def keep(_, ctx):
        if where == "once":
            ctx.once("charge", lambda: receipt(5))
        elif where == "carry" and ctx.carry is None:
            raise RetryTask(0, receipt(5))
        ctx.interrupt("Go?", save=receipt(5) if where == "saved" else None)

    chain = Chain(receipt | None, Any).append(lambda _: receipt(5) if where == "input" else None)
    return chain.append(keep).compile("holding")


@pytest.mark.parametrize("where", ["input", "once", "carry", "saved"])
@pytest.mark.parametrize(
    ("name", "hint", "said"), [("Slip", int, "'Receipt'"), ("Receipt", str, "Receipt.cents")]
)
def test_a_changed_class_is_found_wherever_a_task_keeps_it(where, name, hint, said):
    fields = [("note", str, None)]
    old = holding(make_dataclass("Receipt", [("cents", int), *fields]), where)
    new, store = holding(make_dataclass(name, [("cents", hint), *fields]), where), MemoryStore()
    with Client.local(old, store=store) as client:
        paused(run := client.submit(old, None))
    assert misfit(store, {old.name: old.plan}, store.run(run.id)) is None
    assert said in misfit(store, {new.name: new.plan}, store.run(run.id))
    with Client.local(new, store=store) as client, pytest.raises(IncompatibleGraph, match=said):
        client.run(run.id).resume("yes")
    assert store.run(run.id).status is Status.PAUSED


class Clock:
    now = 1000.0

    def __call__(self):
        return self.now

    def pass_time(self, hand, plan=None):
        """Go to the next timer. Gives how far away that was."""
        self.now += (delay := hand.store.sweep().next_due) + 1e-6
        hand.store.sweep()
        hand.advance(plan=plan)
        return delay


def test_a_stranded_run_is_logged_once_and_offered_less_and_less_often(caplog):
    clock = Clock()
    hand = ByHand(sketch("S>a>b>E", a=str, b=str).compile("line"), "x", MemoryStore(clock=clock))
    renamed = sketch("S>c>b>E", c=str, b=str).compile("line").plan
    hand.work("a")
    with caplog.at_level(logging.INFO, "orchestrator"):
        hand.advance(plan=renamed)
        delays = [clock.pass_time(hand, renamed) for _ in range(100)]
        assert delays[0] <= 1 and 15 <= delays[-1] <= 30
        with pytest.raises(TimeoutError, match="lacks the node 'a'"):
            hand.run.result(timeout=0)
        clock.pass_time(hand)
    assert [record.msg["event"] for record in caplog.records] == [
        "run is stranded",
        "run is no longer stranded",
    ]
    assert "b" in hand.sent and hand.store.stranded(1) == []


def test_a_run_is_stranded_while_the_workers_lack_its_node():
    clock = Clock()
    store = MemoryStore(clock=clock, lease_seconds=1000)
    hand = ByHand(sketch("S>a>E", a=str).compile("line"), "x", store)
    outdated = TaskRunner(store, {"line": sketch("S>z>E", z=str).compile("line").plan}, worker="old")
    marks = []
    for _ in range(7):
        outdated.run(hand.sent.pop("a"))
        hand.advance()
        clock.pass_time(hand)
        marks.append(store.run(hand.run.id).stranded)
    outdated.close()
    assert marks[:4] == [None] * 4 and all("workers lack the node 'a'" in mark for mark in marks[4:])
    hand.claim("a")
    clock.pass_time(hand)
    assert store.run(hand.run.id).stranded is None
