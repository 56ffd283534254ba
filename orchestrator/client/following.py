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
from ..protocol.expressions import Flow
from ..protocol.format import read
from ..protocol.messages import Record, Summary, stream_start
from ..protocol.records import Entry, RunRecord, Status
from ..store.cache import StoredValues
from ..store.tail import PAGE, RECHECK_SECONDS, Tail
from ..streams.routines import Bell, Script
from ..values.codec import Tree
from .session import Session, Vigil, codec_of
from .views import Event

RESTS = frozenset({"run_paused", "run_succeeded", "run_failed", "run_cancelled"})

_CURSOR = re.compile(r"([0-9]{1,15})(?:\.([0-9]{1,15})\.([0-9]{1,15}))?")


class Piece(NamedTuple):
    """An event of the output, before its data is decoded."""

    entry: Entry
    record: Record
    strands: Sequence[str] = ()
    """The strand of a chunk, or those that a retraction makes void."""


Page = list[Piece] | Callable[[], list[Piece]]
"""Pieces, or a call that reads them from the store and is safe to repeat."""

Entries = Iterable[tuple[Entry, Record]]


class Follower:
    def __init__(self, session: Session, run_id: str, plan: Plan | None) -> None:
        self._session, self._store, self._run_id, self._plan = session, session.store, run_id, plan
        self._vigil = Vigil(session, run_id)
        self._bound: dict[str, dict[str, Flow]] = {}
        """By the stream that they read, the strands that are the output."""
        self._bound_at = 0
        self._retracted: dict[str | None, Record] = {}

    def events(self, after: str | None, wanted: Callable[[Record], bool]) -> Script[RunRecord]:
        def take(entries: Entries) -> Script[None]:
            yield [
                self._event(str(entry.seq), entry, record)
                for entry, record in entries
                if record.kind != "output" and wanted(record)
            ]

        return self._follow(parse_cursor(after)[0], take)

    def output_events(self, after: str | None, wanted: Callable[[Record], bool]) -> Script[RunRecord]:
        def give(batch: list[tuple[str, Piece]]) -> Script[None]:
            yield [
                self._event(cursor, entry, record) for cursor, (entry, record, _) in batch if wanted(record)
            ]

        return self.output(after, give)

    def output(
        self, after: str | None, give: Callable[[list[tuple[str, Piece]]], Script[None]]
    ) -> Script[RunRecord]:
        """Hand the output's pieces, each with its cursor, to `give`."""
        seq, skip, bound_at = parse_cursor(after)
        start = seq if skip is None else max(seq - 1, 0)
        yield from self._vigil.persist(partial(self._restore, start, bound_at))

        def take(entries: Entries) -> Script[None]:
            batch: list[tuple[str, Piece]] = []
            for entry, record in entries:
                count, mark = 0, self._bound_at
                for page in self._pages(entry, record):
                    for piece in page if isinstance(page, list) else (yield from self._vigil.persist(page)):
                        count += 1
                        if entry.seq != seq or count > (skip or 0):
                            batch.append((f"{entry.seq}.{count}.{mark}", piece))
                    if len(batch) >= PAGE:
                        yield from give(batch)
                        batch = []
            yield from give(batch)

        return (yield from self._follow(start, take))

    def _follow(self, seq: int, take: Callable[[Entries], Script[None]]) -> Script[RunRecord]:
        """Pass on the entries after `seq`, until the run is at rest and there are no more."""
        vigil, bell, fetch = self._vigil, Bell(), partial(self._session.record, self._run_id)
        with Tail(self._store, self._run_id, seq, bell) as tail:
            run = yield from vigil.persist(fetch)
            self._plan = self._session.plan(run.graph, self._plan)
            if seq > run.log_length:
                raise InvalidId(f"Run {run.id!r} has no event at that cursor. It is of another run.")
            silent = False
            while run.log_length != tail.seq or not (run.status.finished or run.status is Status.PAUSED):
                entries = yield from vigil.persist(tail.read)
                records = Record.read_all([entry.text for entry in entries])
                if entries:
                    yield from take(zip(entries, records, strict=True))
                if not RESTS.isdisjoint([record.kind for record in records]) or (silent and not entries):
                    run = yield from vigil.persist(fetch)
                    silent = False
                elif silent := not entries:
                    yield from vigil.pause(bell, RECHECK_SECONDS)
            return run

    def _event(self, cursor: str, entry: Entry, record: Record) -> Event:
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
                if (record := Record.read(entry.text)).kind == "output":
                    self._bind(entry, record)

    def _bind(self, entry: Entry, record: Record) -> None:
        self._bound, self._bound_at = {}, entry.seq
        for name, strand in (record.data["kept"] | record.data["added"]).items():
            self._bound.setdefault(_stream_of(name, strand), {})[name] = strand

    def _pages(self, entry: Entry, record: Record) -> Iterable[Page]:
        """What an entry adds to the output."""
        if record.kind != "chunk":
            return self._other_pages(entry, record)
        strands = self._bound.get(record.stream or "")
        return (self._shaped(entry, record, strands),) if strands else ()

    def _other_pages(self, entry: Entry, record: Record) -> Iterator[Page]:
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
            yield [Piece(entry, record)]

    def _shaped(self, entry: Entry, record: Record, strands: dict[str, Flow]) -> list[Piece]:
        pieces, data = [], record.data
        for name, strand in strands.items():
            for tree in expressions.shape_chunk(strand, data, self._plan):
                pieces.append(Piece(entry, record if tree is data else record._replace(data=tree), (name,)))
        return pieces

    def _retractions(self, entry: Entry, void: Collection[str]) -> list[Piece]:
        return [
            Piece(entry, self._retracted.get(stream) or Record("attempt_retracted", stream=stream), names)
            for stream, strands in self._bound.items()
            if (names := [name for name in strands if name in void])
        ]

    def _earlier(self, stream: str, strands: dict[str, Flow], after: int, end: int) -> list[Piece]:
        """Chunks that were logged before their stream was known to be the output."""
        page = self._store.log(self._run_id, after, min(PAGE, end - after))
        entries, pieces = [entry for entry in page if stream in entry.text], []
        for entry, record in zip(entries, Record.read_all([entry.text for entry in entries]), strict=True):
            if record.kind == "chunk" and record.stream == stream:
                pieces += self._shaped(entry, record, strands)
        return pieces

    def _stored(self, entry: Entry, name: str, strand: Flow) -> list[Piece]:
        chunks = expressions.source_chunks(next(expressions.sources(strand)), self._values())
        stream = _stream_of(name, strand)
        return [
            piece
            for chunk in chunks
            for piece in self._shaped(entry, Record("chunk", stream=stream, data=chunk), {name: strand})
        ]

    def _result(self, entry: Entry) -> list[Piece]:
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


def _stream_of(name: str, strand: Flow) -> str:
    source = next(expressions.sources(strand))
    return str(source[1]) if source[0] == "chunks" else name
