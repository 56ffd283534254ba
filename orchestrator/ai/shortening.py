"""Stand-ins for what a model cannot be sent: a text with its middle cut out, and a note in place of media."""

from __future__ import annotations

import base64
import binascii
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from .blocks import Block, Media, Text, ToolResult
from .messages import Message

Holder = TypeVar("Holder", Message, ToolResult)

SHORTEST = 500
"""The fewest characters to which a text is cut in order to fit a context."""
MAX_RESULT_CHARS = 100_000
"""How much of a tool's result a model is sent by default: about 25,000 tokens."""

_TEXT_TYPES = ("json", "xml", "yaml", "toml", "javascript", "sql")


def shortened(text: Text, limit: int) -> Text:
    """`text`, or its beginning and its end around a note, in at most `limit` characters."""
    if len(text.text) <= limit:
        return text
    length = text.extra.get("cut_from", len(text.text))
    note = f"\n[This was cut to fit: it has {length:,} characters, and its middle is left out.]\n"
    room = max(limit - len(note), 0)
    head, tail = text.text[: room - room // 4], text.text[len(text.text) - room // 4 :]
    return Text(text=head + note + tail, extra={"cut_from": length})


def with_short_results(message: Message, limit: int) -> Message:
    """The message, with each tool result's text cut to `limit` characters. Text files count as text."""

    def shorten(block: Block) -> Block:
        if not isinstance(block, ToolResult):
            return block
        content = [part if isinstance(part, Text) else as_text(part) or part for part in block.content]
        texts = [part for part in content if isinstance(part, Text)]
        if sum(len(part.text) for part in texts) > limit:
            whole = texts[0] if len(texts) == 1 else Text(text="".join(part.text for part in texts))
            content = [shortened(whole, limit), *(part for part in content if isinstance(part, Media))]
        return _with(block, "content", content)

    # This runs on every message of every request, and nearly all are left as they are.
    for block in message.blocks:
        if type(block) is ToolResult:
            parts = block.content
            if len(parts) != 1 or type(parts[0]) is not Text or len(parts[0].text) > limit:
                return with_blocks(message, shorten)
    return message


def with_notes(message: Message, refused: Callable[[Media], bool]) -> Message:
    """The message, with a note in place of each `refused` piece of media."""

    def replace(block: Block) -> Block:
        if isinstance(block, ToolResult):
            return _with(block, "content", [replace(part) for part in block.content])
        return as_note(block) if isinstance(block, Media) and refused(block) else block

    return with_blocks(message, replace)


def with_blocks(message: Message, change: Callable[[Block], Block]) -> Message:
    """A copy of the message with each block changed, or the message itself if no block is."""
    return _with(message, "blocks", [change(block) for block in message.blocks])


def as_note(media: Media) -> Text:
    """What a model that cannot take `media` gets instead."""
    about = ", ".join(filter(None, [media.name or media.url[:200], media.mime_type]))
    what = f"{media.kind} ({about})" if about else media.kind
    return as_text(media) or Text(text=f"[The {what} is left out, since this model cannot take it.]")


def as_text(media: Media) -> Text | None:
    """The content of a text file, or None for other media."""
    mime_type = media.mime_type.partition(";")[0].strip()
    if (
        media.kind == "file"
        and media.data
        and (mime_type.startswith("text/") or mime_type.endswith(_TEXT_TYPES))
    ):
        try:
            return Text(text=base64.b64decode(media.data).decode(errors="replace"))
        except binascii.Error:
            return None
    return None


def media_in(message: Message) -> Iterator[Media]:
    parts = [*message.blocks, *(part for result in message.tool_results for part in result.content)]
    return (part for part in parts if isinstance(part, Media))


def _with(holder: Holder, field: str, parts: Sequence[Block]) -> Holder:
    old = getattr(holder, field)
    same = len(old) == len(parts) and all(a is b for a, b in zip(old, parts, strict=True))
    return holder if same else holder.model_copy(update={field: parts})
