"""Makes one request through Pydantic AI's direct API, and says what its failures become."""

from __future__ import annotations

import asyncio
import os
import queue
from collections.abc import AsyncGenerator, Callable, Iterator, Mapping
from concurrent.futures import Future
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

from pydantic_ai import exceptions
from pydantic_ai.direct import model_request, model_request_stream
from pydantic_ai.messages import ModelMessage, ModelResponse
from pydantic_ai.models import Model

from ...awaiting import lasting_loop
from ...errors import ContextOverflow, ModelError, ModelUnavailable, RateLimited
from ...messages import Message
from ...models import ModelOptions
from ..failures import classify, error_object
from .replies import ReplyReader
from .requests import conversation, parameters, settings

_PASSING = (
    exceptions.ModelConnectionError,
    exceptions.ModelEmptyResponseError,
    exceptions.ModelInvalidResponseError,
    exceptions.ModelRequestTimeout,
    exceptions.ModelServerError,
    exceptions.ModelUnavailableError,
)
_MOST_PAUSES = 10


Put = Callable[[Message | None], object]
"""Takes each chunk but the last, and then None."""


class Call:
    """One request. It is made when its chunks are first read, and cancelled when their iterator is closed."""

    def __init__(
        self,
        model: Model,
        messages: list[Message],
        options: ModelOptions,
        given: Mapping[str, Any],
        stream: bool,
    ) -> None:
        self._model, self._stream = model, stream
        self._host = urlsplit(model.base_url or "").netloc.rpartition("@")[2]
        origin = {"provider": f"pydantic-ai:{model.system}", "host": self._host}
        self._sent, self._reader = conversation(messages, origin), ReplyReader(origin)
        self._arguments: dict[str, Any] = {
            "model_settings": settings(model, options, given),
            "model_request_parameters": parameters(model, options),
        }

    def chunks(self) -> Iterator[Message]:
        chunks: queue.SimpleQueue[Message | None] = queue.SimpleQueue()
        future = self._start(chunks.put)
        try:
            yield from iter(chunks.get, None)
        finally:
            future.cancel()
        yield self._last_chunk(future)

    async def achunks(self) -> AsyncGenerator[Message, None]:
        chunks: asyncio.Queue[Message | None] = asyncio.Queue()
        loop = asyncio.get_running_loop()
        future = self._start(lambda chunk: loop.call_soon_threadsafe(chunks.put_nowait, chunk))
        try:
            while (chunk := await chunks.get()) is not None:
                yield chunk
        finally:
            future.cancel()
        yield self._last_chunk(future)

    def _start(self, put: Put) -> Future[Message]:
        # A connection works only on the loop that opened it, so all requests share one. That is not the loop
        # of async nodes, which a sync call from such a node would block.
        future = asyncio.run_coroutine_threadsafe(self._request(put), lasting_loop("pydantic-ai"))
        future.add_done_callback(lambda _: put(None))
        return future

    def _last_chunk(self, future: Future[Message]) -> Message:
        if isinstance(error := future.exception(), exceptions.AgentRunError | exceptions.UserError):
            # Not chained to the SDK's error, which may quote the key.
            raise _failure(error, self._model, self._host)
        return future.result()

    async def _request(self, put: Put) -> Message:
        """Anthropic pauses a long search, and goes on when it is sent the reply so far."""
        reply, pauses = await self._ask(self._sent, put), 0
        # A reply with a delay is a background job, which is not continued in this way.
        while reply.state == "suspended" and self._model.continuation_delay(reply) is None:
            put(self._reader.pause(reply))
            if (pauses := pauses + 1) > _MOST_PAUSES:
                raise ModelError(f"The reply of {reply.model_name} was still paused after {pauses} requests.")
            more = await self._ask([*self._sent, reply], put)
            reply = replace(more, parts=[*reply.parts, *more.parts], usage=reply.usage + more.usage)
        return self._reader.finish(reply)

    async def _ask(self, history: list[ModelMessage], put: Put) -> ModelResponse:
        if not self._stream:
            return await model_request(self._model, history, **self._arguments)
        async with model_request_stream(self._model, history, **self._arguments) as events:
            async for event in events:
                if chunk := self._reader.event(event):
                    put(chunk)
            return events.get()


def _failure(error: Exception, model: Model, host: str) -> ModelError:
    status, wait = getattr(error, "status_code", None), getattr(error, "retry_after", None)
    text = f"{host or model.model_name}: {error}"
    key = getattr(getattr(model, "client", None), "api_key", None)
    for secret in (key, *(value for name, value in os.environ.items() if name.endswith("_API_KEY"))):
        text = text.replace(secret, "***") if isinstance(secret, str) and len(secret) >= 8 else text
    found = classify(error_object(getattr(error, "body", None)), text := text[:2000], status, wait)
    details: dict[str, Any] = {"status": status, "code": found.code}
    if isinstance(error, exceptions.ModelAuthenticationError | exceptions.ModelQuotaExceededError):
        return ModelError(text, denied=True, **details)
    if isinstance(error, exceptions.ModelContextWindowExceededError):
        return ContextOverflow(text, **details)
    if type(found) is not ModelError or found.denied or found.code == "unsupported_media":
        return found
    if isinstance(error, exceptions.ModelRateLimitError):
        return RateLimited(text, retry_after=wait, **details)
    if isinstance(error, _PASSING):
        return ModelUnavailable(text, retry_after=wait, **details)
    if str(getattr(error, "feature", "")).endswith("_input"):
        return ModelError(text, code="unsupported_media")
    return found
