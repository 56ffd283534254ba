"""Reads a run's log as events, or as the chunks of its output.

The output of a streaming run is a set of named single-source expressions, which "output" entries of the log
change (see `planner.output`). A chunk in the log belongs to the output if one of them reads its stream.

A cursor into the events is `SEQ`, the number of an entry. A cursor into the output is `SEQ.K.M`, because one
entry can give many output events: the first K of entry SEQ have been read, and entry M is the latest "output"
entry before it.
"""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from ..errors import InvalidId
from ..graph.plan import Plan
from ..protocol.evaluation import shape_chunk, source_chunks
from ..protocol.events import EventRecord, OutputChange
from ..protocol.expressions import Chunks, Source, ValueExpr, sources
from ..protocol.format import from_json, read
from ..protocol.ids import ValueId, stream_start
from ..protocol.messages import Summary
from ..protocol.records import LogEntry, RunRecord, Status
from ..store.tail import PAGE, Tail, recheck_after
from ..streams.routines import Routine, Wakeup
from ..values.blobs import BlobNeeded, Blobs, is_packed, opened
from ..values.codec import Tree
from .session import RunWaiter, Session
from .views import Event

STOP_KINDS = frozenset({"run_paused", "run_succeeded", "run_failed", "run_cancelled"})

_CURSOR = re.compile(r"([0-9]{1,15})(?:\.([0-9]{1,15})\.([0-9]{1,15}))?")


class OutputEvent(NamedTuple):
    """An event of the output, before its data is decoded."""

    entry: LogEntry
    record: EventRecord
    names: Sequence[str] = ()
    """The name of the expression that gave a chunk, or the names that a retraction makes void."""


Page = list[OutputEvent] | Callable[[], list[OutputEvent]]
"""Output events, or a call that reads them from the store and is safe to repeat."""

Entries = Iterable[tuple[LogEntry, EventRecord]]


class Follower:
    """One reader of one run's log. Its routines end when the run is paused or finished, with its record."""

    def __init__(self, session: Session, run_id: str, plan: Plan | None, live: bool = True) -> None:
        self._live = live
        """Without it, the routines end at the end of the log, even if the run goes on."""
        self._session, self._store, self._run_id, self._plan = session, session.store, run_id, plan
        self._waiter = RunWaiter(session, run_id)
        self._bound: dict[str, dict[str, ValueExpr]] = {}
        """The output's expressions: by the stream that they read, and then by name."""
        self._bound_at = 0
        """The number of the "output" entry from which `_bound` was read, or 0 before the first."""
        self._retracted: dict[str | None, EventRecord] = {}
        """The `attempt_retracted` event of each stream of the output that has had one."""

    def events(self, after: str | None, wanted: Callable[[EventRecord], bool]) -> Routine[RunRecord]:
        """Yield the wanted events after a cursor."""

        def take(entries: Entries) -> Routine[None]:
            chosen = [
                (str(e.seq), e, record) for e, record in entries if record.kind != "output" and wanted(record)
            ]
            return self.decoding(lambda each: self._event(*each), chosen)

        return self._follow(parse_cursor(after)[0], take)

    def output_events(self, after: str | None, wanted: Callable[[EventRecord], bool]) -> Routine[RunRecord]:
        """Yield the wanted events of the output after a cursor."""

        def give(batch: list[tuple[str, OutputEvent]]) -> Routine[None]:
            chosen = [(cursor, entry, record) for cursor, (entry, record, _) in batch if wanted(record)]
            return self.decoding(lambda each: self._event(*each), chosen)

        return self.output(after, give)

    def output(
        self, after: str | None, give: Callable[[list[tuple[str, OutputEvent]]], Routine[None]]
    ) -> Routine[RunRecord]:
        """Hand the output's events, each with its cursor, to `give`."""
        seq, skip, bound_at = parse_cursor(after)
        start = seq if skip is None else max(seq - 1, 0)
        yield from self._waiter.retrying(partial(self._restore, start, bound_at))

        def take(entries: Entries) -> Routine[None]:
            batch: list[tuple[str, OutputEvent]] = []
            for entry, record in entries:
                count, mark = 0, self._bound_at
                for page in self._pages(entry, record):
                    for event in page if isinstance(page, list) else (yield from self._waiter.retrying(page)):
                        count += 1
                        if entry.seq != seq or count > (skip or 0):
                            batch.append((f"{entry.seq}.{count}.{mark}", event))
                    if len(batch) >= PAGE:
                        yield from give(batch)
                        batch = []
            yield from give(batch)

        return (yield from self._follow(start, take))

    def _follow(self, seq: int, take: Callable[[Entries], Routine[None]]) -> Routine[RunRecord]:
        """Pass on the entries after `seq`, until the run is paused or over and there are no more."""
        waiter, wakeup, fetch = self._waiter, Wakeup(), partial(self._session.record, self._run_id)
        with Tail(self._store, self._run_id, seq, wakeup) as tail:
            run = yield from waiter.retrying(fetch)
            self._plan = self._session.plan(run.graph, self._plan)
            if seq > run.log_length:
                raise InvalidId(f"Run {run.id!r} has no event at that cursor. It is of another run.")
            silent, last_heard = False, time.monotonic()
            while run.log_length != tail.seq or not (run.status.finished or run.status is Status.PAUSED):
                if not self._live and tail.seq >= run.log_length:
                    break
                entries = yield from waiter.retrying(tail.read)
                records = EventRecord.read_all([entry.text for entry in entries])
                if entries:
                    yield from take(zip(entries, records, strict=True))
                    last_heard = time.monotonic()
                if not STOP_KINDS.isdisjoint([record.kind for record in records]) or (silent and not entries):
                    run = yield from waiter.retrying(fetch)
                    silent = False
                elif silent := not entries:
                    yield from waiter.pause(wakeup, recheck_after(time.monotonic() - last_heard))
            return run

    def _event(self, cursor: str, entry: LogEntry, record: EventRecord) -> Event:
        kind, node, step, attempt, task, stream, data, _ = record
        return Event(
            cursor, kind, entry.time, node, step, attempt, entry.worker, self.decode(data), task, stream
        )

    def decoding(self, decode: Callable[[Any], Any], items: list[Any]) -> Routine[None]:
        """Yield the decoded items. If any has a blob, each is fetched only as the reader comes to it."""
        try:
            pages = [Blobs.refusing(lambda: list(map(decode, items)))]
        except BlobNeeded:
            pages = []
        yield from pages
        for item in () if pages else items:
            yield [(yield from self._waiter.retrying(partial(decode, item)))]

    def decode(self, tree: Tree) -> Any:
        return self._session.codec(self._plan, self._run_id).decode(tree, lenient=True)

    def _restore(self, seq: int, bound_at: int | None) -> None:
        """Find which expressions were the output at entry `seq`."""
        first, last = (0, seq) if bound_at is None else (max(bound_at - 1, 0), bound_at)
        for after in range(first, last, PAGE):
            for entry in self._store.log(self._run_id, after, min(PAGE, last - after)):
                if (record := EventRecord.read(entry.text)).kind == "output":
                    self._bind(entry, from_json(OutputChange, record.data))

    def _bind(self, entry: LogEntry, change: OutputChange) -> None:
        self._bound, self._bound_at = {}, entry.seq
        for name, single in (change.kept | change.added).items():
            self._bound.setdefault(_stream_of(name, single), {})[name] = single

    def _pages(self, entry: LogEntry, record: EventRecord) -> Iterable[Page]:
        """What an entry adds to the output."""
        if record.kind != "chunk":
            return self._other_pages(entry, record)
        singles = self._bound.get(record.stream or "")
        if singles and is_packed(record.data):
            return (partial(self._shaped, entry, record, singles),)
        return (self._shaped(entry, record, singles),) if singles else ()

    def _other_pages(self, entry: LogEntry, record: EventRecord) -> Iterator[Page]:
        if record.kind == "attempt_retracted":
            if record.stream in self._bound:
                self._retracted[record.stream] = record
        elif record.kind == "output":
            change: OutputChange = from_json(OutputChange, record.data)
            yield self._retractions(entry, change.void)
            self._bind(entry, change)
            yield from self._added_pages(entry, change.added)
        elif record.kind in STOP_KINDS:
            if record.kind == "run_succeeded" and not self._bound_at:
                yield partial(self._result, entry)
            yield [OutputEvent(entry, record)]

    def _added_pages(self, entry: LogEntry, added: dict[str, ValueExpr]) -> Iterator[Page]:
        """The chunks that the new parts of the output have had so far, one part after another."""
        streams = {name: _stream_of(name, single) for name, single in added.items()}
        starts = {
            stream: start
            for stream in streams.values()
            if (start := stream_start(ValueId(stream))) is not None
        }
        spans = {stream: (start, entry.seq) for stream, start in starts.items()}
        if len(spans) > 2:  # One pass finds where each stream is, so that no other pass covers the whole log.
            spans = {}
            for after in range(min(starts.values()), entry.seq, PAGE):
                yield partial(self._locate, spans, after, entry.seq)
        for name, single in added.items():
            if streams[name] in starts:
                start, end = spans.get(streams[name], (0, 0))
                for after in range(start, end, PAGE):
                    yield partial(self._earlier, streams[name], {name: single}, after, end)
            else:
                yield partial(self._stored, entry, name, single)

    def _locate(self, spans: dict[str, tuple[int, int]], after: int, end: int) -> list[OutputEvent]:
        """Widen each stream's span to cover its chunks in a page of the log. Gives no events."""
        page = self._store.log(self._run_id, after, min(PAGE, end - after))
        for entry, record in zip(page, EventRecord.read_all([entry.text for entry in page]), strict=True):
            if record.kind == "chunk" and record.stream:
                spans[record.stream] = spans.get(record.stream, (entry.seq - 1, 0))[0], entry.seq
        return []

    def _shaped(
        self, entry: LogEntry, record: EventRecord, singles: dict[str, ValueExpr]
    ) -> list[OutputEvent]:
        """The output chunks that these expressions make of one chunk in the log."""
        events, blobs = [], self._session.blobs(self._run_id)
        data, plan = record.data, self._plan and self._plan.using(blobs)
        if is_packed(data) and not all(isinstance(single, Source) for single in singles.values()):
            data = opened(data, blobs)
        for name, single in singles.items():
            for tree in shape_chunk(single, data, plan):
                events.append(
                    OutputEvent(entry, record if tree is record.data else record._replace(data=tree), (name,))
                )
        return events

    def _retractions(self, entry: LogEntry, void: Collection[str]) -> list[OutputEvent]:
        return [
            OutputEvent(
                entry, self._retracted.get(stream) or EventRecord("attempt_retracted", stream=stream), names
            )
            for stream, singles in self._bound.items()
            if (names := [name for name in singles if name in void])
        ]

    def _earlier(self, stream: str, singles: dict[str, ValueExpr], after: int, end: int) -> list[OutputEvent]:
        """Chunks that were logged before their stream was known to be the output."""
        page = self._store.log(self._run_id, after, min(PAGE, end - after))
        entries, events = [entry for entry in page if stream in entry.text], []
        for entry, record in zip(
            entries, EventRecord.read_all([entry.text for entry in entries]), strict=True
        ):
            if record.kind == "chunk" and record.stream == stream:
                events += self._shaped(entry, record, singles)
        return events

    def _stored(self, entry: LogEntry, name: str, single: ValueExpr) -> list[OutputEvent]:
        """The output chunks of an expression that reads a stored value, and not the log."""
        chunks = source_chunks(next(sources(single)), self._session.values(self._run_id))
        stream = _stream_of(name, single)
        return [
            event
            for chunk in chunks
            for event in self._shaped(entry, EventRecord("chunk", stream=stream, data=chunk), {name: single})
        ]

    def _result(self, entry: LogEntry) -> list[OutputEvent]:
        """The output of a run that does not stream is its result, as one chunk."""
        result = read(Summary, self._session.record(self._run_id).summary or "", skip_unknown=True).result
        return [] if result is None else self._stored(entry, "result", result)


def parse_cursor(cursor: str | None) -> tuple[int, int | None, int | None]:
    """SEQ, K and M, as the module's docstring describes them. A cursor into the events has only SEQ."""
    if cursor is None or cursor == "":
        return 0, None, None
    match = _CURSOR.fullmatch(cursor) if isinstance(cursor, str) else None
    if match is None or int(match[3] or 0) > int(match[1]):
        raise InvalidId(f"{cursor!r:.80} is not a cursor. Pass the `cursor` of an event of this run.")
    return (int(match[1]), None, None) if match[2] is None else (int(match[1]), int(match[2]), int(match[3]))


def _stream_of(name: str, single: ValueExpr) -> str:
    source = next(sources(single))
    return source.id if isinstance(source, Chunks) else name
