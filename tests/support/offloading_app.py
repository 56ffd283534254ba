"""Graphs in which the planner has work to do on a large value, though no condition or merge needs it."""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import Annotated, Any

from support import probe

from orchestrator import END, START, Chain, Context, Each, Graph, Passthrough, Shared, StateGraph, Workflow

WORDS = [f"{number:03}" * 60 for number in range(40)]
"""Its JSON is above the tests' threshold, and no item is."""


def same(value):
    return value


def words(_) -> Any:
    return WORDS


def boxed(_) -> Any:
    return {"words": WORDS, "count": len(WORDS)}


def spelt(_):
    yield from WORDS


def one_chunk(_):
    yield WORDS


def fussy(word: str) -> int:
    if word == WORDS[3]:
        raise ValueError("not this one")
    probe.record("item")
    return len(word)


def broken(_):
    raise ValueError("broken")


def held(value, state):
    probe.record("held")
    probe.wait("go")
    state.words = value
    return state.turns


@dataclass
class Notes:
    words: Annotated[list[str], Shared] = field(default_factory=list)
    turns: int = 0


@dataclass
class Draft:
    words: Annotated[list[str], Shared] = field(default_factory=list)


def keep(value, state):
    state.words = state.words + value
    return len(state.words)


async def keep_async(value, state):
    return keep(value, state)


def fill(value, ctx: Context):
    ctx.state.words = ctx.state.words + WORDS
    return value


def rotate(state: Notes) -> None:
    state.words = [word[1:] + str(state.turns % 10) for word in state.words or WORDS]
    state.turns += 1


def count(value, ctx: Context):
    ctx.state.words = [f"{value}{word}" for word in WORDS]
    return value + 1


def row(builder, *nodes):
    """Each node is a function or a graph, or that and its options."""
    keys = [START, *"abcdef"[: len(nodes)], END]
    for key, node in zip(keys[1:], nodes, strict=False):
        body, own = node if type(node) is tuple else (node, {})
        builder.add_node(key, body, **own)
    for source, target in pairwise(keys):
        builder.add_edge(source, target)
    return builder


def after_words(*nodes, output=Any, state=None):
    return row(Graph(Any, output, state=state), words, *nodes)


def mapped(fields, node=same):
    flow = Workflow(Any, Any).add_node("a", boxed).add_node("b", node)
    return flow.add_edge(START, "a").add_edge("a", "b", fields).add_edge("b", END)


def takes_numbers(given: dict[str, list[int]]):
    return given


def fanned(before):
    graph = Graph(Any, Any, state=Notes)
    for key in "ab":
        graph.add_node(key, words, output_key=key).add_edge(START, key)
    for key in "cd":
        graph.add_node(key, same, before=before, output_key=key)
        graph.add_edge("a", key).add_edge("b", key).add_edge(key, END)
    return graph


def looping():
    graph = Graph(int, int, state=Notes).add_node("count", count).add_edge(START, "count")
    return graph.add_branch("count", lambda number: "count" if number < 66 else END, ["count", END])


def with_fields(state: Any) -> Any:
    return Notes(WORDS, state.turns + 1)


BUILDERS = {
    "split": after_words(Each(len, max_concurrency=7)),
    "split of a tuple": row(Graph(Any, Any), lambda _: tuple(WORDS), Each(len)),
    "split of a part": row(Graph(Any, Any), boxed, (Each(len), {"input_key": "words"})),
    "split of a stream": row(Graph(Any, Any), one_chunk, Each(len)),
    "split of a dict": row(Graph(Any, Any), boxed, Each(len)),
    "split of a join": after_words(Each(same), Each(len)),
    "check of a subgraph": after_words(Chain(list[str], int).append(len)),
    "failed check of a subgraph": after_words(Chain(list[int], int).append(len)),
    "check of the output": after_words(output=list[str]),
    "failed check of the output": after_words(output=list[int]),
    "failed check in an item": Chain(Any, Any)
    .append(lambda _: [1, 2])
    .append(Each(after_words(output=list[int]), on_error="collect")),
    "before": after_words((same, {"before": keep}), state=Notes),
    "async before": after_words((Passthrough(), {"before": keep_async}), state=Notes),
    "before on bytes": row(Graph(Any, Any), lambda _: bytes(9999), (same, {"before": len})),
    "failed before": after_words((same, {"before": broken})),
    "after": row(Graph(Any, Any, state=Notes), (words, {"after": keep})),
    "several befores": fanned(lambda both, state: keep(both["a"], state)),
    "several readers": fanned(lambda both: len(both["b"])),
    "mapping": mapped({"mine": "words", "count": "count"}),
    "extractor": mapped({"first": ("words", min), "last": ("words", max)}),
    "failed extractor": mapped({"first": broken}),
    "failed mapping": mapped({"mine": "words"}, takes_numbers),
    "part as the output": Workflow(Any, Any)
    .add_node("a", boxed)
    .add_edge(START, "a")
    .add_edge("a", END, {"mine": "words"}),
    "stream as the output": row(Graph(Any, Any), spelt),
    "stream of an item": Chain(Any, Any).append(lambda _: [1, 2]).append(Each(spelt)),
    "state of a subgraph": row(Graph(Any, Any), lambda _: Notes(WORDS), row(StateGraph(Notes), rotate)),
    "state of items": Chain(Any, Any)
    .append(lambda _: [Notes(), Notes()])
    .append(Each(row(StateGraph(Notes), rotate))),
    "shared state": row(Graph(Any, Any, state=Notes), fill, row(Graph(Any, Any, state=Draft), fill), fill),
    "subgraph that gives the state": row(
        Graph(Any, Any), lambda _: Notes(), row(StateGraph(Notes), Chain(Notes, Notes).append(with_fields))
    ),
}
CASES = {
    name + trigger: builder.compile((name + trigger).replace(" ", "-"), **options)
    for name, builder in BUILDERS.items()
    for trigger, options in {"": {}, " in a DAG": {"trigger": "all"}}.items()
    if not trigger or name in ("several readers", "shared state", "after")
}
globals().update(CASES)  # A cluster serves the graphs at the top level.

compaction = looping().compile("compaction", max_steps=99)

rotating = row(StateGraph(Notes), rotate, rotate).compile("rotating")
collecting = after_words(Each(fussy, on_error="collect")).compile("collecting")
follower = Chain(Any, Any).append(lambda ended: ended.status).compile("follower")
holding = row(Graph(Any, Any, state=Notes), (same, {"before": held})).compile("holding")


def listen(_, ctx: Context):
    return [ctx.interrupt(WORDS), ctx.receive("news"), len(ctx.options["words"])]


listening = Chain(Any, Any).append(listen).compile("listening")
