"""Counts what Pydantic AI's requests use in the run's usage, and holds them to its budgets."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Any

from pydantic import TypeAdapter
from pydantic_ai.messages import ModelMessagesTypeAdapter
from pydantic_ai.usage import RunUsage

from orchestrator import Context, Meter, Usage, to_jsonable
from orchestrator.ai import Message
from orchestrator.ai.agents.progress_events import emit_progress
from orchestrator.ai.metering import MeteredRequest
from orchestrator.ai.providers.pydantic_ai.replies import ReplyReader

RUN_USAGE = TypeAdapter(RunUsage)
DELEGATED = "(delegated)"
"""Stands for the models of the agents that tools call. Pydantic AI gives only their total."""


async def metered_request(ctx: Context, model: str, request: Callable[[], Awaitable[Any]]) -> Any:
    """Make a request whose result is a response as JSON, alone or under the key `response`."""
    result: Any = None

    async def reply() -> AsyncGenerator[Message, None]:
        nonlocal result
        result = await request()
        (response,) = ModelMessagesTypeAdapter.validate_python([result.get("response", result)])
        assert response.kind == "response"
        yield ReplyReader({"provider": f"pydantic-ai:{response.provider_name or ''}"}).facts(response)

    async for facts in MeteredRequest(ctx, model, (), {"model": model}).achunks(reply):
        emit_progress(ctx, "usage", to_jsonable(facts.usage))
    return result


async def count_delegated(ctx: Context, used: RunUsage) -> None:
    """Count the requests of the agents to which a tool has passed `usage=ctx.usage`."""
    tokens = Usage(
        input_tokens=used.input_tokens,
        output_tokens=used.output_tokens,
        total_tokens=used.total_tokens,
        cached_tokens=used.cache_read_tokens,
        reasoning_tokens=used.output_reasoning_tokens,
    )

    def count(meter: Meter) -> None:
        meter.end_model_call(DELEGATED, tokens, None if used.cost is None else float(used.cost))
        for _ in range(used.requests - 1):
            meter.end_model_call(DELEGATED, Usage(), 0)

    if used.requests or used.total_tokens:
        await asyncio.to_thread(count, Meter.of(ctx))
