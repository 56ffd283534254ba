"""`Writer`: saves a run's records and events in order, a batch at a time."""

from __future__ import annotations

import asyncio

from orchestrator import InnerEvent, NodeRecords

from .cache import RecordCache
from .progress import Progress

_LINGER_SECONDS = 0.005
"""How long a write waits for the rest of a step's ending, unless it has a token or the like."""

_GROUP_SECONDS = 0.025
"""How long it waits while several steps share a write."""

_MOST_WAITING = 1000


class Writer:
    """Each batch is one fenced write, which includes the `Progress` as it is at that moment."""

    def __init__(self, records: NodeRecords, cache: RecordCache, progress: Progress, key: str) -> None:
        self._records, self._cache, self._progress, self._key = records, cache, progress, key
        self.groups_steps = False
        self._events: list[InnerEvent] = []
        self._is_wanted = False
        self._writing: asyncio.Task[None] | None = None
        self._timer: asyncio.TimerHandle | None = None

    def log(self, event: InnerEvent, *, urgent: bool = False) -> None:
        self._events.append(event)
        self.soon(urgent=urgent)

    def soon(self, *, urgent: bool = False) -> None:
        if urgent:
            self._start()
        elif self._timer is None:
            seconds = _GROUP_SECONDS if self.groups_steps else _LINGER_SECONDS
            self._timer = asyncio.get_running_loop().call_later(seconds, self._start)

    async def keep_up(self) -> None:
        """Wait if the store has fallen far behind. Raises what a write has raised."""
        if self._writing and (self._writing.done() or len(self._events) >= _MOST_WAITING):
            await self.flush()

    async def flush(self) -> None:
        self._start()
        assert self._writing
        await asyncio.shield(self._writing)

    def close(self) -> None:
        self._stop_timer()
        if self._writing and not self._writing.cancel() and not self._writing.cancelled():
            self._writing.exception()  # So that asyncio does not log it.

    def _start(self) -> None:
        self._stop_timer()
        self._is_wanted = True
        if self._writing is None:
            self._writing = asyncio.create_task(self._write())

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    async def _write(self) -> None:
        """After a failure, `_writing` stays set, so nothing more is written."""
        while self._is_wanted:
            self._is_wanted = False
            if (record := self._progress.record()) != self._cache.get(self._key):
                self._cache.set(self._key, record)
            events, self._events = self._events, []
            if (values := self._cache.take_unsaved()) or events:
                await self._records.aput(values, events)
        self._writing = None
