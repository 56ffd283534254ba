"""Embeds a folder of text on two workers, and searches it. A second run embeds only the files that changed.

pip install charset-normalizer huggingface_hub numpy onnxruntime "tokenizers>=1"
python examples/ingestion.py docs "What happens when a worker dies?"

ingest:  scan -> embed, once for each file -> store          search:  rank

The first run downloads the model, all-MiniLM-L6-v2 (90 MB), from Hugging Face. The cache, the index and the
blobs are kept in the folder --data, which takes redis-server. A large index belongs in a vector database,
which would change only `store` and `rank`.
"""

import argparse
import hashlib
import os
import shutil
import sys
import textwrap
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import charset_normalizer
import numpy as np

from orchestrator import (
    Cache,
    Chain,
    Client,
    Context,
    Each,
    Failure,
    OrchestratorError,
    Passthrough,
    resource,
)

MODEL = "Xenova/all-MiniLM-L6-v2"  # sentence-transformers/all-MiniLM-L6-v2, converted to ONNX
MODEL_TOKENS = 256
PASSAGE_CHARACTERS = 800
SUFFIXES = (".md", ".rst", ".txt")


@dataclass
class File:
    path: str
    sha256: str | None
    """None if the file cannot be read."""


@dataclass
class Embedded:
    passages: list[str]
    vectors: np.ndarray
    """A row of length 1 for each passage."""


@dataclass
class Query:
    folder: str
    text: str


@dataclass
class Hit:
    score: float
    path: str
    passage: str


@resource
def model() -> Iterator[Callable[[str], np.ndarray]]:
    """A function from a text to its vector. A worker loads it when a node first asks, and then keeps it."""
    from huggingface_hub import hf_hub_download
    from onnxruntime import InferenceSession, SessionOptions
    from tokenizers import Tokenizer, Truncation

    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json")).compile()
    options = SessionOptions()
    options.intra_op_num_threads = 1  # The workers' slots already use the cores.
    session = InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"), options)

    def vector(text: str) -> np.ndarray:
        tokens = tokenizer.encode(text, padding=None, truncation=Truncation(MODEL_TOKENS))
        ids = np.array([tokens.ids], np.int64)
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        mean = session.run(None, inputs)[0][0].mean(axis=0)
        return mean / np.linalg.norm(mean)

    yield vector


def text_files(folder: str) -> list[Path]:
    """Leaves out hidden files, such as those of .git or .venv."""
    found = (path for path in Path(folder).rglob("*") if path.suffix.lower() in SUFFIXES and path.is_file())
    return sorted(path for path in found if all(part[0] != "." for part in path.relative_to(folder).parts))


def scan(folder: str, ctx: Context) -> list[File]:
    ctx.state.folder = folder
    files = []
    for path in text_files(folder):
        try:
            files.append(File(str(path), hashlib.sha256(path.read_bytes()).hexdigest()))
        except OSError:  # `embed` meets the same error, where it costs only this file.
            files.append(File(str(path), None))
    return files


def embed(file: File, ctx: Context) -> Embedded:
    data = Path(file.path).read_bytes()
    if hashlib.sha256(data).hexdigest() != file.sha256:  # The result would be cached under the wrong hash.
        raise ValueError("It changed during the run.")
    if (text := charset_normalizer.from_bytes(data).best()) is None:
        raise ValueError("It is not text.")
    passages = textwrap.wrap(" ".join(unicodedata.normalize("NFC", str(text)).split()), PASSAGE_CHARACTERS)
    return Embedded(passages, np.array([ctx.resource(model)(passage) for passage in passages]))


def store(batch: dict, ctx: Context) -> dict[str, str]:
    """Replace the folder's index, which is safe to repeat. Gives the reason for each file that failed."""
    failures, sources, vectors = {}, [], []
    for file, result in zip(batch["files"], batch["results"], strict=True):
        if isinstance(result, Failure):
            failures[file.path] = result.message
        else:
            sources += [(file.path, passage) for passage in result.passages]
            vectors += list(result.vectors)
    ctx.memory.put(f"index/{ctx.state.folder}", (sources, np.array(vectors)))
    return failures


def rank(query: Query, ctx: Context) -> list[Hit]:
    wanted = ctx.resource(model)(query.text)
    sources, vectors = ctx.memory.get(f"index/{query.folder}", ([], None))
    if not sources:
        return []
    scores = vectors @ wanted
    return [Hit(float(scores[row]), *sources[row]) for row in np.argsort(-scores)[:3]]


@dataclass
class Job:
    folder: str = ""


# The key is the content, so a file that was only moved or touched is not embedded again.
by_content = Cache(timedelta(days=30), key=lambda file: file.sha256, version=f"{MODEL} {PASSAGE_CHARACTERS}")
embed_all = Chain(list[File], list).append(Each(embed, on_error="collect"), key="embed", cache=by_content)

ingest = (
    Chain(str, dict[str, str], state=Job)
    .append(scan, key="scan")
    .append_parallel({"files": Passthrough(), "results": embed_all.compile()}, key="each")
    .append(store, key="store")
    .compile(name="ingest")
)
search = Chain(Query, list[Hit]).append(rank, key="rank").compile(name="search")


def report(client: Client, folder: str, question: str) -> Iterator[str]:
    """Run both graphs, and yield the lines to show."""
    # Without a model every file would fail on its own, so a search of nothing tries it first.
    client.submit(search, Query("", question)).result()
    run = client.submit(ingest, folder)
    failures = run.result()
    notes = Counter(event.data["cache"] for event in run.events(kinds="node_finished") if event.data)
    yield f"{notes['miss']} embedded, {notes['hit']} from the cache, {len(failures)} failed"
    for path, reason in failures.items():
        yield f"Failed: {os.path.relpath(path, folder)}: {reason}"
    for hit in client.submit(search, Query(folder, question)).result():
        yield f"{hit.score:.2f}  {os.path.relpath(hit.path, folder)}: {hit.passage[:200]}"


def main() -> None:
    from orchestrator.cli.local_cluster import LocalCluster

    parser = argparse.ArgumentParser(description="Embed a folder of text, and search it.")
    parser.add_argument("folder", type=Path, help=f"has {', '.join(SUFFIXES)} files")
    parser.add_argument("question")
    parser.add_argument(
        "--data", type=Path, default=Path(".orchestrator/ingestion"), help="default: %(default)s"
    )
    arguments = parser.parse_args()
    folder = str(arguments.folder.expanduser().resolve())
    if not text_files(folder):
        parser.error(f"{folder!r} is not a folder with {', '.join(SUFFIXES)} files in it")
    if not (shutil.which("redis-server") or shutil.which("valkey-server")):
        parser.error("redis-server is not on PATH, and without it no cache outlasts a run")
    sys.stdout.reconfigure(errors="replace")
    try:
        # With this threshold, the vectors of a file of three passages or more go to a blob.
        with LocalCluster(__file__, data=arguments.data, concurrency=1, blob_threshold=4096) as cluster:
            for line in report(cluster.client(), folder, arguments.question):
                print("".join(char if char.isprintable() else "?" for char in line))
    except OrchestratorError as error:
        sys.exit(error.args[0])


if __name__ == "__main__":
    main()
