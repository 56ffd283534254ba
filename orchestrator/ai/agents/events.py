"""`AgentEvent`, and the translation of a run's events into agent events."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from orchestrator import Event, Interrupt

from ..blocks import Reasoning, Text, ToolResult
from ..chunks import concat_messages
from ..messages import Message, Usage
from . import progress_events
from .history import AUTHOR

_PAUSE_OR_END = ("run_paused", "run_succeeded", "run_failed", "run_cancelled")
_BOOKKEEPING = ("review", "record", "finish")
"""The nodes of an agent that only pass a message on. Their chunks would repeat the model's."""


@dataclass(frozen=True, slots=True)
class AgentEvent:
    """Something that an agent did.

    `data` depends on `kind`. It is a `Message` for `chunk` and `message`, a `ToolResult` for `tool_result`,
    an `Interrupt` for `interrupt`, the reason for `retry`, what a tool emitted for `progress`, and the
    error's name and message for `failed`. The kinds `started`, `retracted`, `paused`, `succeeded` and
    `cancelled` have no data.
    """

    kind: str
    """What happened: one of the kinds named above."""
    path: tuple[str, ...]
    """The agents' names, from the outermost to the one that acted."""
    data: Any
    """The details, whose type depends on `kind`."""
    usage: Usage
    """The tokens of all agents' model calls and summaries so far. `AgentRun.usage` has those of tools too."""
    cursor: int
    """The event's position. Pass it to `Runner.attach` as `after` to get the events that follow."""
    node: str | None = None
    """The path of the node that the event came from, or None for an event of the whole run."""
    stream: str | None = None
    """An id that the chunks of one attempt share with the `retracted` event that withdraws them."""
    task: str | None = None
    """The id of the task that the event came from, which tells parallel calls of one agent apart."""

    @property
    def agent(self) -> str:
        """The name of the agent that acted."""
        return self.path[-1] if self.path else ""

    @property
    def text(self) -> str:
        """The text of a chunk, a message or a tool result."""
        return self.data.text if isinstance(self.data, Message | ToolResult) else ""


@dataclass
class _StreamedReply:
    """A model's reply whose chunks were streamed, and which is not in the conversation yet."""

    first: Event
    chunks: list[Message] = field(default_factory=list)
    finished: bool = False


class EventTranslator:
    """Turns a run's events into agent events. It must be given all of them, in order, from the first."""

    def __init__(self, run_id: str) -> None:
        self.usage = Usage()
        self._run_id, self._count = run_id, 0
        self._paths: dict[str, tuple[str, ...]] = {}
        """Each started agent's path of names, by the prefix that the paths of its nodes share."""
        self._uncommitted: dict[str | None, list[tuple[str, Any]]] = {}
        """By task, the agent events that are held back until the task's attempt succeeds."""
        self._replies: dict[str | None, _StreamedReply] = {}
        self._recorded: dict[str | None, int] = {}
        """By task, the number of the last recorded message or result. See `emit_recorded`."""

    def translate(self, event: Event) -> list[AgentEvent]:
        """The agent events that `event` gives rise to, which may be none."""
        translated = []
        for kind, data, source in self._read(event):
            self._count += 1
            path = self._path(source.node)
            translated.append(
                AgentEvent(kind, path, data, self.usage, self._count, source.node, source.stream, source.task)
            )
        return translated

    def partial(self) -> list[Message]:
        """The text and reasoning of each reply that was streamed and never reached the conversation."""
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
                if number := self._recorded.get(event.task):  # A retraction must spare the earlier replies.
                    event = replace(event, stream=f"{event.stream}.{number}")
                self._replies.setdefault(event.task, _StreamedReply(event)).chunks.append(chunk)
                yield "chunk", chunk, event
        elif kind == "progress" and isinstance(data, dict) and progress_events.KEY in data:
            read = self._read_recorded if "number" in data else self._read_progress
            yield from read(data[progress_events.KEY], data["data"], event)
        elif kind == "progress":
            yield "progress", data, event
        elif kind == "attempt_retracted" and "/#" in (event.task or ""):  # That of an inner graph's progress.
            yield "retracted", None, event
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
        elif kind != "held_result":
            model = Message if kind == "message" else ToolResult
            self._uncommitted.setdefault(event.task, []).append((kind, model.model_validate(data)))

    def _read_recorded(self, kind: str, data: Any, event: Event) -> Iterator[tuple[str, Any, Event]]:
        if event.data["number"] > self._recorded.get(event.task, 0):
            self._recorded[event.task] = event.data["number"]
            self._replies.pop(event.task, None)
            yield kind, (Message if kind == "message" else ToolResult).model_validate(data), event

    def _commit(self, event: Event) -> Iterator[tuple[str, Any, Event]]:
        """Release the agent events of a task that has finished.

        An agent's streamed reply stays partial after its `model` task ends, until `review` reports the
        message.
        """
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
        """The path of the innermost agent whose nodes enclose the node prefix `prefix`."""
        outer = [known for known in self._paths if prefix.startswith(known) and known != prefix]
        return self._paths[max(outer, key=len)] if outer else ()


def restore_message(value: Any) -> Any:
    """Rebuild a `Message` that a client without the graph's code got as a dict. Other values pass."""
    is_message = isinstance(value, dict) and value.keys() == Message.model_fields.keys()
    return Message.model_validate(value) if is_message else value


def _split(node: str | None) -> tuple[str, str]:
    """A node's path as its prefix, which ends in a slash unless it is empty, and its key."""
    head, slash, key = (node or "").rpartition("/")
    return head + slash, key
