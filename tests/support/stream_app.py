"""The graphs of tests/integration/streams."""

import os
from collections.abc import Iterator

from support import probe
from support.sketch import sketch
from support.streaming import forward, marked, paced, upper


def bursts(sizes: list[int]) -> Iterator[str]:
    """Counts up. Burst N starts once the gate "burst" has been opened N times."""
    made = 0
    for number, size in enumerate(sizes):
        probe.wait("burst", number)
        yield from (f"n{count} " for count in range(made, made + size))
        made += size
        probe.record("made")


def bulk(count: int) -> Iterator[str]:
    yield "first"
    probe.wait("burst")
    yield from (f"{number:>10000}" for number in range(count))


def dawdle(chunks: Iterator[str]) -> Iterator[int]:
    yield len(next(chunks))
    probe.wait("wake")
    yield sum(map(len, chunks))


def doomed(text: str) -> Iterator[str]:
    """Its first attempt goes silent after a chunk, and waits to be killed."""
    if probe.record("doomed", os.getpid()) == 1:
        yield "old"
        probe.wait("never")
    yield from ("new", "er")


def greet(name: str) -> Iterator[str]:
    probe.wait("burst")
    yield from ("hello ", name)


row = sketch("S>a>b>c>E", a=paced("p", "q", "r"), b=upper, c=marked).compile("row")
counter = sketch("S>a>E", input=list[int], a=bursts).compile("counter")
relayed = sketch("S>a>b>E", input=list[int], a=bursts, b=upper).compile("relayed")
bulky = sketch("S>a>E", input=int, a=bulk).compile("bulky")
dawdling = sketch("S>a>b>E", input=int, a=bulk, b=dawdle).compile("dawdling")
killed = sketch("S>a>b>c>E", a=doomed, b=upper, c=marked).compile("killed")
greeting = sketch("S>a>E", a=greet).compile("greeting")
echo = sketch("S>a>E", a=forward).compile("echo")
