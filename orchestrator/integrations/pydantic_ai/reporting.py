"""Reports a Pydantic AI agent's work as the events of our own agents, and reads a stopped turn's back."""

from __future__ import annotations

from collections.abc import AsyncIterable, Callable, Iterable
from functools import partial
from typing import Any

from pydantic_ai import RunContext
from pydantic_ai import messages as theirs

from orchestrator import Context
from orchestrator.ai import Message, Reasoning, Text, ToolResult
from orchestrator.ai.agents import progress_events
from orchestrator.ai.agents.history import AUTHOR
from orchestrator.ai.providers.pydantic_ai.replies import ReplyReader

from .history import shown

Report = Message | Callable[[], None]
"""A chunk of a reply, or a function that emits an event. One queue of both keeps them in order."""


class Reporter:
    """Reports for one attempt. `earlier` is the conversation that the attempt starts from."""

    def __init__(
        self, ctx: Context, author: str, earlier: Iterable[Message], put: Callable[[Report], object]
    ) -> None:
        self._ctx, self._author, self._put = ctx, author, put
        self._count, self._has_chunks = 0, False
        self._answered: set[str] = set()
        """The calls of the latest reply whose results have been reported."""
        for message in earlier:
            self._is_new(message)

    async def stream(self, _: RunContext[Any], events: AsyncIterable[Any]) -> None:
        """Pass on the text of a request that is really being made. A replay does not call this for one."""
        reader = None
        async for event in events:
            if not isinstance(event, theirs.PartStartEvent | theirs.PartDeltaEvent):
                continue
            if reader is None:
                reader = ReplyReader({})
                if self._has_chunks:  # A hook has set the last reply aside, and asks again.
                    self._put(partial(progress_events.emit_progress, self._ctx, "rejected", None))
            chunk = reader.event(event)
            if chunk and isinstance(block := chunk.blocks[0], Text | Reasoning) and block.text:
                self._has_chunks = True
                self._put(chunk)

    def report(self, message: theirs.ModelMessage) -> None:
        """Report a reply, or the tools' results in a request."""
        for each in filter(self._is_new, shown(message, self._author)):
            self._count, self._has_chunks = self._count + 1, False
            note = ("message", each) if each.role == "assistant" else ("tool_result", each.blocks[0])
            self._put(partial(progress_events.emit_recorded, self._ctx, self._count, *note))

    def _is_new(self, message: Message) -> bool:
        if message.role == "assistant":
            self._answered.clear()
            return True
        ids = {result.call_id for result in message.tool_results} - self._answered
        self._answered |= ids
        return bool(ids)


def unsaved_messages(ctx: Context, run_id: str, author: str) -> list[Message]:
    """The replies and results that an earlier turn reported after it last saved the conversation."""
    found: dict[int, Message] = {}
    for event in ctx.turn_events(run_id, ("progress", "node_finished")):
        note = event["data"]
        if event["kind"] == "node_finished":
            found.clear()
        elif isinstance(note, dict) and progress_events.KEY in note and "number" in note:
            if note[progress_events.KEY] == "message":
                found[note["number"]] = Message.model_validate(note["data"])
            else:
                result = ToolResult.model_validate(note["data"])
                found[note["number"]] = Message(role="tool", blocks=[result], extra={AUTHOR: author})
    return [found[number] for number in sorted(found)]
