"""`OpenAIEmbedder`: the embeddings protocol."""

from __future__ import annotations

import asyncio
import hashlib
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from orchestrator import Context

from ..errors import ModelError, RateLimited
from ..messages import Message, Usage
from ..metering import MeteredRequest
from ..models import RATE_LIMIT_RETRIES, Refusals
from ..routines import (
    Either,
    Relay,
    Routine,
    aitems,
    is_mirrored,
    items,
    listed,
    mirrored,
    once,
    run_async,
    run_sync,
)
from .base import without_none
from .endpoint import OPENAI, Endpoint

_MOST_TEXTS = {"generativelanguage.googleapis.com": 100}
_MOST_BYTES = 300_000
"""OpenAI takes 300,000 tokens in one request, and no token is shorter than a byte."""


class OpenAIEmbedder:
    """A node from texts to their vectors, on OpenAI or a compatible server.

    `model` is the provider's name for the model, and `dimensions` asks for vectors of that length. One
    request carries at most `batch_size` texts, and fewer if they are long or the server refuses so many. The
    other parameters say how to connect, as in `OpenAIChat`.
    """

    def __init__(
        self,
        model: str,
        *,
        dimensions: int | None = None,
        batch_size: int = 128,
        base_url: str | None = None,
        api_key: str | None = None,
        api_key_env: str | None = None,
        timeout: float = 600,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        if batch_size < 1:
            raise ValueError(f"An embedder needs a batch_size of at least 1, not {batch_size!r}.")
        self._fields = without_none({"model": model, "dimensions": dimensions, "encoding_format": "float"})
        self._batch_size = batch_size
        self._endpoint = Endpoint(OPENAI, base_url, api_key, api_key_env, timeout, headers)

    @mirrored
    def invoke(self, texts: list[str], ctx: Context | None = None) -> list[list[float]]:
        """Return one vector for each of `texts`, in order.

        With a node's `ctx`, a rate limit makes the task run again later, and finished batches are not sent
        again.
        """
        return run_sync(self._vectors(texts, ctx), ctx)

    async def ainvoke(self, texts: list[str], ctx: Context | None = None) -> list[list[float]]:
        """Embed `texts` as `invoke` does, without blocking the event loop."""
        if not is_mirrored(self.invoke):
            return await asyncio.to_thread(self.invoke, texts, ctx)
        return await run_async(self._vectors(texts, ctx))

    @property
    def _async_forms(self) -> dict[str, Callable[..., Any]]:
        """What a graph calls in place of `invoke`."""
        return {"invoke": self.ainvoke} if is_mirrored(self.invoke) else {}

    def _vectors(self, texts: list[str], ctx: Context | None) -> Routine[list[list[float]]]:
        if isinstance(texts, str):
            raise TypeError("An embedder takes a list of texts. Put the one text in a list.")
        batches = self._batches(texts)
        vectors: list[list[float]] = []
        for batch in batches:
            request = partial(self._embed, batch, ctx)
            if ctx and len(batches) > 1:
                # A rate limit makes the task run again. Unless finished batches are stored, it would send
                # them again and meet the same limit.
                key = hashlib.sha256(repr((self._fields, batch)).encode()).hexdigest()
                request = partial(once, f"embed:{key}", request, ctx)
            refusals = Refusals(ctx, RATE_LIMIT_RETRIES * len(batches))
            while True:
                try:
                    vectors += yield from request()
                    break
                except RateLimited as error:
                    wait = refusals.wait_after(error)
                yield wait
        return vectors

    def _batches(self, texts: list[str]) -> list[list[str]]:
        most = min(self._batch_size, _MOST_TEXTS.get(self._endpoint.host, self._batch_size))
        batches: list[list[str]] = []
        room = 0
        for text in texts:
            size = len(text.encode(errors="replace"))
            if not batches or len(batches[-1]) == most or size > room:
                batches.append([])
                room = _MOST_BYTES
            batches[-1].append(text)
            room -= size
        return batches

    def _embed(self, texts: list[str], ctx: Context | None) -> Routine[list[list[float]]]:
        answer: dict[str, Any] = {}
        endpoint, sent = self._endpoint, ("/embeddings", {**self._fields, "input": texts})

        def request() -> Routine[None]:
            (reply,) = yield Either(lambda: list(endpoint.post(*sent)), lambda: listed(endpoint.apost(*sent)))
            answer.update(reply)
            tokens = (answer.get("usage") or {}).get("prompt_tokens")
            usage = None if tokens is None else Usage(input_tokens=tokens, total_tokens=tokens)
            origin = {"provider": "openai", "host": endpoint.host}
            yield Relay([Message(role="assistant", usage=usage, extra=origin)])

        metered = MeteredRequest(ctx, type(self).__name__, (), self._fields, "embeddings")
        try:
            yield Either(
                lambda: list(metered.chunks(partial(items, request(), ctx))),
                lambda: listed(metered.achunks(partial(aitems, request()))),
            )
        except ModelError as error:
            if len(texts) == 1 or error.denied or error.status not in (400, 413, 422):
                raise
            # Other servers have lower limits, and each words its refusal in its own way.
            first = yield from self._embed(texts[: len(texts) // 2], ctx)
            return first + (yield from self._embed(texts[len(texts) // 2 :], ctx))
        rows = sorted(answer.get("data") or [], key=lambda row: row.get("index") or 0)
        if len(rows) != len(texts):
            raise ModelError(f"{self._endpoint.host} gave {len(rows)} vectors for {len(texts)} texts.")
        return [[float(number) for number in row["embedding"]] for row in rows]
