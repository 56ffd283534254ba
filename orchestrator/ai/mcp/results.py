"""Turns what an MCP tool returned into a `ToolResult`."""

from __future__ import annotations

import base64
import json
from typing import TYPE_CHECKING, Any

from ..blocks import Media, Text, ToolResult

if TYPE_CHECKING:
    from mcp.types import CallToolResult

_TEXT_FORMATS = ("json", "xml", "yaml", "toml", "javascript", "sql")


def to_result(answer: CallToolResult) -> ToolResult:
    parts = [_part(each) for each in answer.content if each.type != "text" or each.text]
    if answer.structured_content is not None and not _repeats_content(answer):
        parts.append(Text(text=json.dumps(answer.structured_content, ensure_ascii=False)))
    for part in parts[:-1]:
        if isinstance(part, Text):
            part.text += "\n"
    return ToolResult(content=parts)


def _repeats_content(answer: CallToolResult) -> bool:
    """Whether the structured content says nothing that the content does not. Servers often send both."""
    texts = [each.text for each in answer.content if each.type == "text"]
    parsed = [_parsed(text) for text in texts]
    blocks = [each.model_dump(mode="json", by_alias=True, exclude_none=True) for each in answer.content]
    value = answer.structured_content
    if value in parsed:
        return True
    # SDKs wrap a value that is no object under one of these keys.
    wrapped = isinstance(value, dict) and list(value) in (["result"], ["content"])
    return bool(wrapped and blocks) and next(iter(value.values())) in [*texts, *parsed, texts, parsed, blocks]


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _part(content: Any) -> Text | Media:
    if content.type == "text":
        return Text(text=content.text)
    if content.type in ("image", "audio"):
        return Media(kind=content.type, data=content.data, mime_type=content.mime_type)
    if content.type != "resource":
        return Text(text=content.model_dump_json(by_alias=True, exclude_none=True))
    held = content.resource
    if hasattr(held, "text"):
        return Text(text=held.text)
    mime_type = held.mime_type or "application/octet-stream"
    if mime_type.startswith("text/") or mime_type.partition(";")[0].endswith(_TEXT_FORMATS):
        return Text(text=base64.b64decode(held.blob).decode("utf-8-sig", errors="replace"))
    media = Media.from_bytes(b"", mime_type, str(held.uri).rpartition("/")[2])
    return media.model_copy(update={"data": held.blob})
