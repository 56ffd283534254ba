"""Reading the output of the Responses protocol into blocks, from its events or from whole items."""

from __future__ import annotations

from collections.abc import Iterator

from ..blocks import (
    Block,
    Reasoning,
    ServerToolCall,
    ServerToolResult,
    Text,
    ToolCall,
    UnknownBlock,
)
from .base import without, without_none
from .endpoint import Json
from .response_items import Item, Items

SERVER_CALLS = {
    "web_search_call": ("results",),
    "file_search_call": ("results",),
    "code_interpreter_call": ("outputs",),
    "image_generation_call": ("result",),
    "mcp_call": ("output", "error"),
    "image_process": (),
    "knowledge_search_call": (),
    "doubao_app_call": ("blocks",),
}
"""The items that a provider runs itself, and those of their fields that are the result."""

SUMMARY_BREAK = "\n\n"

_PART_EVENTS = {
    "content_part.added": ("message", "content_index"),
    "reasoning_summary_part.added": ("reasoning", "summary_index"),
}


class OutputReader:
    """Turns one response's events into fragments of blocks.

    The fragments join into the same blocks whether an item arrives as deltas, whole, or partly both ways.
    """

    def __init__(self) -> None:
        self._items = Items()
        self._indexes: dict[tuple[Item, int], int] = {}
        self._sent: dict[tuple[int, str], list[str]] = {}
        self._parts: dict[tuple[int, str], int] = {}

    def event(self, event: Json) -> Iterator[Block]:
        """The fragments that one streamed event adds. An event of an unknown kind adds none."""
        kind, delta = event.get("type", "").removeprefix("response."), event.get("delta") or ""
        if kind == "output_item.added":
            yield from self._added(self._items.opened(event), event["item"])
        elif kind == "output_item.done":
            yield from self._item(self._items.closed(event), event["item"])
        elif kind in _PART_EVENTS and (event.get("part") or {}).get("type") != "reasoning_text":
            owner, counter = _PART_EVENTS[kind]
            parts = self._items.continued(owner, event).parts
            parts[counter] = parts.get(counter, -1) + 1
        elif kind in ("output_text.delta", "refusal.delta") and delta:
            place = self._items.continued("message", event)
            index = self._index(place, _part_number(place, event, "content_index"))
            yield Text(
                index=index, text=self._track_delta(index, "text", delta), refusal=kind == "refusal.delta"
            )
        elif kind in ("reasoning_summary_text.delta", "reasoning_text.delta") and delta:
            place = self._items.continued("reasoning", event)
            index, name = self._index(place), "summary" if "summary" in kind else "text"
            part = _part_number(place, event, "summary_index" if name == "summary" else "content_index")
            if self._parts.setdefault((index, name), part) != part:
                self._parts[index, name], delta = part, SUMMARY_BREAK + delta
            yield Reasoning.model_validate({"index": index, name: self._track_delta(index, name, delta)})
        elif kind == "function_call_arguments.delta" and delta:
            index = self._index(self._items.continued("function_call", event))
            yield ToolCall(index=index, arguments=self._track_delta(index, "arguments", delta))
        elif (name := kind.rpartition(".")[0]) in SERVER_CALLS and not delta:
            index = self._index(self._items.continued(name, event))
            yield _server_call(index, name, status=kind.rpartition(".")[2])

    def finish(self, response: Json) -> Iterator[Block]:
        """The fragments of the final response that no event has delivered."""
        output = response.get("output") or []
        for place, item in zip(self._items.listed(output), output, strict=True):
            yield from self._item(place, item)

    def _added(self, place: Item, item: Json) -> Iterator[Block]:
        if place.opening or place.done:
            return
        place.opening = item
        if place.kind == "function_call":
            yield ToolCall(
                index=self._index(place), id=item.get("call_id") or "", name=item.get("name") or ""
            )
        elif place.kind in SERVER_CALLS:
            yield _server_call(self._index(place), place.kind, item.get("id") or "", item.get("status") or "")

    def _item(self, place: Item, item: Json) -> Iterator[Block]:
        """The fragments that complete a finished item, including its annotations and encrypted reasoning."""
        if place.done:
            return
        place.done = True
        whole, item, kind, index = item, without_none(item), place.kind, self._index(place)
        if kind == "message":
            yield from self._message(place, item)
        elif kind == "reasoning":
            texts = {
                name: SUMMARY_BREAK.join(filter(None, (part.get("text") for part in item.get(key, []))))
                for name, key in (("text", "content"), ("summary", "summary"))
            }
            yield Reasoning(
                index=index,
                text=self._unsent_part(index, "text", texts["text"]),
                summary=self._unsent_part(index, "summary", texts["summary"]),
                signature=item.get("encrypted_content", ""),
                extra=without(item, "type", "summary", "content", "encrypted_content")
                | {"parts": [len(part.get("text") or "") for part in item.get("summary", [])]},
            )
        elif kind == "function_call":
            # The id and the name go out once, since a fragment with another id would begin another call.
            yield ToolCall(
                index=index,
                id="" if place.opening.get("call_id") else item.get("call_id", ""),
                name="" if place.opening.get("name") else item.get("name", ""),
                arguments=self._unsent_part(index, "arguments", item.get("arguments", "")),
                invalid=item.get("status") == "incomplete",
                extra=without(item, "type", "call_id", "name", "arguments"),
            )
        elif kind in SERVER_CALLS:
            call = _server_call(index, kind, item.get("id", ""), item.get("status", "completed"))
            call.arguments = without(item, "type", "id", "status", *SERVER_CALLS[kind])
            yield call
            output = {name: item[name] for name in SERVER_CALLS[kind] if name in item}
            if kind == "web_search_call" and (sources := item.get("action", {}).get("sources")):
                call.arguments["action"], output["sources"] = without(item["action"], "sources"), sources
            if output:
                yield ServerToolResult(index=index, call_id=call.id, name=call.name, output=output)
        else:
            yield UnknownBlock(index=index, data=whole)

    def _message(self, place: Item, item: Json) -> Iterator[Block]:
        extra = without(item, "type", "role", "content")
        for number, part in enumerate(item.get("content", [])):
            index, refusal = self._index(place, number), part.get("type") == "refusal"
            if not refusal and part.get("type") != "output_text":
                yield UnknownBlock(index=index, data=part, extra={"message": extra})
                continue
            text = self._unsent_part(index, "text", part.get("refusal" if refusal else "text") or "")
            annotations = part.get("annotations") or []
            yield Text(index=index, text=text, refusal=refusal, annotations=annotations, extra=extra)

    def _index(self, place: Item, part: int = 0) -> int:
        return self._indexes.setdefault((place, part), len(self._indexes))

    def _track_delta(self, index: int, name: str, delta: str) -> str:
        self._sent.setdefault((index, name), []).append(delta)
        return delta

    def _unsent_part(self, index: int, name: str, whole: str) -> str:
        sent = "".join(self._sent.get((index, name), ()))
        return whole[len(sent) :] if whole.startswith(sent) else ""


def _part_number(place: Item, event: Json, field: str) -> int:
    return int(event.get(field) or place.parts.get(field, 0))


def _server_call(index: int, kind: str, id: str = "", status: str = "") -> ServerToolCall:
    return ServerToolCall(
        index=index, id=id, name=kind.removesuffix("_call"), status=status, extra={"type": kind}
    )
