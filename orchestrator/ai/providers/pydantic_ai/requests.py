"""Our messages and options in Pydantic AI's terms."""

from __future__ import annotations

import base64
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic_ai import messages as theirs
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.native_tools import AbstractNativeTool, WebSearchTool
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.tools import ToolDefinition

from ...blocks import Block, Media, Reasoning, Text, ToolCall, ToolResult, UnknownBlock
from ...errors import ModelError
from ...messages import Message
from ...models import ModelOptions
from ...shortening import as_text
from ..base import CHOICES, replayed_arguments, without_none
from ..endpoint import encodable
from ..output_format import output_schema
from ..search import WebSearch
from .replies import PART

_URLS = {
    "image": theirs.ImageUrl,
    "audio": theirs.AudioUrl,
    "video": theirs.VideoUrl,
    "file": theirs.DocumentUrl,
}


def settings(model: Model, options: ModelOptions, given: Mapping[str, Any]) -> Any:
    """The `ModelSettings` of a request. The SDK's own retries are off, as they are for every other model."""
    choice, effort = options.get("tool_choice"), options.get("reasoning_effort")
    ours = {name: options.get(name) for name in ("temperature", "top_p", "max_tokens", "extra_body")}
    ours |= {"stop_sequences": options.get("stop"), "thinking": False if effort == "none" else effort}
    if options.get("tools"):
        ours["tool_choice"] = choice if choice in (None, *CHOICES) else [choice]
        ours["parallel_tool_calls"] = options.get("parallel_tool_calls")
    retries = {} if "max_retries" in model.unsupported_settings else {"max_retries": 0}
    return {**retries, **(model.settings or {}), **given, **without_none(ours)}


def parameters(model: Model, options: ModelOptions) -> ModelRequestParameters:
    output: dict[str, Any] = {}
    if "output_schema" in options:
        name, schema = output_schema(options["output_schema"])
        mode = "native" if model.profile.get("supports_json_schema_output") else "prompted"
        output = {"output_mode": mode, "output_object": OutputObjectDefinition(schema, name)}
    return ModelRequestParameters(
        function_tools=[
            ToolDefinition(
                name=spec.name, description=spec.description, parameters_json_schema=spec.parameters
            )
            for spec in options.get("tools") or ()
        ],
        native_tools=[_server_tool(each) for each in options.get("server_tools") or ()],
        **output,
    )


def conversation(messages: list[Message], origin: Mapping[str, str]) -> list[theirs.ModelMessage]:
    """The messages as Pydantic AI's. Only the model at `origin` gets the details of its own replies back."""
    sent: list[theirs.ModelMessage] = []
    names: dict[str, str] = {}
    for message in map(_encodable, messages):
        if message.role == "assistant":
            names |= {call.id: call.name for call in message.tool_calls}
            sent.append(_response(message, origin))
            continue
        parts: list[Any] = [_tool_return(result, names) for result in message.tool_results]
        if message.role == "system":
            parts.append(theirs.SystemPromptPart(message.text))
        elif content := _content(message.blocks):
            parts.append(theirs.UserPromptPart(content))
        if any(_cache_point(part) for result in message.tool_results for part in result.content):
            parts.append(theirs.UserPromptPart([theirs.CachePoint()]))
        # Providers want all the answers to one reply in one message.
        if sent and isinstance(sent[-1], theirs.ModelRequest):
            parts = [*sent.pop().parts, *parts]
        sent.append(theirs.ModelRequest(parts))
    return sent


def _encodable(message: Message) -> Message:
    return message if message.text.isascii() else Message.model_validate(encodable(message.model_dump()))


def _response(message: Message, origin: Mapping[str, str]) -> theirs.ModelMessage:
    own = all(message.extra.get(name) == value for name, value in origin.items())
    parts = []
    for block in message.blocks:
        details = block.extra.get(PART, {}) if own else {}
        if isinstance(block, Text) and block.text:
            parts.append({**details, "part_kind": "text", "content": block.text})
        elif isinstance(block, ToolCall):
            call = {"tool_name": block.name, "tool_call_id": block.id, "args": replayed_arguments(block)}
            parts.append({**details, "part_kind": "tool-call", **call})
        elif isinstance(block, Reasoning) and details:
            parts.append({**details, "content": block.text, "signature": block.signature or None})
        elif isinstance(block, UnknownBlock) and own:
            parts.append(block.data)
    response: dict[str, Any] = {"kind": "response", "parts": parts}
    if own:
        response |= {
            "provider_name": message.extra.get("provider_name"),
            "model_name": message.extra.get("model"),
        }
    return theirs.ModelMessagesTypeAdapter.validate_python([response])[0]


def _tool_return(result: ToolResult, names: Mapping[str, str]) -> theirs.ToolReturnPart:
    content = [part for part in _content(result.content) if not isinstance(part, theirs.CachePoint)]
    return theirs.ToolReturnPart(
        result.name or names.get(result.call_id, ""),
        "".join(content) if all(isinstance(part, str) for part in content) else content,
        result.call_id,
        outcome="failed" if result.is_error else "success",
    )


def _content(blocks: Iterable[Block]) -> list[Any]:
    content: list[Any] = []
    for block in blocks:
        if isinstance(block, Text):
            content += [block.text, *_cache_point(block)]
        elif isinstance(block, Media) and block.url:
            content.append(_URLS[block.kind](block.url, media_type=block.mime_type or None))
        elif isinstance(block, Media):
            text = as_text(block)
            data = base64.b64decode(block.data)
            content.append(text.text if text else theirs.BinaryContent(data, media_type=block.mime_type))
    return content


def _cache_point(block: Block) -> list[theirs.CachePoint]:
    mark = block.extra.get("cache_control")
    return [theirs.CachePoint(ttl=mark.get("ttl", "5m"))] if isinstance(mark, Mapping) else []


def _server_tool(given: Any) -> AbstractNativeTool:
    if isinstance(given, WebSearch):
        return WebSearchTool(**given.model_dump(exclude={"limit"}))
    if not isinstance(given, AbstractNativeTool):
        raise ModelError(
            f"PydanticAIModel cannot send the server tool {given!r:.80}. "
            "Pass a WebSearch() or one of Pydantic AI's native tools."
        )
    return given
