"""Readers of single streams share one tail of the log, and each still gets all of its own, once, in order."""

from contextlib import ExitStack
from itertools import count

import pytest

from orchestrator.protocol.events import EventRecord
from orchestrator.store import stream_reader
from orchestrator.store.stream_reader import StreamReader
from orchestrator.streams.routines import Wakeup


class Log:
    def __init__(self, bench, stack):
        bench.begin(bench.task("task", started=None))
        self.bench, self._stack, self._claim, self._seq = bench, stack, bench.claim("task"), count(1)

    def add(self, **chunks):
        texts = [EventRecord("chunk", stream=name, data=n).text() for name in chunks for n in chunks[name]]
        assert self.bench.store.report(self._claim, next(self._seq), log=texts)

    def reader(self, *streams, seq=0):
        return self._stack.enter_context(StreamReader(self.bench.store, "r", "uid", streams, seq, Wakeup()))

    def read(self, reader, wanted):
        got = []

        def has_all():
            while (records := reader.read()) is not None:
                got.extend(record.data for record in records)
            return len(got) >= wanted

        self.bench.until(has_all)
        return got


@pytest.fixture
def log(open_bench):
    with ExitStack() as stack:
        yield Log(open_bench(), stack)
    assert not stream_reader._registry.tails


def test_a_chunk_wakes_only_the_readers_of_its_stream(log):
    first, second, other = log.reader("a"), log.reader("a"), log.reader("b")
    assert first.read() is None
    log.add(a=[0])
    assert log.read(first, 1) == log.read(second, 1) == [0]
    first.wakeup.is_set = second.wakeup.is_set = other.wakeup.is_set = False
    log.add(a=[1])
    log.bench.until(lambda: first.wakeup.is_set and second.wakeup.is_set)
    assert not other.wakeup.is_set
    assert log.read(first, 1) == log.read(second, 1) == [1]


@pytest.mark.parametrize("recent_bytes", [0, 2**15])
def test_a_late_reader_gets_what_came_before_it(log, monkeypatch, recent_bytes):
    monkeypatch.setattr(stream_reader, "RECENT_BYTES", recent_bytes)
    log.add(b=[0, 1], c=[2])
    early = log.reader("a", seq=3)
    for number in (3, 5):
        log.add(a=[number], c=[number], b=[number + 1])
        assert log.read(early, 1) == [number]
    late = log.reader("b", "c")
    log.add(b=[7])
    assert log.read(late, 8) == list(range(8))


def test_a_stalled_reader_keeps_little_and_misses_nothing(log, monkeypatch):
    monkeypatch.setattr(stream_reader, "BUFFER_BYTES", 1000)
    stalled, steady = log.reader("a"), log.reader("b")
    for lap in range(2):
        for number in range(40):
            log.add(a=[(lap, number)], b=[number])
            assert log.read(steady, 1) == [number]
            assert len(stalled.inbox) < 10
        assert log.read(stalled, 40) == [[lap, number] for number in range(40)]
