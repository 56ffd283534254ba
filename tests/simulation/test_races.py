"""Orders of events that are too rare for a quick search, played by hand."""

import itertools
from typing import Any

import pytest
from support.by_hand import ByHand
from support.sketch import sketch

from orchestrator import Chain, Each, MemoryStore, Status
from orchestrator.protocol.format import write
from orchestrator.protocol.messages import Outcome, Request


def same(value):
    return value


def fail(_):
    raise ValueError


def spell(text):
    yield from text


def test_a_pause_takes_hold_when_the_last_running_task_is_dropped():
    item = sketch("S>a*>E S>b*>E", a=fail, b=same)
    graph = Chain(list, Any).append(Each(item, on_error="collect")).append(same).compile("pausing")
    hand = ByHand(graph, ["x"])
    hand.claim("b")
    failing = hand.claim("a")
    hand.ask("pause")
    hand.advance()
    assert hand.run.status() is Status.RUNNING
    error = {"error": "NodeFailed", "text": "failed", "details": {}}
    assert hand.store.report(failing, 1, message=write(Outcome("failed", error=error)), final=True)
    hand.advance()
    assert hand.run.status() is Status.PAUSED


def test_a_retry_that_overtakes_a_result_does_not_compute_it_again():
    hand = ByHand(sketch("S>a>E", a=same).compile("overtaking"), "x")
    hand.ask("cancel")
    cancelling = hand.lease()
    hand.ask("retry")
    hand.work("a")
    hand.advance(cancelling)
    assert not hand.sent and hand.run.result(timeout=0) == "x"


@pytest.mark.parametrize("outcome", [Outcome("opened"), Outcome("evicted")], ids=lambda outcome: outcome.kind)
def test_a_retry_restarts_a_task_whose_outcome_another_release_left_unread(outcome):
    hand = ByHand(sketch("S>a>E", a=spell).compile("deploying"), "x", stream=True)
    assert hand.store.report(hand.claim("a"), 1, message=write(outcome), final=outcome.kind != "opened")
    hand.ask("cancel")
    hand.advance(plan=sketch("S>b>E").compile("deploying").plan)
    hand.ask("retry")
    hand.advance()
    hand.work("a")
    hand.advance()
    assert hand.run.result(timeout=0) == "x"


def test_a_run_that_is_left_for_another_release_is_offered_at_uneven_intervals():
    """Otherwise the coordinator that cannot advance it would be first in line every time."""
    waits = []
    store = MemoryStore(clock=lambda: sum(waits) + len(waits) / 1000)
    hand = ByHand(sketch("S>a>E", a=same).compile("deploying"), "x", store=store)
    hand.work("a")
    for _ in range(10):
        hand.advance(plan=sketch("S>b>E").compile("deploying").plan)
        waits.append(store.sweep().next_due)
        store.sweep()
    assert max(waits) - min(waits) > 0.2 and max(waits) <= 1.001
    hand.advance()
    assert hand.run.result(timeout=0) == "x"


@pytest.mark.parametrize("reads", range(1, 8))
def test_a_transition_that_is_overtaken_between_two_reads_reports_no_error(reads, monkeypatch, caplog):
    graph = Chain(str, list).append(lambda _, ctx: [ctx.receive("news"), ctx.receive("news")], key="a")
    hand = ByHand(graph.compile("overtaken"), "x")
    for number in "12":
        signal = Request("signal", number, target="news", value=[number])
        hand.store.post(hand.run.id, number, write(signal))
    hand.advance()
    hand.work("a")
    lease, records, count = hand.lease(), hand.store.records, itertools.count(1)

    def overtake(*arguments):
        if next(count) == reads:
            hand.advance(lease)
        return records(*arguments)

    monkeypatch.setattr(hand.store, "records", overtake)
    hand.advance(lease)
    while hand.sent:
        hand.work("a")
        hand.advance()
    assert hand.run.result(timeout=0) == ["1", "2"] and not caplog.records
