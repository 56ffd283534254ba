"""`@resource`: things such as connection pools, which nodes share and which are never stored."""

from __future__ import annotations

import asyncio
import contextvars
import inspect
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    ExitStack,
    asynccontextmanager,
    contextmanager,
)
from typing import Any, Generic, Literal, Protocol, TypeVar, overload

from ..callables import is_generator, layers_of, name_of
from ..errors import GraphError
from ..logs import log
from ..streams.forking import ForkAware
from ..streams.sources import call_soon

T = TypeVar("T")
Opener = Callable[[], Iterator[T]] | Callable[[], AsyncIterator[T]]


CLOSE_SECONDS = 10.0
"""How long a process that is ending waits for each async resource to close."""


class Resource(Generic[T]):
    """A generator function that was marked with `@resource`. Pass it to `ctx.resource` to get its value."""

    def __init__(self, opener: Any, scope: str) -> None:
        self.name = name_of(opener)
        generators = [each for each in layers_of(opener) if is_generator(each)] if callable(opener) else []
        if not generators:
            raise GraphError(f"The resource {self.name} must be a generator: open, yield once, then close.")
        if scope not in ("process", "task"):
            raise GraphError(f"The resource {self.name} has scope={scope!r}. Pass 'process' or 'task'.")
        self.scope, self._opener = scope, opener
        self.is_async = inspect.isasyncgenfunction(generators[0])
        self.manager: Callable[[], Any] = self._manager

    def _manager(self) -> Any:
        """A context manager that opens and closes the resource once."""
        opened = self._opener()
        if isinstance(opened, AbstractContextManager | AbstractAsyncContextManager):
            return opened  # The generator was also decorated with `contextmanager`.
        return (asynccontextmanager if self.is_async else contextmanager)(lambda: opened)()

    def __repr__(self) -> str:
        return f"<resource {self.name}>"


class _Decorator(Protocol):
    def __call__(self, opener: Opener[T], /) -> Resource[T]: ...


@overload
def resource(opener: Opener[T], /, *, scope: Literal["process", "task"] = ...) -> Resource[T]: ...
@overload
def resource(*, scope: Literal["process", "task"] = ...) -> _Decorator: ...
def resource(opener: Any = None, /, *, scope: str = "process") -> Any:
    """Mark a generator that opens something, yields it, and closes it.

    The generator may be sync or async. It is opened when a node first passes it to `ctx.resource`. With
    `scope="process"`, all nodes in the process share the value until the process ends. With `scope="task"`,
    each attempt opens its own, on the node's thread, and closes it when the node ends.
    """
    return (lambda opener: Resource(opener, scope)) if opener is None else Resource(opener, scope)


class _OpenAsync:
    """An open async resource. A single asyncio task opens and closes it, which cancel scopes require."""

    def __init__(self, wanted: Resource[Any]) -> None:
        self.loop = asyncio.get_running_loop()
        self.opened: asyncio.Future[Any] = self.loop.create_future()
        self.release = asyncio.Event()
        self.closed: Future[None] = Future()
        self._task = self.loop.create_task(self._hold(wanted), context=contextvars.Context())

    async def _hold(self, wanted: Resource[Any]) -> None:
        try:
            async with wanted.manager() as value:
                self.opened.set_result(value)
                try:
                    await self.release.wait()
                except asyncio.CancelledError:
                    return  # Its loop is ending. The resource closes as if it had been released.
        except asyncio.CancelledError:
            raise
        except BaseException as error:
            if self.opened.done():
                log.exception("resource raised as it closed", resource=wanted.name)
            else:
                self.opened.set_exception(error)
        finally:
            self.opened.cancel()
            self.closed.set_result(None)


class Resources(ForkAware):
    """The open resources of a process. One that fails to open is tried again by the next node that asks.

    Each opens and closes with no context variables set, since it serves other runs than the one that asked.
    """

    def __init__(self) -> None:
        self._reset()
        self._watch_forks()

    def _reset(self) -> None:
        self._locks: dict[Resource[Any], threading.RLock] = {}
        self._values: dict[Resource[Any], Any] = {}
        self._stack = ExitStack()
        self._held: dict[tuple[Resource[Any], asyncio.AbstractEventLoop], _OpenAsync] = {}

    def get(self, wanted: Resource[T]) -> T:
        with self._locks.setdefault(wanted, threading.RLock()):
            if wanted not in self._values:
                context, exits = contextvars.Context(), ExitStack()
                self._values[wanted] = context.run(lambda: exits.enter_context(wanted.manager()))
                self._stack.callback(context.run, exits.close)
            value: T = self._values[wanted]
            return value

    async def aget(self, wanted: Resource[T]) -> T:
        key = wanted, asyncio.get_running_loop()
        if key not in self._held or self._held[key].closed.done():
            held = self._held[key] = _OpenAsync(wanted)
            held.closed.add_done_callback(lambda _: self._held.pop(key, None))
        value: T = await asyncio.shield(self._held[key].opened)
        return value

    def _after_fork_in_child(self) -> None:
        """The child opens its own resources. It must never close its parent's, whose sockets it shares."""
        if self._values or self._held:
            import ctypes

            # A generator that is collected runs its `finally`, even at exit. This reference never ends.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object((self._stack, self._held)))
        self._reset()

    def abandon_async(self) -> None:
        """Have `close` skip the async resources, whose event loop is blocked."""
        self._held.clear()

    def close(self) -> None:
        for held in reversed(list(self._held.values())):
            if held.loop.is_running():
                call_soon(held.loop, held.release.set)
                wait([held.closed], CLOSE_SECONDS)
        self._values.clear()
        try:
            self._stack.close()
        except (Exception, SystemExit):
            log.exception("resource raised as it closed")
