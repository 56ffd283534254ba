"""`Document`, and the shapes of the nodes that load, split, index and find documents."""

from __future__ import annotations

from typing import Any, Protocol

from pydantic import BaseModel, Field

from orchestrator import Context


class Document(BaseModel):
    """A piece of text. A retriever sets `score`, and higher is better."""

    content: str
    id: str = ""
    metadata: dict[str, Any] = Field(default_factory=dict)
    score: float | None = None
    vector: list[float] | None = Field(default=None, repr=False)


class Loader(Protocol):
    def invoke(self, uri: str) -> list[Document]:
        """The documents at a path or a URL."""


class Transformer(Protocol):
    def invoke(self, documents: list[Document]) -> list[Document]:
        """The documents split, filtered or reordered."""


class Embedder(Protocol):
    def invoke(self, texts: list[str], ctx: Context | None = None) -> list[list[float]]:
        """One vector for each text, in order."""


class Indexer(Protocol):
    def invoke(self, documents: list[Document], ctx: Context) -> list[str]:
        """Store the documents and give their ids. It may run twice, so write by id."""


class Retriever(Protocol):
    def invoke(self, query: str, ctx: Context) -> list[Document]:
        """The best matches first, within `top_k` and `score_threshold` if `ctx.options` has them."""
