"""Sleeps, delays and signals."""

import time
from datetime import UTC, datetime, timedelta

import pytest
from pydantic import BaseModel, field_validator
from support import probe
from support.asking import paused, waiting
from support.backend import SINGLE
from support.cluster import wait_until
from support.probe import PATIENCE

from orchestrator import (
    END,
    START,
    AlreadyFinished,
    Chain,
    Context,
    Each,
    Graph,
    InvalidInput,
    LimitExceeded,
    NodeFailed,
    NotPaused,
    Retry,
    StateGraph,
    Status,
    Waiting,
)

DAY = 86400


def one_node(name, node, **options):
    return Chain(object, object).append(node, key="a", **options).compile(name=f"waits.{name}")


def sleep(seconds, ctx: Context):
    probe.record("top")
    ctx.sleep(seconds)
    return "woke"


async def nap_until(seconds, ctx: Context):
    ctx.sleep(datetime.now(UTC) + timedelta(seconds=seconds))
    ctx.sleep(timedelta(seconds=seconds))
    ctx.sleep(-1)
    return ctx.attempt


sleeper, napper = one_node("sleeper", sleep, queue=SINGLE), one_node("napper", nap_until)


def test_a_sleeping_run_is_running_holds_no_slot_and_says_until_when(one_slot):
    began = time.time()
    run = one_slot.submit(sleeper, 3 * DAY)
    [wait] = waiting(run)
    assert wait == Waiting("sleep", "a", None, pytest.approx(began + 3 * DAY, abs=PATIENCE))
    assert one_slot.invoke(sleeper, 0.05) == "woke"
    with pytest.raises(NotPaused, match="No resume ends a sleep"):
        run.resume()
    run.pause()
    paused(run)
    run.resume()
    assert (run.status(), run.interrupts(), one_slot.client.interrupts(graph=sleeper)) == (
        Status.RUNNING,
        [],
        [],
    )
    assert [each.waiting for each in one_slot.client.runs(graph=sleeper, status="running")] == [[wait]]
    assert run.cancel().summary().waiting == []
    assert waiting(run.retry()) == [wait]
    assert probe.calls() == ["top"] * 3


def test_each_sleep_of_a_node_is_slept_once_although_its_time_is_computed_anew(backend):
    run = backend.submit(napper, 0.1)
    assert run.result(PATIENCE) == 3
    events = list(run.events(kinds=["wait_started", "wait_ended"]))
    assert [event.kind for event in events] == ["wait_started", "wait_ended"] * 2
    assert all(end.time >= start.data["until"] - 0.002 for start, end in (events[:2], events[2:]))


class Payment(BaseModel):
    cents: int

    @field_validator("cents")
    @classmethod
    def _positive(cls, cents):
        if cents <= 0:
            raise ValueError("not a payment")
        return cents


def gate(given):
    probe.wait("go")
    return given


def collect(count, ctx: Context):
    payments = [ctx.receive("paid", type=Payment, timeout=DAY) for _ in range(count)]
    if probe.record("collected", [each.cents for each in payments]) == 1:
        raise ConnectionError
    return [each.cents for each in payments]


till = (
    Chain(int, list)
    .append(gate)
    .append(collect, key="collect", retry=Retry(2, delay=0.01))
    .compile(name="waits.till")
)


def test_signals_are_kept_arrive_in_order_count_once_and_are_replayed_to_a_retry(backend):
    run = backend.submit(till, 3)
    run.signal("paid", {"cents": 1}, id="a", by="bank").signal("other", 9).signal("paid", Payment(cents=2))
    run.signal("paid", {"cents": 7}, id="a")
    probe.open_gate("go")
    first_events(run, "wait_started", 3)
    run.signal("paid", {"cents": 3}, id="c").signal("paid", {"cents": 4})
    assert run.result(PATIENCE) == [1, 2, 3]
    assert probe.values("collected") == [[1, 2, 3]] * 2
    assert next(run.events(kinds="signal_sent")).data == {"name": "paid", "id": "a", "by": "bank"}
    run.signal("paid", {"cents": 3}, id="c")
    with pytest.raises(AlreadyFinished):
        run.signal("paid", {"cents": 5}, id="d")


def first_events(run, kind, count):
    with run.events(kinds=kind) as events:
        return [event for _, event in zip(range(count), events, strict=False)]


def test_a_signal_of_the_wrong_type_is_refused_or_passed_over_and_moves_no_deadline(backend):
    run = backend.submit(till, 1)
    run.signal("paid", "early and wrong")
    probe.open_gate("go")
    first, _ = first_events(run, "wait_started", 2)
    with pytest.raises(InvalidInput, match=r"The signal 'paid' for 'collect' is invalid at 'cents'"):
        run.signal("paid", {"cents": "many"}, id="a")
    run.signal("paid", {"cents": 0})
    *_, third = first_events(run, "wait_started", 3)
    assert third.data == first.data
    run.signal("paid", {"cents": 5}, id="a")
    assert run.result(PATIENCE) == [5]
    assert ["not a payment" in event.data["reason"] for event in run.events(kinds="signal_refused")] == [
        False,
        True,
    ]


def poll(seconds, ctx: Context):
    return [ctx.receive("news", timeout=seconds, default="none"), ctx.receive("news")]


poller = one_node("poller", poll)


def test_a_receive_that_timed_out_stays_so_and_the_next_gets_the_late_signal(backend):
    run = backend.submit(poller, 0.05)
    wait_until(lambda: run.summary().waiting == [Waiting("signal", "a", "news", None)])
    assert run.signal("news", None).result(PATIENCE) == ["none", None]


def take(number: int, ctx: Context) -> str:
    return ctx.receive("job")


takers = Chain(list[int], list[str]).append(Each(take), key="all").compile(name="waits.takers")


def test_each_signal_goes_to_exactly_one_of_many_receivers(backend):
    run, jobs = (
        backend.submit(takers, list(range(14))),
        [f"job {number} " + "x" * 999 for number in range(14)],
    )
    first_events(run, "wait_started", 14)
    assert len(run.summary().waiting) == 10
    for job in jobs[:-1]:
        run.signal("job", job)
    waiting(run)
    assert sorted(run.signal("job", jobs[-1]).result(PATIENCE)) == sorted(jobs)


def fickle(given, ctx: Context):
    return ctx.receive("news") if probe.record("fickle") == 1 else "changed its mind"


def second(given, ctx: Context):
    return [given, ctx.receive("news")]


handed_on = Chain(object, object).append(gate).append(fickle).append(second).compile(name="waits.handed_on")


def test_a_signal_that_the_replay_no_longer_receives_goes_to_the_next_receive(backend):
    run = backend.submit(handed_on, None).signal("news", 1).signal("news", 2)
    probe.open_gate("go")
    assert run.result(PATIENCE) == ["changed its mind", 1]
    unread = run.events(kinds=["answer_unread", "signals_unread"])
    assert [(event.kind, event.data) for event in unread] == [("signals_unread", {"count": 1})]


def test_a_wrong_signal_is_passed_over_after_many_right_ones(backend):
    run = backend.submit(till, 8)
    for cents in [1, 2, 3, 4, 5, 6, 0, 7, 8]:
        run.signal("paid", {"cents": cents})
    probe.open_gate("go")
    assert run.result(PATIENCE) == [1, 2, 3, 4, 5, 6, 7, 8]
    assert len(list(run.events(kinds="signal_refused"))) == 1


def greedy(given, ctx: Context):
    return [ctx.receive("news") for _ in range(7 if probe.record("greedy") <= 7 else 5)]


hoarder = Chain(object, object).append(gate).append(greedy).append(second).compile(name="waits.hoarder")


def test_the_last_of_many_signals_are_handed_on_too(backend):
    run = backend.submit(hoarder, None)
    for number in range(7):
        run.signal("news", number)
    probe.open_gate("go")
    assert run.result(PATIENCE) == [[0, 1, 2, 3, 4], 5]


def mixed(given, ctx: Context):
    first = ctx.interrupt("ok?", key="news", save="kept")
    ctx.sleep(0.01)
    return [first, ctx.receive("news"), ctx.saved, ctx.interrupt("ok?", key="news", save=ctx.saved)]


mixer = one_node("mixer", mixed)


def test_answers_and_signals_never_reach_each_others_calls(backend):
    run = backend.submit(mixer, None).signal("news", "signal")
    for answer in ("one", "two"):
        paused(run)
        run.resume(answer)
    assert run.result(PATIENCE) == ["one", "signal", "kept", "two"]


def wait_for_ever(given, ctx: Context):
    return ctx.receive("news")


def fail_at_gate(given):
    probe.wait("fail")
    raise ValueError


def race():
    graph = Graph(object, object)
    for key, node in (("waits", wait_for_ever), ("fails", fail_at_gate)):
        graph.add_node(key, node, output_key=key)
        graph.add_edge(START, key)
        graph.add_edge(key, END)
    return graph.compile()


abandoning = (
    Chain(list, object)
    .append(Each(race(), on_error="collect"))
    .append(second, key="second")
    .compile(name="waits.abandoning")
)


def test_a_wait_that_is_abandoned_with_its_item_takes_no_signal(backend):
    run = backend.submit(abandoning, [1])
    waiting(run)
    probe.open_gate("fail")
    wait_until(lambda: [each.node for each in run.summary().waiting] == ["second"])
    assert run.signal("news", "kept").result(PATIENCE)[1] == "kept"


def test_bad_waits_and_signals_are_refused_by_name(backend):
    for wrong, cause in [(datetime(2030, 1, 1), "time zone"), ("3", "seconds"), (float("nan"), "seconds")]:
        with pytest.raises(NodeFailed, match=f"ctx.sleep needs.*{cause}"):
            backend.invoke(napper_of, wrong)
        with pytest.raises(InvalidInput, match=f"delay= needs.*{cause}"):
            backend.submit(napper, 0, delay=wrong)
    run = backend.submit(poller, DAY)
    with pytest.raises(InvalidInput, match="signal's name"):
        run.signal("")
    with pytest.raises(InvalidInput, match="id= takes a text"):
        run.signal("news", id=1)
    with pytest.raises(LimitExceeded, match="1,048,576"):
        run.signal("news", "x" * 2**20)


napper_of = one_node("napper_of", sleep)


def test_a_delayed_run_is_pending_until_its_time_which_a_retry_keeps(backend):
    run = backend.submit(napper_of, 0, delay=timedelta(days=1))
    [wait] = waiting(run)
    assert (run.status(), wait) == (Status.PENDING, Waiting("delay", until=run.summary().created + DAY))
    assert waiting(run.cancel().retry()) == [wait] and run.status() is Status.PENDING
    run.cancel().delete()
    assert probe.calls() == []
    soon = backend.submit(napper_of, 0, delay=0.2)
    assert soon.result(PATIENCE) == "woke"
    assert next(soon.events(kinds="run_started")).time >= soon.summary().created + 0.199


class Chat(BaseModel):
    said: list[str] = []


def chat_graph():
    graph = StateGraph(Chat)
    graph.add_node("listen", lambda state: None)
    graph.add_edge(START, "listen")
    graph.add_edge("listen", END)
    return graph.compile(name="waits.chat")


chat = chat_graph()


def test_a_delayed_turn_holds_up_no_other_and_sees_what_they_said(backend, namespace):
    late = backend.submit(chat, {"said": ["never"]}, thread=namespace, delay=DAY)
    assert backend.invoke(chat, {"said": ["hello"]}, thread=namespace, if_busy="reject").said == ["hello"]
    late.cancel()
    assert backend.invoke(chat, {"said": ["reminder"]}, thread=namespace, delay=0.05).said == [
        "hello",
        "reminder",
    ]
    backend.client.thread(chat, namespace).delete()
    assert backend.client.runs(graph=chat, thread=namespace) == []


async def awaits(method, ctx: Context):
    await getattr(ctx, method)(DAY if method == "sleep" else "name")


awaiter = one_node("awaiter", awaits)


@pytest.mark.parametrize("method", ["sleep", "receive", "interrupt"])
def test_awaiting_a_wait_fails_before_it_begins(backend, method):
    with pytest.raises(NodeFailed, match=f"Call ctx.{method} without await"):
        backend.submit(awaiter, method).result(PATIENCE)


def test_a_result_that_times_out_says_what_the_run_waits_for(backend):
    for options, wait in ({}, "a sleep at a"), ({"delay": DAY}, "its delay"):
        waiting(run := backend.submit(sleeper, DAY, **options))
        with pytest.raises(TimeoutError, match=f"It waits for {wait}, until 2.* UTC"):
            run.result(0)
        run.cancel()
