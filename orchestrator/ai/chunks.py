"""Joining the chunks of a streamed reply into one message."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from orchestrator import ConcatError, register_concat

from .blocks import Block, Media, Reasoning, Text, ToolCall, ToolResult, json_object
from .messages import Message, Usage

_APPENDED: dict[type, tuple[str, ...]] = {
    Text: ("text",),
    Reasoning: ("text", "summary", "signature"),
    Media: ("data",),
}


def concat_messages(chunks: Iterable[Message]) -> Message:
    """Join the `chunks` of a streamed reply into one message. The chunks are left unchanged.

    Every tool call in the result has a unique id, `{}` if it has no arguments, and `invalid` set if its
    arguments were cut off. Raises `ConcatError` if the chunks have different roles, or one is not a
    `Message`.
    """
    parts = list(chunks)
    for part in parts:
        if not isinstance(part, Message):
            raise ConcatError(
                f"A {type(part).__name__} is among the chunks of a message. Yield only Messages."
            )
    roles = list(dict.fromkeys(part.role for part in parts)) or ["assistant"]
    if len(roles) > 1:
        raise ConcatError(f"Chunks with the roles {' and '.join(roles)} cannot be joined into one message.")
    finish = next((part.finish_reason for part in reversed(parts) if part.finish_reason), None)
    blocks = join_blocks(block for part in parts for block in part.blocks)
    _finalize_calls(blocks, cut_off=finish in ("length", "content_filter"))
    if finish:
        for block in blocks:
            block.index = None
    usages = [part.usage for part in parts if part.usage]
    # Providers report running totals, so a sum would count tokens twice.
    counts = {name: max(getattr(each, name) for each in usages) for name in Usage.model_fields if usages}
    return Message(
        role=roles[0],
        blocks=blocks,
        usage=Usage(**counts) if usages else None,
        finish_reason=finish,
        extra={key: value for part in parts for key, value in part.extra.items()},
    )


def join_blocks(fragments: Iterable[Block]) -> list[Block]:
    """Join fragments into new blocks.

    The blocks are in the order in which they began, except that blocks of one kind are sorted by their
    indexes.
    """
    groups: list[list[Any] | _Call] = []
    keyed: dict[tuple[Any, ...], list[Any]] = {}
    calls: list[_Call] = []
    for fragment in fragments:
        if isinstance(fragment, ToolCall):
            call = _call_for(fragment, calls)
            call.add(fragment)
            if call not in calls and (call.id or call.name or call.argument_parts):
                calls.append(call)
                groups.append(call)
        elif (key := _key(fragment)) in keyed:
            keyed[key].append(fragment)
        elif not key and groups and _continues(groups[-1], fragment):
            groups[-1].append(fragment)  # type: ignore[union-attr]
        else:
            groups.append(group := [fragment])
            if key:
                keyed[key] = group
    blocks = [group.build() if isinstance(group, _Call) else _joined(group) for group in groups]
    for kind in {type(block) for block in blocks}:
        places = [n for n, block in enumerate(blocks) if type(block) is kind and block.index is not None]
        for place, block in zip(places, sorted((blocks[n] for n in places), key=_index), strict=True):
            blocks[place] = block
    return blocks


def _index(block: Block) -> int:
    return block.index or 0


def _key(fragment: Block) -> tuple[Any, ...]:
    if isinstance(fragment, ToolResult):
        return (fragment.type, fragment.call_id)
    return () if fragment.index is None else (fragment.type, fragment.index)


def _continues(group: list[Any] | _Call, fragment: Block) -> bool:
    """Whether a fragment without an index goes on with the block before it."""
    if isinstance(group, _Call) or not isinstance(fragment, Text | Reasoning):
        return False
    first = group[0]
    same_item = not (first.extra and fragment.extra) or first.extra == fragment.extra
    same_sort = getattr(first, "refusal", None) == getattr(fragment, "refusal", None)
    return type(first) is type(fragment) and first.index is None and same_item and same_sort


def _joined(group: list[Any]) -> Block:
    """One block from its fragments. Text and lists are appended, dicts merged, and else the last wins."""
    cls = type(group[0])
    fields: dict[str, Any] = {}
    for name in cls.model_fields:
        values = [getattr(fragment, name) for fragment in group]
        if name in _APPENDED.get(cls, ()):
            fields[name] = "".join(values)
        elif name == "content":
            fields[name] = join_blocks(part for parts in values for part in parts)
        elif isinstance(values[0], list):
            fields[name] = [item for items in values for item in items]
        elif isinstance(values[0], dict):
            fields[name] = {key: item for items in values for key, item in items.items()}
        elif name != "kind":
            fields[name] = next((value for value in reversed(values) if value), values[0])
    block: Block = group[0].model_copy(update=fields)
    return block


@dataclass(eq=False)
class _Call:
    """A tool call that is still arriving."""

    index: int | None
    id: str = ""
    name: str = ""
    argument_parts: list[str] = field(default_factory=list)
    extra: dict[str, Any] = field(default_factory=dict)
    invalid: bool = False
    awaits_arguments: bool = False
    """Whether the last fragment named the tool and brought no arguments."""

    @property
    def arguments(self) -> str:
        return "".join(self.argument_parts)

    @property
    def complete(self) -> bool:
        return json_object(self.arguments) is not None

    def add(self, fragment: ToolCall) -> None:
        self.id, self.name = self.id or fragment.id, self.name or fragment.name
        self.index = fragment.index if self.index is None else self.index
        self.extra |= fragment.extra
        self.awaits_arguments = bool(fragment.name and not fragment.arguments)
        text = fragment.arguments
        # Some servers open or close a call with `{}`, and some close it with all its arguments once more.
        if text.startswith("{") and self.argument_parts == ["{}"]:
            self.argument_parts.clear()
        elif text.startswith("{") and text in ("{}", self.arguments) and self.complete:
            return
        if text:
            self.argument_parts.append(text)
        if text or fragment.invalid:
            self.invalid = fragment.invalid

    def build(self) -> ToolCall:
        fields = {name: getattr(self, name) for name in ("index", "id", "name", "arguments", "invalid")}
        return ToolCall(**fields, extra=self.extra)


def _call_for(fragment: ToolCall, calls: list[_Call]) -> _Call:
    """The call among `calls` that `fragment` continues, or else a new call."""
    new = _Call(fragment.index)
    placed = [call for call in calls if fragment.index is None or call.index in (None, fragment.index)]
    if fragment.id:
        same = [call for call in placed if call.id == fragment.id]
        same = same or [call for call in calls if call.id == fragment.id and not fragment.name]
        if placed and not same:
            # A new id begins a call, unless it is merely late, or the server makes one up for each fragment.
            last = placed[-1]
            late = not last.id and not (fragment.name and last.name)
            adds = not last.complete if fragment.arguments else late
            return last if adds and (late or not fragment.name) else new
        placed = same
    if not placed:
        return new
    call = placed[-1]
    if fragment.name and call.name and fragment.name != call.name:
        return new
    if (
        (fragment.name or call.awaits_arguments)
        and fragment.arguments.lstrip().startswith("{")
        and call.complete
    ):
        # The tool was named again and a second object opens: another call, with no id or index to say so.
        opener = call.arguments == "{}" and (fragment.id or not fragment.name)
        if not opener and not (fragment.id and fragment.arguments == call.arguments):
            return _Call(call.index, name=call.name)
    return call


def _finalize_calls(blocks: list[Block], cut_off: bool) -> None:
    """Give each tool call its final arguments, `invalid` flag and unique id, in place."""
    taken: set[str] = set()
    for place, call in enumerate(blocks):
        if not isinstance(call, ToolCall):
            continue
        if not call.arguments.strip():
            # If the reply was cut off at this call, its arguments are missing rather than empty.
            call.invalid = call.invalid or (cut_off and call is blocks[-1])
            call.arguments = "" if call.invalid else "{}"
        call.invalid = call.invalid or json_object(call.arguments) is None
        if not call.id or call.id in taken:
            # Every process that joins these chunks must arrive at the same id.
            seed = repr((place, call.id, call.name, call.arguments)).encode()
            call.id = f"call_{hashlib.sha256(seed).hexdigest()[:24]}"
        taken.add(call.id)


def _concat_lists(chunks: list[list[Message | None]]) -> list[Message | None]:
    """Join chunks that are lists of messages, position by position."""
    if len(set(map(len, chunks))) > 1:
        raise ConcatError("Lists of messages are joined place by place, so all chunks need the same length.")
    columns = [[part for part in column if part is not None] for column in zip(*chunks, strict=True)]
    return [concat_messages(column) if column else None for column in columns]


register_concat(Message, concat_messages)
register_concat(list[Message], _concat_lists)
