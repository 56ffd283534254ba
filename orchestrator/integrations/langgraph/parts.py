"""Turns what LangGraph streams into a run's events.

A stream part is a `progress` event whose data has its `mode`, its `ns` and either its `data` or, where that
may hold the whole state, the name of a piece as `ref`. A message has both: see `_message`.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from langchain_core.messages import BaseMessage
from pydantic import BaseModel

from orchestrator import InnerEvent, to_jsonable

from . import serde
from .pieces import Memo, Pieces, Ref
from .request import RunRequest
from .writer import Writer

Namespace = tuple[str, ...]

_LIVE = ("messages-tuple", "custom", "tools")
_LARGEST_OUTPUT = 4096


class Parts:
    """Logs the parts that a request has asked for."""

    def __init__(self, request: RunRequest, writer: Writer, pieces: Pieces, memo: Memo) -> None:
        self._modes, self._subgraphs = set[str](request.stream_mode), request.stream_subgraphs
        self._writer, self._pieces, self._memo = writer, pieces, memo
        self.sent: set[str | None] = set()
        """The ids of the messages that the reader has, whole or as tokens."""

    def wants(self, mode: str, ns: Namespace = ()) -> bool:
        return mode in self._modes and (self._subgraphs or not ns)

    def log(
        self, mode: str, ns: Namespace, data: Any, stream: str | None, node: str = "", task: str = ""
    ) -> None:
        part: dict[str, Any] = {"mode": mode, "ns": list(ns)}
        if mode == "messages-tuple":
            part |= self._message(*data)
        elif mode in _LIVE:
            part["data"] = to_jsonable(data)
        else:
            part["ref"] = self._pieces.name(self.ref(data))
        self._writer.log(InnerEvent("progress", node, task, data=part, stream=stream), urgent=mode in _LIVE)

    def ref(self, value: Any) -> Ref:
        """For a value that is only ever shown."""
        if isinstance(value, dict) and isinstance(value.get("input"), BaseModel):
            value = {**value, "input": dict(value["input"])}
        return self._pieces.put(value, self._memo, _dumps_shown)

    def _message(self, message: BaseMessage, metadata: dict[str, Any]) -> dict[str, Any]:
        """The metadata and the empty fields are the same for each token of a reply, and are stored once."""
        self.sent.add(message.id)
        fields = to_jsonable(message)
        empty = {key: value for key, value in fields.items() if not value and key != "content"}
        shared = self._pieces.name(_dumps_shown([empty, metadata]))
        return {"data": {key: fields[key] for key in fields if key not in empty}, "ref": shared}


def small_output(result: Any) -> Any:
    """A node's result as JSON data, or None if it is too large to keep a copy of."""
    return to_jsonable(result) if len(_dumps_shown(result)) <= _LARGEST_OUTPUT else None


def messages_in(values: Any) -> Iterator[BaseMessage]:
    """The messages in a state, or in a node's input or result."""
    fields = dict(values) if isinstance(values, BaseModel) and not isinstance(values, BaseMessage) else values
    for value in fields.values() if isinstance(fields, dict) else [fields]:
        items = value if isinstance(value, list) else [value]
        yield from (item for item in items if isinstance(item, BaseMessage))


def _dumps_shown(value: Any) -> bytes:
    """An untracked channel may hold anything, such as a connection, and that must not fail the run."""
    try:
        return serde.dumps(value)
    except TypeError:
        return serde.dumps(to_jsonable(value))
