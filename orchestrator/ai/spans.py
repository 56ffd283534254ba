"""OpenTelemetry's GenAI spans for model calls and tool calls. They hold content only if asked to."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from .blocks import Block, Reasoning, Text, ToolCall, ToolResult
from .messages import Message

if TYPE_CHECKING:
    from opentelemetry.trace import Span


def start(operation: str, subject: str, kind: str, attributes: Mapping[str, Any]) -> Span | None:
    """A span under the current one. None if nothing would record it."""
    # A process that has not imported OpenTelemetry has no tracer provider.
    if not hasattr(trace := sys.modules.get("opentelemetry.trace"), "get_tracer"):
        return None
    assert trace
    span: Span = trace.get_tracer("orchestrator").start_span(
        f"{operation} {subject}",
        kind=trace.SpanKind[kind],
        attributes=_named({"operation.name": operation, **attributes}),
    )
    return span if span.is_recording() else None


def end(span: Span, error: BaseException | None, attributes: Mapping[str, Any]) -> None:
    """An error's message may quote users' data, so only its type is kept."""
    from opentelemetry.trace import StatusCode

    span.set_attributes(_named(attributes))
    if isinstance(error, Exception):
        span.set_attribute("error.type", type(error).__name__)
        span.set_status(StatusCode.ERROR)
    span.end()


@contextmanager
def executing(call: ToolCall) -> Iterator[None]:
    """Cover a tool's function with a span, which is the parent of the spans that the function makes."""
    facts = {"tool.name": call.name, "tool.call.id": call.id, "tool.type": "function"}
    if (span := start("execute_tool", call.name, "INTERNAL", facts)) is None:
        yield
        return
    from opentelemetry.trace import use_span

    failure = None
    try:
        with use_span(span, record_exception=False, set_status_on_exception=False):
            yield
    except BaseException as error:
        failure = error
        raise
    finally:
        end(span, failure, {"tool.call.arguments": call.arguments} if wants_content() else {})


def wants_content() -> bool:
    setting = os.environ.get("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "")
    return setting.strip().lower() in ("true", "span_only", "span_and_event")


def as_content(messages: Sequence[Message]) -> str:
    """The messages in the form that the conventions give. Media are named, and their data is left out."""
    ends = [{"finish_reason": each.finish_reason} if each.finish_reason else {} for each in messages]
    return json.dumps(
        [
            {"role": each.role, "parts": list(map(_part, each.blocks)), **end}
            for each, end in zip(messages, ends, strict=True)
        ]
    )


def _part(block: Block) -> dict[str, Any]:
    if isinstance(block, Text | Reasoning):
        return {"type": block.type, "content": block.text}
    if isinstance(block, ToolCall):
        return {"type": "tool_call", "id": block.id, "name": block.name, "arguments": block.arguments}
    if isinstance(block, ToolResult):
        return {"type": "tool_call_response", "id": block.call_id, "response": block.text}
    return {"type": block.type}


def _named(attributes: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name if name == "server.address" else f"gen_ai.{name}": value
        for name, value in attributes.items()
        if value is not None
    }
