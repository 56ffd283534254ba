"""What surrounds users' code in this process: its event loop, its resources and its extra handlers."""

from __future__ import annotations

import asyncio
import inspect
import threading
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from ..graph.signatures import check_handler
from ..streams import background
from ..streams.sources import call_soon
from .resources import Resources

T = TypeVar("T")


@dataclass
class Runtime:
    resources: Resources = field(default_factory=Resources)
    fakes: Mapping[Any, Any] = field(default_factory=dict)
    handlers: Sequence[Any] = ()
    loop: asyncio.AbstractEventLoop | None = None
    """A caller's loop, to be used for as long as it runs."""
    blocked: asyncio.AbstractEventLoop | None = None
    """A loop that the caller is blocking."""

    def __post_init__(self) -> None:
        for handler in self.handlers:
            check_handler(handler)

    def run(
        self, start: Callable[[], Awaitable[T]], on_start: Callable[[Callable[[], None]], None] | None = None
    ) -> T:
        """Await `start()` on the event loop, blocking this thread. `on_start` gets a way to cancel it."""
        loop = self.loop if self.loop and self.loop.is_running() else background.event_loop(self.blocked)
        over = threading.Event()
        results: list[T] = []
        errors: list[BaseException] = []
        tasks: list[asyncio.Task[None]] = []

        async def guarded() -> None:
            try:
                results.append(await start())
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

    def resolve(self, result: Any) -> Any:
        """What a function gave, awaited if it was async. An async generator gives a list."""
        if inspect.isawaitable(result):
            awaitable = result
            result = self.run(lambda: awaitable)
        if isinstance(result, AsyncIterable) and not isinstance(result, Iterable):
            return self.run(lambda: _listed(result))
        return result


async def _listed(chunks: AsyncIterable[T]) -> list[T]:
    return [chunk async for chunk in chunks]
