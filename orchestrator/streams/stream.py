"""`Stream`: chunks for one reader, sync or async, with pipe, copy, merge and map."""

from __future__ import annotations

import asyncio
import inspect
import threading
from collections.abc import AsyncIterable, Callable, Iterable
from functools import partial
from typing import Any, ClassVar, Generic, Self, TypeVar

from ..errors import StreamClosed
from . import sources
from .iterators import FromAsyncIterator, FromIterator, running_loop
from .sources import END, Cleanups, Failed, Poller, Source

T = TypeVar("T")
U = TypeVar("U")


class Stream(Generic[T]):
    """Chunks that one reader takes once, with `for` or `async for`.

    `chunks` is an iterable or an async iterable, and either kind can be read either way. Reading to the end
    closes it. To stop early, call `close` or use `with`.

    `copy`, `merge` and `map` take over a stream: it can no longer be read, and closing it does nothing.
    """

    SKIP: ClassVar[Any] = sources.SKIP
    """What a `map` function returns to drop a chunk."""

    def __init__(self, chunks: Iterable[T] | AsyncIterable[T]) -> None:
        if isinstance(chunks, Stream):
            self._open(chunks._take())
        elif isinstance(chunks, AsyncIterable):
            self._open(FromAsyncIterator(aiter(chunks)))
        elif isinstance(chunks, Iterable):
            self._open(FromIterator(iter(chunks), in_memory=type(chunks) in (list, tuple, range, str)))
        else:
            raise TypeError(f"Stream takes an iterable or an async iterable, not {type(chunks).__name__}.")

    def _open(self, source: Source) -> None:
        self._source: Source | None = source
        self._lock = threading.RLock()
        self._wake = sources.Relay()
        self._poller = Poller(self._wake, None, True)
        self._refusal: str | None = None
        """Why the stream cannot be read. None while it is open, and after it has been read to the end."""

    @staticmethod
    def _of(source: Source) -> Stream[Any]:
        stream: Stream[Any] = Stream.__new__(Stream)
        stream._open(source)
        return stream

    def _release(self, refusal: str | None) -> Source | None:
        with self._lock:
            source, self._source = self._source, None
            if source is not None:
                self._refusal = refusal
                self._wake()
        return source

    def _take(self) -> Source:
        if self._refusal:
            raise StreamClosed(self._refusal)
        source = self._release("This stream was copied, merged or mapped. Read the new stream instead.")
        return sources.Interleaved([]) if source is None else source

    @staticmethod
    def pipe(capacity: int = 1) -> tuple[Stream[Any], StreamWriter[Any]]:
        """Return a new stream and its `StreamWriter`, which waits while `capacity` chunks are unread."""
        if type(capacity) is not int or capacity < 1:
            raise ValueError(f"A pipe's capacity must be a whole number, at least 1, not {capacity!r}.")
        pipe = sources.Pipe(capacity)
        return Stream._of(pipe), StreamWriter(pipe)

    def copy(self, count: int) -> list[Stream[T]]:
        """Return `count` streams that each give all remaining chunks, at their own pace.

        The copies share the chunk objects, and what a slow copy has not read stays in memory. The source
        closes when all the copies have closed.
        """
        if type(count) is not int or count < 1:
            raise ValueError(f"The number of copies must be a whole number, at least 1, not {count!r}.")
        tee = sources.Tee(self._take(), count)
        return [Stream._of(sources.Copy(tee, index)) for index in range(count)]

    def merge(*streams: Iterable[Any] | AsyncIterable[Any]) -> Stream[Any]:
        """Return one stream of the chunks of all `streams`, as they arrive.

        Each stream's chunks keep their order. Closing the merged stream closes them all.
        """
        return Stream._of(sources.Interleaved([Stream(stream)._take() for stream in streams]))

    def map(self, fn: Callable[[T], U]) -> Stream[U]:
        """Return a stream of `fn(chunk)`, called as each chunk is read. `Stream.SKIP` from `fn` drops one."""
        if not callable(fn) or inspect.iscoroutinefunction(fn):
            raise TypeError("Stream.map takes a plain function. To await, pass an async generator to Stream.")
        return Stream._of(sources.Mapped(self._take(), fn))

    def _poll(self, poller: Poller) -> Any:
        with self._lock:
            source, self._wake.target = self._source, poller.wake
        own = self._poller
        if own.loop is not poller.loop or own.may_block is not poller.may_block:
            own = self._poller = poller._replace(wake=self._wake)
        item = END if source is None else source.poll(own)
        if self._refusal:
            raise StreamClosed(self._refusal)
        if type(item) is Failed:
            raise item.error
        return item

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> T:
        chunk: T = sources.wait(self._poll)
        if chunk is END:
            _finish(self._close(None))
            raise StopIteration
        return chunk

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        chunk: T = await sources.await_(self._poll)
        if chunk is END:
            await _afinish(self._close(None))
            raise StopAsyncIteration
        return chunk

    def _close(self, refusal: str | None = "This stream is closed.") -> Cleanups:
        source = self._release(refusal)
        return [] if source is None else source.close()

    def close(self) -> None:
        """Stop reading and close the source. Any thread may call it; a waiting reader gets `StreamClosed`."""
        _finish(self._close())

    async def aclose(self) -> None:
        """Like `close`, but also waits for the source's cleanup, which `close` cannot do on an event loop."""
        await _afinish(self._close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


def _finish(cleanups: Cleanups) -> None:
    if cleanups and running_loop() is None:
        for cleanup in cleanups:
            cleanup.result()


async def _afinish(cleanups: Cleanups) -> None:
    for cleanup in cleanups:
        await asyncio.shield(asyncio.wrap_future(cleanup))


class StreamWriter(Generic[T]):
    """The writing end of `Stream.pipe`. Leaving its `with` block ends the stream, after the error if any."""

    def __init__(self, pipe: sources.Pipe) -> None:
        self._pipe = pipe

    @property
    def closed(self) -> bool:
        """Whether either end has closed."""
        return self._pipe.closed or self._pipe.ended

    def _offer(self, item: Any) -> Callable[[Poller], Any]:
        if self._pipe.ended:
            raise StreamClosed("This writer is closed. Send every chunk before closing it.")
        return partial(self._pipe.offer, item)

    def send(self, chunk: T) -> bool:
        """Wait for room and add a chunk. False means that the reader has closed, so stop producing."""
        return bool(sources.wait(self._offer(chunk)))

    async def asend(self, chunk: T) -> bool:
        """Like `send`, leaving the event loop free."""
        return bool(await sources.await_(self._offer(chunk)))

    def send_error(self, error: Exception) -> bool:
        """Like `send`, but the reader gets `error` raised. The stream goes on."""
        return bool(sources.wait(self._offer(Failed(error))))

    async def asend_error(self, error: Exception) -> bool:
        """Like `send_error`, leaving the event loop free."""
        return bool(await sources.await_(self._offer(Failed(error))))

    def close(self) -> None:
        """End the stream. The reader still gets what was sent."""
        self._pipe.end()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None:
            self._pipe.end()
        else:
            stopped = StreamClosed(f"The stream's writer was stopped by {type(error).__name__}.")
            self._pipe.end(Failed(error if isinstance(error, Exception) else stopped))
