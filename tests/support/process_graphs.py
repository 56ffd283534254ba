"""Graphs for the tests of processes. A node that is given a folder waits there for a file named `open`."""

import asyncio
import ctypes
import os
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from orchestrator import END, START, Context, Each, Graph, Retry, RetryTask, resource


def single(name, node, **options):
    graph = Graph(Any, Any)
    graph.add_node("work", node, **options)
    graph.add_edge(START, "work")
    graph.add_edge("work", END)
    return graph.compile(name=name)


def arrivals(folder):
    """The process id of each call that has come to the gate."""
    return [int(path.name.split("-")[1]) for path in Path(folder).glob("arrived-*")]


def open_gate(folder):
    (Path(folder) / "open").touch()


def gate(folder: str) -> int:
    (Path(folder) / f"arrived-{os.getpid()}-{uuid.uuid4().hex}").touch()
    while not (Path(folder) / "open").exists():
        time.sleep(0.01)
    return os.getpid()


async def in_a_hurry(folder: str) -> int:
    """Needs a little more time once the gate is open."""
    await agate(folder)
    await asyncio.sleep(0.1)
    return os.getpid()


async def block_after_an_arrival(folders: list[str]) -> int:
    while not arrivals(folders[0]):
        await asyncio.sleep(0.01)
    return gate(folders[1])


async def block_in_a_callback(folder: str) -> int:
    loop = asyncio.get_running_loop()
    result = loop.create_future()
    loop.call_soon(lambda: result.set_result(gate(folder)))
    return await result


async def hold_the_gil(folder: str) -> None:
    """Waits for another node to arrive, and opens its gate only after it has held the GIL for 2 s."""
    while not arrivals(folder):
        await asyncio.sleep(0.01)
    ctypes.PyDLL(None).sleep(2)
    open_gate(folder)
    time.sleep(0.2)
    await asyncio.sleep(3600)


async def agate(folder: str) -> int:
    (Path(folder) / f"arrived-{os.getpid()}-{uuid.uuid4().hex}").touch()
    while not (Path(folder) / "open").exists():
        await asyncio.sleep(0.02)
    return os.getpid()


async def careless(folder: str) -> int:
    """Blocks the event loop, from a task of its own."""

    async def block():
        return gate(folder)

    return await asyncio.create_task(block())


async def leave_a_thread(folder: str) -> int:
    return await asyncio.wrap_future(ThreadPoolExecutor().submit(gate, folder))


def split(text: str) -> list[str]:
    return text.split()


def length(word: str) -> int:
    return len(word)


def total(lengths: list[int]) -> int:
    return sum(lengths)


def refuse(value: Any) -> Any:
    raise ValueError(f"cannot use {value}")


def needs_gate(folder: str) -> str:
    return (Path(folder) / "open").read_text()


def fail_at_first(times: int, ctx: Context) -> int:
    time.sleep(0.02)
    if ctx.attempt <= times:
        raise ConnectionError("not yet")
    return ctx.attempt


def put_off(delays: list[float], ctx: Context) -> None:
    raise RetryTask(delays[ctx.attempt - 1])


def ask(question: Any, ctx: Context) -> Any:
    return ctx.interrupt(question)


def spell(text: str) -> Iterator[str]:
    yield from text


def crash_once(folder: str) -> str:
    if not (Path(folder) / "open").exists():
        open_gate(folder)
        os._exit(9)
    return "survived"


@resource
def witness():
    folders = []
    yield folders
    for folder in folders:
        (Path(folder) / "closed").touch()


def use_resource(folder: str, ctx: Context) -> None:
    ctx.resource(witness).append(folder)


def slow_choice(folder: str) -> str:
    gate(folder)
    return END


_letters = Graph(str, int)
_letters.add_node("split", split)
_letters.add_node("length", Each(length))
_letters.add_node("total", total)
for _source, _target in [(START, "split"), ("split", "length"), ("length", "total"), ("total", END)]:
    _letters.add_edge(_source, _target)
letters = _letters.compile(name="letters")

_branching = Graph(str, str)
_branching.add_node("work", lambda folder: folder)
_branching.add_node("other", lambda folder: folder)
_branching.add_edge(START, "work")
_branching.add_branch("work", slow_choice, targets=["other", END])
_branching.add_edge("other", END)
branching = _branching.compile(name="branching")

_countdown = Graph(int, int).add_node("step", lambda left: left - 1).add_edge(START, "step")
_countdown.add_branch("step", lambda left: "step" if left else END, targets=["step", END])
countdown = _countdown.compile(name="countdown", max_steps=1000)


class Left(BaseModel):
    steps: int = 0


def note_left(left: int, ctx: Context) -> int:
    ctx.state.steps = left - 1
    return left - 1


_noting = Graph(int, int, state=Left).add_node("step", note_left).add_edge(START, "step")
_noting.add_branch("step", lambda _, state: "step" if state.steps else END, targets=["step", END])
state_countdown = _noting.compile(name="state_countdown", max_steps=1000)

echo = single("echo", lambda value: value)
elsewhere = single("elsewhere", lambda value: value, queue="gpu")
gated = single("gated", gate)
all_gated = single("all_gated", Each(gate))
awaiting = single("awaiting", agate)
all_awaiting = single("all_awaiting", Each(agate))
blocking = single("blocking", careless)
blocking_in_a_callback = single("blocking_in_a_callback", block_in_a_callback)
blocking_too_long = single("blocking_too_long", careless, timeout=0.2)
hurried = single("hurried", in_a_hurry, timeout=1)
holding_the_gil = single("holding_the_gil", hold_the_gil, timeout=1)
blocking_in_a_while = single("blocking_in_a_while", block_after_an_arrival)
hanging_longer = single("hanging_longer", gate, timeout=1.5)
hanging = single("hanging", gate, timeout=0.2)
leaving_a_thread = single("leaving_a_thread", leave_a_thread, timeout=0.2)
failing = single("failing", refuse)
flaky = single("flaky", fail_at_first, retry=Retry(attempts=3, delay=0.01))
patient = single("patient", put_off)
mendable = single("mendable", needs_gate)
asking = single("asking", ask)
spelling = single("spelling", spell)
crashing = single("crashing", crash_once)
resourceful = single("resourceful", use_resource)
