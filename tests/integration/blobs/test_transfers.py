"""Transfers stay off event loops, hold few values at once, and survive the death of their worker."""

import signal
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytest
from support import blob_app as app
from support import probe
from support.cluster import Cluster, wait_until
from support.probe import PATIENCE

from orchestrator import Chain, Client, Context
from orchestrator.protocol.records import Value
from orchestrator.store import cache
from orchestrator.store.blobs.backends import BlobStoreUnavailable, FolderBackend
from orchestrator.streams.iterators import running_loop


@pytest.fixture
def local(tmp_path, monkeypatch):
    """Makes a client. Each transfer is recorded, with whether it was on an event loop."""
    for transfer in (FolderBackend.read, FolderBackend.write):

        def noting(*arguments, transfer=transfer):
            probe.record(transfer.__name__, running_loop() is not None)
            return transfer(*arguments)

        monkeypatch.setattr(FolderBackend, transfer.__name__, noting)
    return lambda graph: Client.local(graph, blob_url=tmp_path.as_uri(), blob_threshold=app.THRESHOLD)


@dataclass
class Kept:
    data: bytes = b""


def keep(count: int, ctx: Context) -> int:
    ctx.state.data = bytes(9000)
    return count


async def produce(count: int, ctx: Context) -> AsyncIterator[Any]:
    async def make():
        return b"once" + ctx.state.data

    data = await ctx.aonce("made", make)
    for number in range(count):
        yield data + bytes(number)
        yield "x" * (9000 + number)


async def consume(chunks: AsyncIterator[Any], ctx: Context) -> list[int]:
    return [*[len(chunk) async for chunk in chunks], len(ctx.state.data)]


def test_an_async_node_transfers_nothing_on_its_event_loop(local):
    graph = Chain(int, list[int], state=Kept).append(keep).append(produce).append(consume).compile("g")
    with local(graph) as client:
        assert client.submit(graph, 2, stream=True).result(PATIENCE) == [9004, 9000, 9005, 9001, 9000]
    assert set(probe.values("read")) == set(probe.values("write")) == {False}


@pytest.mark.parametrize("make", [bytes, "x".__mul__], ids=["bytes", "JSON"])
@pytest.mark.parametrize("reader", ["stream", "events"])
def test_a_client_fetches_each_chunk_as_it_comes_to_it_and_waits_in_an_outage(
    local, monkeypatch, make, reader
):
    def chunks(count: int):
        yield from (make(9000 + number) for number in range(count))

    def away_once(*_):
        monkeypatch.setattr(FolderBackend, "read", read)
        raise BlobStoreUnavailable("It is away.")

    with local(graph := Chain(int, Any).append(chunks).compile("g")) as client:
        run = client.submit(graph, 5, stream=True)
        wait_until(lambda: run.status().finished)
        read, before = FolderBackend.read, len(probe.values("read"))
        given = run.stream() if reader == "stream" else (e.data for e in run.events(kinds=["chunk"]))
        assert next(given) == make(9000) and len(probe.values("read")) == before + 1
        monkeypatch.setattr(FolderBackend, "read", away_once)
        assert list(given) == [make(9000 + number) for number in range(1, 5)]


def test_a_process_keeps_only_one_value_that_is_larger_than_its_cache(monkeypatch):
    monkeypatch.setattr(cache, "CACHE_BYTES", 1000)
    stored = {"small": Value("1")} | {name: Value(f'"{name * 2000}"') for name in "abc"}
    values = cache.StoredValues(lambda *_: stored, kept := cache.ValueCache(), "run")
    for name in stored:
        values.tree(name)
    assert list(kept.recall("run")) == ["small", "c"]


def test_what_a_worker_wrote_before_it_was_killed_is_collected(redis_url, namespace, tmp_path):
    def sizes():
        return sorted(size for file in tmp_path.glob("*/*/*/*") if (size := _size(file)))

    settings = {"blob_url": tmp_path.as_uri(), "blob_grace_seconds": 1, "lease_seconds": 2}
    with Cluster("support.blob_app", redis_url, namespace, **settings) as cluster:
        doomed = cluster.add_worker(env={"DIE_AT_FILE_BYTES": "1000000"}, wait=False)
        cluster.add_coordinator()
        run = cluster.client().submit(app.filled, 3 * 10**6)
        assert doomed.wait() == -signal.SIGXFSZ and sizes() == [10**6]
        cluster.add_worker(pool="prefork", slots=1)
        assert np.array_equal(run.result(PATIENCE), np.ones(3 * 10**6))
        wait_until(lambda: sizes() == [3 * 10**6])


def _size(file):
    try:
        return file.stat().st_size
    except FileNotFoundError:
        return None
