"""Nodes that end in every way, and a node that tells which of their inputs a worker still holds."""

import asyncio
import gc
import weakref
from collections.abc import AsyncIterator, Iterator

from pydantic import BaseModel

from orchestrator import END, START, Context, Graph, RetryTask

gc.disable()
_inputs = weakref.WeakValueDictionary()


class Large(BaseModel):
    ending: str = ""


def end(large: Large, ctx: Context) -> Large:
    _inputs[f"{ctx.graph} {large.ending} {ctx.attempt}"] = large
    ctx.state.ending = large.ending
    _inputs[f"{ctx.graph} {large.ending} {ctx.attempt} state"] = ctx.state
    if large.ending == "raises":
        raise ValueError("no")
    if large.ending == "unencodable":
        return object()
    if large.ending == "asks":
        ctx.interrupt("Go on?", timeout=0)
    if large.ending == "retries" and ctx.attempt == 1:
        raise RetryTask
    return large


def plain(large: Large, ctx: Context) -> Large:
    while large.ending == "times out" and not ctx.cancelled:
        ctx.wait(asyncio.sleep(0.01))
    return end(large, ctx)


async def coroutine(large: Large, ctx: Context) -> Large:
    result = end(large, ctx)
    if large.ending == "times out":
        await asyncio.Event().wait()
    return result


def generator(chunks: Iterator[Large], ctx: Context) -> Iterator[Large]:
    for large in chunks:
        yield plain(large, ctx)


async def async_generator(chunks: AsyncIterator[Large], ctx: Context) -> AsyncIterator[Large]:
    async for large in chunks:
        yield await coroutine(large, ctx)


def graph_of(node, input_type=Large, output_type=Large):
    graph = Graph(input_type, output_type, state=Large)
    graph.add_node("node", node, timeout=2)
    return graph.add_edge(START, "node").add_edge("node", END).compile(name=node.__name__)


def held(_: None) -> list[str]:
    return sorted(_inputs)


GRAPHS = [graph_of(node) for node in (plain, coroutine, generator, async_generator)]
plains, coroutines, generators, async_generators = GRAPHS
holding = graph_of(held, None, list[str])
