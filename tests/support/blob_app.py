"""Graphs that pass large values. Every process notes the blobs that it reads."""

import os
import resource
import signal
from dataclasses import dataclass, field
from functools import partial
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, ConfigDict, field_validator
from support import probe
from support.offloading_app import *  # noqa: F403 (served too)

from orchestrator import END, START, Cache, Chain, Context, Each, Merge, StateGraph, Stream
from orchestrator.engine.reads import _Fetcher
from orchestrator.store.blobs.access import TenantBlobs

THRESHOLD = 4096
_read = TenantBlobs.read


def noting_read(self, name):
    if isinstance(getattr(self._attempting, "__self__", None), _Fetcher):
        probe.record("the planner read a blob")
    return _read(self, name)


if os.environ.get("NOTE_BLOB_READS"):
    TenantBlobs.read = noting_read
if most := int(os.environ.get("DIE_AT_FILE_BYTES", 0)):  # The system kills the process in mid-write.
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (most, most))


def ones(count: int) -> np.ndarray:
    return np.full(5000, count, np.float32)


def text(count: int) -> list[str]:
    return [f"{count} {number}" for number in range(2000)]


def same(value):
    return value


def total(arrays: list[np.ndarray]) -> int:
    return int(sum(array.sum() for array in arrays))


echo = Chain(Any, Any).append(same).append(same).compile(name="echo")
doubled = Chain(np.ndarray, np.ndarray).append(lambda a: a * 2).append(same).compile(name="doubled")
shards = Chain(list[int], int).append(Each(ones)).append(Each(same)).append(total).compile(name="shards")
pages = Chain(list[int], list).append(Each(text)).append(Each(same)).compile(name="pages")
both = Chain(int, Any).append_parallel({"array": ones, "text": text}).append(same).compile(name="both")


class Upload(BaseModel):
    name: str
    content: bytes

    @field_validator("content")
    @classmethod
    def _is_pdf(cls, content):
        probe.record("validated")
        if not content.startswith(b"%PDF"):
            raise ValueError("not a PDF")
        return content


def describe(upload: Upload) -> Upload:
    return upload


uploaded = Chain(Upload, Upload).append(describe).compile(name="uploaded")


class Model(BaseModel):
    model_config = ConfigDict(arbitrary_types_allowed=True)
    weights: np.ndarray | None = None
    passes: Annotated[int, Merge(lambda _, values: max(values))] = 0
    notes: list[bytes] = []


def train(state: Model) -> None:
    state.passes += 1


def looping(name, condition):
    graph = StateGraph(Model)
    graph.add_node("train", train)
    graph.add_edge(START, "train")
    graph.add_branch("train", condition, ["train", END])
    return graph.compile(name=name)


trained = looping(
    "trained", lambda state: END if state.passes % 3 == 0 and state.weights is not None else "train"
)
judged = looping("judged", lambda state: END if state.weights.sum() > 0 else "train")


def in_thirds(_, values):
    return [whole[start::3] for [whole] in values for start in range(3)]


@dataclass
class Pieces:
    pieces: Annotated[list[bytes], Merge(in_thirds)] = field(default_factory=list)


def cutting():
    """Its merge makes the coordinator read two blobs of 600 kB, and write six of 200 kB."""
    graph = StateGraph(Pieces)
    for letters in ("abc", "def"):
        graph.add_node(letters, partial(spell, letters))
    graph.add_parallel(START, ["abc", "def"])
    return graph.compile(name="cut")


def spell(letters: str, state: Pieces) -> None:
    state.pieces = [letters.encode() * 200_000]


cut = cutting()


def forgiving(state):
    try:
        return END if len(state.weights) else "train"
    except BaseException:
        return "train"


forgave = looping("forgave", forgiving)


def produce(count: int):
    for number in range(count):
        yield {"text": "x" * 5000 * (number + 1)}


def measure(chunks: Stream[str]):
    for chunk in chunks:
        yield chunk.upper()


streamed = Chain(int, str).append(produce).append(measure, input_key="text").compile(name="streamed")


def costly(array: np.ndarray) -> np.ndarray:
    probe.record("costly")
    return array + 1


cached = Chain(np.ndarray, np.ndarray).append(costly, cache=Cache()).compile(name="cached")


def gated(count: int, ctx: Context) -> np.ndarray:
    kept = ctx.once("first", lambda: ones(count))
    ctx.interrupt("go on?")
    probe.record("arrived")
    probe.wait("go")
    return kept + 1


waits = Chain(int, np.ndarray).append(gated).append(same).compile(name="waits")


def fill(size: int) -> np.ndarray:
    probe.record("fill")
    return np.ones(size, np.uint8)


filled = Chain(int, np.ndarray).append(fill).compile(name="filled")


def slowly(count: int):
    yield bytes([count]) * 9999
    probe.record("arrived")
    probe.wait("go")
    yield b"!"


slow = Chain(int, bytes).append(slowly).compile(name="slow")


@dataclass
class Chat:
    messages: list[str] = field(default_factory=list)
    attachment: bytes = b""


def count_messages(state: Chat) -> None:
    if state.messages[-1] == "wait":
        probe.record("waiting")
        probe.wait("go")
    state.messages.append(str(len(state.messages)))


def chatting():
    graph = StateGraph(Chat)
    graph.add_node("count", count_messages)
    graph.add_edge(START, "count")
    graph.add_edge("count", END)
    return graph.compile(name="chat")


chat = chatting()


def double_item(item: bytes) -> bytes:
    if probe.record(f"item {item[0]}") == item[0] == 1:
        raise ValueError("not yet")
    return item * 2


doubled_items = (
    Chain(list[bytes], list).append(Each(double_item, on_error="collect")).compile("doubled_items")
)
