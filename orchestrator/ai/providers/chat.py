"""`OpenAIChat`: the Chat Completions protocol."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any, TypeGuard

from ..blocks import Block, Media, Reasoning, Text, ToolCall, UnknownBlock
from ..errors import ModelUnavailable
from ..messages import Message
from ..models import ModelOptions
from ..shortening import as_note, as_text
from .base import (
    CHOICES,
    HostedModel,
    Reader,
    chunk,
    merge_body,
    read_usage,
    replayed_arguments,
    without,
    without_none,
)
from .endpoint import Json
from .output_format import output_format

_REASONING_FIELDS = ("reasoning_content", "reasoning")
_THINKING_PARTS = ("thinking", "thinking_list")
"""The `field` of reasoning that came as a part of `content`: as text, or as a list of text parts."""
_OPENAI_HOSTS = (
    "api.openai.com",
    ".openai.azure.com",
    ".cognitiveservices.azure.com",
    ".services.ai.azure.com",
)
_AUDIO_FORMATS = {"mpeg": "mp3", "wave": "wav", "vnd.wave": "wav", "mp4": "m4a", "": "wav"}
_FINISH = {"max_tokens": "length", "function_call": "tool_calls"}


class OpenAIChat(HostedModel):
    """A model on OpenAI's Chat Completions, or on a compatible server such as vLLM, Ollama or DeepSeek.

    `model` is the provider's name for the model. `base_url` and `api_key` default to the variables
    `OPENAI_BASE_URL` and `OPENAI_API_KEY` of the process that makes the call, and `api_key_env` names another
    variable for the key. `timeout` is the longest that the server may be silent, in seconds. `headers` are
    sent with every request. Other keywords are `ModelOptions`.
    """

    provider = "openai-chat"

    def _request(self, messages: list[Message], options: ModelOptions, stream: bool) -> tuple[str, Json]:
        return "/chat/completions", self._body(messages, options, stream)

    def _reader(self, stream: bool) -> Reader:
        last: Json = {}
        details: list[Json] = []
        usage, finish, asks = None, None, False
        while (answer := (yield None)) is not None:
            if answer.get("error"):
                raise self._endpoint.failure(answer["error"])
            last = answer if answer.get("id") else last
            usage = read_usage(answer.get("usage"), "prompt", "completion") or usage
            for choice in (answer.get("choices") or [])[:1]:
                if choice.get("index"):
                    continue
                finish = choice.get("finish_reason") or finish or (None if stream else "stop")
                said = choice.get("delta") or choice.get("message") or {}
                details += said.get("reasoning_details") or []
                if blocks := list(_read(said, stream)):
                    asks = asks or any(isinstance(block, ToolCall) for block in blocks)
                    yield chunk(*blocks)
        if finish in (None, "error", "abort", "insufficient_system_resource"):
            why = f" ({finish})" if finish else ""
            raise ModelUnavailable(f"The reply from {self._endpoint.host} ended before it was complete{why}.")
        finish = "tool_calls" if asks and finish == "stop" else _FINISH.get(finish, finish)
        if details and finish != "length":
            yield chunk(Reasoning(index=0, extra={"details": _joined_details(details)}))
        yield self._last_chunk(last, usage, finish)

    def _body(self, messages: list[Message], options: ModelOptions, stream: bool) -> Json:
        if options.get("server_tools"):
            raise self._refuse("server_tools. Use OpenAIResponses or ArkResponses")
        body = {
            name: options.get(name) for name in ("model", "temperature", "top_p", "stop", "reasoning_effort")
        }
        body["messages"] = self._conversation(messages)
        # OpenAI's reasoning models refuse `max_tokens`, and many other servers ignore its newer name.
        official = self._endpoint.host.endswith(_OPENAI_HOSTS)
        body["max_completion_tokens" if official else "max_tokens"] = options.get("max_tokens")
        if tools := options.get("tools"):
            choice = options.get("tool_choice")
            named = {"type": "function", "function": {"name": choice}}
            body["tools"] = [{"type": "function", "function": spec.model_dump()} for spec in tools]
            body["tool_choice"] = choice if choice in (None, *CHOICES) else named
            body["parallel_tool_calls"] = options.get("parallel_tool_calls")
        if "output_schema" in options:
            body["response_format"] = {
                "type": "json_schema",
                "json_schema": output_format(options["output_schema"]),
            }
        if stream:
            body |= {"stream": True, "stream_options": {"include_usage": True}}
        return merge_body(body, options.get("extra_body") or {})

    def _conversation(self, messages: list[Message]) -> list[Json]:
        sent: list[Json] = []
        media: list[Block] = []
        for message, following in zip(messages, [*messages[1:], None], strict=False):
            for result in message.tool_results:
                parts = [as_note(part) if _is_unsendable(part) else part for part in result.content]
                texts = [part for part in parts if isinstance(part, Text)]
                marked = any("cache_control" in part.extra for part in texts)
                said = self._content(texts) if marked else "".join(part.text for part in texts)
                sent.append({"role": "tool", "tool_call_id": result.call_id, "content": said})
                if found := [part for part in parts if isinstance(part, Media)]:
                    media += [Text(text=f"From the tool call {result.call_id}:"), *found]
            # A tool message holds only text, and nothing may come between the answers to one reply.
            if media and not (following and following.tool_results):
                sent.append({"role": "user", "content": self._content(media)})
                media = []
            if message.role == "assistant":
                sent.append(self._reply(message))
            elif message.role != "tool" and (content := self._content(message.blocks)) is not None:
                sent.append({"role": message.role, "content": content})
            elif not message.tool_results:
                raise self._refuse(f"a {message.role} message with nothing in it for that role")
        return sent

    def _reply(self, message: Message) -> Json:
        own = self._is_own(message)
        said: list[Block] = []
        reply: Json = {"role": "assistant"}
        for block in message.blocks:
            if isinstance(block, Text) or (own and isinstance(block, UnknownBlock)):
                said.append(block)
            elif own and isinstance(block, Reasoning):
                name = block.extra.get("field", _REASONING_FIELDS[0])
                if name in _THINKING_PARTS:
                    said.append(_thinking_part(block))
                elif block.text:
                    reply[name] = reply.get(name, "") + block.text
                reply |= without_none({"reasoning_details": block.extra.get("details")})
        reply["content"] = self._content(said)
        if not message.tool_calls:
            return reply | {"content": reply["content"] or ""}
        if self._endpoint.host == "api.deepseek.com":  # It wants the field even on another model's calls.
            reply.setdefault("reasoning_content", "")
        reply["tool_calls"] = [
            (call.extra if own else {})
            | {
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": replayed_arguments(call)},
            }
            for call in message.tool_calls
        ]
        return reply

    def _content(self, blocks: list[Any]) -> str | list[Json] | None:
        parts = [block for block in blocks if isinstance(block, Text | Media | UnknownBlock)]
        if len(parts) == 1 and isinstance(parts[0], Text) and "cache_control" not in parts[0].extra:
            return parts[0].text
        return [self._part(part) for part in parts] or None

    def _part(self, part: Text | Media | UnknownBlock) -> Json:
        if isinstance(part, Text):
            return without_none(
                {"type": "text", "text": part.text, "cache_control": part.extra.get("cache_control")}
            )
        if isinstance(part, UnknownBlock):
            return part.data
        if text := as_text(part):  # The protocol takes no file but a PDF.
            return self._part(text)
        if part.kind == "file":
            if part.url:
                raise self._refuse(
                    "a file by its URL. Use Media.from_file or Media.from_bytes", "unsupported_media"
                )
            return {"type": "file", "file": {"filename": part.name or "file", "file_data": part.as_url()}}
        if part.kind == "audio" and part.data:
            subtype = part.mime_type.partition("/")[2].partition(";")[0].strip().removeprefix("x-")
            format = _AUDIO_FORMATS.get(subtype, subtype)
            return {"type": "input_audio", "input_audio": {"data": part.data, "format": format}}
        return {"type": f"{part.kind}_url", f"{part.kind}_url": {"url": part.as_url(), **part.extra}}


def _read(said: Json, stream: bool) -> Iterator[Block]:
    """The blocks of a delta, or of a whole message."""
    # Some servers send both fields, with the same text.
    if name := next((name for name in _REASONING_FIELDS if said.get(name)), None):
        yield Reasoning(index=0, text=said[name], extra={"field": name})
    content = said.get("content") or []
    for part in [{"type": "text", "text": content}] if isinstance(content, str) else content:
        if part.get("type") == "text":
            yield Text(index=0, text=part["text"])
        else:
            yield _thinking(part) or UnknownBlock(data=part)
    if said.get("annotations"):
        yield Text(index=0, annotations=said["annotations"])
    if said.get("refusal"):
        yield Text(index=1, text=said["refusal"], refusal=True)
    for place, call in enumerate(said.get("tool_calls") or []):
        function = without_none(call.get("function") or {})
        arguments = function.get("arguments", "")
        yield ToolCall(
            index=call.get("index") if stream else place,
            id=call.get("id") or "",
            name=function.get("name", ""),
            arguments=arguments if isinstance(arguments, str) else json.dumps(arguments),
            extra=without(call, "index", "id", "type", "function"),
        )


def _is_unsendable(part: Text | Media) -> TypeGuard[Media]:
    return (
        isinstance(part, Media)
        and part.kind == "file"
        and (bool(part.url) or part.mime_type != "application/pdf")
    )


def _thinking(part: Json) -> Reasoning | None:
    """Reasoning that came as a part of `content`, as from Mistral. A stream has a part for each word."""
    thought = part.get("thinking") or ""
    pieces = thought if isinstance(thought, list) else [{"type": "text", "text": thought}]
    if part.get("type") != "thinking" or any(piece.get("type") != "text" for piece in pieces):
        return None
    return Reasoning(
        index=1,
        text="".join(piece["text"] for piece in pieces),
        signature=part.get("signature") or "",
        extra={"field": _THINKING_PARTS[isinstance(part.get("thinking"), list)]}
        if "thinking" in part
        else {},
    )


def _thinking_part(block: Reasoning) -> UnknownBlock:
    thought = block.text if block.extra["field"] == "thinking" else [{"type": "text", "text": block.text}]
    return UnknownBlock(
        data=without_none({"type": "thinking", "thinking": thought, "signature": block.signature or None})
    )


def _joined_details(fragments: list[Json]) -> list[Json]:
    """OpenRouter's `reasoning_details`, in which a stream has an entry for each word."""
    joined: list[Json] = []
    for fragment in fragments:
        last, name = joined[-1] if joined else {}, str(fragment.get("type")).removeprefix("reasoning.")
        if name in ("text", "summary") and all(
            last.get(key) == fragment.get(key) for key in ("type", "index")
        ):
            text = (last.get(name) or "") + (fragment.get(name) or "")
            last |= {key: value for key, value in fragment.items() if value} | {name: text}
        else:
            joined.append(dict(fragment))
    return joined
