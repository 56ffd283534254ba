"""Keeps Pydantic AI's messages in an agent's state, as `Message`s that every reader of a thread knows.

One of its messages becomes one or more of ours. The first of those has the original in its `extra`, so the
agent gets back exactly what it wrote. A message with no such mark came from elsewhere, and is translated.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

from pydantic_ai import messages as theirs

from orchestrator.ai import Media, Message, Text, ToolResult, concat_messages
from orchestrator.ai.agents.history import AUTHOR
from orchestrator.ai.providers.pydantic_ai.replies import ReplyReader
from orchestrator.ai.providers.pydantic_ai.requests import conversation

ORIGINAL = "pydantic_ai"
"""The key in `Message.extra` of the original as JSON, or of None if an earlier message has it."""

_NOWHERE = {"provider": ""}
"""No reply has this origin, so none is sent back with another provider's details."""


def to_state(history: Sequence[theirs.ModelMessage], author: str) -> list[Message]:
    messages = []
    originals = theirs.ModelMessagesTypeAdapter.dump_python(list(history), mode="json")
    for message, original in zip(history, originals, strict=True):
        for place, each in enumerate(shown(message, author) or [Message(role="system")]):
            each.extra[ORIGINAL] = None if place else original
            messages.append(each)
    return messages


def from_state(messages: Iterable[Message]) -> list[theirs.ModelMessage]:
    history: list[theirs.ModelMessage] = []
    for marked, group in groupby(messages, lambda message: ORIGINAL in message.extra):
        if marked:
            originals = [original for message in group if (original := message.extra[ORIGINAL])]
            history += theirs.ModelMessagesTypeAdapter.validate_python(originals)
        else:
            history += conversation(list(group), _NOWHERE)
    return history


def split_prompt(messages: list[Message]) -> tuple[list[Message], Any]:
    """The conversation without the user's new message at its end, and the content of that, or else None."""
    if not messages or messages[-1].role != "user" or ORIGINAL in messages[-1].extra:
        return messages, None
    parts = conversation(messages[-1:], _NOWHERE)[0].parts
    content = [item for part in parts if isinstance(part, theirs.UserPromptPart) for item in part.content]
    return messages[:-1], content[0] if len(content) == 1 and isinstance(content[0], str) else content or ""


def shown(message: theirs.ModelMessage, author: str) -> list[Message]:
    """What a reader sees of a message: a reply, or else the tools' results and what the user said."""
    if isinstance(message, theirs.ModelResponse):
        whole = replace(message, state="complete", finish_reason=None)
        reply = concat_messages([ReplyReader({AUTHOR: author}).finish(whole)])
        for block in reply.blocks:
            block.extra = {}
        return [reply]
    messages = []
    for part in message.parts:
        if isinstance(part, theirs.ToolReturnPart):
            messages.append(Message(role="tool", blocks=[tool_result(part)], extra={AUTHOR: author}))
        elif isinstance(part, theirs.UserPromptPart):
            messages.append(Message.user(*blocks(part.content)))
    return sorted(messages, key=lambda each: each.role != "tool")


def tool_result(part: theirs.ToolReturnPart) -> ToolResult:
    return ToolResult(
        call_id=part.tool_call_id,
        name=part.tool_name,
        content=blocks([part.model_response_str(wrap_if_error=False), *part.files]),
        is_error=part.outcome != "success",
    )


def blocks(content: str | Sequence[Any]) -> list[Text | Media]:
    found: list[Text | Media] = []
    for item in [content] if isinstance(content, str) else content:
        if isinstance(item, str | theirs.TextContent):
            found.append(Text(text=item if isinstance(item, str) else item.content))
        elif isinstance(item, theirs.BinaryContent):
            found.append(Media.from_bytes(item.data, item.media_type))
        elif isinstance(item, theirs.FileUrl):
            kind = item.kind.removesuffix("-url").replace("document", "file")  # type: ignore[attr-defined]
            found.append(Media(kind=kind, url=item.url))
    return found
