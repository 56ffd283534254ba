"""Sources that read a user's iterator, sync or async, and never further than a reader has asked."""

from __future__ import annotations

import asyncio
import queue
import threading
import weakref
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import Future
from functools import partial
from typing import Any

from ..errors import StreamClosed
from .greenlets import start_thread
from .isolation import copy_context, isolated
from .sources import END, PENDING, Cleanups, Failed, Poller, Waiters, call_soon


class _Demand:
    """At most one outstanding request for a chunk, which outlives a reader that gives up waiting."""

    def __init__(self) -> None:
        self._request: Future[Any] | None = None
        self._waiters = Waiters()

    @property
    def unanswered(self) -> bool:
        return self._request is not None and not self._request.done()

    def poll(self, poller: Poller, send: Callable[[Future[Any]], None]) -> Any:
        self._waiters.add(poller)
        if self._request is None:
            self._request = Future()
            self._request.add_done_callback(self._waiters.wake)
            send(self._request)
        if not self._request.done():
            return PENDING
        request, self._request = self._request, None
        return request.result()


def running_loop() -> asyncio.AbstractEventLoop | None:
    """The event loop that is running on this thread, if any."""
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


def _next(iterator: Iterator[Any]) -> Any:
    try:
        return next(iterator, END)
    except BaseException as error:
        return Failed(error)


def _close(iterator: Iterator[Any]) -> None:
    if close := getattr(iterator, "close", None):
        close()


class FromIterator:
    """Reads a sync iterator: on the reader's thread if that may block, and otherwise on its own thread."""

    def __init__(self, iterator: Iterator[Any], in_memory: bool) -> None:
        self._iterator = iterator
        self._in_memory = in_memory
        self._lock = threading.RLock()
        self._requests: queue.SimpleQueue[Future[Any] | None] | None = None
        self._demand = _Demand()
        self._cleanup: Future[None] = Future()
        self._reading = self._closed = False

    def poll(self, poller: Poller) -> Any:
        with self._lock:
            if self._closed:
                return END
            if self._requests or not (poller.may_block or self._in_memory):
                return self._poll_thread(poller)
            self._reading = True
        item = _next(self._iterator)
        with self._lock:
            self._reading = False
            closed_meanwhile = self._closed
        if closed_meanwhile:
            _close(self._iterator)
        return item

    def _poll_thread(self, poller: Poller) -> Any:
        if self._requests is None:
            self._requests = queue.SimpleQueue()
            weakref.finalize(self, self._requests.put, None)
            serve = partial(_serve, self._iterator, self._requests, self._cleanup)
            start_thread(partial(isolated, serve, copy_context()), "orchestrator-stream")
        return self._demand.poll(poller, self._requests.put)

    def close(self) -> Cleanups:
        with self._lock:
            if self._closed:
                return []
            self._closed = True
            # A running generator cannot be interrupted. It closes at its next chunk; nobody waits.
            if self._requests:
                self._requests.put(None)
                return [] if self._demand.unanswered else [self._cleanup]
            if self._reading:
                return []
        _close(self._iterator)
        return []


def _serve(
    iterator: Iterator[Any], requests: queue.SimpleQueue[Future[Any] | None], cleanup: Future[None]
) -> None:
    while request := requests.get():
        request.set_result(_next(iterator))
    try:
        _close(iterator)
    except Exception as error:
        cleanup.set_exception(error)
    else:
        cleanup.set_result(None)


class FromAsyncIterator:
    """Reads an async iterator in one task: on the first reader's event loop, or else on a new loop."""

    def __init__(self, iterator: AsyncIterator[Any]) -> None:
        self._pump = _Pump(iterator)
        self._lock = threading.RLock()
        self._demand = _Demand()
        self._closed = False
        weakref.finalize(self, self._pump.stop)

    def poll(self, poller: Poller) -> Any:
        pump = self._pump
        with self._lock:
            if self._closed:
                return END
            if pump.loop is None:
                pump.start(poller.loop)
            if poller.loop is None and pump.loop is running_loop():
                raise RuntimeError(
                    "`for` would block the event loop that feeds this stream. Use `async for`."
                )
            if pump.stalled:
                return _orphaned()
            return self._demand.poll(poller, pump.ask)

    def close(self) -> Cleanups:
        with self._lock:
            if self._closed:
                return []
            self._closed = True
            if self._pump.loop is None:  # The iterator may hold a connection even though nobody read it.
                self._pump.start(running_loop())
            self._pump.stop()
            return [] if self._pump.stalled else [self._pump.cleanup]


class _Pump:
    """The asyncio task that reads and closes an async iterator.

    Timeouts and cancel scopes inside a generator work only if a single task does both.
    """

    def __init__(self, iterator: AsyncIterator[Any]) -> None:
        self._iterator = iterator
        self._lock = threading.RLock()
        self._asked = asyncio.Event()
        self._request: Future[Any] | None = None
        self._task: asyncio.Task[None] | None = None
        self._stopped = self._reading = self._over = self._borrowed = False
        self.loop: asyncio.AbstractEventLoop | None = None
        self.cleanup: Future[None] = Future()
        self.cleanup.set_running_or_notify_cancel()

    @property
    def stalled(self) -> bool:
        """Whether the task is on a reader's loop that is not running, so that a wait would never end."""
        return self._borrowed and self.loop is not None and not self.loop.is_running()

    def start(self, loop: asyncio.AbstractEventLoop | None) -> None:
        self._borrowed = loop is not None
        self.loop = loop or asyncio.new_event_loop()
        task = self._task = self.loop.create_task(self._run())
        task.add_done_callback(self._finish)
        if loop is None:
            start_thread(partial(_run_loop, task), "orchestrator-stream")

    def ask(self, request: Future[Any]) -> None:
        assert self.loop
        with self._lock:
            if self._over:
                request.set_result(_orphaned())
            else:
                self._request = request
                call_soon(self.loop, self._asked.set)

    def stop(self) -> None:
        if self.loop:
            call_soon(self.loop, self._stop)

    def _stop(self) -> None:
        assert self._task
        if self._reading and not self._stopped:
            self._task.cancel()
        self._stopped = True
        self._asked.set()

    async def _run(self) -> None:
        try:
            while not self._stopped:
                await self._asked.wait()
                self._asked.clear()
                if self._request and not self._stopped:
                    self._answer(await self._read())
        finally:
            if close := getattr(self._iterator, "aclose", None):
                await close()

    async def _read(self) -> Any:
        self._reading = True
        try:
            return await anext(self._iterator, END)
        except asyncio.CancelledError:
            raise
        except BaseException as error:
            return Failed(error)
        finally:
            self._reading = False

    def _answer(self, item: Any) -> None:
        with self._lock:
            request, self._request = self._request, None
        if request:
            request.set_result(item)

    def _finish(self, task: asyncio.Task[None]) -> None:
        with self._lock:
            self._over = True
        self._answer(_orphaned())
        if not task.cancelled() and (error := task.exception()):
            self.cleanup.set_exception(error)
        else:
            self.cleanup.set_result(None)


def _orphaned() -> Failed:
    return Failed(StreamClosed("The event loop that fed this stream has stopped. Read it within one loop."))


def _run_loop(task: asyncio.Task[None]) -> None:
    with asyncio.Runner(loop_factory=task.get_loop) as runner:
        runner.run(asyncio.wait([task]))
