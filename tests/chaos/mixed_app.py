"""The graphs of the chaos run. On a worker, each node notes its call in a file and then takes a while."""

import asyncio
import json
import os
import random
import time
from collections.abc import AsyncIterator, Iterator
from typing import Any

from chaos.hostile_app import async_condition, async_node, condition, node  # noqa: F401 (served too)
from pydantic import BaseModel
from support.promise import without_fencing
from support.sketch import sketch

from orchestrator import END, Chain, Context, Each, Limit, Meter, Retry, RetryTask

LEDGER = os.environ.get("CHAOS_LEDGER")
if os.environ.get("CHAOS_FENCING") == "False":
    without_fencing()


def note(ctx):
    """Gives the seconds to work for. A later attempt is slow, so that a thawed one can overtake it."""
    if LEDGER is None:
        return 0
    seconds = random.uniform(0.02, 0.25) if ctx.attempt == 1 else 0.5
    # Events number every start, and `ctx.attempt` leaves out those that only pipelining brought about.
    call = [ctx.run_id, ctx._spec.task, ctx._spec.attempt, os.getpid(), time.time() + seconds]
    with open(LEDGER, "a") as ledger:
        ledger.write(json.dumps(call) + "\n")
    return seconds


class Trail(BaseModel):
    marks: list[str] = []


def mark(value: Any, ctx: Context) -> Any:
    """A result that counted twice, or not at all, shows in the state."""
    time.sleep(note(ctx))
    ctx.state.marks.append(f"{ctx.node} {value}")
    return value


def tally(value: Any, ctx: Context) -> Any:
    time.sleep(note(ctx))
    Meter.of(ctx).end_model_call("tally", None)
    return [value, ctx.state.marks]


# A loop whose body runs two nodes in parallel.


async def add(parts: dict[str, int], ctx: Context) -> int:
    await asyncio.sleep(note(ctx))
    return max(parts.values()) + 1


_loop = sketch(
    "S>top>a*>add top>b*>add tally>E", int, Any, Trail, top=mark, a=mark, b=mark, add=add, tally=tally
)
_loop.add_branch("add", lambda number: "top" if number % 3 else "tally", ["top", "tally"])
loop = _loop.compile("loop")

# A map of subgraphs, under a fleet-wide limit, whose items fail at first or ask to run again.


def spread(number: int, ctx: Context) -> list[int]:
    time.sleep(note(ctx))
    return list(range(number, number + 2 + number % 4))


def square(number: int, ctx: Context) -> int:
    mark(number, ctx)
    if number % 5 == 0 and ctx.attempt == 1:
        raise ConnectionError
    if number % 5 == 1 and ctx.carry is None:
        raise RetryTask(0.05, "again")
    return number**2


_item = Chain(int, int).append(square, retry=Retry(delay=0.05), limits=[Limit("squares", concurrency=8)])
_map = sketch(
    "S>spread>each>tally>E", int, Any, Trail, spread=spread, each=Each(_item.append(mark)), tally=tally
)
mapping = _map.compile("map", trigger="all")

# Three nodes that stream into each other.


def spell(number: int, ctx: Context) -> Iterator[str]:
    seconds = note(ctx)
    for place in range(6):
        yield f"w{number + place} "
        time.sleep(seconds / 3)


async def shout(words: AsyncIterator[str], ctx: Context) -> AsyncIterator[str]:
    await asyncio.sleep(note(ctx))
    async for word in words:
        yield word.upper()


def count(words: Iterator[str], ctx: Context) -> Iterator[str]:
    note(ctx)
    text = ""
    for word in words:
        text += word
        yield word
    ctx.state.marks.append(text)


stream = sketch("S>spell>shout>count>E", int, str, Trail, spell=spell, shout=shout, count=count).compile(
    "stream"
)

# Questions from parallel items, and a stop before a node.


def ask(number: int, ctx: Context) -> Any:
    mark(number, ctx)
    return ctx.interrupt(number) if number % 2 else number


_pause = sketch("S>spread>each>tally", int, Any, Trail, spread=spread, each=Each(ask), tally=tally)
pause = _pause.add_edge("tally", END).compile("pause", interrupt_before=["tally"])

GRAPHS = [loop, mapping, stream, pause]
