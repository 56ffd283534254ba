"""Reads a run's log as events, or as the chunks of its output.

A cursor is `SEQ`, the place of an entry. One of the output is `SEQ.K.M`: the first K events of that entry
have been read, and entry M last said which strands are the output.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from ..errors import InvalidId
from ..graph.plan import Plan
from ..protocol import expressions
from ..protocol.expressions import ValueExpr
from ..protocol.format import read
from ..protocol.messages import EventRecord, Summary, stream_start
from ..protocol.records import LogEntry, RunRecord, Status
from ..store.cache import StoredValues
from ..store.tail import PAGE, RECHECK_SECONDS, Tail
from ..streams.routines import Routine, Wakeup
from ..values.codec import Tree
from .session import RunWaiter, Session, codec_of
from .views import Event

RESTS = frozenset({"run_paused", "run_succeeded", "run_failed", "run_cancelled"})

_CURSOR = re.compile(r"([0-9]{1,15})(?:\.([0-9]{1,15})\.([0-9]{1,15}))?")


class OutputEvent(NamedTuple):
    """An event of the output, before its data is decoded."""

    entry: LogEntry
    record: EventRecord
    strands: Sequence[str] = ()
    """The strand of a chunk, or those that a retraction makes void."""


Page = list[OutputEvent] | Callable[[], list[OutputEvent]]
"""Pieces, or a call that reads them from the store and is safe to repeat."""

Entries = Iterable[tuple[LogEntry, EventRecord]]


class Follower:
    def __init__(self, session: Session, run_id: str, plan: Plan | None) -> None:
        self._session, self._store, self._run_id, self._plan = session, session.store, run_id, plan
        self._waiter = RunWaiter(session, run_id)
        self._bound: dict[str, dict[str, ValueExpr]] = {}
        """By the stream that they read, the strands that are the output."""
        self._bound_at = 0
        self._retracted: dict[str | None, EventRecord] = {}

    def events(self, after: str | None, wanted: Callable[[EventRecord], bool]) -> Routine[RunRecord]:
        def take(entries: Entries) -> Routine[None]:
            yield [
                self._event(str(entry.seq), entry, record)
                for entry, record in entries
                if record.kind != "output" and wanted(record)
            ]

        return self._follow(parse_cursor(after)[0], take)

    def output_events(self, after: str | None, wanted: Callable[[EventRecord], bool]) -> Routine[RunRecord]:
        def give(batch: list[tuple[str, OutputEvent]]) -> Routine[None]:
            yield [
                self._event(cursor, entry, record) for cursor, (entry, record, _) in batch if wanted(record)
            ]

        return self.output(after, give)

    def output(
        self, after: str | None, give: Callable[[list[tuple[str, OutputEvent]]], Routine[None]]
    ) -> Routine[RunRecord]:
        """Hand the output's pieces, each with its cursor, to `give`."""
        seq, skip, bound_at = parse_cursor(after)
        start = seq if skip is None else max(seq - 1, 0)
        yield from self._waiter.retrying(partial(self._restore, start, bound_at))

        def take(entries: Entries) -> Routine[None]:
            batch: list[tuple[str, OutputEvent]] = []
            for entry, record in entries:
                count, mark = 0, self._bound_at
                for page in self._pages(entry, record):
                    for piece in page if isinstance(page, list) else (yield from self._waiter.retrying(page)):
                        count += 1
                        if entry.seq != seq or count > (skip or 0):
                            batch.append((f"{entry.seq}.{count}.{mark}", piece))
                    if len(batch) >= PAGE:
                        yield from give(batch)
                        batch = []
            yield from give(batch)

        return (yield from self._follow(start, take))

    def _follow(self, seq: int, take: Callable[[Entries], Routine[None]]) -> Routine[RunRecord]:
        """Pass on the entries after `seq`, until the run is at rest and there are no more."""
        waiter, wakeup, fetch = self._waiter, Wakeup(), partial(self._session.record, self._run_id)
        with Tail(self._store, self._run_id, seq, wakeup) as tail:
            run = yield from waiter.retrying(fetch)
            self._plan = self._session.plan(run.graph, self._plan)
            if seq > run.log_length:
                raise InvalidId(f"Run {run.id!r} has no event at that cursor. It is of another run.")
            silent = False
            while run.log_length != tail.seq or not (run.status.finished or run.status is Status.PAUSED):
                entries = yield from waiter.retrying(tail.read)
                records = EventRecord.read_all([entry.text for entry in entries])
                if entries:
                    yield from take(zip(entries, records, strict=True))
                if not RESTS.isdisjoint([record.kind for record in records]) or (silent and not entries):
                    run = yield from waiter.retrying(fetch)
                    silent = False
                elif silent := not entries:
                    yield from waiter.pause(wakeup, RECHECK_SECONDS)
            return run

    def _event(self, cursor: str, entry: LogEntry, record: EventRecord) -> Event:
        kind, node, step, attempt, task, stream, data = record
        return Event(
            cursor, kind, entry.time, node, step, attempt, entry.worker, self.decode(data), task, stream
        )

    def decode(self, tree: Tree) -> Any:
        return codec_of(self._plan).decode(tree, lenient=True)

    def _restore(self, seq: int, bound_at: int | None) -> None:
        """Learn which strands were the output at an entry."""
        first, last = (0, seq) if bound_at is None else (max(bound_at - 1, 0), bound_at)
        for after in range(first, last, PAGE):
            for entry in self._store.log(self._run_id, after, min(PAGE, last - after)):
                if (record := EventRecord.read(entry.text)).kind == "output":
                    self._bind(entry, record)

    def _bind(self, entry: LogEntry, record: EventRecord) -> None:
        self._bound, self._bound_at = {}, entry.seq
        for name, strand in (record.data["kept"] | record.data["added"]).items():
            self._bound.setdefault(_stream_of(name, strand), {})[name] = strand

    def _pages(self, entry: LogEntry, record: EventRecord) -> Iterable[Page]:
        """What an entry adds to the output."""
        if record.kind != "chunk":
            return self._other_pages(entry, record)
        strands = self._bound.get(record.stream or "")
        return (self._shaped(entry, record, strands),) if strands else ()

    def _other_pages(self, entry: LogEntry, record: EventRecord) -> Iterator[Page]:
        if record.kind == "attempt_retracted":
            if record.stream in self._bound:
                self._retracted[record.stream] = record
        elif record.kind == "output":
            yield self._retractions(entry, record.data["void"])
            self._bind(entry, record)
            for name, strand in record.data["added"].items():
                source = next(expressions.sources(strand))
                if source[0] == "chunks" and (start := stream_start(source[1])) is not None:
                    for after in range(start, entry.seq, PAGE):
                        yield partial(self._earlier, source[1], {name: strand}, after, entry.seq)
                else:
                    yield partial(self._stored, entry, name, strand)
        elif record.kind in RESTS:
            if record.kind == "run_succeeded" and not self._bound_at:
                yield partial(self._result, entry)
            yield [OutputEvent(entry, record)]

    def _shaped(
        self, entry: LogEntry, record: EventRecord, strands: dict[str, ValueExpr]
    ) -> list[OutputEvent]:
        pieces, data = [], record.data
        for name, strand in strands.items():
            for tree in expressions.shape_chunk(strand, data, self._plan):
                pieces.append(
                    OutputEvent(entry, record if tree is data else record._replace(data=tree), (name,))
                )
        return pieces

    def _retractions(self, entry: LogEntry, void: Collection[str]) -> list[OutputEvent]:
        return [
            OutputEvent(
                entry, self._retracted.get(stream) or EventRecord("attempt_retracted", stream=stream), names
            )
            for stream, strands in self._bound.items()
            if (names := [name for name in strands if name in void])
        ]

    def _earlier(self, stream: str, strands: dict[str, ValueExpr], after: int, end: int) -> list[OutputEvent]:
        """Chunks that were logged before their stream was known to be the output."""
        page = self._store.log(self._run_id, after, min(PAGE, end - after))
        entries, pieces = [entry for entry in page if stream in entry.text], []
        for entry, record in zip(
            entries, EventRecord.read_all([entry.text for entry in entries]), strict=True
        ):
            if record.kind == "chunk" and record.stream == stream:
                pieces += self._shaped(entry, record, strands)
        return pieces

    def _stored(self, entry: LogEntry, name: str, strand: ValueExpr) -> list[OutputEvent]:
        chunks = expressions.source_chunks(next(expressions.sources(strand)), self._values())
        stream = _stream_of(name, strand)
        return [
            piece
            for chunk in chunks
            for piece in self._shaped(entry, EventRecord("chunk", stream=stream, data=chunk), {name: strand})
        ]

    def _result(self, entry: LogEntry) -> list[OutputEvent]:
        """The output of a run that does not stream is its result, as one chunk."""
        result = read(Summary, self._session.record(self._run_id).summary or "").result
        return [] if result is None else self._stored(entry, "result", result)

    def _values(self) -> StoredValues:
        return StoredValues(partial(self._store.values, self._run_id))


def parse_cursor(cursor: str | None) -> tuple[int, int | None, int | None]:
    if cursor is None or cursor == "":
        return 0, None, None
    match = _CURSOR.fullmatch(cursor) if isinstance(cursor, str) else None
    if match is None or int(match[3] or 0) > int(match[1]):
        raise InvalidId(f"{cursor!r:.80} is not a cursor. Pass the `cursor` of an event of this run.")
    return (int(match[1]), None, None) if match[2] is None else (int(match[1]), int(match[2]), int(match[3]))


def _stream_of(name: str, strand: ValueExpr) -> str:
    source = next(expressions.sources(strand))
    return str(source[1]) if source[0] == "chunks" else name
