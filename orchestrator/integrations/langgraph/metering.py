"""Counts the calls of LangChain's models into the run's usage, and holds them to its budgets."""

from __future__ import annotations

import asyncio
from concurrent.futures import Future
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.outputs import LLMResult

from orchestrator import Meter, Usage
from orchestrator.ai.prices import cache_writes, cost_of


class UsageHandler(BaseCallbackHandler):
    """LangChain makes a task for each event of a handler that is not inline, even for one that it ignores.

    So it is inline unless a budget makes it ask the store before a call, and counts on another thread.
    """

    raise_error = True
    ignore_chain = ignore_agent = ignore_retriever = ignore_retry = ignore_custom_event = True

    def __init__(self, meter: Meter) -> None:
        self._meter, self.run_inline = meter, not meter.has_budget
        self._loop = asyncio.get_running_loop()
        self._counting: set[Future[None]] = set()
        self._names: dict[UUID, str] = {}

    def on_llm_start(self, serialized: dict[str, Any], prompts: Any, *, run_id: UUID, **more: Any) -> None:
        self._meter.begin_model_call()
        name = (more.get("metadata") or {}).get("ls_model_name") or (serialized or {}).get("name")
        self._names[run_id] = str(name or "model")

    def on_chat_model_start(self, serialized: dict[str, Any], messages: Any, **more: Any) -> None:
        self.on_llm_start(serialized, messages, **more)

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **more: Any) -> None:
        if self._names.pop(run_id, None) is not None:
            self._meter.cancel_model_call()

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **more: Any) -> None:
        name = self._names.pop(run_id, "model")
        message = next((getattr(each, "message", None) for row in response.generations for each in row), None)
        if not (message and (used := getattr(message, "usage_metadata", None))):
            return self._count(name, None, {})
        read = used.get("input_token_details") or {}
        usage = Usage(
            input_tokens=used["input_tokens"],
            output_tokens=used["output_tokens"],
            total_tokens=used["total_tokens"],
            cached_tokens=read.get("cache_read") or 0,
            reasoning_tokens=(used.get("output_token_details") or {}).get("reasoning") or 0,
        )
        extra = {
            "model": message.response_metadata.get("model_name"),
            **cache_writes(read.get("cache_creation")),
        }
        self._count(name, usage, extra)

    async def finish(self) -> None:
        """Wait until every call is counted."""
        for counting in list(self._counting):
            await asyncio.wrap_future(counting)

    def _count(self, name: str, usage: Usage | None, extra: dict[str, Any]) -> None:
        def count() -> None:
            self._meter.end_model_call(name, usage, cost_of(usage, name, extra) if usage else None)

        if not self.run_inline:
            return count()
        self._counting.add(asyncio.run_coroutine_threadsafe(asyncio.to_thread(count), self._loop))
