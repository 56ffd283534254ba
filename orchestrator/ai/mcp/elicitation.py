"""Puts the questions that an MCP server asks during a call to a person, as interrupts."""

from __future__ import annotations

import asyncio
import hashlib
import json
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, WithJsonSchema

from orchestrator import Context

from .connection import Ask
from .schemas import mistakes, without_patterns

if TYPE_CHECKING:
    from mcp.types import ElicitResult

T = TypeVar("T")


async def with_interrupts(call: Callable[[Ask], Awaitable[T]], tool: str, ctx: Context) -> T:
    """Await `call(ask)`. A question that has no answer yet cancels the call, and pauses the task."""
    paused: list[BaseException] = []

    async def ask(question: Any) -> ElicitResult:
        try:
            return await _answer(question, tool, ctx)
        except asyncio.CancelledError:
            raise
        except BaseException as stop:
            # The server gets no answer at all, since it might act on "cancel" as if a person had said it.
            paused.append(stop)
            running.cancel()
            return await asyncio.Future["ElicitResult"]()

    running = asyncio.ensure_future(call(ask))
    try:
        return await running
    except asyncio.CancelledError:
        if paused:
            raise paused[0] from None
        raise


async def _answer(question: Any, tool: str, ctx: Context) -> ElicitResult:
    from mcp.types import ElicitResult

    schema = question.requested_schema
    info = {"tool": tool, "message": question.message, "schema": schema}

    def check(form: dict[str, Any]) -> dict[str, Any]:
        if found := mistakes(schema, form):
            raise ValueError(found)
        return form

    form = Annotated[dict[str, Any], AfterValidator(check), WithJsonSchema(without_patterns(schema))]
    # If the repeated call asks something else, the old answer is not for it.
    key = hashlib.sha256(json.dumps(info, sort_keys=True).encode()).hexdigest()
    answer = ctx.interrupt(
        info, key=f"elicitation {key}", type=form | Literal["decline", "cancel"], default="cancel"
    )
    if isinstance(answer, dict):
        return ElicitResult(action="accept", content=answer)
    return ElicitResult(action=answer)
