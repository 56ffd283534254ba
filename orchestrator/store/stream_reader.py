"""Follows single streams in a run's log.

The log has the chunks of all the run's streams. If each reader followed it alone, ten times the streams would
cost a hundred times as much. So a process follows a run's log once, and hands each reader what is its own.
"""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from copy import copy
from typing import NamedTuple, Self
from weakref import WeakMethod

from ..errors import StreamRetracted, UnreadableRecord
from ..protocol.events import EventRecord
from ..protocol.records import LogEntry
from ..streams.routines import Routine, Wait, Wakeup, run_sync
from .roles import RunReader
from .tail import BUFFER_BYTES, PAGE, RECHECK_SECONDS, Tail

RECENT_BYTES = 2**15
"""For each reader, how much of the latest entries is kept for the readers that are about to start."""

_KINDS = frozenset(["chunk", "node_finished", "node_failed"])


class _Entry(NamedTuple):
    seq: int
    stream: str
    record: EventRecord
    size: int


def _parsed(entries: Sequence[LogEntry]) -> list[_Entry]:
    records = EventRecord.read_all([entry.text for entry in entries])
    return [
        _Entry(entry.seq, record.stream, record, len(entry.text) + 100)
        for entry, record in zip(entries, records, strict=True)
        if record.stream and record.kind in _KINDS
    ]


class StreamReader:
    """Gives the chunks and the end of each of some streams, in the log's order. Use it in a `with` block.

    `seq` is a position before all their chunks. `uid` tells the run from an earlier one with the same id.
    """

    def __init__(
        self, store: RunReader, run_id: str, uid: str, streams: Collection[str], seq: int, wakeup: Wakeup
    ) -> None:
        self._store, self._run_id, self._key = store, run_id, (id(store), run_id, uid)
        self.streams, self.wakeup = frozenset(streams), wakeup
        self.seq = self.missed_until = seq
        """The entries between these two positions must be read from the store. `inbox` has later ones."""
        self.inbox: list[_Entry] = []
        self.inbox_bytes = 0

    def __enter__(self) -> Self:
        with _registry.lock:
            shared = _registry.tails.get(self._key)
            if shared is None or shared.error or not shared.join(self):
                shared = _registry.tails[self._key] = _SharedTail(self._store, self._run_id, self.seq)
                shared.join(self)
        self._shared = shared
        return self

    def __exit__(self, *_: object) -> None:
        if self._shared.leave(self):
            with _registry.lock:
                if _registry.tails.get(self._key) is self._shared:
                    del _registry.tails[self._key]

    def read(self) -> list[EventRecord] | None:
        """The next entries, which may be none of its own, or None if it has caught up with the log.

        Raises `StreamRetracted` if those given are gone.
        """
        advanced = self._shared.advance()
        with self._shared.lock:
            after, missed = self.seq, self.missed_until - self.seq
            if missed <= 0:
                inbox, self.inbox, self.inbox_bytes = self.inbox, [], 0
                return [entry.record for entry in inbox] if inbox or advanced else None
        page = self._store.log(self._run_id, after, min(missed, PAGE))
        own = [entry.record for entry in _parsed(page) if entry.stream in self.streams]
        with self._shared.lock:
            self.seq = page[-1].seq if page else self.missed_until
        return own

    def wait(self) -> Wait:
        return Wait(self.wakeup, RECHECK_SECONDS)

    def offer(self, entries: Sequence[_Entry]) -> None:
        """Take more entries of its own. A reader that has fallen behind drops all, and reads them again."""
        if self.inbox_bytes > BUFFER_BYTES:
            if self.seq >= self.missed_until:
                self.seq = self.inbox[0].seq - 1
            self.missed_until, self.inbox, self.inbox_bytes = self.inbox[-1].seq, [], 0
        self.inbox += entries
        self.inbox_bytes += sum(entry.size for entry in entries)


class _Relay(Wakeup):
    """Calls a method when it is set. The reference is weak, so that its object is freed with its readers."""

    def __init__(self, method: Callable[[], None]) -> None:
        self._method = WeakMethod(method)

    def set(self, *_: object) -> None:
        if method := self._method():
            method()


class _SharedTail:
    """One process's `Tail` of a run's log."""

    def __init__(self, store: RunReader, run_id: str, seq: int) -> None:
        # The tail notices a failover by the last entry that it has read, so it always reads one.
        self._floor = max(seq - 1, 0)
        """`_recent` lacks no entry after this position."""
        self._tail = Tail(store, run_id, self._floor, _Relay(self._hear))
        self._reading = threading.Lock()
        """Held while the tail is read. The thread that hears never waits for it."""
        self._waiting: deque[Wakeup] = deque()
        self.lock = threading.RLock()
        """Guards all else. The garbage collector may close a reader at any point, so it is reentrant."""
        self._readers: set[StreamReader] = set()
        self._readers_of: dict[str, set[StreamReader]] = {}
        self._recent: deque[_Entry] = deque()
        self._recent_of: dict[str, deque[_Entry]] = {}
        self._recent_bytes = 0
        self._subscribed = self._closed = self._heard = False
        self.error: Exception | None = None

    def join(self, reader: StreamReader) -> bool:
        """False if the last reader has just left."""
        with self.lock:
            self._readers.add(reader)
            if self._closed:
                return False
            for stream in reader.streams:
                self._readers_of.setdefault(stream, set()).add(reader)
            reader.missed_until = max(reader.seq, self._floor)
            recent = [entry for stream in reader.streams for entry in self._recent_of.get(stream, ())]
            reader.offer(sorted(recent, key=lambda entry: entry.seq))
            return True

    def leave(self, reader: StreamReader) -> bool:
        """True if that was the last reader."""
        with self.lock:
            self._readers.remove(reader)
            for stream in reader.streams:
                self._readers_of[stream].remove(reader)
                if not self._readers_of[stream]:
                    del self._readers_of[stream]
            last = self._closed = not self._readers
        if last and self._subscribed:
            self._tail.__exit__()
        return last

    def advance(self) -> bool:
        """Hand out the log's next entries, from the store if need be. False if there were none."""
        if not self._reading.acquire(blocking=False):
            run_sync(self._wait_for_turn())
        try:
            if not self._subscribed:
                self._tail.__enter__()
                self._subscribed = True
            advanced = self._hand_out(ask_store=True)
        finally:
            self._end_turn()
            self._hand_out_heard()
        if self.error:
            raise copy(self.error)
        return advanced

    def _wait_for_turn(self) -> Routine[None]:
        while True:
            self._waiting.append(turn := Wakeup())
            if self._reading.acquire(blocking=False):
                return
            yield Wait(turn)

    def _end_turn(self) -> None:
        self._reading.release()
        with self.lock:
            waiting = [self._waiting.popleft() for _ in range(len(self._waiting))]
        for turn in waiting:
            turn.set()

    def _hear(self) -> None:
        self._heard = True
        self._hand_out_heard()

    def _hand_out_heard(self) -> None:
        """If another thread is reading the tail, then that thread does this afterwards."""
        while self._heard and self._reading.acquire(blocking=False):
            try:
                self._heard = False
                self._hand_out(ask_store=False)
            finally:
                self._end_turn()
            if not self._tail.is_live:
                _wake(self._readers)

    def _hand_out(self, *, ask_store: bool) -> bool:
        try:
            entries = [] if self.error else self._tail.read(ask_store=ask_store)
            parsed = _parsed(entries) if entries else []
        except (StreamRetracted, UnreadableRecord) as error:
            self.error = error
            _wake(self._readers)
            return False
        if parsed:
            _wake(self._distribute(parsed))
        return bool(entries)

    def _distribute(self, entries: list[_Entry]) -> Collection[StreamReader]:
        given: dict[StreamReader, list[_Entry]] = {}
        with self.lock:
            while self._recent_bytes > RECENT_BYTES * len(self._readers):
                self._floor, stream, _, size = self._recent.popleft()
                self._recent_bytes -= size
                self._recent_of[stream].popleft()
                if not self._recent_of[stream]:
                    del self._recent_of[stream]
            self._recent += entries
            for entry in entries:
                self._recent_bytes += entry.size
                self._recent_of.setdefault(entry.stream, deque()).append(entry)
                for reader in list(self._readers_of.get(entry.stream, ())):
                    given.setdefault(reader, []).append(entry)
            for reader, own in given.items():
                reader.offer(own)
        return given


def _wake(readers: Iterable[StreamReader]) -> None:
    for reader in list(readers):
        reader.wakeup.set()


class _Registry:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.lock = threading.RLock()
        self.tails: dict[Hashable, _SharedTail] = {}


_registry = _Registry()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_registry.reset)
