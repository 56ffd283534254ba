"""`ctx.memory` and `client.memory`."""

import asyncio
import sys
import traceback
from datetime import date, timedelta

import pytest
from pydantic import BaseModel
from support import probe
from support.cluster import wait_until

from orchestrator import (
    AsyncClient,
    Chain,
    Client,
    Context,
    InvalidInput,
    MemoryStore,
    NodeFailed,
    StoreUnavailable,
    UnencodableValue,
    testing,
)


class Prefs(BaseModel):
    since: date
    tags: set[str] = set()


def visit(name: str, ctx: Context) -> Prefs:
    prefs = ctx.memory.get(f"prefs/{name}", Prefs(since=date(2030, 1, 1)))
    prefs.tags.add(f"visit {len(prefs.tags)}")
    ctx.memory.put(f"prefs/{name}", prefs)
    return prefs


async def move(name: str, ctx: Context) -> list[str]:
    await ctx.memory.aput("moved", await ctx.memory.aget(f"prefs/{name}"), ttl=timedelta(days=1))
    await ctx.memory.adelete(f"prefs/{name}")
    return list(await ctx.memory.alist())


def overrun(name: str, ctx: Context) -> None:
    probe.wait("timed out")
    try:
        ctx.memory.update(name, lambda _: "late") if name == "update" else ctx.memory.put(name, "late")
    finally:
        probe.record("tried")


visitor = Chain(str, Prefs).append(visit).compile(name="memory.visitor")
mover = Chain(str, list).append(move).compile(name="memory.mover")
late = Chain(str, None).append(overrun, timeout=0.2).compile(name="memory.late")


def test_memory_outlives_runs_is_shared_by_graphs_and_is_each_tenants_own(backend, namespace):
    client, other = backend.client, f"{namespace}.2"
    visits = [backend.invoke(visitor, "ada", tenant=tenant).tags for tenant in (namespace, namespace, other)]
    assert visits == [{"visit 0"}, {"visit 0", "visit 1"}, {"visit 0"}]
    assert client.memory().get("prefs/ada") is None
    assert client.memory(other).get("prefs/ada") == {"since": "2030-01-01", "tags": ["visit 0"]}
    prefs = Prefs(since=date(2030, 1, 1), tags={"visit 0"})
    assert client.memory(other, graph=visitor).list("prefs/") == {"prefs/ada": prefs}
    assert backend.invoke(mover, "ada", tenant=other) == ["moved"]
    assert client.memory(other).get("moved", type=Prefs) == prefs
    client.erase(tenant=other)
    assert (client.memory(other).list(), list(client.memory(namespace).list())) == ({}, ["prefs/ada"])


def test_values_expire_and_are_listed_in_pages(backend, namespace):
    memory = backend.client.memory(namespace)
    for key in ("a/2", "a/1", "a/3", "b"):
        memory.put(key, None if key == "a/1" else key)
    memory.put("a/0", "brief", ttl=0.05)
    wait_until(lambda: memory.get("a/0", "gone") == "gone")
    assert memory.list("a/", limit=2) == {"a/1": None, "a/2": "a/2"}
    assert memory.list("a/", after="a/2") == {"a/3": "a/3"}
    assert memory.get("a/1", "default") is None


@pytest.mark.parametrize("write", ["put", "update"])
def test_an_attempt_that_no_longer_counts_cannot_write(backend, namespace, write):
    with pytest.raises(NodeFailed, match="TimeoutError"):
        backend.invoke(late, write, tenant=namespace)
    probe.open_gate("timed out")
    probe.wait("tried")
    assert backend.client.memory(namespace).list() == {}


def test_wrong_calls_are_refused_by_name():
    memory = testing.context(memory={"k": "text"}).memory
    for call, cause in [
        (lambda: memory.get(""), "A key in memory"),
        (lambda: memory.put(("a", "b"), 1), "A key in memory"),
        (lambda: memory.put("k", 1, ttl=0), "ttl takes"),
        (lambda: memory.list(limit=-1), "limit must"),
        (lambda: memory.get("k", type=Prefs), "Not a valid Prefs"),
    ]:
        with pytest.raises(InvalidInput, match=cause):
            call()
    assert memory.list() == {"k": "text"}


def test_an_async_client_has_the_same_memory():
    async def main():
        async with AsyncClient.local(mover) as client:
            await client.memory("acme").put("prefs/ada", (1, 2))
            with pytest.raises(UnencodableValue):
                await client.memory("acme").put("lock", asyncio.Lock())
            await (await client.submit(mover, "ada", tenant="acme")).result()
            return await client.memory("acme").list()

    assert asyncio.run(main()) == {"moved": (1, 2)}


def test_async_calls_wait_through_an_outage_without_a_thread_each():
    refused, down = set(), [True]

    class Flaky(MemoryStore):
        def entry(self, table, key):
            if table == "memory" and down:
                refused.add(key)
                raise StoreUnavailable("It is down.")
            return super().entry(table, key)

    async def many(count: int, ctx: Context) -> list[int]:
        return await asyncio.gather(*(ctx.memory.aget(f"{n}", n) for n in range(count)))

    def threads_in_memory():
        stacks = map(traceback.extract_stack, sys._current_frames().values())
        return sum(any(frame.filename.endswith("execution/memory.py") for frame in stack) for stack in stacks)

    graph = Chain(int, list[int]).append(many).compile(name="many")
    with Client.local(graph, store=Flaky()) as client:
        run = client.submit(graph, 50)
        wait_until(lambda: len(refused) == 50 and threads_in_memory() == 0)
        down.clear()
        assert run.result(probe.PATIENCE) == list(range(50))


def test_an_update_starts_again_if_another_writer_came_first(backend, namespace):
    memory, seen = backend.client.memory(namespace), []

    def add_one(count):
        seen.append(count)
        if len(seen) < 3:
            memory.put("count", 10 * len(seen))
        return (count or 0) + 1

    assert (memory.update("count", add_one), seen) == (21, [None, 10, 20])
    assert memory.update("count", lambda _: None) == memory.get("count") == 21


def test_the_keys_that_a_thread_owns_are_deleted_with_it(backend, namespace):
    memory, thread = backend.client.memory(namespace), backend.client.thread(visitor, "t", tenant=namespace)
    run = backend.submit(visitor, "ada", tenant=namespace, thread="t", options={"o": "x" * 5000})
    assert run.result(30) and run.options() == {"o": "x" * 5000}
    memory.put("title", "A visit")
    thread.own(["prefs/ada"])
    thread.own(["title"])
    thread.delete()
    assert list(memory.list()) == ["prefs/ada"]
