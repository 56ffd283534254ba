"""Where a `Stream` gets its chunks.

One protocol serves threads and event loops alike. A reader polls. A source with nothing to give answers
`PENDING`, and later calls the reader's `wake`. A cancelled reader therefore never loses a chunk.
"""

from __future__ import annotations

import asyncio
import contextlib
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple, Protocol

PENDING: Any = object()
END: Any = object()
SKIP: Any = object()

Cleanups = list["Future[None]"]
"""The cleanups that are still running after a `close`."""


class Failed(NamedTuple):
    """An error in place of a chunk."""

    error: BaseException


class Poller(NamedTuple):
    """The reader that polls: how to wake it, its event loop if any, and whether a source may block it."""

    wake: Callable[[], None]
    loop: asyncio.AbstractEventLoop | None
    may_block: bool


class Source(Protocol):
    """What a stream reads from."""

    def poll(self, poller: Poller) -> Any:
        """A chunk, `Failed`, `END` or `PENDING`. One thread at a time calls this."""

    def close(self) -> Cleanups:
        """Stop giving chunks. Safe to repeat, and to call from any thread."""


_NO_WAKE = Poller(lambda: None, None, True)


def wait(poll: Callable[[Poller], Any]) -> Any:
    """Block until `poll` gives something."""
    # Making an event costs more than taking a chunk that is ready.
    if (item := poll(_NO_WAKE)) is not PENDING:
        return item
    woken = threading.Event()
    poller = Poller(woken.set, None, True)
    while (item := poll(poller)) is PENDING:
        woken.wait()
        woken.clear()
    return item


async def await_(poll: Callable[[Poller], Any]) -> Any:
    """Like `wait`, leaving the event loop free."""
    loop, woken = asyncio.get_running_loop(), asyncio.Event()
    poller = Poller(lambda: call_soon(loop, woken.set), loop, False)
    while (item := poll(poller)) is PENDING:
        await woken.wait()
        woken.clear()
    return item


def call_soon(loop: asyncio.AbstractEventLoop, fn: Callable[..., Any], *arguments: Any) -> None:
    """Have `loop` call `fn`, from any thread."""
    with contextlib.suppress(RuntimeError):  # The loop has closed, and nobody on it is waiting any more.
        loop.call_soon_threadsafe(fn, *arguments)


class Waiters:
    """The pollers to wake at the next change."""

    def __init__(self) -> None:
        self._wakes: set[Callable[[], None]] = set()

    def add(self, poller: Poller) -> Any:
        """Wake this poller at the next change. Returns `PENDING`."""
        self._wakes.add(poller.wake)
        return PENDING

    def wake(self, *_: object) -> None:
        """Wake and forget every poller."""
        with contextlib.suppress(KeyError):
            while self._wakes:
                self._wakes.pop()()


class Relay:
    """Passes a wake-up to a stream's current reader.

    All reads of the stream share one relay, so a silent source does not collect a callback for each read.
    """

    target: Callable[[], None] | None = None

    def __call__(self) -> None:
        if self.target:
            self.target()


class Pipe:
    """A bounded queue."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._lock = threading.RLock()
        self._items: deque[Any] = deque()
        self._readers, self._writers = Waiters(), Waiters()
        self.ended = self.closed = False

    def offer(self, item: Any, poller: Poller) -> Any:
        """Whether the item was taken, or `PENDING` while there is no room."""
        with self._lock:
            if self.closed or self.ended:
                return False
            if len(self._items) >= self._capacity:
                return self._writers.add(poller)
            self._items.append(item)
            self._readers.wake()
            return True

    def end(self, *last: Any) -> None:
        """Take no more items after `last`. The reader still gets those that are queued."""
        with self._lock:
            if not self.ended:
                self._items.extend(last)
            self.ended = True
            self._readers.wake()
            self._writers.wake()

    def poll(self, poller: Poller) -> Any:
        with self._lock:
            if not self._items:
                return END if self.ended else self._readers.add(poller)
            self._writers.wake()
            return self._items.popleft()

    def close(self) -> Cleanups:
        with self._lock:
            self.closed = True
            self._items.clear()
            self._writers.wake()
        return []


class Mapped:
    """A source whose chunks go through a function."""

    def __init__(self, source: Source, fn: Callable[[Any], Any]) -> None:
        self._source = source
        self._fn = fn

    def poll(self, poller: Poller) -> Any:
        while True:
            item = self._source.poll(poller)
            if item is PENDING or item is END or type(item) is Failed:
                return item
            try:
                item = self._fn(item)
            except Exception as error:
                return Failed(error)
            if item is not SKIP:
                return item

    def close(self) -> Cleanups:
        return self._source.close()


class Interleaved:
    """Several sources, polled in rotation."""

    def __init__(self, sources: Sequence[Source]) -> None:
        self._sources = sources
        self._live = deque(sources)

    def poll(self, poller: Poller) -> Any:
        poller = poller._replace(may_block=False)  # A slow source must not hold up the others.
        for _ in range(len(self._live)):
            source = self._live.popleft()
            item = source.poll(poller)
            if item is END:
                source.close()
                continue
            self._live.append(source)
            if item is not PENDING:
                return item
        return PENDING if self._live else END

    def close(self) -> Cleanups:
        return [cleanup for source in self._sources for cleanup in source.close()]


class Tee:
    """One source read by several `Copy`s. Each has its own backlog."""

    def __init__(self, source: Source, count: int) -> None:
        self._source = source
        self._lock = threading.RLock()
        self._backlogs: dict[int, deque[Any]] = {index: deque() for index in range(count)}
        self._waiters = Waiters()
        self._polling = self._ended = False

    def poll(self, index: int, poller: Poller) -> Any:
        """The next item for the copy with this index."""
        with self._lock:
            if backlog := self._backlogs.get(index):
                return backlog.popleft()
            if self._ended or backlog is None:
                return END
            if self._polling:
                return self._waiters.add(poller)
            self._polling = True
        item = PENDING
        try:
            # Outside the lock, because the source may block while other copies have a backlog to read.
            item = self._source.poll(poller)
        finally:
            with self._lock:
                self._polling = False
                self._ended = item is END
                if item is not PENDING and item is not END:
                    for other, backlog in self._backlogs.items():
                        if other != index:
                            backlog.append(item)
                self._waiters.wake()
        return item

    def close(self, index: int) -> Cleanups:
        """Close one copy, and the source with the last copy."""
        with self._lock:
            self._backlogs.pop(index, None)
            last = not self._backlogs
        return self._source.close() if last else []


class Copy(NamedTuple):
    """One reader of a `Tee`."""

    tee: Tee
    number: int

    def poll(self, poller: Poller) -> Any:
        return self.tee.poll(self.number, poller)

    def close(self) -> Cleanups:
        return self.tee.close(self.number)
