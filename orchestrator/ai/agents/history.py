"""Keeps a conversation in a form that providers accept."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import filterfalse, starmap

from ..blocks import Block, Text, ToolCall, ToolResult
from ..messages import Message
from ..shortening import media_in, with_blocks
from ..tools import TOOL_NAME

AUTHOR = "agent"
"""The key in `Message.extra` of the name of the agent that wrote a message or called its tool."""

NO_RESULT = "This call has no result: the run was stopped first. The tool may or may not have acted."
_EMPTY = "[No reply.]"
_AGAIN = "It is your turn again. Go on with the task."
_LINE_START = "[assistant] said: "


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
    message = Message.tool(call, NO_RESULT, is_error=True)
    message.extra = {"pending": True} | ({AUTHOR: reply.extra[AUTHOR]} if AUTHOR in reply.extra else {})
    return message


def conversation_for(name: str, messages: Sequence[Message]) -> list[Message]:
    """The conversation as the model of the agent `name` sees it.

    Other agents' messages become reports from the user, so the model does not take them for its own. A
    message from the user follows each of its answers. Servers would take a conversation that ends in an
    answer, as in a loop of one agent, for the beginning of the reply.
    """
    seen: list[Message] = []
    good_names: set[str] = set()
    for message in messages:
        if message.extra.get(AUTHOR, name) == name:
            if message.role == "assistant" and seen and seen[-1].role == "assistant":
                _ask_again(seen)
            seen.append(_sendable(message, good_names))
        elif report := as_plain_text(message):
            seen.append(Message.user(f"For context: {report}", *media_in(message)))
    _ask_again(seen)
    return with_pending_results(seen)


def _ask_again(seen: list[Message]) -> None:
    if seen and seen[-1].role == "assistant" and AUTHOR in seen[-1].extra and not seen[-1].tool_calls:
        seen.append(Message.user(_AGAIN))


def _sendable(message: Message, good_names: set[str]) -> Message:
    """Some providers give replies that they refuse to get back: an empty one, or a call with a bad name.

    This runs on every message of every request, so it notes in `good_names` the names that it has checked.
    """
    empty = message.role == "assistant"
    for block in message.blocks:
        if block.type == "tool_call" or block.type == "tool_result":
            if block.name not in good_names:
                if _is_misnamed(block):
                    return with_blocks(message, _renamed)
                if block.name:
                    good_names.add(block.name)
            empty = False
        elif empty:
            empty = block.type == "reasoning" or (block.type == "text" and not block.text.strip())
    if empty:
        extra = {key: value for key, value in message.extra.items() if key == AUTHOR}
        return Message(role="assistant", blocks=[Text(text=_EMPTY)], extra=extra)
    return message


def _is_misnamed(block: ToolCall | ToolResult) -> bool:
    """A result may leave its name out."""
    return not TOOL_NAME.fullmatch(block.name) and (isinstance(block, ToolCall) or block.name != "")


def _renamed(block: Block) -> Block:
    misnamed = isinstance(block, ToolCall | ToolResult) and _is_misnamed(block)
    return block.model_copy(update={"name": "invalid_name"}) if misnamed else block


def as_plain_text(message: Message) -> str:
    """What happened in a message, as plain text."""
    who = f"[{message.extra.get(AUTHOR, message.role)}]"
    lines = [f"{who} said: {message.text}"] if message.text and message.role != "tool" else []
    lines += [f"{who} called {call.name} with {call.arguments}" for call in message.tool_calls]
    lines += [f"{who} got from {result.name}: {result.text}" for result in message.tool_results]
    return "\n".join(lines)


def plain_text_bytes(messages: Sequence[Message]) -> int:
    """About how many bytes `as_plain_text` gives for all these messages, without building their texts."""
    texts: list[str] = []
    for message in messages:
        for block in message.blocks:
            if block.type == "text":
                texts += block.text, _LINE_START
            elif block.type == "tool_call":
                texts += block.name, block.arguments, _LINE_START
            elif block.type == "tool_result":
                texts += block.name, _LINE_START
                for part in block.content:
                    if part.type == "text":
                        texts.append(part.text)
    others = "".join(filterfalse(str.isascii, texts))
    return sum(map(len, texts)) - len(others) + len(others.encode(errors="replace"))
