"""Cancelling a run, and the timeouts of nodes and runs."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pytest
from support import probe
from support.backend import SINGLE
from support.cluster import wait_until
from support.sketch import appends, held, sketch

from orchestrator import (
    AlreadyFinished,
    Chain,
    Context,
    Each,
    NodeFailed,
    Retry,
    RunCancelled,
    RunTimedOut,
    Status,
)


def only(name, node, **options):
    return Chain(Any, Any).append(node, key="work", **options).compile(f"stopping.{name}")


async def sleeps(_: Any) -> None:
    try:
        probe.record("began")
        await asyncio.sleep(3600)
    except asyncio.CancelledError:
        probe.record("stopped")
        raise


async def drips_async(_: Any) -> AsyncIterator[str]:
    yield "."
    await sleeps(None)


def drips(_: Any) -> Iterator[str]:
    probe.record("began")
    try:
        while True:
            yield "."
            time.sleep(0.01)
    finally:
        probe.record("stopped")


def looks(_: Any, ctx: Context) -> str:
    probe.record("began")
    wait_until(lambda: ctx.cancelled)
    probe.record("stopped")
    return "too late"


KINDS = {node.__name__: node for node in (sleeps, drips_async, drips, looks)}
endless = {name: only(name, node, queue=SINGLE) for name, node in KINDS.items()}
timed = {name: only(f"timed.{name}", node, timeout=0.3) for name, node in KINDS.items()}
passer_by = only("passer_by", appends("!"), queue=SINGLE)


@pytest.mark.parametrize("kind", KINDS)
def test_cancelling_stops_a_node_and_frees_its_slot(one_slot, kind):
    run = one_slot.submit(endless[kind], None)
    probe.wait("began")
    assert run.cancel().status() is Status.CANCELLED
    probe.wait("stopped")
    assert one_slot.invoke(passer_by) == "x!"
    with pytest.raises(RunCancelled):
        run.result()
    assert [event.kind for event in run.events()] == ["run_started", "node_started", "run_cancelled"]


joined = sketch("S>a*>join>E S>b*>join", b=held("b", "go"), join=lambda parts: parts).compile(
    "stopping.joined"
)
queued = only("queued", Each(held("item", "go")), queue=SINGLE)


def test_cancelling_before_a_join_wakes_every_waiter_and_can_be_undone(backend):
    run = backend.submit(joined, "x")
    with ThreadPoolExecutor() as threads:
        waiters = [threads.submit(run.result, 30), threads.submit(list, run.stream())]
        with run.events(kinds=["node_finished"]) as events:
            next(events)
        probe.wait("b")
        backend.client.run(run.id).cancel().cancel()
        assert [type(waiter.exception(30)) for waiter in waiters] == [RunCancelled] * 2
    probe.open_gate("go")
    assert run.retry().result(timeout=30) == {"a": "xa", "b": "xb"}
    assert (len(probe.values("a")), len(probe.values("b"))) == (1, 2)
    with pytest.raises(AlreadyFinished):
        run.cancel()


def test_the_queued_tasks_of_a_cancelled_run_never_start(one_slot):
    run = one_slot.submit(queued, list("abcde"))
    probe.wait("item")
    run.cancel()
    probe.open_gate("go")
    assert one_slot.invoke(passer_by) == "x!"
    assert probe.values("item") == ["a"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_timeout_stops_a_node_and_fails_its_run(backend, kind):
    with pytest.raises(NodeFailed, match=r"no result within 0\.3 s") as caught:
        backend.invoke(timed[kind], None)
    assert (caught.value.node, caught.value.type) == ("work", "TimeoutError")
    probe.wait("stopped")


def deaf_at_first(_: Any, ctx: Context) -> int:
    if ctx.attempt == 1:
        probe.wait("second")
        probe.record("first returned")
    else:
        probe.record("second")
        probe.wait("first returned")
    return ctx.attempt


deaf = only("deaf", deaf_at_first, timeout=0.5, retry=Retry(attempts=9, delay=0, on=TimeoutError))
blocker = only("blocker", held("blocker", "go"), queue=SINGLE)
hasty = only("hasty", lambda text: text, timeout=0.6, queue=SINGLE)
two_steps = sketch("S>a>b>E", b=held("b", "go")).compile("stopping.two_steps")


def test_a_timeout_does_not_wait_for_a_deaf_node_and_its_late_result_is_dropped(backend):
    assert backend.invoke(deaf) > 1


def test_a_node_s_timeout_leaves_out_its_wait_in_the_queue(one_slot):
    one_slot.submit(blocker, "x")
    probe.wait("blocker")
    run = one_slot.submit(hasty, "x")
    with pytest.raises(TimeoutError, match="still going"):
        run.result(timeout=0.7)
    probe.open_gate("go")
    assert run.result(timeout=30) == "x"


def test_a_run_s_timeout_fails_it_and_starts_anew_with_a_retry(backend):
    run = backend.submit(two_steps, "x", timeout=0.3)
    for _ in range(2):
        with pytest.raises(RunTimedOut, match=r"0\.3 s"):
            run.result(timeout=30)
        run.retry()
    assert [event.kind for event in run.events()].count("run_failed") == 3


def test_a_run_s_timeout_stops_its_nodes(one_slot):
    run = one_slot.submit(endless["sleeps"], None, timeout=0.3)
    with pytest.raises(RunTimedOut):
        run.result(timeout=30)
    assert one_slot.invoke(passer_by) == "x!"
