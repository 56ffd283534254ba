"""Each kind of stored state that came with format 2: `populate` leaves it, and `carry_on` goes on with it.

The samples named `features` hold what `populate` left. So a change here must suit the old samples.
"""

import time

import pytest
from compatibility.paused_agents import AGENTS, ANSWERS
from pydantic import BaseModel
from support.asking import answered, paused, waiting
from support.cluster import wait_until
from support.collecting import Later
from support.probe import PATIENCE
from support.samples import CENTURY, Ledger, chat
from support.stored_samples import era

from orchestrator import (
    Cache,
    Chain,
    Context,
    Each,
    Limit,
    Progress,
    RunSummary,
    Schedule,
    Status,
    ThreadPruned,
)
from orchestrator.ai import Message, Runner
from orchestrator.store.blobs.collector import collect
from orchestrator.store.blobs.location import Locator

DAY = 24 * 3600
ACME = {"tenant": "acme", "labels": {"plan": "pro"}, "priority": 3}
DATA = bytes(range(256)) * 10
"""Above the threshold of blobs."""


class Payment(BaseModel):
    cents: int


def graph_of(node, **options):
    return Chain(str, str).append(node, key="node", **options).compile(node.__name__)


def stamp(text: str, ctx: Context) -> str:
    while text == "hang" and era() == "old" and not ctx.cancelled:
        time.sleep(0.02)
    return f"{text} {era()} {ctx.tenant} {ctx.labels.get('plan')}"


def nap(text: str, ctx: Context) -> str:
    before = ctx.once("before", era)
    ctx.sleep(DAY)
    return f"{before} {era()}"


def bill(text: str, ctx: Context) -> str:
    paid = ctx.receive("paid", type=Payment, timeout=CENTURY / 2)
    return f"{paid.cents} {ctx.receive('note')}"


def survey(text: str, ctx: Context) -> str:
    """It asks in another order, and in other words, than when it was stored."""
    keys = "abcdef" if era() == "old" else "fedcba"
    return " ".join(key + ctx.interrupt(f"The {era()} {key}?", key=key) for key in keys)


def note(text: str, ctx: Context) -> str:
    if era() == "old":
        ctx.records.put({"run": Payment(cents=1).model_dump()})
        ctx.thread_records.put({"thread": DATA})
        ctx.memory.put("notes/kept", text, ttl=CENTURY)
        ctx.memory.put("notes/expired", text, ttl=DAY)
    ctx.interrupt("Go on?")
    kept = ctx.records.get(["run"])["run"], ctx.thread_records.get(["thread"])["thread"] == DATA
    return f"{kept} {ctx.memory.get('notes/kept')} {ctx.memory.get('notes/expired', default=None)}"


def follow(ended: RunSummary, ctx: Context) -> str:
    return f"{ended.id} {ended.status} {ctx.interrupt('Go on?')}"


def price(name: str) -> str:
    if name == "egg" and era() == "old":
        raise KeyError(name)
    return f"{name} {era()}"


def spread(data: bytes) -> list[str]:
    """Large as a whole, though no part is."""
    return [f"{era()} {byte}" for byte in data[:300]]


def last(lines: list[str], ctx: Context) -> str:
    return lines[-1] + ctx.interrupt("Go on?")


def cached(text: str) -> str:
    return f"{text} {era()}"


stamping, napping, billing, surveying, noting = map(graph_of, (stamp, nap, bill, survey, note))
caching = graph_of(cached, cache=Cache(ttl=CENTURY))
limited = (
    Chain(str, str).append(stamp, limits=[Limit("one", concurrency=1, per_tenant=True)]).compile("limited")
)
following = Chain(RunSummary, str).append(follow).compile("follow")
pricing = Chain(list[str], list).append(Each(price, on_error="collect"), key="price").compile("price")
large = Chain(bytes, str).append(spread).append(last).compile("large")
nightly = Schedule("nightly", stamping, cron="0 3 29 2 *", zone="Europe/Oslo", input="nightly")
team = AGENTS["team"]
GRAPHS = stamping, napping, billing, surveying, noting, caching, limited, following, pricing, large, chat
GRAPHS += nightly, team


def result(run):
    return run.result(timeout=PATIENCE)


def started(run):
    wait_until(run.attempts)


def populate(client, webhook):
    """`webhook` is a URL that fails every delivery."""
    started(client.submit(stamping, "hang", run_id="inline", **ACME))
    started(client.submit(limited, "hang", run_id="holder", **ACME))
    parked = client.submit(limited, "parked", run_id="parked", **ACME)
    wait_until(lambda: any("limit" in each for each in parked.obstacles()))

    waiting(client.submit(napping, "", run_id="sleeping"))
    waiting(client.submit(stamping, "delayed", run_id="delayed", delay=DAY))
    waiting(receiver := client.submit(billing, "", run_id="receiving"))
    receiver.signal("note", "early", id="note-1")
    keyed = client.submit(surveying, "", run_id="keyed")
    for answer in "12345":  # More than a task's spec holds.
        paused(keyed)
        keyed.resume(answer, by="ada")
    paused(keyed)

    client.schedule("nightly").pause()
    client.put_schedule(Schedule("yearly", stamping, every=365 * DAY, input="tick", **ACME))

    result(ended := client.submit(stamping, "ended", run_id="ended", then=following, webhook=webhook))
    (delivery,) = ended.deliveries()
    wait_until(lambda: client.run(delivery.id).attempts(failed=True))
    paused(follow_up(client, ended))
    waiting(client.submit(stamping, "unended", run_id="unended", delay=DAY, then=following, webhook=webhook))

    paused(client.submit(large, DATA, run_id="large", tenant="acme"))
    result(client.submit(caching, "a", run_id="cached", tenant="acme"))
    paused(client.submit(noting, "noted", run_id="noting", thread="notes", tenant="acme"))
    client.memory().put("key", client.keys.create("ada", role="user", tenant="acme"))
    result(client.submit(pricing, ["tea", "egg"], run_id="batch"))

    for text in "ab":
        result(client.submit(chat, Ledger(lines=[text]), run_id=f"turn-{text}", thread="pruned"))
    assert client.thread(chat, "pruned").prune() > 0

    paused(Runner(team, client).run([Message.user("Pay the bill.")], run_id="team"))


def follow_up(client, run):
    (found,) = wait_until(lambda: client.runs(graph=following, parent=run.id))
    return client.run(found.id)


def carry_on(client, copy):
    for part in (_blobs, _tenants, _waits, _schedules, _endings, _tables, _failures, _threads, _agents):
        part(client, copy)


def _blobs(client, copy):
    def left_after_collecting():
        for days in (0, 2):
            collect(Later(copy.store, days), Locator(copy.store).find())
        return len(list(copy.blobs.glob("*/*/acme-*/*")))

    assert left_after_collecting() == 3
    run = client.run("acme~large", large)
    assert run.input() == DATA and answered(run, "!") == "old 43!"
    run.delete()
    assert left_after_collecting() == 1  # The thread's record.


def _tenants(client, copy):
    found = [
        run for run in client.runs(tenant="acme", labels={"plan": "pro"}) if "schedule" not in run.labels
    ]
    assert [(run.id, run.priority) for run in found] == [
        (f"acme~{n}", 3) for n in ("parked", "holder", "inline")
    ]
    results = [result(client.run(run.id)) for run in found]
    assert results == ["parked new acme pro", "hang new acme pro", "hang new acme pro"]


def _waits(client, copy):
    assert result(client.run("sleeping")) == "old new"
    assert result(client.run("delayed")) == "delayed new None None"
    receiver = client.run("receiving")
    assert waiting(receiver)[0].until > time.time()
    assert result(receiver.signal("paid", {"cents": 5})) == "5 early"
    receiver.signal("note", "again", id="note-1")  # Any but a repeat would raise, since the run is over.
    assert answered(client.run("keyed"), "6") == "f6 e5 d4 c3 b2 a1"


def _schedules(client, copy):
    declared = client.schedule("nightly").summary()
    assert (declared.status, declared.declared, declared.zone) == ("paused", True, "Europe/Oslo")
    tick = wait_until(lambda: client.schedule("yearly", tenant="acme").summary().last_run)
    assert result(client.run(tick)) == "tick new acme pro"


def _endings(client, copy):
    for run in map(client.run, ("ended", "unended")):
        assert answered(follow_up(client, run), "yes") == f"{run.id} succeeded yes"
        (delivery,) = run.deliveries()
        assert result(client.run(delivery.id)) == 200
        assert [each.summary["status"] for each in copy.receiver.about(run)] == ["succeeded"]


def _tables(client, copy):
    assert [result(client.submit(caching, "a", tenant=each)) for each in ("acme", None)] == ["a old", "a new"]
    assert answered(client.run("acme~noting")) == "({'cents': 1}, True) noted None"
    key = client.keys.find(client.memory().get("key"))
    assert (key.name, key.role, key.tenant) == ("ada", "user", "acme")


def _failures(client, copy):
    run = client.run("batch", pricing)
    (failure,) = run.failures()
    assert (failure.item, failure.error.type) == ("egg", "KeyError") and "in price" in failure.error.traceback
    assert run.summary().progress == Progress(total=2, succeeded=1, failed=1)
    assert result(run.fork(failed=True)) == ["tea old", "egg new"]


def _threads(client, copy):
    with pytest.raises(ThreadPruned):
        client.run("turn-a").state()
    assert result(client.submit(chat, Ledger(lines=["c"]), thread="pruned")).lines == list("aAbBcC")


def _agents(client, copy):
    runner = Runner(team, client)
    run = runner.attach("team")
    assert run.status() == Status.PAUSED
    assert (before := run.usage()).calls == 2 and before.total_tokens > 0
    assert result(runner.resume("team", True)).text == ANSWERS["team"]
    assert run.usage().calls > before.calls and run.usage().total_tokens > before.total_tokens
