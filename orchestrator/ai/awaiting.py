"""Lets async code call tools and hooks that may block."""

from __future__ import annotations

import asyncio
import contextvars
import inspect
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from orchestrator.callables import is_async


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
