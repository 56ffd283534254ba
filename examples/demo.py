"""Answers a question from a folder of text, on a local cluster and with no API key.

python examples/demo.py [--folder NOTES] ["QUESTION"]

plan -> rank, once for each shard -> merge -> answer
  ^                                    |
  +------------- weak hits ------------+
"""

import argparse
import math
import re
import sys
import unicodedata
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from pydantic import BaseModel

from orchestrator import END, START, Context, Each, Graph

SHARDS = 6
SUFFIXES = (".txt", ".md", ".rst")
FILLER = re.compile("a|an|and|are|be|can|do|does|for|how|i|in|is|it|my|of|on|s|t|the|to|what|when|where|why")


class Question(BaseModel):
    text: str
    folder: str | None = None


class Shard(BaseModel):
    folder: str | None
    number: int
    terms: list[str]
    wide: bool


class Passage(BaseModel):
    source: str
    text: str
    counts: dict[str, int]


class Search(BaseModel):
    """The run's state. Every task gets its own copy, and their changes are merged."""

    question: Question | None = None
    rounds: int = 0
    terms: list[str] = []


def words(text: str, wide: bool) -> list[str]:
    """A wide search compares only how words begin, so that "chained" finds "chaining"."""
    plain = unicodedata.normalize("NFKC", text).casefold()
    found = [word for word in re.findall(r"\w+", plain) if not FILLER.fullmatch(word)]
    return [word[:5] for word in found] if wide else found


def files(folder: str) -> list[Path]:
    """The text files under a folder, without hidden ones such as those of .git or .venv."""
    found = (path for path in Path(folder).rglob("*") if path.suffix.lower() in SUFFIXES and path.is_file())
    return sorted(path for path in found if all(part[0] != "." for part in path.relative_to(folder).parts))


def documents(folder: str | None, shard: int, ctx: Context) -> Iterator[tuple[str, str]]:
    if folder is None:
        from pydoc_data.topics import topics

        yield from ((f"pydoc {name}", topics[name]) for name in sorted(topics)[shard::SHARDS])
        return
    for path in files(folder)[shard::SHARDS]:
        name = str(path.relative_to(folder))
        try:
            yield name, path.read_text("utf-8-sig")
        except UnicodeDecodeError:
            ctx.emit(f"Skipped {name}, which is not UTF-8. Save it as UTF-8 to search it.")
        except OSError as error:
            ctx.emit(f"Skipped {name}: {error.strerror}.")


def plan(question: Question, ctx: Context) -> list[Shard]:
    wide = ctx.state.rounds > 0
    ctx.state.question = question
    ctx.state.rounds += 1
    ctx.state.terms = terms = sorted(set(words(question.text, wide)))
    return [Shard(folder=question.folder, number=n, terms=terms, wide=wide) for n in range(SHARDS)]


def rank(shard: Shard, ctx: Context) -> list[Passage]:
    """The passages of one shard that use the most of the terms."""
    passages = []
    for source, text in documents(shard.folder, shard.number, ctx):
        for paragraph in re.split(r"\n\s*\n", text):
            if counts := Counter(word for word in words(paragraph, shard.wide) if word in shard.terms):
                passages.append(Passage(source=source, text=" ".join(paragraph.split()), counts=counts))
    return sorted(passages, key=lambda passage: -len(passage.counts))[:200]


def merge(shards: list[list[Passage]]) -> list[Passage]:
    """The best three of all shards. Rare terms count for more, and long passages for less."""
    passages = list({passage.text: passage for shard in shards for passage in shard}.values())
    spread = Counter(term for passage in passages for term in passage.counts)

    def score(passage: Passage) -> float:
        damping = 0.6 + len(passage.text) / 1000
        return sum(
            math.log(1 + len(passages) / spread[term]) * count / (count + damping)
            for term, count in passage.counts.items()
        )

    return sorted(passages, key=score, reverse=True)[:3]


def judge(best: list[Passage], state: Search) -> str:
    strong = any(len(passage.counts) == len(state.terms) for passage in best)
    return "answer" if strong or state.rounds > 1 else "widen"


def widen(weak: list[Passage], ctx: Context) -> Question:
    ctx.emit("No passage has every term. Searching again, more widely.")
    return ctx.state.question


def answer(best: list[Passage]) -> Iterator[str]:
    if not best:
        yield "Nothing in the text matches the question.\n"
    for number, passage in enumerate(best, 1):
        yield from (f"{word} " for word in passage.text.split()[:120])
        yield f"[{number}]\n\n"
    yield from (f"[{number}] {passage.source}\n" for number, passage in enumerate(best, 1))


graph = Graph(Question, str, state=Search)
graph.add_node("plan", plan)
graph.add_node("rank", Each(rank))
graph.add_node("merge", merge)
graph.add_node("widen", widen)
graph.add_node("answer", answer)
graph.add_edge(START, "plan")
graph.add_edge("plan", "rank")
graph.add_edge("rank", "merge")
graph.add_branch("merge", judge, targets=["answer", "widen"])
graph.add_edge("widen", "plan")
graph.add_edge("answer", END)
search = graph.compile(name="search")


def show(text: str) -> None:
    print("".join(char if char.isprintable() or char == "\n" else "?" for char in text), end="", flush=True)


def main() -> None:
    from orchestrator.cli.local_cluster import LocalCluster

    sys.stdout.reconfigure(errors="replace")
    parser = argparse.ArgumentParser(description="Answer a question from text, on two worker processes.")
    parser.add_argument("question", nargs="?", default="How do I suppress chained exceptions?")
    parser.add_argument(
        "--folder", type=Path, help=f"{', '.join(SUFFIXES)} files (default: Python's own docs)"
    )
    arguments = parser.parse_args()
    folder = arguments.folder and str(arguments.folder.expanduser().resolve())
    if folder and not files(folder):
        parser.error(f"{folder!r} is not a folder with {', '.join(SUFFIXES)} files in it")

    with LocalCluster(__file__, workers=2, concurrency=1) as cluster:
        run = cluster.client().submit(search, Question(text=arguments.question, folder=folder), stream=True)
        show(f"Question: {arguments.question}\n\n")
        for event in run.events(kinds=["node_started", "progress"]):
            if event.kind == "progress":
                show(f"{event.data}\n")
                continue
            pid = cluster.workers[event.worker]
            show(f"step {event.step}  {event.node:<6}  on {event.worker} (pid {pid})\n")
            if event.node == "answer":
                break
        show("\n")
        for chunk in run.stream():
            show(chunk)


if __name__ == "__main__":
    main()
