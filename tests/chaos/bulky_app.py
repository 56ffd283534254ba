"""The chaos run's graphs whose values, state, cached results and memory are in blobs."""

import time
from dataclasses import dataclass, field
from typing import Any

from chaos.waiting_app import *  # noqa: F403 (served too)
from chaos.waiting_app import note

from orchestrator import END, START, Cache, Context, Each, Graph, StateGraph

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


@dataclass
class Chat:
    messages: list[str] = field(default_factory=list)


def replied(messages: list[str]) -> list[str]:
    """The chat is trimmed, so that its old versions hold blobs that the latest does not need."""
    return [*messages, messages[-1][::-1]][-3:]


def reply(state: Chat, ctx: Context) -> None:
    time.sleep(note(ctx))
    state.messages = replied(state.messages)


chat = (
    StateGraph(Chat)
    .add_node("reply", reply)
    .add_edge(START, "reply")
    .add_edge("reply", END)
    .compile("bulky-chat")
)
