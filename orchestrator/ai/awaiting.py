"""Lets async code call tools and hooks that may block, and sync code call those that are async."""

from __future__ import annotations

import asyncio
import contextvars
import inspect
import os
import threading
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from orchestrator import Context, Stream
from orchestrator.callables import is_async

_END: Any = object()
_loops: dict[tuple[int, str], asyncio.AbstractEventLoop] = {}


def as_async(fn: Callable[..., Any]) -> Callable[..., Any]:
    """`fn` as an async function.

    A plain decorator around an async function runs on a thread, since it may block. What it returns is
    awaited on the event loop.
    """
    if is_async(fn):
        return fn

    async def call(*args: Any, **kwargs: Any) -> Any:
        context = contextvars.copy_context()
        result = await _on_new_thread(partial(context.run, fn, *args, **kwargs))
        for variable, value in context.items():  # What the decorator set is meant for the function.
            variable.set(value)
        return await result if inspect.isawaitable(result) else result

    return call


async def off_loop(fn: Callable[..., Any], *args: Any) -> Any:
    """Call `fn` on another thread, with the caller's context variables."""
    return await _on_new_thread(partial(contextvars.copy_context().run, fn, *args))


async def _on_new_thread(call: Callable[[], Any]) -> Any:
    """In a shared pool, nested wrappers could take every thread and deadlock."""

    def guarded() -> Any:
        try:
            return call()
        except StopIteration as error:  # An asyncio future refuses it, and would never be done.
            raise RuntimeError("The function raised StopIteration.") from error

    pool = ThreadPoolExecutor(1, "tool")
    future = pool.submit(guarded)
    pool.shutdown(wait=False)
    return await asyncio.wrap_future(future)


def await_if_needed(result: Any, ctx: Context) -> Any:
    """The value of a callback that may be sync or async: `result`, awaited if it is awaitable."""
    return ctx.wait(result) if inspect.isawaitable(result) else result


def blocking(chunks: Iterable[Any] | AsyncIterable[Any], ctx: Context | None) -> Iterable[Any]:
    """`chunks` for a `for` loop.

    A connection works only on the event loop that opened it. So async chunks are read on the loop of async
    nodes, and outside a node on one loop that lasts.
    """
    return _waited_for(chunks, ctx) if isinstance(chunks, AsyncIterable) else chunks


def _waited_for(chunks: AsyncIterable[Any], ctx: Context | None) -> Iterator[Any]:
    with Stream(chunks) as stream:
        if asyncio._get_running_loop():  # This call blocks that loop, so the stream must make its own.
            yield from stream
            return
        wait = ctx.wait if ctx else _wait_outside_node
        while (chunk := wait(anext(stream, _END))) is not _END:
            yield chunk


def _wait_outside_node(awaitable: Awaitable[Any]) -> Any:
    async def wait() -> Any:
        return await awaitable

    return asyncio.run_coroutine_threadsafe(wait(), lasting_loop("models")).result()


def lasting_loop(name: str) -> asyncio.AbstractEventLoop:
    """This process's event loop of that name, which runs on a thread of its own."""
    if (key := (os.getpid(), name)) not in _loops:
        if _loops.setdefault(key, loop := asyncio.new_event_loop()) is loop:
            threading.Thread(target=loop.run_forever, name=f"orchestrator-{name}", daemon=True).start()
        else:
            loop.close()
    return _loops[key]
