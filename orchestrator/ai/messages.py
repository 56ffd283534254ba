"""`Message`: one message of a conversation, or one chunk of a reply."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Annotated, Any, Literal, Self, TypeVar, cast, get_args

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError, model_validator

from orchestrator import Usage as Usage

from .blocks import Block, Media, Reasoning, Text, ToolCall, ToolResult, UnknownBlock, json_object
from .errors import InvalidOutput, OutputTruncated
from .schemas import is_wrapped, wrapper_for

T = TypeVar("T")
Role = Literal["system", "user", "assistant", "tool"]

_KINDS = [cls.model_fields["type"].default for cls in get_args(Block)]
_FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL)


class Message(BaseModel):
    """A role and its blocks, in order. As JSON, `{"role": "user", "content": "Hello"}` is enough."""

    model_config = ConfigDict(extra="forbid")

    role: Role
    """Who the message is from: `system`, `user`, `assistant` or `tool`."""
    blocks: list[Annotated[Block, Field(discriminator="type")]] = Field(default_factory=list)
    """The content, in order."""
    usage: Usage | None = None
    """The tokens that a model's reply cost."""
    finish_reason: str | None = None
    """Why a reply ended: `stop`, `tool_calls`, `length`, `content_filter`, or a provider's own word."""
    extra: dict[str, Any] = Field(default_factory=dict, repr=False)
    """The `provider`, `host`, `model` and `response_id` of a reply, and what you add. It is never sent."""

    @model_validator(mode="before")
    @classmethod
    def _read_blocks(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        if "content" in data and "blocks" not in data:
            data = dict(data)
            content = data.pop("content")
            data["blocks"] = [content] if isinstance(content, str) else content or []
        if isinstance(data.get("blocks"), list | tuple):
            return {**data, "blocks": [_as_block(block) for block in data["blocks"]]}
        return data

    @classmethod
    def system(cls, text: str) -> Self:
        """A system message with this text."""
        return cls(role="system", blocks=[Text(text=text)])

    @classmethod
    def user(cls, *parts: str | Block) -> Self:
        """A user's message. Each of `parts` is text, or a block such as `Media`."""
        return cls(role="user", blocks=[_as_block(part) for part in parts])

    @classmethod
    def assistant(cls, *parts: str | Block, tool_calls: Iterable[ToolCall] = ()) -> Self:
        """A model's message, with `parts` that are text or blocks, followed by the `tool_calls`."""
        return cls(role="assistant", blocks=[*map(_as_block, parts), *tool_calls])

    @classmethod
    def tool(cls, call: ToolCall, *parts: str | Text | Media, is_error: bool = False) -> Self:
        """A message that answers `call` with `parts`. `is_error` says that the call failed."""
        content = [_as_block(part) for part in parts]
        result = ToolResult(call_id=call.id, name=call.name, content=content, is_error=is_error)
        return cls(role="tool", blocks=[result])

    @property
    def text(self) -> str:
        """The message's text blocks and the text of its tool results, joined."""
        return "".join(block.text for block in self.blocks if isinstance(block, Text | ToolResult))

    @property
    def reasoning(self) -> str:
        """The readable part of the model's reasoning: each block's text, or else its summary."""
        return "".join(block.text or block.summary for block in self.blocks if isinstance(block, Reasoning))

    @property
    def tool_calls(self) -> list[ToolCall]:
        """The calls that need an answer, invalid ones included."""
        return [block for block in self.blocks if isinstance(block, ToolCall)]

    @property
    def tool_results(self) -> list[ToolResult]:
        """The message's `ToolResult` blocks."""
        return [block for block in self.blocks if isinstance(block, ToolResult)]

    @property
    def truncated(self) -> bool:
        """Whether the reply reached its token limit."""
        return self.finish_reason == "length"

    def parse(self, type: type[T]) -> T:
        """Parse the message's text as JSON of the given `type`. A code fence around the JSON is allowed.

        A type that is not an object, such as a list or a union, may also come as `{"value": ...}`. Raises
        `OutputTruncated` if the reply was cut off, and `InvalidOutput` if it is a refusal or does not fit.
        """
        name, text = type if get_args(type) else getattr(type, "__name__", type), self.text.strip()
        if self.truncated:
            raise OutputTruncated(f"The reply was cut off before its {name} was complete. Raise max_tokens.")
        if any(isinstance(block, Text) and block.refusal for block in self.blocks):
            raise InvalidOutput(f"The model refused to give a {name}: {text}")
        fenced = _FENCED.fullmatch(text)
        try:
            return cast(T, _validated(fenced[1] if fenced else text, type))
        except ValidationError as error:
            raise InvalidOutput(f"The reply {text!r:.200} is not a {name}. {explain(error)}") from None


def as_messages(given: str | Message | Iterable[Message | Mapping[str, Any]]) -> list[Message]:
    """A conversation from a user's text, one message, or several as objects or dicts."""
    if isinstance(given, str):
        return [Message.user(given)]
    items = [given] if isinstance(given, Message | Mapping) else given
    return [item if type(item) is Message else Message.model_validate(item) for item in items]


def explain(error: ValidationError) -> str:
    """What is wrong and where, short enough for a model to act on."""
    problems = [(".".join(map(str, each["loc"])), each["msg"]) for each in error.errors()[:10]]
    return "; ".join(f"{where}: {what}" if where else what for where, what in problems)


def _validated(text: str, wanted: Any) -> Any:
    if wanted in (Any, object) or list(json_object(text) or ()) != ["value"] or not is_wrapped(wanted):
        return TypeAdapter(wanted).validate_json(text)
    try:
        return wrapper_for(wanted).model_validate_json(text).value
    except ValidationError:
        with suppress(ValidationError):  # A member of a union may itself have just the field `value`.
            return TypeAdapter(wanted).validate_json(text)
        raise


def _as_block(given: Any) -> Any:
    if isinstance(given, str):
        return Text(text=given)
    if isinstance(given, dict) and "type" in given and given["type"] not in _KINDS:
        return UnknownBlock(data=given)
    return given
