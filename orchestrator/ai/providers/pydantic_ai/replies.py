"""Reads a Pydantic AI response into chunks, from its events or whole."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from pydantic_ai import messages as theirs

from ...blocks import Block, Media, Reasoning, Text, ToolCall, UnknownBlock
from ...errors import ModelUnavailable
from ...messages import Message, Usage
from ...prices import cache_writes
from ..base import chunk, without, without_none

PART = "part"
"""The key in a block's `extra` of the other fields of Pydantic AI's part, as JSON. They go back with it."""


class ReplyReader:
    """Events give the text as it grows. All else comes from the whole response, streamed or not."""

    def __init__(self, origin: Mapping[str, str]) -> None:
        self._origin = origin
        self._sent: dict[int, list[str]] = {}
        self._named: set[int] = set()
        self._earlier = 0
        """How many parts came before the last pause. The events after it count from 0 again."""

    def event(self, event: theirs.ModelResponseStreamEvent) -> Message | None:
        """The chunk that one streamed event adds, if any."""
        if isinstance(event, theirs.PartStartEvent):
            return chunk(self._caught_up(self._earlier + event.index, event.part))
        if not isinstance(event, theirs.PartDeltaEvent):
            return None
        index, delta = self._earlier + event.index, event.delta
        text = getattr(delta, "content_delta", None) or getattr(delta, "args_delta", None)
        if not text or not isinstance(text, str) or index not in self._sent:
            return None
        self._sent[index].append(text)
        if isinstance(delta, theirs.ToolCallPartDelta):
            return chunk(ToolCall(index=index, arguments=text))
        block = Text if isinstance(delta, theirs.TextPartDelta) else Reasoning
        return chunk(block(index=index, text=text))

    def pause(self, response: theirs.ModelResponse) -> Message:
        """A chunk with the tokens so far, which count even if the rest of the reply fails."""
        self._earlier = len(response.parts)
        return self.facts(response)

    def finish(self, response: theirs.ModelResponse) -> Message:
        """The chunk that completes the reply."""
        if response.finish_reason == "error" or response.state != "complete":
            raise ModelUnavailable(f"The reply of {response.model_name} ended before it was complete.")
        (dumped,) = theirs.ModelMessagesTypeAdapter.dump_python([response], mode="json")
        parts = zip(response.parts, dumped["parts"], strict=True)
        blocks = [self._completed(index, part, fields) for index, (part, fields) in enumerate(parts)]
        finish: str = response.finish_reason or "stop"
        if finish in ("stop", "tool_call"):
            finish = "tool_calls" if any(isinstance(block, ToolCall) for block in blocks) else "stop"
        return self.facts(response).model_copy(update={"blocks": blocks, "finish_reason": finish})

    def facts(self, response: theirs.ModelResponse) -> Message:
        """A chunk with the tokens and the model of a response."""
        counts = response.usage
        usage = Usage(
            input_tokens=counts.input_tokens,
            output_tokens=counts.output_tokens,
            total_tokens=counts.total_tokens,
            cached_tokens=counts.cache_read_tokens,
            reasoning_tokens=counts.output_reasoning_tokens,
        )
        extra = {"model": response.model_name, "response_id": response.provider_response_id}
        extra = without_none({**self._origin, **extra, "provider_name": response.provider_name})
        extra |= cache_writes(counts.cache_write_tokens, counts.cache_write_1h_tokens)
        return Message(role="assistant", usage=usage, extra=extra)

    def _caught_up(self, index: int, part: theirs.ModelResponsePart, whole: bool = False) -> Block:
        """A fragment with the text of `part` that has not gone out yet."""
        if isinstance(part, theirs.TextPart):
            return Text(index=index, text=self._unsent(index, part.content))
        if isinstance(part, theirs.ThinkingPart):
            return Reasoning(index=index, text=self._unsent(index, part.content))
        if isinstance(part, theirs.ToolCallPart):
            # Arguments that come as a dict may still be updated, and so may the id.
            text = json.dumps(part.args, ensure_ascii=False) if whole and part.args else ""
            name = "" if index in self._named else part.tool_name
            self._named.add(index)
            arguments = self._unsent(index, part.args if isinstance(part.args, str) else text)
            return ToolCall(index=index, name=name, arguments=arguments)
        if isinstance(part, theirs.FilePart):
            data = part.content.data if whole else b""
            return Media.from_bytes(data, part.content.media_type).model_copy(update={"index": index})
        return UnknownBlock(index=index)

    def _completed(self, index: int, part: theirs.ModelResponsePart, fields: dict[str, Any]) -> Block:
        block = self._caught_up(index, part, whole=True)
        if isinstance(block, UnknownBlock):
            block.data = fields
            return block
        if isinstance(block, Text):
            block.annotations = fields.get("citations") or []
        elif isinstance(block, Reasoning):
            block.signature = fields["signature"] or ""
        elif isinstance(block, ToolCall):
            block.id = fields["tool_call_id"]
        if not isinstance(block, Media):
            block.extra = {PART: without(fields, "content", "signature", "tool_name", "args", "tool_call_id")}
        return block

    def _unsent(self, index: int, whole: str) -> str:
        sent = "".join(pieces := self._sent.setdefault(index, []))
        pieces.append(rest := whole[len(sent) :] if whole.startswith(sent) else "")
        return rest
