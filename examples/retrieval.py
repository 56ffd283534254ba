"""Indexes a folder of notes and answers from it, with any server that has chat and embeddings.

export OPENAI_BASE_URL=http://localhost:11434/v1 OPENAI_MODEL=qwen3 OPENAI_EMBEDDING_MODEL=all-minilm
python examples/retrieval.py docs "What happens when a worker dies?"

index:  load -> split -> store          answer:  retrieve -> prompt -> model

The index is the SQLite file INDEX_FILE, so all workers need the same disk. A vector database would take the
place of `Store` and `Search` alone.
"""

import json
import math
import os
import re
import sqlite3
import sys
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from orchestrator import Chain, Context, OrchestratorError, Passthrough, Retry, resource
from orchestrator.ai import (
    ChatTemplate,
    Document,
    Embedder,
    Message,
    ModelUnavailable,
    OpenAIChat,
    OpenAIEmbedder,
)

PASSAGE_CHARACTERS = 1500


@resource(scope="task")
def database() -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect(os.environ.get("INDEX_FILE", "notes.sqlite"))) as connection, connection:
        connection.execute("CREATE TABLE IF NOT EXISTS passages (id PRIMARY KEY, content, vector)")
        yield connection


class Notes:
    """A loader."""

    def invoke(self, uri: str) -> list[Document]:
        files = sorted(f for f in Path(uri).rglob("*") if f.suffix.lower() in (".md", ".txt") and f.is_file())
        if not files:
            raise FileNotFoundError(f"{uri!r} is not a folder with .md or .txt files in it.")
        return [
            Document(id=file.relative_to(uri).as_posix(), content=file.read_text("utf-8-sig", "replace"))
            for file in files
        ]


class Paragraphs:
    """A transformer."""

    def invoke(self, documents: list[Document]) -> list[Document]:
        return [
            Document(id=f"{document.id}#{number}", content=passage)
            for document in documents
            for number, passage in enumerate(passages(document.content), 1)
        ]


class Store:
    """An indexer. It replaces the whole index in one transaction, so it is safe to run twice."""

    def __init__(self, embedder: Embedder) -> None:
        self.embedder = embedder

    def invoke(self, documents: list[Document], ctx: Context) -> list[str]:
        vectors = self.embedder.invoke([document.content for document in documents], ctx)
        rows = [(d.id, d.content, json.dumps(v)) for d, v in zip(documents, vectors, strict=True)]
        ctx.resource(database).execute("DELETE FROM passages")
        ctx.resource(database).executemany("INSERT INTO passages VALUES (?, ?, ?)", rows)
        return [document.id for document in documents]


class Search:
    """A retriever."""

    def __init__(self, embedder: Embedder) -> None:
        self.embedder = embedder

    def invoke(self, query: str, ctx: Context) -> list[Document]:
        (wanted,) = self.embedder.invoke([query], ctx)
        rows = ctx.resource(database).execute("SELECT id, content, vector FROM passages")
        ranked = sorted(
            ((cosine(wanted, json.loads(vector)), id, text) for id, text, vector in rows), reverse=True
        )
        return [
            Document(id=id, content=text, score=score)
            for score, id, text in ranked[: ctx.options.get("top_k", 4)]
            if score > ctx.options.get("score_threshold", 0)
        ]


def passages(text: str) -> Iterator[str]:
    for paragraph in map(str.strip, re.split(r"\n\s*\n", text)):
        for start in range(0, len(paragraph), PASSAGE_CHARACTERS):
            yield paragraph[start : start + PASSAGE_CHARACTERS]


def cosine(a: list[float], b: list[float]) -> float:
    return sum(x * y for x, y in zip(a, b, strict=True)) / (math.hypot(*a) * math.hypot(*b) or 1)


def quote(found: dict) -> dict[str, str]:
    notes = "\n\n".join(f"[{document.id}] {document.content}" for document in found["documents"])
    return {"question": found["question"], "notes": notes}


embedder = OpenAIEmbedder(os.environ.get("OPENAI_EMBEDDING_MODEL", "text-embedding-3-small"))
model = OpenAIChat(os.environ.get("OPENAI_MODEL", "gpt-4.1-mini"))
prompt = ChatTemplate(
    ("system", "Answer from these notes, citing their ids.\n\n{notes}"), ("user", "{question}")
)
retry = Retry(on=ModelUnavailable)

index = (
    Chain(str, list[str])
    .append(Notes(), key="load")
    .append(Paragraphs(), key="split")
    .append(Store(embedder), key="store", retry=retry)
    .compile(name="index")
)
answer = (
    Chain(str, Message)
    .append_parallel({"documents": Search(embedder), "question": Passthrough()}, key="retrieve", retry=retry)
    .append(prompt, key="prompt", before=quote)
    .append(model, key="model", retry=retry)
    .compile(name="answer")
)

if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit("Usage: python examples/retrieval.py FOLDER QUESTION")
    try:
        print(f"Indexed {len(index.invoke(sys.argv[1]))} passages.")
        for chunk in answer.stream(sys.argv[2]):
            print(chunk.text, end="", flush=True)
        print()
    except OrchestratorError as error:
        sys.exit(error.args[0])
