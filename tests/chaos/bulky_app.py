"""The chaos run's graph whose values, state, cached results and memory are in blobs."""

import time
from dataclasses import dataclass
from typing import Any

from chaos.waiting_app import *  # noqa: F403 (served too)
from chaos.waiting_app import note

from orchestrator import END, START, Cache, Context, Each, Graph

THRESHOLD = 4096


def data(number: int) -> bytes:
    return f"{number} ".encode() * THRESHOLD


@dataclass
class Kept:
    data: bytes = b""


def split(given: bytes, ctx: Context) -> list[str]:
    """An offloaded call reads this list from its blob, and writes each item to another."""
    time.sleep(note(ctx))
    ctx.state.data = given
    ctx.memory.put(ctx.run_id, given)
    return [data(number).decode() for number in range(int(given.split()[0]) % 3, 4)]


def encode(text: str, ctx: Context) -> bytes:
    time.sleep(note(ctx))
    return text.encode()


def gather(parts: list[bytes], ctx: Context) -> list[Any]:
    time.sleep(note(ctx))
    return [parts, ctx.state.data, ctx.memory.get(ctx.run_id)]


_graph = Graph(bytes, list, state=Kept).add_node("split", split).add_node("gather", gather)
_graph.add_node("each", Each(encode), cache=Cache(ttl=3))
for _edge in [(START, "split"), ("split", "each"), ("each", "gather"), ("gather", END)]:
    _graph.add_edge(*_edge)
bulky = _graph.compile("bulky")
