"""Waits of days, on the test clock, across restarts and deploys."""

import asyncio
import random
import threading
from datetime import timedelta
from typing import Any

import pytest
from support.by_hand import ByHand

from orchestrator import (
    AsyncClient,
    Chain,
    Client,
    Context,
    FileStore,
    LimitExceeded,
    MemoryStore,
    RunSummary,
    Status,
    limits,
    testing,
)
from orchestrator.client import cancelling
from orchestrator.client.session import Session
from orchestrator.protocol.records import Commit, Member

DAY = 86400


def graph_of(node, key="a", name="g"):
    return Chain(object, object).append(node, key=key).compile(name=name)


def remind(given, ctx: Context):
    ctx.sleep(timedelta(days=1))
    return ctx.receive("paid", timeout=2 * DAY, default="unpaid")


def test_the_clock_takes_a_run_through_each_of_its_waits_and_then_its_retention():
    clock = testing.Clock()
    with Client.local(graph_of(remind), clock=clock) as client:
        run = client.submit("g", None, delay=DAY, timeout=3.5 * DAY)
        clock.advance(4 * DAY - 60)
        assert [(each.name, round(each.until - clock(), -1)) for each in run.summary().waiting] == [
            ("paid", 60)
        ]
        clock.advance(60 + 5)
        assert run.result(timeout=0) == "unpaid"
        clock.advance(timedelta(days=8))
        assert client.runs() == []


def test_the_clock_serves_async_tests_and_names_a_node_that_holds_it_up():
    async def node(given, ctx: Context):
        await asyncio.sleep(0)
        return remind(given, ctx)

    async def main(clock):
        async with AsyncClient.local(graph_of(node), clock=clock) as client:
            run = await (await client.submit("g", None)).signal("paid", "early")
            await clock.aadvance(DAY + 5)
            assert (await run.status(), await run.result()) == (Status.SUCCEEDED, "early")

    asyncio.run(main(testing.Clock()))
    clock, held = testing.Clock(), threading.Event()
    with Client.local(graph_of(lambda _: held.wait(30)), clock=clock) as client:
        client.submit("g", None)
        with pytest.raises(TimeoutError, match="still running"):
            clock.advance(1, timeout=0.01)
        held.set()


def three_days(given, ctx: Context):
    ctx.sleep(3 * DAY + random.random())
    return ctx.attempt


def five_days(given, ctx: Context):
    ctx.sleep(5 * DAY)
    return ctx.attempt


def exactly_three(given, ctx: Context):
    ctx.sleep(3 * DAY)


def one_more_before(given, ctx: Context):
    ctx.sleep(DAY)
    ctx.sleep(3 * DAY)


@pytest.mark.parametrize(
    ("before", "after", "days"),
    [(three_days, three_days, 3), (three_days, five_days, 3), (exactly_three, one_more_before, 4)],
)
def test_a_sleep_keeps_its_deadline_through_a_restart_and_a_deploy(tmp_path, before, after, days):
    clock = testing.Clock()
    with Client.local(graph_of(before), store=FileStore(tmp_path, clock=clock)) as client:
        client.submit("g", None, run_id="r")
        clock.advance(DAY)
    with Client.local(graph_of(after), store=FileStore(tmp_path, clock=clock)) as client:
        clock.advance(5 * DAY)
        summary = client.run("r").summary()
    assert (summary.status, round((summary.updated - summary.created) / DAY, 2)) == (Status.SUCCEEDED, days)


def test_a_sleep_that_a_replay_leaves_out_does_not_stand_for_a_later_one():
    ready = iter([False, True, True])

    def node(given, ctx: Context):
        if not next(ready):
            ctx.sleep(10)
        ctx.sleep(DAY)

    with Client.local(graph_of(node), clock=(clock := testing.Clock())) as client:
        run = client.submit("g", None)
        clock.advance(DAY - 60)
        assert run.status() is Status.RUNNING


def test_a_signal_is_kept_while_the_deployed_code_does_not_fit_its_run():
    store = MemoryStore(clock=(clock := testing.Clock()))
    with Client.local(graph_of(remind), store=store) as client:
        client.submit("g", None, run_id="r")
        clock.advance(DAY + 5)
    with Client.local(graph_of(remind, key="renamed"), store=store) as client:
        client.run("r").signal("paid", "kept")
        clock.advance(5)
    with Client.local(graph_of(remind), store=store) as client:
        clock.advance(60)
        assert client.run("r").result(timeout=0) == "kept"


def test_a_full_mailbox_refuses_a_signal_which_can_be_sent_again_later(monkeypatch):
    monkeypatch.setattr(limits, "MAX_SIGNALS", 2)
    with Client.local(graph_of(remind), clock=(clock := testing.Clock())) as client:
        run = client.submit("g", None).signal("other", 1).signal("other", 2, id="known")
        run.signal("other", 2, id="known")
        with pytest.raises(LimitExceeded, match="has 2 signals that no node has received"):
            run.signal("paid", 3, id="a")
        clock.advance(DAY + 5)
        assert run.signal("paid", 3, id="a").result(timeout=30) == 3


def test_a_node_that_waits_is_tested_without_a_run():
    ctx = testing.context(signals={"paid": [5]}, tenant="acme", labels={"plan": "pro"})
    assert (remind(None, ctx), ctx.slept, ctx.tenant, ctx.labels) == (
        5,
        [timedelta(days=1)],
        "acme",
        {"plan": "pro"},
    )
    with pytest.raises(testing.Asked) as asked:
        ctx.receive("paid")
    assert asked.value.info == "paid"


def test_a_follow_up_with_no_annotations_gets_a_run_summary():
    untyped = (
        Chain(Any, Any)
        .append(lambda summary: [type(summary) is RunSummary, summary.status])
        .compile(name="then")
    )
    with Client.local(graph_of(lambda given: given), untyped) as client:
        client.submit("g", None, then=untyped).result(30)
        assert client.run(client.runs(graph="then")[0].id).result(30) == [True, Status.SUCCEEDED]


def followed():
    store = MemoryStore()
    store.register(Member("other", "coordinator", ["then"]))
    return ByHand(graph_of(remind), None, store, then="then")


def test_a_cancel_without_a_coordinator_has_its_follow_up_even_if_a_retry_comes_with_it():
    hand = followed()
    cancelling._end(Session(hand.store, None), hand.run.id)
    hand.ask("retry")
    hand.advance()
    assert (hand.run.status(), len(hand.store.runs(graph="then"))) == (Status.RUNNING, 1)


def test_a_run_whose_checkpoint_is_damaged_has_its_follow_up_once():
    hand = followed()
    hand.ask("pause")
    hand.store.commit(hand.lease(), Commit(Status.RUNNING, records={"head": "damaged"}))
    for request in ("cancel", "retry"):
        hand.ask(request)
        hand.advance()
    assert (hand.run.status(), len(hand.store.runs(graph="then"))) == (Status.FAILED, 1)
