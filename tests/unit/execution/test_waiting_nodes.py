"""In one process, as on a worker, an async node holds a slot while it waits, and no thread."""

import asyncio
import sys
import threading
from typing import Any

import pytest

from orchestrator import END, START, AsyncClient, Client, Each, Graph
from orchestrator.execution import runtime
from orchestrator.streams.routines import run_sync

WIDTH = 250


def map_of(node):
    graph = Graph(Any, Any).add_node("all", Each(node))
    return graph.add_edge(START, "all").add_edge("all", END).compile(name="crowd")


def busy_threads():
    """Leaves out the pool's idle threads, of which earlier tests may have left many."""
    return sum(frame.f_code.co_name != "_serve" for frame in sys._current_frames().values())


def on_client(graph, items, **options):
    with Client.local(graph, **options) as client:
        return client.submit(graph, items).result(30)


async def on_async_client(graph, items):
    async with AsyncClient.local(graph) as client:
        return await (await client.submit(graph, items)).result(30)


CALLS = {
    "invoke": lambda graph, items: graph.invoke(items),
    "ainvoke": lambda graph, items: asyncio.run(graph.ainvoke(items)),
    "Client": on_client,
    "AsyncClient": lambda graph, items: asyncio.run(on_async_client(graph, items)),
}


@pytest.mark.parametrize("call", CALLS)
def test_async_nodes_that_wait_together_hold_no_threads(call):
    everyone = asyncio.Barrier(WIDTH)

    async def count_threads(_):
        return busy_threads() if await everyone.wait() == WIDTH - 1 else 0

    assert 0 < sum(CALLS[call](map_of(count_threads), [0] * WIDTH)) < 64


def test_a_call_ends_if_the_callers_loop_closes_under_it(monkeypatch):
    monkeypatch.setattr(runtime, "_WATCH_SECONDS", 0.01)
    loop, calls = asyncio.new_event_loop(), []

    def start_and_stop():
        loop.stop()  # The loop closes before the call has begun.
        calls.append(runtime.Runtime(loop=loop).start(asyncio.Event().wait))

    loop.call_soon(start_and_stop)
    loop.run_forever()
    loop.close()
    run_sync(calls[0].wait())
    with pytest.raises(asyncio.CancelledError):
        calls[0].result()


def test_a_waiting_async_node_keeps_its_slot():
    three, inside = asyncio.Barrier(3), set()

    async def count_others(item):
        inside.add(item)
        await three.wait()
        await asyncio.sleep(0.01)  # Gives a fourth node the time to start, if it could.
        count = len(inside)
        inside.remove(item)
        return count

    assert max(on_client(map_of(count_others), list(range(12)), slots=3)) == 3


def test_sync_nodes_that_wait_for_each_other_each_get_a_thread():
    everyone = threading.Barrier(50)
    assert sorted(map_of(lambda _: everyone.wait(30)).invoke([0] * 50)) == list(range(50))
