"""Maps whose items wait for each other, to fill a worker's slots."""

import asyncio
import functools
import itertools
import os
import threading
import time
from collections.abc import AsyncIterator

from celery import signals

from orchestrator import Chain, Context, Each

_barriers = {}
_thread = threading.local()


async def meet(count: int, ctx: Context) -> list[int]:
    """Wait until `count` items of the run are here. Gives the attempt, and the most threads that it saw."""
    threads = threading.active_count()
    await _barriers.setdefault(ctx.run_id, asyncio.Barrier(count)).wait()
    await asyncio.sleep(0)
    return [ctx.attempt, max(threads, threading.active_count())]


async def meet_and_yield(count: int, ctx: Context) -> AsyncIterator[list[int]]:
    ctx.emit("here")
    yield await meet(count, ctx)


@functools.wraps(meet)
def meet_behind_a_decorator(*arguments, **options):
    return meet(*arguments, **options)


async def meet_on_threads(count: int, ctx: Context) -> int:
    return await asyncio.to_thread(_barriers.setdefault(ctx.run_id, threading.Barrier(count)).wait)


async def hog(count: int, ctx: Context) -> int:
    """Once `count` items are here, one of them keeps the event loop behind until it is cancelled."""
    if await _barriers.setdefault(ctx.run_id, asyncio.Barrier(count)).wait():
        await asyncio.Event().wait()
    for turn in itertools.count():
        time.sleep(0.3)
        ctx.emit(turn)
        await asyncio.sleep(0)


def each(name, node):
    return Chain(list[int], list).append(Each(node)).compile(name=name)


coroutines = each("coroutines", meet)
generators = each("generators", meet_and_yield)
decorated = each("decorated", meet_behind_a_decorator)
threaded = each("threaded", meet_on_threads)
hogging = each("hogging", hog)
plain = each("plain", lambda number: number)
signalled = each("signalled", lambda _: vars(_thread).pop("task"))

if "LISTEN" in os.environ:
    signals.task_prerun.connect(lambda task, **_: setattr(_thread, "task", task.name), weak=False)
