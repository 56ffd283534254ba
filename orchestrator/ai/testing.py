"""A scripted model, for tests that must not call a provider."""

from __future__ import annotations

import json
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Unpack

from .blocks import Block, Reasoning, Text, ToolCall
from .errors import ModelError
from .messages import Message, Usage
from .models import ChatModel, ModelOptions

__all__ = ["ModelCall", "ScriptedModel", "tool_call"]

Reply = str | Block | Message | BaseException | Sequence[str | Block | BaseException]
ReplyFunction = Callable[[list[Message], ModelOptions], Reply]

_SPLIT = {Text: "text", Reasoning: "text", ToolCall: "arguments"}


@dataclass(frozen=True)
class ModelCall:
    """One call that a `ScriptedModel` got: its `messages`, its `options`, and whether it was to `stream`."""

    messages: list[Message]
    options: ModelOptions
    stream: bool


def tool_call(name: str, /, **arguments: Any) -> ToolCall:
    """A scripted call to the tool `name` with these `arguments`. `ScriptedModel` gives it an id."""
    return ToolCall(name=name, arguments=json.dumps(arguments, ensure_ascii=False))


class ScriptedModel(ChatModel):
    """A model that gives prepared replies, streamed word by word, and keeps the `calls` that it got.

    `script` is a list of replies, or one function of `(messages, options)` that returns each reply. A reply
    is text, a block, a `Message`, an exception to raise, a list of blocks that may end in an exception, or
    such a function.

    `by="call"` takes the replies in the order of this process's calls. `by="turn"` takes reply n, counted
    from 0, for a conversation with n assistant messages, which also works across workers, retries and runs.
    `options` are `ModelOptions`.
    """

    def __init__(
        self,
        script: Sequence[Reply | ReplyFunction] | ReplyFunction,
        *,
        by: Literal["call", "turn"] = "call",
        **options: Unpack[ModelOptions],
    ) -> None:
        if by not in ("call", "turn"):
            raise ValueError(f"ScriptedModel has by={by!r}. Pass 'call' or 'turn'.")
        super().__init__(**options)
        self.calls: list[ModelCall] = []
        self._script = [script] if isinstance(script, str) else script
        self._by, self._lock = by, threading.Lock()

    def generate(self, messages: list[Message], options: ModelOptions, stream: bool) -> Iterator[Message]:
        """Add the call to `calls` and yield the script's reply. Raises `ModelError` if none is left."""
        earlier_replies = sum(message.role == "assistant" for message in messages)
        with self._lock:
            place = len(self.calls) if self._by == "call" else earlier_replies
            self.calls.append(ModelCall([each.model_copy(deep=True) for each in messages], options, stream))
        if not callable(self._script) and place >= len(self._script):
            raise ModelError(
                f"The script has {len(self._script)} replies, and reply {place + 1} was asked for."
            )
        entry = self._script if callable(self._script) else self._script[place]
        reply = entry(messages, options) if callable(entry) else entry
        whole = reply if isinstance(reply, Message) else Message(role="assistant")
        parts: Any = reply if isinstance(reply, list | tuple) else whole.blocks if reply is whole else [reply]
        written = 0
        for index, part in enumerate(parts):
            if isinstance(part, BaseException):
                raise part
            block = Text(text=part) if isinstance(part, str) else part
            if isinstance(block, ToolCall) and not block.id:
                block = block.model_copy(update={"id": f"call_{earlier_replies}_{index}"})
            for fragment in _fragments(block.model_copy(update={"index": index}, deep=True)):
                written += 1
                yield Message(role="assistant", blocks=[fragment])
        read = sum(len(message.text.split()) for message in messages)
        asks = any(isinstance(part, ToolCall) for part in parts)
        yield Message(
            role="assistant",
            usage=whole.usage or Usage(input_tokens=read, output_tokens=written, total_tokens=read + written),
            finish_reason=whole.finish_reason or ("tool_calls" if asks else "stop"),
            extra=whole.extra,
        )


def _fragments(block: Block) -> list[Block]:
    name = _SPLIT.get(type(block))
    if name is None or getattr(block, "invalid", False):
        return [block]
    first, *rest = re.findall(r"\S+\s*|\s+", getattr(block, name)) or [""]
    same = {"index": block.index} | ({"refusal": block.refusal} if isinstance(block, Text) else {})
    return [
        block.model_copy(update={name: first}),
        *(block.model_validate({name: word, **same}) for word in rest),
    ]
