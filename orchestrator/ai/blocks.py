"""The kinds of block that a message is made of."""

from __future__ import annotations

import base64
import json
import mimetypes
from pathlib import Path
from typing import Any, Literal, Self, get_args

from pydantic import BaseModel, ConfigDict, Field, field_validator

from .errors import ToolError

MediaKind = Literal["image", "audio", "video", "file"]


class _Block(BaseModel):
    model_config = ConfigDict(extra="forbid")

    index: int | None = Field(default=None, repr=False)
    """In a stream, the fragments of one block share a kind and an index."""
    extra: dict[str, Any] = Field(default_factory=dict, repr=False)
    """What the provider wants back with the block, such as its item id."""


class Text(_Block):
    """Plain text. `annotations` are the provider's citations, and a `refusal` says why it will not answer."""

    type: Literal["text"] = Field(default="text", repr=False)
    text: str = ""
    """The text itself."""
    annotations: list[dict[str, Any]] = Field(default_factory=list)
    refusal: bool = False


class Reasoning(_Block):
    """What a model thought, as raw `text` or as a `summary`. `signature` is its encrypted form."""

    type: Literal["reasoning"] = Field(default="reasoning", repr=False)
    text: str = ""
    summary: str = ""
    signature: str = Field(default="", repr=False)


class Media(_Block):
    """An image, a sound, a video or a file: a `url`, or base64 `data` with its `mime_type`."""

    type: Literal["media"] = Field(default="media", repr=False)
    kind: MediaKind = "image"
    """Which of the four sorts of media this is."""
    url: str = ""
    data: str = Field(default="", repr=False)
    mime_type: str = ""
    name: str = ""
    """The file's name, which some providers show to the model."""

    @classmethod
    def from_bytes(cls, content: bytes, mime_type: str, name: str = "") -> Self:
        """Media that holds `content`. Its kind follows from `mime_type`, and `name` is a file name."""
        family: Any = mime_type.partition("/")[0]
        kind: MediaKind = family if family in get_args(MediaKind) else "file"
        return cls(kind=kind, data=base64.b64encode(content).decode(), mime_type=mime_type, name=name)

    @classmethod
    def from_file(cls, path: str | Path) -> Self:
        """Media that holds the file at `path`, which is read at once. Its name gives the MIME type."""
        file = Path(path)
        mime_type = mimetypes.guess_type(file.name)[0] or "application/octet-stream"
        return cls.from_bytes(file.read_bytes(), mime_type, file.name)

    def as_url(self) -> str:
        """The URL, or the data as a `data:` URL."""
        return self.url or f"data:{self.mime_type or 'application/octet-stream'};base64,{self.data}"


class ToolCall(_Block):
    """A model asks for a tool. `arguments` is JSON text; an `invalid` call is never run."""

    type: Literal["tool_call"] = Field(default="tool_call", repr=False)
    id: str = ""
    """The id by which a `ToolResult` refers to this call."""
    name: str = ""
    """The tool's name."""
    arguments: str = ""
    invalid: bool = False
    """Whether the arguments were cut off, or are not a JSON object."""

    @field_validator("arguments", mode="before")
    @classmethod
    def _as_text(cls, value: Any) -> Any:
        return json.dumps(value, ensure_ascii=False) if isinstance(value, dict) else value

    def parse_arguments(self) -> dict[str, Any]:
        """The arguments as a dict. Raises `ToolError` if the call is invalid."""
        arguments = None if self.invalid else json_object(self.arguments.strip() or "{}")
        if arguments is None:
            raise ToolError(
                f"The call to {self.name!r} was not run: its arguments were cut off or are not a JSON "
                f"object. They were {self.arguments!r:.200}."
            )
        return arguments


class ToolResult(_Block):
    """The answer to the call `call_id`. `content` may be given as a string."""

    type: Literal["tool_result"] = Field(default="tool_result", repr=False)
    call_id: str = ""
    name: str = ""
    """The name of the tool that was called."""
    content: list[Text | Media] = Field(default_factory=list)
    is_error: bool = False
    """Whether the call failed. `content` then says why."""

    @field_validator("content", mode="before")
    @classmethod
    def _as_parts(cls, value: Any) -> Any:
        return [Text(text=value)] if isinstance(value, str) else value

    @classmethod
    def error(cls, text: str) -> Self:
        """An error result, whose `text` tells the model what went wrong."""
        return cls(content=[Text(text=f"Error: {text}")], is_error=True)

    @property
    def text(self) -> str:
        """The text parts of `content`, joined."""
        return "".join(part.text for part in self.content if isinstance(part, Text))


class ServerToolCall(_Block):
    """The provider ran a tool of its own, such as `web_search`. It needs no answer."""

    type: Literal["server_tool_call"] = Field(default="server_tool_call", repr=False)
    id: str = ""
    name: str = ""
    arguments: dict[str, Any] = Field(default_factory=dict)
    status: str = ""


class ServerToolResult(_Block):
    """What a provider's own tool found, as the provider reports it."""

    type: Literal["server_tool_result"] = Field(default="server_tool_result", repr=False)
    call_id: str = ""
    name: str = ""
    output: dict[str, Any] = Field(default_factory=dict)


class UnknownBlock(_Block):
    """Something that only the provider understands. `data` goes back to it unchanged."""

    type: Literal["unknown"] = Field(default="unknown", repr=False)
    data: dict[str, Any] = Field(default_factory=dict)


Block = Text | Reasoning | Media | ToolCall | ToolResult | ServerToolCall | ServerToolResult | UnknownBlock
"""Any of the kinds of block that a `Message` can hold."""


def json_object(text: str) -> dict[str, Any] | None:
    """`text` parsed as a JSON object, or None if it is other JSON or not JSON."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None
