"""The role `RunReader`. Reads runs and threads."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from typing import Any

from ....protocol.format import FORMAT, OLDEST_FORMAT
from ....protocol.limit_names import given_limit_name
from ....protocol.records import (
    LogEntry,
    RunRecord,
    Status,
    TaskRecord,
    ThreadRecord,
    Value,
)
from ...roles import Unsubscribe
from .. import pages, wire
from ..transport import damaged, newer
from ..wire import Argument, counted, optional
from .base import RedisBase


class RedisReading(RedisBase):
    def _read(self, run_id: str, command: str, kind: str, *arguments: Argument) -> Any:
        """One plain command on one of a run's keys."""
        key = self._keys.key
        while True:
            (format, committing), reply = self._transport.send(
                ("HMGET", key("run", run_id), "format", "committing"),
                (command, key(kind, run_id), *arguments),
                run_id=run_id,
            )
            if format is None:
                return reply
            if not format.isdecimal() or int(format) < OLDEST_FORMAT:
                raise damaged(run_id, "no valid format version")
            if int(format) > FORMAT:
                raise newer(run_id)
            if not committing:
                return reply
            self._complete_commit(run_id)

    def _read_hash(self, run_id: str, kind: str, names: Sequence[str] | None = None) -> dict[str, str]:
        if names is not None:
            texts = [text for page in pages.paged(names) for text in self._read(run_id, "HMGET", kind, *page)]
            return {name: text for name, text in zip(names, texts, strict=True) if text is not None}
        found: dict[str, str] = {}
        cursor = None
        while cursor != "0":
            cursor, flat = self._read(run_id, "HSCAN", kind, cursor or 0, "COUNT", pages.PAGE)
            found.update(zip(flat[::2], flat[1::2], strict=True))
        return found

    def oldest_message(self, run_id: str) -> str | None:
        text: str | None = self._call_on(run_id, "read_oldest_message")
        return text

    def reply(self, run_id: str, request_id: str) -> str | None:
        reply: str | None = self._read(run_id, "HGET", "replies", request_id)
        return reply

    def run(self, run_id: str) -> RunRecord | None:
        reply = self._call_on(run_id, "read_run")
        return wire.unpack_run(reply) if reply else None

    def runs(
        self,
        *,
        status: Status | None = None,
        graph: str | None = None,
        thread: str | None = None,
        tags: Sequence[str] = (),
        since: float | None = None,
        until: float | None = None,
        before: RunRecord | None = None,
        limit: int = 100,
    ) -> list[RunRecord]:
        """Runs that are damaged, or of a newer format, are left out."""
        if thread is not None and graph is None:
            raise ValueError("A thread belongs to a graph: pass graph= with thread=.")
        filters = str(status or "any"), optional(graph), optional(thread), *counted(tags), wire.instant(since)
        ends = [end for end in (until, before.created if before else None) if end is not None]
        below: Argument | None = wire.instant(min(ends, default=None))
        found: list[RunRecord] = []
        while below is not None and len(found) < limit:
            page, below = self._call("read_runs", *filters, below, limit - len(found))
            found += map(wire.unpack_run, page)
        return found

    def run_ids(self, status: Status) -> Iterator[str]:
        return self._members_of(self._keys.key("runs", status.value))

    def tagged(self, tag: str) -> Iterator[str]:
        return self._members_of(self._keys.key("tag-runs", tag))

    def _members_of(self, index: str) -> Iterator[str]:
        cursor = None
        while cursor != "0":
            [(cursor, flat)] = self._transport.send(("ZSCAN", index, cursor or 0, "COUNT", pages.PAGE))
            yield from flat[::2]

    def thread(self, space: str, thread: str) -> ThreadRecord | None:
        reply = self._call("read_thread", space, thread)
        return wire.unpack_thread(reply) if reply else None

    def threads(self, space: str, *, after: str | None = None, limit: int = 100) -> list[str]:
        return self._page(self._keys.key("threads", space), after, limit)

    def values(self, run_id: str, ids: Sequence[str], known: Collection[str] = ()) -> dict[str, Value]:
        return pages.read_values(
            lambda page: self._call_on(run_id, "read_values", *counted(page), *counted(known)), ids
        )

    def thread_values(self, space: str, thread: str, ids: Sequence[str]) -> dict[str, Value]:
        return pages.read_values(
            lambda page: self._call("read_thread_values", space, thread, *counted(page)), ids
        )

    def thread_bases(self, space: str, thread: str) -> dict[str, str | None]:
        found: dict[str, str | None] = {}
        cursor = "0"
        while cursor is not None:
            cursor, page = self._call("read_thread_bases", space, thread, cursor)
            found.update(page)
        return found

    def sizes(self, run_id: str, ids: Sequence[str]) -> list[int]:
        read = partial(self._call_on, run_id, "read_sizes")
        return [size for page in pages.paged(ids) for size in read(*counted(page))]

    def records(self, run_id: str, names: Sequence[str] | None = None) -> dict[str, str]:
        return self._read_hash(run_id, "records", names)

    def tasks(self, run_id: str, ids: Sequence[str] | None = None) -> list[TaskRecord]:
        read, rows = partial(self._call_on, run_id, "read_tasks"), []
        for page in pages.paged(ids or ()):
            rows += read(optional(None), *counted(page))[1]
        if ids is None:
            cursor = "0"
            while cursor is not None:
                cursor, found = read(cursor, 0)
                rows += found
            rows.sort(key=lambda row: row[0])  # By the order of their start.
        latest = {row[1]: row for row in rows}.values()
        return [
            TaskRecord(task_id, spec, queue, state, worker, given_limit_name(limit))
            for _, task_id, spec, queue, state, worker, limit in latest
        ]

    def interrupts(self, run_id: str, ids: Sequence[str] | None = None) -> dict[str, str]:
        return self._read_hash(run_id, "questions", ids)

    def interrupted_runs(self, *, after: str | None = None, limit: int = 100) -> list[str]:
        return self._page(self._keys.key("asking"), after, limit)

    def counters(self, run_id: str) -> dict[str, int]:
        return {name: int(count) for name, count in self._read_hash(run_id, "counters").items()}

    def counters_of(self, run_ids: Sequence[str]) -> list[dict[str, int]]:
        found = []
        for page in pages.paged(run_ids):
            scans = (("HSCAN", self._keys.key("counters", each), 0, "COUNT", pages.PAGE) for each in page)
            for run_id, (cursor, flat) in zip(page, self._transport.send(*scans), strict=True):
                first = dict(zip(flat[::2], map(int, flat[1::2]), strict=True))
                found.append(first if cursor == "0" else self.counters(run_id))
        return found

    def history(self, run_id: str, offset: int = 0, limit: int | None = None) -> list[str]:
        found: list[str] = []
        while size := pages.PAGE if limit is None else min(limit - len(found), pages.PAGE):
            first = offset + len(found)
            found += (page := self._read(run_id, "LRANGE", "history", first, first + size - 1))
            if len(page) < size:
                break
        return found

    def recent_history(self, run_id: str, count: int) -> list[str]:
        return list(self._read(run_id, "LRANGE", "history", -count, -1))

    def log(self, run_id: str, after: int, limit: int = 200) -> list[LogEntry]:
        entries: list[LogEntry] = []
        first, more = min(max(after, 0), 2**52) + 1, limit > 0
        while more:
            more, page = self._call_on(run_id, "read_log", first + len(entries), limit - len(entries))
            entries += wire.unpack_log(page)
        return entries

    def watch_log(self, run_id: str, callback: Callable[[Sequence[LogEntry]], None]) -> Unsubscribe:
        def hear(message: bytes | None) -> None:
            # A message may be ahead of the replicas. Given no entries, the watcher reads the log instead.
            callback([] if message is None or self._min_replicas else wire.unpack_log_message(message))

        return self._subscriber.watch(self._keys.log_channel(run_id), hear)

    def watch_run(self, run_id: str, callback: Callable[[], None]) -> Unsubscribe:
        return self._subscriber.watch(self._keys.run_channel(run_id), lambda _: callback())
