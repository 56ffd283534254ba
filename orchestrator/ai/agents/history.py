"""Keeps a conversation in a form that providers accept."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import starmap

from ..blocks import Media, ToolCall
from ..messages import Message

AUTHOR = "agent"
"""The key in `Message.extra` of the name of the agent that wrote a message or called its tool."""

_NO_RESULT = "This call has no result: the run was stopped first. The tool may or may not have acted."


def with_pending_results(messages: Sequence[Message]) -> list[Message]:
    """The messages, with an error result marked `pending` added for each tool call that has no result.

    Providers refuse a conversation in which a tool call is unanswered, and a run can end between a call and
    its result.
    """
    whole: list[Message] = []
    waiting: dict[str, tuple[ToolCall, Message]] = {}
    for message in messages:
        if waiting and message.role != "tool":
            whole += starmap(_pending_result, waiting.values())
            waiting = {}
        for block in message.blocks:
            if block.type == "tool_result":
                waiting.pop(block.call_id, None)
            elif block.type == "tool_call" and message.role != "tool":
                waiting[block.id] = block, message
        whole.append(message)
    return [*whole, *starmap(_pending_result, waiting.values())]


def _pending_result(call: ToolCall, reply: Message) -> Message:
    message = Message.tool(call, _NO_RESULT, is_error=True)
    message.extra = {"pending": True} | ({AUTHOR: reply.extra[AUTHOR]} if AUTHOR in reply.extra else {})
    return message


def conversation_for(name: str, messages: Sequence[Message]) -> list[Message]:
    """The conversation as the model of the agent `name` sees it.

    Other agents' messages become reports from the user, so the model does not take them for its own.
    """
    seen = []
    for message in messages:
        if message.extra.get(AUTHOR, name) == name:
            seen.append(message)
        elif report := as_plain_text(message):
            seen.append(Message.user(f"For context: {report}", *_media(message)))
    return with_pending_results(seen)


def as_plain_text(message: Message) -> str:
    """What happened in a message, as plain text."""
    who = f"[{message.extra.get(AUTHOR, message.role)}]"
    lines = [f"{who} said: {message.text}"] if message.text and message.role != "tool" else []
    lines += [f"{who} called {call.name} with {call.arguments}" for call in message.tool_calls]
    lines += [f"{who} got from {result.name}: {result.text}" for result in message.tool_results]
    return "\n".join(lines)


def _media(message: Message) -> Iterator[Media]:
    parts = [*message.blocks, *(part for result in message.tool_results for part in result.content)]
    return (part for part in parts if isinstance(part, Media))
