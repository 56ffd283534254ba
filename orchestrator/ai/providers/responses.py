"""`OpenAIResponses` and `ArkResponses`: the Responses protocol."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..blocks import (
    Block,
    Media,
    Reasoning,
    ServerToolCall,
    ServerToolResult,
    Text,
    ToolCall,
    ToolResult,
    UnknownBlock,
)
from ..errors import ModelUnavailable
from ..messages import Message
from ..models import ModelOptions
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
from .endpoint import Json, Service
from .output_format import output_format
from .response_events import SERVER_CALLS, SUMMARY_BREAK, OutputReader
from .search import WebSearch

_ENDINGS = ("response.completed", "response.incomplete", "response.failed")
_TRUNCATIONS = ("max_output_tokens", "max_tokens", "length")


class OpenAIResponses(HostedModel):
    """A model on OpenAI's Responses API. Its parameters are those of `OpenAIChat`.

    The provider is asked to store nothing, so each request carries the whole conversation. Without `base_url`
    and `api_key`, the worker's `OPENAI_BASE_URL` and `OPENAI_API_KEY` are used.
    """

    provider = "openai"

    def _request(self, messages: list[Message], options: ModelOptions, stream: bool) -> tuple[str, Json]:
        body = self._body(messages, options) | {"stream": stream or None}
        return "/responses", merge_body(body, options.get("extra_body") or {})

    def _reader(self, stream: bool) -> Reader:
        reader, response = OutputReader(), None
        blocks: list[Block] = []
        while (event := (yield None)) is not None:
            if not stream:
                response = without_none(event)
            elif event.get("type") in _ENDINGS:
                response = {
                    "status": event["type"].removeprefix("response."),
                    **without_none(event["response"]),
                }
            elif event.get("type") == "error":
                raise self._endpoint.failure(without(event, "type"))
            elif fragments := list(reader.event(event)):
                blocks += fragments
                yield chunk(*fragments)
        if response and (response.get("error") or response.get("status") == "failed"):
            raise self._endpoint.failure(
                response.get("error") or {"code": "server_error", "message": "failed"}
            )
        if not response or response.get("status", "completed") not in ("completed", "incomplete"):
            raise ModelUnavailable(f"The reply from {self._endpoint.host} ended before it was complete.")
        if fragments := list(reader.finish(response)):
            yield chunk(*fragments)
        if response.get("status") == "incomplete":
            reason = (response.get("incomplete_details") or {}).get("reason") or "incomplete"
            finish = "length" if reason in _TRUNCATIONS else reason
        else:
            finish = "tool_calls" if any(isinstance(b, ToolCall) for b in blocks + fragments) else "stop"
        yield self._last_chunk(response, read_usage(response.get("usage"), "input", "output"), finish)

    def _body(self, messages: list[Message], options: ModelOptions) -> Json:
        if options.get("stop"):
            raise self._refuse("stop sequences, which the Responses API lacks")
        body = {name: options.get(name) for name in ("model", "temperature", "top_p")}
        body |= {"max_output_tokens": options.get("max_tokens"), "store": False}
        body["input"] = [item for message in messages for item in self._items(message)]
        functions = [
            {"type": "function", **spec.model_dump(), "strict": False} for spec in options.get("tools") or ()
        ]
        hosted = [self._server_tool(each) for each in options.get("server_tools") or ()]
        if functions or hosted:
            choice = options.get("tool_choice")
            is_hosted = choice in [each.get("type") for each in hosted]
            named = {"type": choice} if is_hosted else {"type": "function", "name": choice}
            body["tools"] = functions + hosted
            body["tool_choice"] = choice if choice in (None, *CHOICES) else named
            body["parallel_tool_calls"] = options.get("parallel_tool_calls")
        if "output_schema" in options:
            body["text"] = {"format": {"type": "json_schema", **output_format(options["output_schema"])}}
        return body | self._own_fields(options, hosted)

    def _own_fields(self, options: ModelOptions, hosted: list[Json]) -> Json:
        effort = options.get("reasoning_effort")
        include = ["reasoning.encrypted_content"] if effort else []
        include += ["web_search_call.action.sources"] * any(
            each.get("type") == "web_search" for each in hosted
        )
        return {
            "reasoning": {"effort": effort, "summary": "auto"} if effort else None,
            "include": include or None,
        }

    def _server_tool(self, given: Any) -> Json:
        if isinstance(given, WebSearch):
            return {"type": "web_search", **given.model_dump(exclude={"limit"})}
        if not isinstance(given, Mapping):
            raise self._refuse(f"the server tool {given!r:.80}. Pass a WebSearch() or a dict")
        return dict(given)

    def _items(self, message: Message) -> list[Json]:
        if message.role == "assistant":
            return self._reply(message)
        items = [
            {"type": "function_call_output", "call_id": result.call_id, "output": self._output(result)}
            for result in message.tool_results
        ]
        parts = [block for block in message.blocks if isinstance(block, Text | Media | UnknownBlock)]
        if message.role == "tool":
            items += [part.data for part in parts if isinstance(part, UnknownBlock)]
        elif parts:
            items.append({"role": message.role, "content": [self._part(part) for part in parts]})
        if not items:
            raise self._refuse(f"a {message.role} message with nothing in it for that role")
        return items

    def _reply(self, message: Message) -> list[Json]:
        own = self._is_own(message)
        results = {b.call_id: b.output for b in message.blocks if isinstance(b, ServerToolResult)}
        items: list[Json] = []
        for block in message.blocks:
            if isinstance(block, Text) and not (own and "id" in block.extra):
                items += [{"role": "assistant", "content": block.text}] if block.text else []
            elif isinstance(block, Text):
                said = {"type": "output_text", "text": block.text, "annotations": block.annotations}
                _add_part(
                    items, block.extra, {"type": "refusal", "refusal": block.text} if block.refusal else said
                )
            elif isinstance(block, ToolCall):
                call = {"call_id": block.id, "name": block.name, "arguments": replayed_arguments(block)}
                items.append({"type": "function_call", **(block.extra if own else {}), **call})
            elif not own:
                continue
            elif isinstance(block, Reasoning) and self._can_replay(block):
                items.append(_reasoning_item(block))
            elif isinstance(block, ServerToolCall) and block.arguments:
                items.append(_server_item(block, results.get(block.id, {})))
            elif isinstance(block, UnknownBlock) and "message" in block.extra:
                _add_part(items, block.extra["message"], block.data)
            elif isinstance(block, UnknownBlock):
                items.append(block.data)
        # The API refuses reasoning that no item follows, as at the end of a reply that was cut off.
        while items and items[-1].get("type") == "reasoning":
            items.pop()
        return self._unlinked(items, message)

    def _can_replay(self, block: Reasoning) -> bool:
        """Whether past reasoning can be sent again. The provider stores nothing, so an id is not enough."""
        return "id" in block.extra and bool(block.signature or block.text)

    def _unlinked(self, items: list[Json], message: Message) -> list[Json]:
        """The items without their ids, if some of the message's reasoning cannot be sent again.

        The API refuses an item that has an id unless the reasoning that came before it is sent too.
        """
        if all(self._can_replay(block) for block in message.blocks if isinstance(block, Reasoning)):
            return items
        plain = []
        for item in items:
            if item.get("type") == "message":
                text = "".join(part.get("text") or part.get("refusal") or "" for part in item["content"])
                plain.append(without_none({"role": "assistant", "content": text, "phase": item.get("phase")}))
            elif item.get("type") == "function_call":
                plain.append(without(item, "id"))
            elif item.get("type") not in ("reasoning", *SERVER_CALLS):
                plain.append(item)
        return plain

    def _output(self, result: ToolResult) -> str | list[Json]:
        has_media = any(isinstance(part, Media) for part in result.content)
        return [self._part(part) for part in result.content] if has_media else result.text

    def _part(self, part: Text | Media | UnknownBlock) -> Json:
        if isinstance(part, Text):
            return {"type": "input_text", "text": part.text}
        if isinstance(part, UnknownBlock):
            return part.data
        if part.kind == "image":
            return {"type": "input_image", "image_url": part.as_url(), "detail": "auto", **part.extra}
        if part.kind != "file":
            return {"type": f"input_{part.kind}", f"{part.kind}_url": part.as_url(), **part.extra}
        source = (
            {"file_url": part.url}
            if part.url
            else {"filename": part.name or "file", "file_data": part.as_url()}
        )
        return {"type": "input_file", **source, **part.extra}


class ArkResponses(OpenAIResponses):
    """A model on Volcengine ARK's Responses API, with the worker's `ARK_API_KEY` and `ARK_BASE_URL`.

    Pass `replay_reasoning=False` for a model that refuses its own past reasoning, such as Doubao 1.6. `model`
    and the other `settings` are those of `OpenAIChat`.
    """

    provider = "ark"
    service = Service("ARK", "https://ark.cn-beijing.volces.com/api/v3")

    def __init__(self, model: str, *, replay_reasoning: bool = True, **settings: Any) -> None:
        super().__init__(model, **settings)
        self._replay_reasoning = replay_reasoning

    def _own_fields(self, options: ModelOptions, hosted: list[Json]) -> Json:
        effort = options.get("reasoning_effort")
        return {"reasoning": {"effort": effort} if effort else None}

    def _server_tool(self, given: Any) -> Json:
        limit = given.limit if isinstance(given, WebSearch) else None
        return super()._server_tool(given) | without_none({"limit": limit})

    def _can_replay(self, block: Reasoning) -> bool:
        return self._replay_reasoning and "id" in block.extra

    def _unlinked(self, items: list[Json], message: Message) -> list[Json]:
        """ARK ties no item to its reasoning, but wants a status on each."""
        return [{"status": "completed", **item} if "type" in item else item for item in items]

    def _output(self, result: ToolResult) -> str:
        return "".join(
            part.text if isinstance(part, Text) else f"[{part.kind} {part.name or part.url or 'left out'}]"
            for part in result.content
        )


def _add_part(items: list[Json], fields: Json, part: Json) -> None:
    if not (items and items[-1].get("type") == "message" and items[-1].get("id") == fields.get("id")):
        items.append({"type": "message", "role": "assistant", **fields, "content": []})
    items[-1]["content"].append(part)


def _reasoning_item(block: Reasoning) -> Json:
    rest, summary = block.summary, []
    for length in filter(None, block.extra.get("parts", [])[:-1]):
        summary.append(rest[:length])
        rest = rest[length + len(SUMMARY_BREAK) :]
    return without_none(
        {
            "type": "reasoning",
            **without(block.extra, "parts"),
            "summary": [{"type": "summary_text", "text": text} for text in (*summary, rest) if text],
            "content": [{"type": "reasoning_text", "text": block.text}] if block.text else None,
            "encrypted_content": block.signature or None,
        }
    )


def _server_item(call: ServerToolCall, output: Json) -> Json:
    item = {"type": f"{call.name}_call", **call.extra, "id": call.id, "status": call.status, **call.arguments}
    if "sources" in output:
        item["action"] = {**item["action"], "sources": output["sources"]}
    return item | without(output, "sources")
