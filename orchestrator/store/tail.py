"""Follows a run's log: live where it can, and from the store wherever that leaves a gap."""

from __future__ import annotations

import random
import threading
import time
from collections.abc import Sequence
from typing import Self

from ..errors import StreamRetracted
from ..protocol.records import LogEntry
from ..streams.routines import Wakeup
from .roles import RunReader

PAGE = 500
BUFFER_BYTES = 2**20
"""What a reader that has fallen behind holds, at most. It reads the rest from the store."""

RECHECK_SECONDS = 2.0
"""How long a reader that hears nothing waits before it reads the store, since a live message may be lost."""

_chance = random.Random()  # Not the module's own, which a user's program may have seeded.


def recheck_after(silence: float) -> float:
    """A client that has long heard nothing asks less often, so that thousands of idle ones cost little.

    The time varies, or readers that began together would ask together, and hold up the live ones.
    """
    return max(RECHECK_SECONDS, min(silence, 15 * RECHECK_SECONDS) * _chance.uniform(0.5, 1))


class Tail:
    """Gives each entry after `seq` once, in order. Use it in a `with` block."""

    def __init__(self, store: RunReader, run_id: str, seq: int, wakeup: Wakeup | None = None) -> None:
        self._store, self._run_id, self.seq = store, run_id, seq
        self._wakeup = wakeup or Wakeup()
        self._lock = threading.Lock()
        self._heard: list[LogEntry] = []
        self._bytes = 0
        self._trusted_until = 0.0
        self._epoch = store.connection_epoch
        self._last_time: float | None = None

    def __enter__(self) -> Self:
        self._unsubscribe = self._store.watch_log(self._run_id, self._hear)
        return self

    def __exit__(self, *_: object) -> None:
        self._unsubscribe()

    def _hear(self, entries: Sequence[LogEntry]) -> None:
        with self._lock:
            self._bytes += sum(len(entry.text) + 100 for entry in entries)
            if entries and self._bytes <= BUFFER_BYTES:
                self._heard += entries
            else:
                self._trusted_until = 0
        self._wakeup.set()

    @property
    def is_live(self) -> bool:
        """False if the next entries have to be read from the store."""
        return bool(self._trusted_until)

    def read(self, *, ask_store: bool = True) -> list[LogEntry]:
        """The next entries, or none if it has caught up. Raises `StreamRetracted` if those given are gone."""
        entries = []
        with self._lock:
            heard, self._heard, self._bytes = self._heard, [], 0
            # What was heard after a break may be from a server that has lost entries.
            for entry in heard if self._trusted_until else ():
                if entry.seq == self.seq + 1:
                    entries.append(entry)
                    self.seq, self._last_time = entry.seq, entry.time
                elif entry.seq > self.seq:
                    self._trusted_until = 0
            if entries or not ask_store or time.monotonic() < self._trusted_until:
                return entries
            self._trusted_until = time.monotonic() + RECHECK_SECONDS
        caught_up = False
        try:
            entries = self._store.log(self._run_id, self.seq, PAGE)
            self._check_epoch()
            caught_up = len(entries) < PAGE
        finally:
            if not caught_up:
                self._trusted_until = 0
        if entries:
            self.seq, self._last_time = entries[-1].seq, entries[-1].time
        return entries

    def _check_epoch(self) -> None:
        connection_epoch = self._store.connection_epoch
        if connection_epoch != self._epoch and self._last_time is not None:
            last = self._store.log(self._run_id, self.seq - 1, 1)
            if not last or last[0].time != self._last_time:
                raise StreamRetracted(
                    f"Redis has lost the latest events of run {self._run_id!r}, in a restart or a failover. "
                    "What was read so far is void: read again from the start.",
                    run_id=self._run_id,
                )
        self._epoch = connection_epoch
