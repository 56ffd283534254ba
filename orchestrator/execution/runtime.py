"""What surrounds users' code in this process: its event loop, its resources and its extra handlers."""

from __future__ import annotations

import asyncio
import contextvars
import inspect
import os
import threading
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from ..graph.signatures import check_handler
from ..streams import background
from ..streams.django_orm import with_own_connections
from ..streams.routines import Routine, Wait, Wakeup, run_sync
from ..streams.sources import call_soon
from .resources import Resources

T = TypeVar("T")

_WATCH_SECONDS = 1.0


class LoopCall(Generic[T]):
    """Awaits `start()` on an event loop, in a copy of the caller's context variables. Any thread may use it.

    Until it is over, it is listed in `calls`.
    """

    def __init__(
        self, start: Callable[[], Awaitable[T]], loop: asyncio.AbstractEventLoop, calls: set[LoopCall[Any]]
    ) -> None:
        self.context = contextvars.copy_context()
        self._loop, self._calls = loop, calls
        self._over = Wakeup()
        self._results: list[T] = []
        self._errors: list[BaseException] = []
        calls.add(self)
        call_soon(loop, self._begin, start)

    def wait(self) -> Routine[None]:
        while self in self._calls:
            yield Wait(self._over)

    def result(self) -> T:
        """What the call returned or raised, once `wait` is over."""
        if self._results:
            return self._results.pop()
        raise self._errors.pop() if self._errors else asyncio.CancelledError()

    def cancel(self) -> None:
        call_soon(self._loop, lambda: self._task.cancel())

    def end_if_loop_is_closed(self) -> None:
        if self._loop.is_closed():
            self._end()

    def _begin(self, start: Callable[[], Awaitable[T]]) -> None:
        self._task = self._loop.create_task(self._guarded(start))
        self._task.add_done_callback(self._end)

    async def _guarded(self, start: Callable[[], Awaitable[T]]) -> None:
        try:
            self._results.append(await with_own_connections(start))
        except BaseException as error:  # A task that raises SystemExit would stop the loop.
            self._errors.append(error)

    def _end(self, _task: object = None) -> None:
        self._calls.discard(self)
        self._over.set()


@dataclass
class Runtime:
    """Where nodes, conditions and handlers find their event loop and their resources."""

    resources: Resources = field(default_factory=Resources)
    fakes: Mapping[Any, Any] = field(default_factory=dict)
    """By resource, the object that nodes get in its place."""
    handlers: Sequence[Any] = ()
    """Handlers that the caller added to those which the graph declares."""
    loop: asyncio.AbstractEventLoop | None = None
    """An async caller's event loop. Async code runs there for as long as that loop is running."""
    blocked: asyncio.AbstractEventLoop | None = None
    """The event loop that a sync call is blocking, on which nothing can run until the call returns."""

    def __post_init__(self) -> None:
        self._pid = os.getpid()
        self.calls: set[LoopCall[Any]] = set()
        """The calls that are under way on an event loop."""
        self._watching = threading.Lock()
        """Held while a call of `_watch_loop` is scheduled."""
        for handler in self.handlers:
            check_handler(handler)

    def start(self, start: Callable[[], Awaitable[T]]) -> LoopCall[T]:
        """Have the event loop await `start()`."""
        loop = self._event_loop()
        call = LoopCall(start, loop, self.calls)
        if loop is self.loop:
            self._watch_loop_soon()
        return call

    def _watch_loop_soon(self) -> None:
        if self._watching.acquire(blocking=False):
            background.after(_WATCH_SECONDS, self._watch_loop)

    def _watch_loop(self) -> None:
        """A caller may close its loop with calls still on it, and nothing announces that."""
        self._watching.release()
        for call in self.calls.copy():
            call.end_if_loop_is_closed()
        if self.calls:
            self._watch_loop_soon()

    def run(self, start: Callable[[], Awaitable[T]]) -> T:
        """Await `start()` on the event loop, blocking this thread."""
        call = self.start(start)
        run_sync(call.wait())
        return call.result()

    def _event_loop(self) -> asyncio.AbstractEventLoop:
        # In a forked child, the parent's loop still claims to be running.
        if self.loop and self.loop.is_running() and self._pid == os.getpid():
            return self.loop
        return background.event_loop(self.blocked)

    def resolve(self, result: Any) -> Any:
        """Await a function's result if it is awaitable, and read an async generator into a list."""
        if inspect.isawaitable(result):
            awaitable = result
            result = self.run(lambda: awaitable)
        if isinstance(result, AsyncIterable) and not isinstance(result, Iterable):
            return self.run(lambda: _listed(result))
        return result


async def _listed(chunks: AsyncIterable[T]) -> list[T]:
    return [chunk async for chunk in chunks]
