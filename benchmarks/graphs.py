"""The graphs that the benchmarks run."""

import asyncio
import base64
import gc
import os
import sys
import time
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from pydantic import BaseModel

from orchestrator import END, START, CompiledGraph, Context, Each, Graph


def line(name: str, *nodes: Any, state: Any = None) -> CompiledGraph[Any, Any]:
    graph = Graph(Any, Any, state=state)
    keys = [f"n{place}" for place in range(len(nodes))]
    for key, node in zip(keys, nodes, strict=True):
        graph.add_node(key, node)
    for source, target in pairwise([START, *keys, END]):
        graph.add_edge(source, target)
    return graph.compile(name=name)


def countdown(name: str, node: Any, state: Any = None) -> CompiledGraph[Any, Any]:
    graph = Graph(int, int, state=state)
    graph.add_node("step", node).add_edge(START, "step")
    graph.add_branch("step", lambda left: "step" if left else END, targets=["step", END])
    return graph.compile(name=name, max_steps=10**6)


class Notes(BaseModel):
    lines: list[str] = []


def random_text(size: int) -> str:
    return base64.b64encode(os.urandom(size))[:size].decode()


def increment(number: int) -> int:
    return number + 1


def total(numbers: list[int]) -> int:
    return sum(numbers)


def nap(number: int) -> int:
    time.sleep(1)
    return number + 1


_crowds: dict[str, asyncio.Barrier] = {}


async def wait_in_crowd(shape: list[int], ctx: Context) -> int:
    """Wait until that many nodes of the run are here, and then for that many seconds."""
    await _crowds.setdefault(ctx.run_id, asyncio.Barrier(shape[0])).wait()
    await asyncio.sleep(shape[1])
    return ctx.attempt


def append(left: int, ctx: Context) -> int:
    ctx.state.lines.append(random_text(1000))
    return left - 1


def fill(readers: int, ctx: Context) -> list[int]:
    ctx.state.lines.append(random_text(10**6))
    return list(range(readers))


def read(_: int, ctx: Context) -> int:
    return len(ctx.state.lines[0])


def flood(count: int) -> Iterator[int]:
    yield from range(count)


def drip(shape: list[float]) -> Iterator[float]:
    """That many chunks, that far apart. Each is the time at which it was made."""
    for _ in range(int(shape[0])):
        yield time.time()
        time.sleep(shape[1])


def relay(chunks: Iterator[float]) -> Iterator[float]:
    yield from chunks


def ask(number: int, ctx: Context) -> Any:
    return ctx.interrupt(number)


def listen(_: None, ctx: Context) -> Any:
    return ctx.receive("word")


def count_blocks(_: None) -> int:
    """Shows a leak that the process's size would hide among the allocator's free space."""
    gc.collect()
    return sys.getallocatedblocks()


steps_100 = line("steps_100", *[increment] * 100)
steps_10 = line("steps_10", *[increment] * 10)
fan_out = line("fan_out", Each(increment), total)
map_only = line("map_only", Each(increment))
crowd = line("crowd", Each(wait_in_crowd), total)
naps = line("naps", Each(nap), total)
loop = countdown("loop", lambda left: left - 1)
appends = countdown("appends", append, Notes)
readers = line("readers", fill, Each(read), total, state=Notes)
floods = line("floods", flood)
drips = line("drips", drip)
relays = line("relays", drip, relay, relay)
asks = line("asks", ask)
listens = line("listens", listen)
blocks = line("blocks", count_blocks)
