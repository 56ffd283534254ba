"""Whatever a reader does, it gets the same chunks, and costs the run and its own process little."""

import asyncio
import gc
import threading
import tracemalloc
from itertools import islice

from support import probe
from support.cluster import wait_until

from orchestrator import AsyncClient, Client
from orchestrator.client.base import CONNECTIONS
from orchestrator.execution.attempt import BATCH
from orchestrator.store.tail import BUFFER_BYTES


def reconnecting(cluster, run_id):
    """Every event comes through a new client."""
    cursor = None
    while True:
        with (
            Client(cluster.url, namespace=cluster.namespace) as client,
            client.run(run_id).events(cursor, output=True) as events,
        ):
            event = next(events, None)
        if event is None:
            return
        yield event
        cursor = event.cursor


def test_reconnecting_late_and_cut_off_readers_get_the_same_sequence(cluster, client, admin, login):
    run = client.submit("relayed", [4, 4, 4], stream=True)
    with Client(login.url, namespace=cluster.namespace) as other:
        readers = {
            "steady": run.events(output=True),
            "reconnecting": reconnecting(cluster, run.id),
            "cut off": other.run(run.id).events(output=True),
        }
        got = {name: list(islice(reader, 4)) for name, reader in readers.items()}

        # Every subscription goes, that of node b too, and one reader cannot return until a burst has passed.
        login.allow(False)
        for connection in admin.client_list():
            if int(connection["sub"]):
                admin.client_kill_filter(_id=connection["id"])
        probe.open_gate("burst")
        got["steady"] += islice(readers["steady"], 4)
        assert login.subscriptions() == 0
        login.allow(True)
        wait_until(login.subscriptions)

        readers["late"] = run.events(output=True)
        got["late"] = [next(readers["late"])]
        probe.open_gate("burst")
        for name, reader in readers.items():
            got[name] += reader
    assert [event.data for event in got["steady"]] == [*(f"N{count} " for count in range(12)), None]
    assert got == dict.fromkeys(readers, got["steady"])


def test_a_stalled_reader_holds_up_nothing_and_keeps_little(client):
    run = client.submit("bulky", 600, stream=True)
    with run.stream() as chunks:
        assert next(chunks) == "first"
        tracemalloc.start()
        try:
            probe.open_gate("burst")
            wait_until(lambda: run.status() == "succeeded")
            run.result()  # Its subscription is confirmed only after all the chunks have been heard.
            held, _ = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
        assert [int(chunk) for chunk in chunks] == list(range(600))
    assert held < 2 * BUFFER_BYTES < 600 * 10_000 / 2


def test_a_stalled_consumer_does_not_hold_up_its_producer(client):
    run = client.submit("dawdling", 300, stream=True)
    with run.stream() as sizes, run.events(nodes="a", kinds="node_finished") as finishes:
        assert next(sizes) == len("first")
        probe.open_gate("burst")
        next(finishes)
        probe.open_gate("wake")
        assert list(sizes) == [300 * 10_000]


def test_readers_that_are_closed_or_dropped_leave_nothing_behind(cluster, client, login):
    def threads():
        """Those of the process's pool end by themselves when idle, and its timer stays."""
        return {
            each for each in threading.enumerate() if each.name not in ("orchestrator", "orchestrator-timer")
        }

    async def read_and_close(chunks):
        async with chunks:
            return await anext(chunks)

    runs = [client.submit("counter", [1, 1], stream=True) for _ in range(3)]
    assert next(runs[0].stream()) == "n0 "
    before = threads()
    with Client(login.url, namespace=cluster.namespace) as other:
        readers = [other.run(run.id).stream() for run in runs for _ in range(10)]
        assert [next(reader) for reader in readers] == ["n0 "] * 30
        assert (login.subscriptions(), len(login.connections()), len(threads() - before)) == (3, 2, 1)
        for place in range(10):
            readers[place].close()
        wait_until(lambda: login.subscriptions() == 2)
        del readers
        gc.collect()
        wait_until(lambda: login.subscriptions() == 0)
        assert asyncio.run(read_and_close(other.run(runs[0].id).stream())) == "n0 "
        wait_until(lambda: login.subscriptions() == 0)
    wait_until(lambda: not login.connections() and threads() <= before)
    probe.open_gate("burst")
    assert [run.result(30) for run in runs] == ["n0 n1 "] * 3


def test_chunks_go_out_alone_when_redis_keeps_up_and_in_batches_when_it_does_not(cluster, client, admin):
    writes = []

    def hear(entries):
        if count := sum(entry.text.startswith('["chunk"') for entry in entries):
            writes.append(count)

    unsubscribe = cluster.store.watch_log("batches", hear)
    chunks = client.submit("counter", [1, 1, 2 * BATCH], stream=True, run_id="batches").stream()
    assert next(chunks) == "n0 "
    probe.open_gate("burst")
    assert next(chunks) == "n1 "
    admin.client_pause(30_000, all=False)
    try:
        probe.open_gate("burst")
        probe.wait("made", 3)
    finally:
        admin.client_unpause()
    assert len(list(chunks)) == 2 * BATCH
    wait_until(lambda: sum(writes) == 2 + 2 * BATCH)
    unsubscribe()
    # One write was under way when Redis stopped answering.
    assert writes[:2] == [1, 1] and len(writes) <= 5 and max(writes) == BATCH


def test_one_async_client_follows_many_runs_on_a_few_connections_and_threads(cluster, login):
    names = [f"reader {number}" for number in range(40)]

    async def follow():
        async with AsyncClient(login.url, namespace=cluster.namespace) as client:

            async def read(name):
                run = await client.submit("greeting", name, stream=True)
                return [chunk async for chunk in run.stream()]

            before, readers = set(threading.enumerate()), asyncio.gather(*map(read, names))
            while login.subscriptions() < len(names) and not readers.done():
                await asyncio.wait([readers], timeout=0.02)
            added = set(threading.enumerate()) - before
            probe.open_gate("burst")
            return await readers, len(login.connections()), len(added)

    chunks, connections, threads = asyncio.run(follow())
    assert chunks == [["hello ", name] for name in names]
    assert connections <= CONNECTIONS + 1 and threads < len(names) / 3


def test_long_calls_hold_up_no_other_call_of_an_async_client(cluster, monkeypatch):
    release = threading.Event()
    monkeypatch.setattr("orchestrator.client.usage.totals", lambda *_: release.wait(probe.PATIENCE))

    async def main():
        async with AsyncClient(cluster.url, namespace=cluster.namespace) as client:
            totals = asyncio.gather(*(client.usage() for _ in range(2 * CONNECTIONS)))
            await asyncio.sleep(0)
            await client.runs(limit=1)
            release.set()
            assert all(await totals)

    asyncio.run(main())
