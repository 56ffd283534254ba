"""`Document`, and the shapes of the nodes that load, split, index and find documents."""

from __future__ import annotations

from typing import Any, Protocol

from pydantic import BaseModel, Field

from orchestrator import Context


class Document(BaseModel):
    """A piece of text. A retriever sets `score`, and higher is better."""

    content: str
    """The text."""
    id: str = ""
    """The id under which an indexer stores the document."""
    metadata: dict[str, Any] = Field(default_factory=dict)
    """Anything else about the document, such as its source."""
    score: float | None = None
    vector: list[float] | None = Field(default=None, repr=False)
    """The embedding of `content`, if one has been computed."""


class Loader(Protocol):
    """The protocol of a node that reads documents from a source."""

    def invoke(self, uri: str) -> list[Document]:
        """The documents at a path or a URL."""


class Transformer(Protocol):
    """The protocol of a node that splits, filters or reorders documents."""

    def invoke(self, documents: list[Document]) -> list[Document]:
        """The documents split, filtered or reordered."""


class Embedder(Protocol):
    """The protocol of a node that turns texts into vectors, such as `OpenAIEmbedder`."""

    def invoke(self, texts: list[str], ctx: Context | None = None) -> list[list[float]]:
        """One vector for each text, in order."""


class Indexer(Protocol):
    """The protocol of a node that stores documents for a `Retriever` to find."""

    def invoke(self, documents: list[Document], ctx: Context) -> list[str]:
        """Store the documents and give their ids. A task may run twice, so write each by its id."""


class Retriever(Protocol):
    """The protocol of a node that finds the documents that match a query."""

    def invoke(self, query: str, ctx: Context) -> list[Document]:
        """The matches for `query`, best first. Obey `top_k` and `score_threshold` in `ctx.options`."""
