import asyncio
import gc
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from orchestrator.errors import StreamClosed
from orchestrator.streams.stream import Stream


def sync_source(items, closed):
    try:
        for item in items:
            if isinstance(item, Exception):
                raise item
            yield item
    finally:
        closed.set()


async def async_source(items, closed):
    try:
        for item in sync_source(items, threading.Event()):
            yield item
    finally:
        await asyncio.sleep(0)
        closed.set()


def read_sync(stream, count=None):
    with stream:
        return list(itertools.islice(stream, count))


def read_async(stream, count=None):
    async def read():
        async with stream:
            return [await anext(stream) for _ in range(count)] if count else [item async for item in stream]

    return asyncio.run(read())


@pytest.fixture(params=[sync_source, async_source])
def source(request):
    return request.param


@pytest.fixture(params=[read_sync, read_async])
def read(request):
    return request.param


@pytest.fixture
def closed():
    return threading.Event()


@pytest.fixture(autouse=True)
def no_thread_outlives_its_stream():
    before = set(threading.enumerate())
    yield
    for thread in set(threading.enumerate()) - before:
        thread.join(10)
        assert not thread.is_alive()


def test_either_reader_takes_either_source(source, read, closed):
    assert read(Stream(source([1, None, 3], closed))) == [1, None, 3]


def test_closing_early_closes_the_source_without_reading_ahead(source, read, closed):
    numbers = itertools.count()
    stream = Stream(source(numbers, closed))
    assert read(stream, 2) == [0, 1]
    assert closed.is_set()
    assert next(numbers) == 2
    with pytest.raises(StreamClosed):
        next(stream)


def test_a_sources_error_reaches_the_reader(source, read, closed):
    with pytest.raises(KeyError):
        read(Stream(source([1, KeyError()], closed)))


def test_an_abandoned_stream_closes_its_source(source, closed):
    assert next(Stream.merge(source(itertools.count(), closed))) == 0
    gc.collect()
    assert closed.wait(10)


def test_map_converts_and_drops(source, read, closed):
    original = Stream(source(range(5), closed))
    mapped = original.map(lambda n: n * 10 if n % 2 else Stream.SKIP)
    original.close()
    assert read(mapped) == [10, 30]
    with pytest.raises(StreamClosed, match="new stream"):
        next(original)


def test_copies_start_here_and_the_last_one_closes_the_source(source, closed):
    original = Stream(source(itertools.count(), closed))
    next(original)
    first, second = original.copy(2)
    assert read_sync(first, 3) == [1, 2, 3]
    assert not closed.is_set()
    assert read_async(second, 4) == [1, 2, 3, 4]
    assert closed.is_set()


def test_copies_read_concurrently(source, closed):
    copies = Stream(source(range(300), closed)).copy(4)
    with ThreadPoolExecutor(4) as pool:
        results = [pool.submit(read_sync, copy) for copy in copies]
    assert [result.result() for result in results] == [list(range(300))] * 4


def test_merge_keeps_each_sources_order(read, closed):
    chunks = read(Stream.merge(sync_source(range(50), closed), async_source("abc", closed), Stream([])))
    assert [chunk for chunk in chunks if isinstance(chunk, int)] == list(range(50))
    assert [chunk for chunk in chunks if isinstance(chunk, str)] == list("abc")


def test_a_silent_source_holds_up_neither_the_merge_nor_its_close(read, closed):
    release = threading.Event()
    pipe, writer = Stream.pipe()
    assert read(Stream.merge(sync_source(iter(release.wait, None), closed), pipe, [1, 2]), 2) == [1, 2]
    assert writer.closed
    release.set()
    assert closed.wait(10)


def test_a_pipe_carries_chunks_between_threads(read):
    stream, writer = Stream.pipe(2)

    def produce():
        with writer:
            return all(writer.send(n) for n in range(200))

    with ThreadPoolExecutor(1) as pool:
        sent = pool.submit(produce)
        assert read(stream) == list(range(200))
    assert sent.result()


def test_a_full_pipe_holds_its_writer_until_the_reader_reads_or_closes():
    async def main():
        stream, writer = Stream.pipe(1)
        await writer.asend(1)
        second = asyncio.create_task(writer.asend(2))
        await asyncio.sleep(0)
        assert not second.done()
        assert await anext(stream) == 1
        assert await second
        third = asyncio.create_task(writer.asend(3))
        await asyncio.sleep(0)
        stream.close()
        assert await third is False

    asyncio.run(main())


def test_an_error_sent_from_a_loop_reaches_the_reader_in_its_place():
    async def main():
        stream, writer = Stream.pipe(2)
        assert await writer.asend_error(KeyError()) and await writer.asend(1)
        with pytest.raises(KeyError):
            await anext(stream)
        assert await anext(stream) == 1

    asyncio.run(main())


def test_an_error_does_not_end_a_pipe():
    stream, writer = Stream.pipe(2)
    with pytest.raises(OSError), writer:
        writer.send_error(KeyError())
        writer.send(1)
        raise OSError
    with pytest.raises(KeyError):
        next(stream)
    assert next(stream) == 1
    with pytest.raises(OSError):
        next(stream)
    assert list(stream) == list(stream) == []
    with pytest.raises(StreamClosed):
        writer.send(2)


def test_close_from_another_thread_interrupts_a_waiting_reader(closed):
    started = threading.Event()

    async def silent():
        try:
            started.set()
            yield await asyncio.Event().wait()
        finally:
            closed.set()

    stream = Stream(silent())
    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(next, stream)
        assert started.wait(10)
        stream.close()
    assert closed.is_set()
    assert isinstance(reading.exception(), StreamClosed)


def test_a_cancelled_read_loses_no_chunk_and_one_task_runs_the_source():
    async def main():
        started, release = asyncio.Event(), asyncio.Event()

        async def slow():
            started.set()
            await release.wait()
            yield asyncio.current_task()
            yield asyncio.current_task()

        stream = Stream(slow())
        reading = asyncio.ensure_future(anext(stream))
        await started.wait()
        reading.cancel()
        with pytest.raises(RuntimeError, match="async for"):
            next(stream)
        release.set()
        first, second = [task async for task in stream]
        assert first is second

    asyncio.run(main())


def test_a_stream_whose_loop_ended_says_so(closed):
    stream = Stream(async_source([1, 2], closed))
    assert asyncio.run(stream.__anext__()) == 1
    with pytest.raises(StreamClosed, match="event loop"):
        next(stream)


@pytest.mark.parametrize(
    "call", [lambda: Stream(1), lambda: Stream.pipe(0), lambda: Stream([]).copy(0), lambda: Stream([]).map(1)]
)
def test_bad_arguments_are_refused(call):
    with pytest.raises((TypeError, ValueError), match=r"takes|must be"):
        call()


def test_closing_does_not_wait_for_a_loop_that_is_not_running(closed):
    stream = Stream(async_source([1, 2], closed))
    with asyncio.Runner() as runner:
        assert runner.run(stream.__anext__()) == 1
        stream.close()
        assert runner.run(asyncio.to_thread(closed.wait, 10))
