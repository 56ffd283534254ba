"""What surrounds users' code in this process: its event loop, its resources and its extra handlers."""

from __future__ import annotations

import asyncio
import inspect
import os
import threading
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from ..graph.signatures import check_handler
from ..streams import background
from ..streams.django_orm import with_own_connections
from ..streams.sources import call_soon
from .resources import Resources

T = TypeVar("T")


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
        for handler in self.handlers:
            check_handler(handler)

    def run(
        self, start: Callable[[], Awaitable[T]], on_start: Callable[[Callable[[], None]], None] | None = None
    ) -> T:
        """Await `start()` on the event loop, blocking this thread. `on_start` gets a way to cancel it."""
        loop = self._event_loop()
        over = threading.Event()
        results: list[T] = []
        errors: list[BaseException] = []
        tasks: list[asyncio.Task[None]] = []

        async def guarded() -> None:
            try:
                results.append(await with_own_connections(start))
            except BaseException as error:  # A task that raises SystemExit would stop the loop.
                errors.append(error)

        def begin() -> None:
            tasks.append(loop.create_task(guarded()))
            tasks[0].add_done_callback(lambda _: over.set())

        call_soon(loop, begin)
        if on_start:
            on_start(lambda: call_soon(loop, lambda: tasks[0].cancel()))
        while not over.wait(1) and not loop.is_closed():
            pass
        if results:
            return results[0]
        raise errors[0] if errors else asyncio.CancelledError()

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
