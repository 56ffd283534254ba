"""Holds each request to a model to its budgets, and records it in the run's usage and in a span."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Callable, Iterator, Mapping, Sequence
from contextlib import aclosing
from contextvars import ContextVar
from typing import Any

from orchestrator import Context, Meter, Usage

from . import spans
from .chunks import concat_messages
from .messages import Message
from .prices import WRITTEN, cost_of

_END: Any = object()
_outer: ContextVar[MeteredRequest | None] = ContextVar("request", default=None)
"""The request whose model's `generate` is running."""


class MeteredRequest:
    """One request. `unnamed` is what to call a model whose options do not name it."""

    def __init__(
        self,
        ctx: Context | None,
        unnamed: str,
        messages: Sequence[Message],
        options: Mapping[str, Any],
        operation: str = "chat",
    ) -> None:
        self._meter, self._name = Meter.of(ctx), str(options.get("model") or "")
        self._unnamed, self._messages, self._options, self._operation = unnamed, messages, options, operation
        self.answered = self._passed_on = False
        self._kept: list[Message] = []

    def chunks(self, request: Callable[[], Iterator[Message]]) -> Iterator[Message]:
        self._reserve()
        self._begin()
        reply: Iterator[Message] = iter(())
        try:
            reply = self._inside(request)
            while (chunk := self._inside(lambda: next(reply, _END))) is not _END:
                yield self._see(chunk)
        except BaseException as error:
            try:
                getattr(reply, "close", lambda: None)()
            finally:
                self._end(error)
            raise
        self._end(None)

    async def achunks(
        self, request: Callable[[], AsyncGenerator[Message, None]]
    ) -> AsyncGenerator[Message, None]:
        if self._meter.has_budget or _outer.get():
            await asyncio.to_thread(self._reserve)
        self._begin()
        failure = None
        try:
            async with aclosing(request()) as reply:
                while (chunk := await self._ainside(reply)) is not _END:
                    yield self._see(chunk)
        except BaseException as error:
            failure = error
            raise
        finally:
            # A cancel must not take the job out of the pool's queue.
            await asyncio.shield(asyncio.to_thread(self._end, failure))

    def _inside(self, call: Callable[[], Any]) -> Any:
        token = _outer.set(self)
        try:
            return call()
        finally:
            _outer.reset(token)

    async def _ainside(self, reply: AsyncGenerator[Message, None]) -> Any:
        before = _outer.get()
        _outer.set(self)
        try:
            return await anext(reply, _END)
        finally:
            _outer.set(before)  # `reset` would raise if the garbage collector closes this in another context.

    def _reserve(self) -> None:
        """If a model passes its request on to other models, those count in its place."""
        if (outer := _outer.get()) and not outer._passed_on and outer._meter is self._meter:
            outer._passed_on = True
        else:
            self._meter.begin_model_call()

    def _begin(self) -> None:
        facts = {
            f"request.{name}": self._options.get(name)
            for name in ("model", "temperature", "top_p", "max_tokens")
        }
        self._span = spans.start(self._operation, self._name or self._unnamed, "CLIENT", facts)
        self._keeps_content = self._span is not None and spans.wants_content()

    def _see(self, chunk: Message) -> Message:
        self.answered = True
        if isinstance(chunk, Message) and (
            self._keeps_content or chunk.usage or chunk.extra or chunk.finish_reason
        ):
            blocks = chunk.blocks if self._keeps_content else []
            self._kept.append(chunk.model_copy(update={"role": "assistant", "blocks": blocks}))
        return chunk

    def _end(self, error: BaseException | None) -> None:
        reply = concat_messages(self._kept) if self._kept else Message.assistant()
        if self._span:
            spans.end(self._span, error, self._facts(reply))
        if self._passed_on:
            return
        # A provider works on a request, and bills it, even if its caller is cancelled before the answer.
        if not self.answered and error is not None and not isinstance(error, asyncio.CancelledError):
            self._meter.cancel_model_call()
        elif self._meter.counts:
            name = self._name or str(reply.extra.get("model") or self._unnamed)
            if reply.usage:
                self._meter.end_model_call(name, reply.usage, cost_of(reply.usage, name, reply.extra))
            elif error is None:
                self._meter.end_model_call(name, None)
            else:
                # Most providers report the tokens last, and with them the name that has a price. A reply that
                # broke off before that must not end a budget.
                self._meter.end_model_call(name, Usage(), 0)

    def _facts(self, reply: Message) -> dict[str, Any]:
        extra, usage = reply.extra, reply.usage
        facts = {
            "provider.name": _provider(str(extra.get("provider") or self._unnamed)),
            "server.address": extra.get("host"),
            "response.model": extra.get("model"),
            "response.id": extra.get("response_id"),
            "response.finish_reasons": reply.finish_reason and [reply.finish_reason],
            "usage.input_tokens": usage and usage.input_tokens,
            "usage.output_tokens": usage and usage.output_tokens,
            "usage.cache_read.input_tokens": usage and usage.cached_tokens,
            "usage.cache_creation.input_tokens": extra.get(WRITTEN),
        }
        if self._keeps_content and self._messages:
            facts["input.messages"] = spans.as_content(self._messages)
            facts["output.messages"] = spans.as_content([reply])
        return facts


def _provider(protocol: str) -> str:
    """The provider in a reply's `provider`, such as "openai-chat" or "pydantic-ai:anthropic"."""
    return protocol.partition(":")[2] or protocol.partition("-")[0]
