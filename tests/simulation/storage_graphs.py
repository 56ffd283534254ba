"""Graphs that use blobs, the cache, memory and a thread. None has a condition or a merge."""

from dataclasses import dataclass, field
from typing import Any

from simulation.graphs import POLICIES, WORK_SECONDS, Broken

from orchestrator import END, START, Cache, Chain, Each, Limit, StateGraph

THRESHOLD = 1024
GRACE = 8
"""Longer than a late write takes, since a client must finish each call within the grace period."""

KEPT_MESSAGES = 4


def data(number):
    return f"{number} ".encode() * THRESHOLD


def texts(number):
    """Together they are above the threshold, and so is every third by itself."""
    return [f"{each} " * (100 if each % 3 else THRESHOLD) for each in range(number, number + 3)]


@dataclass
class Kept:
    data: bytes = b""
    key: str = ""
    attempt: int = 0


@dataclass
class Chat:
    messages: list[Any] = field(default_factory=list)


def replied(messages):
    return [*messages, texts(len(messages[-1]))[0]][-KEPT_MESSAGES:]


class Graphs:
    def __init__(self, scheduler):
        self._scheduler, self._rng, self._troubles_left = scheduler, scheduler.rng, 4
        self.encodings = []
        """For each call of `encode`: its tenant and its text once it has run to its end, or else None."""
        cache = Cache(ttl=self._rng.choice([2, 100]))
        limits = self._rng.choice([[], [Limit("two", concurrency=2)]])
        batch = (
            Chain(bytes, list, state=Kept)
            .append(self.split, key="split", timeout=2, **POLICIES)
            .append(Each(self.encode), key="encode", cache=cache, limits=limits, **POLICIES)
            .append(self.gather, key="gather", before=lambda parts, state: [parts, state.data])
        )
        chat = StateGraph(Chat).add_node("reply", self.reply).add_edge(START, "reply").add_edge("reply", END)
        self.compiled = {"batch": batch.compile("batch"), "chat": chat.compile("chat")}

    def split(self, given: bytes, ctx) -> Any:
        ctx.state = Kept(given, ctx.run_id, ctx._spec.attempt)
        self._work()
        if self._is_troubled():
            self._scheduler.sleep(self._rng.uniform(2, 5))  # It times out, and goes on all the same.
        ctx.memory.put(ctx.run_id, [ctx._spec.attempt, given])
        self._work()
        return texts(int(given.split()[0]))

    def encode(self, text, ctx):
        call = len(self.encodings)
        self.encodings.append(None)
        yield text.encode() + b"|"
        self._work()
        if self._is_troubled():
            raise self._rng.choice([ConnectionError, Broken])
        if self._is_troubled(0.05):
            self._scheduler.sleep(2 * GRACE)  # Only the attempt itself may hold its first chunk.
        if not ctx.cancelled:
            self.encodings[call] = ctx._spec.tenant, text
            yield str(call).encode()

    def gather(self, given, ctx):
        self._work()
        return [*given, ctx.state.attempt, ctx.memory.get(ctx.state.key)]

    def reply(self, state: Chat) -> None:
        self._work()
        state.messages = replied(state.messages)

    def _work(self):
        self._scheduler.sleep(self._rng.choice(WORK_SECONDS))

    def _is_troubled(self, odds=0.25):
        troubled = self._troubles_left > 0 and self._rng.random() < odds
        self._troubles_left -= troubled
        return troubled
