"""`OpenAIEmbedder`: the embeddings protocol."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from functools import partial

from orchestrator import Context

from ..errors import ModelError
from ..models import RATE_LIMIT_RETRIES, within_rate_limit
from .base import without_none
from .endpoint import OPENAI, Endpoint


class OpenAIEmbedder:
    """A node from texts to their vectors, on OpenAI or a compatible server.

    `model` is the provider's name for the model, and `dimensions` asks for vectors of that length. One
    request carries at most `batch_size` texts. The other parameters say how to connect, as in `OpenAIChat`.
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

    def invoke(self, texts: list[str], ctx: Context | None = None) -> list[list[float]]:
        """Return one vector for each of `texts`, in order.

        With a node's `ctx`, a rate limit makes the task run again later, and finished batches are not sent
        again.
        """
        if isinstance(texts, str):
            raise TypeError("An embedder takes a list of texts. Put the one text in a list.")
        batches = [
            texts[start : start + self._batch_size] for start in range(0, len(texts), self._batch_size)
        ]
        vectors: list[list[float]] = []
        for batch in batches:
            request = partial(self._embed, batch)
            if ctx and len(batches) > 1:
                # A rate limit makes the task run again. Unless finished batches are stored, it would send
                # them again and meet the same limit.
                key = hashlib.sha256(repr((self._fields, batch)).encode()).hexdigest()
                request = partial(ctx.once, f"embed:{key}", request)
            vectors += within_rate_limit(request, ctx, RATE_LIMIT_RETRIES * len(batches))
        return vectors

    def _embed(self, texts: list[str]) -> list[list[float]]:
        (answer,) = self._endpoint.post("/embeddings", {**self._fields, "input": texts})
        rows = sorted(answer.get("data") or [], key=lambda row: row.get("index") or 0)
        if len(rows) != len(texts):
            raise ModelError(f"{self._endpoint.host} gave {len(rows)} vectors for {len(texts)} texts.")
        return [[float(number) for number in row["embedding"]] for row in rows]
