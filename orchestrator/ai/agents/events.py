"""A run's events, retold in terms of agents."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from orchestrator import Event, Interrupt

from ..blocks import Reasoning, Text, ToolResult
from ..chunks import concat_messages
from ..messages import Message, Usage
from . import progress_events
from .history import AUTHOR

_PAUSE_OR_END = ("run_paused", "run_succeeded", "run_failed", "run_cancelled")
_BOOKKEEPING = ("review", "record", "finish")
"""Nodes of an agent that pass on a message which was already told."""


@dataclass(frozen=True, slots=True)
class AgentEvent:
    """Something that an agent did.

    By `kind`, `data` is: for `chunk` and `message` a `Message`, for `tool_result` a `ToolResult`, for
    `interrupt` an `Interrupt`, for `retry` the reason, for `progress` what a tool emitted, and for `failed`
    the error's name and message. `started`, `retracted`, `paused`, `succeeded` and `cancelled` have none.
    """

    kind: str
    path: tuple[str, ...]
    """The agents' names, from the outermost to the one that acted."""
    data: Any
    usage: Usage
    """The tokens that the whole run has spent so far, in all agents and all attempts."""
    cursor: int
    """Pass it as `after` to go on from here."""
    node: str | None = None
    stream: str | None = None
    """Shared by the chunks of one attempt, and by the `retracted` that makes them void."""

    @property
    def agent(self) -> str:
        return self.path[-1] if self.path else ""

    @property
    def text(self) -> str:
        """The text of a chunk, a message or a tool result."""
        return self.data.text if isinstance(self.data, Message | ToolResult) else ""


@dataclass
class _StreamedReply:
    """A reply that has been shown, and is not in a history yet."""

    first: Event
    chunks: list[Message] = field(default_factory=list)
    finished: bool = False


class EventTranslator:
    """Takes all of a run's events in order, from the first."""

    def __init__(self, run_id: str) -> None:
        self.usage = Usage()
        self._run_id, self._count = run_id, 0
        self._paths: dict[str, tuple[str, ...]] = {}
        """By the prefix of an agent's nodes."""
        self._uncommitted: dict[str | None, list[tuple[str, Any]]] = {}
        """By task, what counts only once the attempt that said it has finished."""
        self._replies: dict[str | None, _StreamedReply] = {}

    def translate(self, event: Event) -> list[AgentEvent]:
        translated = []
        for kind, data, source in self._read(event):
            self._count += 1
            path = self._path(source.node)
            translated.append(
                AgentEvent(kind, path, data, self.usage, self._count, source.node, source.stream)
            )
        return translated

    def partial(self) -> list[Message]:
        """What can be read of each reply that was shown and never recorded. It has no tool calls."""
        found = []
        for reply in self._replies.values():
            blocks = [b for b in concat_messages(reply.chunks).blocks if isinstance(b, Text | Reasoning)]
            extra = {AUTHOR: "".join(self._path(reply.first.node)[-1:]), "partial": True}
            found.append(Message(role="assistant", blocks=[*blocks], finish_reason="partial", extra=extra))
        return [message for message in found if message.blocks]

    def _read(self, event: Event) -> Iterator[tuple[str, Any, Event]]:
        kind, data = event.kind, event.data
        if kind == "chunk":
            if chunk := self._as_chunk(event):
                self._replies.setdefault(event.task, _StreamedReply(event)).chunks.append(chunk)
                yield "chunk", chunk, event
        elif kind == "progress" and isinstance(data, dict) and progress_events.KEY in data:
            yield from self._read_progress(data[progress_events.KEY], data["data"], event)
        elif kind == "progress":
            yield "progress", data, event
        elif kind in ("node_started", "attempt_retracted"):
            self._uncommitted.pop(event.task, None)
            yield from self._retract(event)
        elif kind == "node_finished":
            yield from self._commit(event)
        elif kind == "interrupt_opened":
            yield "interrupt", Interrupt(data["id"], self._run_id, event.node or "", data["info"]), event
        elif kind in _PAUSE_OR_END:
            yield kind.removeprefix("run_"), data, event

    def _read_progress(self, kind: str, data: Any, event: Event) -> Iterator[tuple[str, Any, Event]]:
        if kind == "usage":
            self.usage += Usage.model_validate(data)
        elif kind in ("rejected", "retry"):
            yield from self._retract(event)
            if kind == "retry":
                yield kind, data, event
        elif kind == "started":
            prefix, _ = _split(event.node)
            self._paths[prefix] = (*self._enclosing(prefix), *data)
            self._uncommitted.setdefault(event.task, []).append((kind, None))
        else:
            model = Message if kind == "message" else ToolResult
            self._uncommitted.setdefault(event.task, []).append((kind, model.model_validate(data)))

    def _commit(self, event: Event) -> Iterator[tuple[str, Any, Event]]:
        prefix, key = _split(event.node)
        if reply := self._replies.get(event.task):
            reply.finished = True
            if key != "model" or prefix not in self._paths:
                del self._replies[event.task]
        for kind, data in self._uncommitted.pop(event.task, ()):
            if kind == "message":
                done = (
                    t for t, d in self._replies.items() if d.finished and d.first.node == f"{prefix}model"
                )
                self._replies.pop(next(done, None), None)
            yield kind, data, event

    def _retract(self, event: Event) -> Iterator[tuple[str, Any, Event]]:
        if reply := self._replies.pop(event.task, None):
            yield "retracted", None, reply.first

    def _as_chunk(self, event: Event) -> Message | None:
        prefix, key = _split(event.node)
        if key in _BOOKKEEPING and prefix in self._paths:
            return None
        data = restore_message(event.data)
        return data if isinstance(data, Message) and data.role == "assistant" else None

    def _path(self, node: str | None) -> tuple[str, ...]:
        if node is None:
            return next(iter(self._paths.values()), ())[:1]
        return self._enclosing(f"{node}/")

    def _enclosing(self, prefix: str) -> tuple[str, ...]:
        """The path of the innermost agent that has this prefix inside it."""
        outer = [known for known in self._paths if prefix.startswith(known) and known != prefix]
        return self._paths[max(outer, key=len)] if outer else ()


def restore_message(value: Any) -> Any:
    """A client without the graph gets a message as a plain dict. Any other value stays as it is."""
    is_message = isinstance(value, dict) and value.keys() == Message.model_fields.keys()
    return Message.model_validate(value) if is_message else value


def _split(node: str | None) -> tuple[str, str]:
    head, slash, key = (node or "").rpartition("/")
    return head + slash, key
