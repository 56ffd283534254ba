"""Runs that have one dimension to grow. Each scenario takes a size, and gives a `Case` that checks itself."""

import itertools
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Annotated, Any, NamedTuple

from orchestrator import END, START, Chain, Context, Each, Graph, Interrupted, Limit, Merge, Retry, Workflow
from orchestrator.cli import timeline
from orchestrator.store import cache

SCENARIOS = {}


class Case(NamedTuple):
    graph: Any
    job: Callable
    """Takes a client, runs the graph and checks the result."""
    slots: int = 1
    handlers: tuple = ()


def scenario(function):
    SCENARIOS[function.__name__] = function
    return function


def one_run(builder, input, expected, *, slots=1, handlers=(), compile=None, **options):
    graph = builder.compile("grown", **compile or {})

    def job(client):
        run = client.submit(graph, input, **options)
        if options.get("stream"):
            assert list(run.stream())
        assert run.result() == expected

    return Case(graph, job, slots, handlers)


# Shapes of graphs. Every node gives a dict, so that outputs merge wherever they meet.


@dataclass
class Total:
    count: Annotated[int, Merge.sum] = 0


@dataclass
class Notes:
    lines: list[str] = field(default_factory=list)


@dataclass
class Results:
    by_node: dict[str, int] = field(default_factory=dict)


@dataclass
class Stats:
    count: Annotated[int, Merge.sum] = 0


@dataclass
class Nested:
    stats: Stats = field(default_factory=Stats)


@dataclass
class Latest:
    by_row: dict[str, str] = field(default_factory=dict)


def change_state(ctx):
    if isinstance(ctx.state, Total):
        ctx.state.count += 1
    elif isinstance(ctx.state, Notes):
        ctx.state.lines.append(ctx.node)
    elif isinstance(ctx.state, Results):
        ctx.state.by_node[ctx.node] = 1
    elif isinstance(ctx.state, Nested):
        ctx.state.stats.count += 1
    elif isinstance(ctx.state, Latest):
        ctx.state.by_row[ctx.node.rstrip("0123456789")] = ctx.node


def named(key, state, generator=False):
    def plain(_: dict, ctx: Context) -> dict:
        if state:
            change_state(ctx)
        return {key: 1}

    def chunks(_: dict, ctx: Context) -> Iterator[dict]:
        yield plain(_, ctx)

    return chunks if generator else plain


def row(size, prefix="n"):
    return list(itertools.pairwise([START, *(f"{prefix}{index}" for index in range(size)), END]))


def wide(size):
    return [edge for index in range(size) for edge in [(START, f"n{index}"), (f"n{index}", END)]]


def diamonds(size):
    edges, top = [], START
    for index in range(size // 4):
        left, right, join, tail = (f"{part}{index}" for part in ("left", "right", "join", "tail"))
        edges += [(top, left), (top, right), (left, join), (right, join), (join, tail)]
        top = tail
    return [*edges, (top, END)]


def two_rows(size):
    return row(size // 2, "a") + row(size // 2, "b")


def read_first(size):
    return row(size) + [("n0", f"n{index}") for index in range(2, size)]


def ladder(size):
    """Two rows, one of which reads the other at every node. The paths cross, and meet only at the end."""
    return two_rows(size) + [(f"a{index - 1}", f"b{index}") for index in range(1, size // 2)]


def grid(size):
    """Four rows, in which each node follows the one before it in its own row and in the next."""
    edges = [edge for line in range(4) for edge in row(size // 4, f"r{line}_")]
    places = itertools.product(range(4), range(1, size // 4))
    return edges + [(f"r{(line + 1) % 4}_{index - 1}", f"r{line}_{index}") for line, index in places]


def comb(size):
    """A row with a side branch at every node."""
    teeth = [edge for index in range(size // 2) for edge in [(f"n{index}", f"t{index}"), (f"t{index}", END)]]
    return row(size // 2) + teeth


def shaped(shape, trigger, state, stream, size):
    edges, builder = shape(size), Graph(dict, dict, state=state)
    for key in dict.fromkeys(target for _, target in edges if target != END):
        builder.add_node(key, named(key, state, generator=stream))
    for edge in edges:
        builder.add_edge(*edge)
    expected = {source: 1 for source, target in edges if target == END}
    return one_run(builder, {}, expected, compile={"trigger": trigger}, stream=stream)


STATES = {"": None, "_sum": Total, "_list": Notes, "_dict": Results, "_nested": Nested, "_keys": Latest}

for kind, trigger, shapes in [
    ("dag", "all", (row, wide, diamonds, two_rows, read_first, ladder, grid, comb)),
    ("pregel", "any", (row, wide)),
]:
    for shape, (suffix, state), stream in itertools.product(shapes, STATES.items(), (False, True)):
        name = f"{kind}_{shape.__name__}{suffix}{'_stream' * stream}"
        SCENARIOS[name] = partial(shaped, shape, trigger, state, stream)


def same(number: int) -> int:
    return number


def count_down(number: int) -> int:
    return number - 1


def loop_of(node, state=None):
    """A graph that runs `node` until it gives 0."""
    builder = Graph(int, int, state=state).add_node("node", node).add_edge(START, "node")
    return builder.add_branch("node", lambda number: "node" if number else END, ["node", END])


def row_of(node, size):
    builder = Chain(int, int)
    for index in range(size):
        builder.append(node, key=f"n{index}")
    return builder


@scenario
def loop(size):
    return one_run(loop_of(count_down), size, 0, max_steps=size + 1)


@scenario
def loop_stream(size):
    def step(number: int) -> Iterator[int]:
        yield number - 1

    return one_run(loop_of(step), size, 0, max_steps=size + 1, stream=True)


@scenario
def subgraphs_in_a_row(size):
    return one_run(row_of(row_of(same, 2), size), 1, 1)


def branched(trigger, pick, size):
    keys = [f"n{index}" for index in range(size)]
    builder = Graph(dict, dict).add_branch(START, lambda _: keys[pick], keys)
    for key in keys:
        builder.add_node(key, named(key, None)).add_edge(key, END)
    return one_run(builder, {}, dict.fromkeys(keys[pick], 1), compile={"trigger": trigger})


SCENARIOS["branch_to_one"] = partial(branched, "any", slice(1))
SCENARIOS["branch_to_all"] = partial(branched, "any", slice(None))
SCENARIOS["dag_branch_to_one"] = partial(branched, "all", slice(1))
SCENARIOS["dag_branch_to_all"] = partial(branched, "all", slice(None))


@scenario
def workflow_fields(size):
    builder, keys = Workflow(int, dict), [f"n{index}" for index in range(size)]
    for key in keys:
        builder.add_node(key, same).add_edge(START, key).add_edge(key, END, {key: ""})
    return one_run(builder, 1, dict.fromkeys(keys, 1))


# Items


def each_of(node, size, *, expected=None, state=None, each=None, policy=None, **options):
    builder = Chain(list[int], list, state=state).append(Each(node, **each or {}), **policy or {})
    return one_run(builder, list(range(size)), expected or list(range(size)), **options)


def changes_state(number: int, ctx: Context) -> int:
    change_state(ctx)
    return number


def fails_once(number: int, ctx: Context) -> int:
    if ctx.attempt == 1:
        raise ValueError("not yet")
    return number


def speak(number: int) -> Iterator[str]:
    yield from "five!"


def count_chunks(chunks: Iterator[str]) -> int:
    return sum(1 for _ in chunks)


class Observer:
    def on_start(self, info, value): ...
    def on_end(self, info, value): ...


SCENARIOS |= {
    "each": partial(each_of, same),
    "each_stream": partial(each_of, same, stream=True),
    "each_max_concurrency": partial(each_of, same, each={"max_concurrency": 3}),
    "each_subgraph": partial(each_of, row_of(same, 2)),
    "each_retries": partial(each_of, fails_once, policy={"retry": Retry(delay=0)}),
    "each_limit": partial(each_of, same, policy={"limits": [Limit("few", concurrency=2)]}, slots=4),
    "each_sum": partial(each_of, changes_state, state=Total),
    "each_list": partial(each_of, changes_state, state=Notes),
    "each_handlers": partial(each_of, row_of(same, 2), handlers=(Observer(),)),
}


def streaming_pair(size, together):
    """A producer and a consumer, for `size` streams of which `together` are open at a time."""
    connected = [threading.Event() for _ in range(size)]
    all_connected = threading.Barrier(together)

    def produce(item: int) -> Iterator[int]:
        yield item
        connected[item].wait()
        all_connected.wait()
        yield from range(4)

    def consume(chunks: Iterator[int]) -> int:
        connected[next(chunks)].set()
        return count_chunks(chunks)

    return produce, consume


def streamed_pairs(size, together):
    """Items that each stream from a producer to a consumer."""
    produce, consume = streaming_pair(size, together)
    pair = Chain(int, int).append(produce, limits=[Limit("open", concurrency=together)]).append(consume)
    return each_of(pair, size, expected=[4] * size, stream=True, slots=2 * together + 2)


SCENARIOS["each_pipeline"] = lambda size: streamed_pairs(size, 1)
SCENARIOS["each_pipeline_at_once"] = lambda size: streamed_pairs(size, size)


def pairs_side_by_side(trigger, link, size):
    """The same in one graph, where all the streams are in one domain.

    `link` says how a pair is built. A condition follows the consumer in "branch", and does so inside a
    subgraph in "router". In "peek", a condition chooses the consumer from the first chunk.
    """
    produce, consume = streaming_pair(size, size)

    def producer(item):
        def node(_: int) -> Iterator[int]:
            yield from produce(item)

        return node

    def relay(chunks: Iterator[int]) -> Iterator[int]:
        yield consume(chunks)

    def peek_for(key):
        def peek(chunks: Iterator[int]) -> str:
            next(chunks)
            return key

        return peek

    builder, keys = Graph(int, dict), [f"c{item}" for item in range(size)]
    for item, key in enumerate(keys):
        if link in ("subgraph", "router"):
            pair = Graph(int, int).add_node("p", producer(item)).add_node("c", consume)
            pair.add_edge(START, "p").add_edge("p", "c")
            pair.add_edge("c", END) if link == "subgraph" else pair.add_branch("c", lambda _: END, [END])
            builder.add_node(key, pair, output_key=key).add_edge(START, key).add_edge(key, END)
            continue
        builder.add_node(f"p{item}", producer(item))
        after = {"after": lambda output: output} if link == "after" else {}
        builder.add_node(key, relay if link == "relay" else consume, output_key=key, **after)
        builder.add_edge(START, f"p{item}")
        if link == "peek":
            builder.add_branch(f"p{item}", peek_for(key), [key])
        else:
            builder.add_edge(f"p{item}", key)
        if link == "branch":
            builder.add_branch(key, lambda _: END, [END])
        else:
            builder.add_edge(key, END)
    options = {"compile": {"trigger": trigger}, "stream": True, "slots": 2 * size + 2}
    return one_run(builder, 0, dict.fromkeys(keys, 4), **options)


for (kind, trigger), link in itertools.product(
    [("dag", "all"), ("pregel", "any")],
    ["edge", "relay", "subgraph", "branch", "peek", "router", "after"],
):
    SCENARIOS[f"{kind}_streams_{link}"] = partial(pairs_side_by_side, trigger, link)


def late_consumers(trigger, obstacle, size):
    """Streams that are all open at once. A `before` function or a breakpoint holds back each consumer."""
    all_open = threading.Barrier(size)

    def produce(_: int) -> Iterator[str]:
        yield "first"
        all_open.wait()
        yield "last"

    builder, keys = Graph(int, dict), [f"c{item}" for item in range(size)]
    before = (lambda value: value) if obstacle == "before" else None
    for item, key in enumerate(keys):
        builder.add_node(f"p{item}", produce).add_node(key, count_chunks, output_key=key, before=before)
        builder.add_edge(START, f"p{item}").add_edge(f"p{item}", key).add_edge(key, END)
    graph = builder.compile("grown", trigger=trigger, interrupt_before=[] if before else keys)

    def job(client):
        run = client.submit(graph, 0, stream=True)
        while not paused(run).status().finished:
            run.resume(answers={question.id: None for question in run.interrupts()})
        assert run.result() == dict.fromkeys(keys, 1 if before else 2)

    return Case(graph, job, 2 * size + 2)


for (kind, trigger), obstacle in itertools.product(
    [("dag", "all"), ("pregel", "any")], ["before", "breakpoint"]
):
    SCENARIOS[f"{kind}_streams_{obstacle}"] = partial(late_consumers, trigger, obstacle)


@scenario
def each_failures(size):
    builder = Chain(list[int], int).append(Each(fails_once, on_error="collect")).append(lambda all: len(all))
    return one_run(builder, list(range(size)), size)


@scenario
def each_beyond_the_cache(size):
    """As when other runs, or other coordinators, leave the list in no cache."""
    cache.VALUES_PER_OWNER = 0  # The process is a fork.
    builder = Chain(list[str], list[int]).append(Each(len, max_concurrency=2))
    return one_run(builder, ["x" * 10_000] * size, [10_000] * size)


@scenario
def each_nested(size):
    inner = Chain(list[int], list[int]).append(Each(same))
    rows = [[1, 2, 3]] * size
    return one_run(Chain(list[list[int]], list[list[int]]).append(Each(inner)), rows, rows)


# Questions


def ask(number: int, ctx: Context) -> int:
    return ctx.interrupt(number)


def paused(run):
    with suppress(Interrupted):
        run.result()
    return run


def open_questions(together, size):
    graph = Chain(list[int], list[int]).append(Each(ask)).compile("grown")

    def job(client):
        run = paused(client.submit(graph, list(range(size))))
        answers = {question.id: question.info for question in run.interrupts()}
        for batch in [answers] if together else [{key: answer} for key, answer in answers.items()]:
            run.resume(answers=batch)
        assert run.result() == list(range(size))

    return Case(graph, job)


SCENARIOS["questions_at_once"] = partial(open_questions, True)
SCENARIOS["questions_one_by_one"] = partial(open_questions, False)


def answered_in_turn(builder, size):
    graph = builder.compile("grown", max_steps=size + 1)

    def job(client):
        run = client.submit(graph, size)
        for left in reversed(range(size)):
            paused(run).resume(left)
        assert run.result() == 0

    return Case(graph, job)


@scenario
def questions_from_a_loop(size):
    return answered_in_turn(loop_of(ask), size)


@scenario
def questions_from_one_node(size):
    def interview(count: int, ctx: Context) -> int:
        return [ctx.interrupt(number) for number in range(count)][-1]

    return answered_in_turn(Chain(int, int).append(interview), size)


# Options


@scenario
def node_options(size):
    def add(number: int, ctx: Context) -> int:
        return number + ctx.options["add"]

    given = {f"n{index}": {"add": 2, "prompt": "p" * 100} for index in range(size)}
    return one_run(row_of(add, size), 0, 2 * size, node_options=given)


@scenario
def large_options(size):
    def step(number: int, ctx: Context) -> int:
        return number - ctx.options["key0"]

    options = {f"key{index}": 1 for index in range(size)} | {"prompt": "p" * 100 * size}
    return one_run(loop_of(step), size, 0, max_steps=size + 1, options=options)


# One node that does much


@scenario
def once_calls(size):
    def node(count: int, ctx: Context) -> int:
        return sum(ctx.once(str(index), lambda: 1) for index in range(count))

    return one_run(Chain(int, int).append(node), size, size)


@scenario
def events(size):
    def node(count: int, ctx: Context) -> int:
        for index in range(count):
            ctx.emit(index)
        return count

    graph = Chain(int, int).append(node).compile("grown")

    def job(client):
        assert len(list(client.submit(graph, size).events(kinds=["progress"]))) == size

    return Case(graph, job)


@scenario
def chunks(size):
    def node(count: int) -> Iterator[str]:
        yield from "x" * count

    return one_run(Chain(int, int).append(node).append(count_chunks), size, size, stream=True, slots=2)


@scenario
def pipeline(size):
    def relay(chunks: Iterator[str]) -> Iterator[str]:
        yield from chunks

    builder = Chain(int, str).append(speak)
    for index in range(size):
        builder.append(relay, key=f"n{index}")
    return one_run(builder, 0, "five!", stream=True, slots=8)


# Threads, and looking back


@scenario
def turns(size):
    graph = Chain(int, int, state=Total).append(changes_state).compile("grown")

    def job(client):
        for number in range(size):
            assert client.submit(graph, number, thread="chat").result() == number
        assert client.thread(graph, "chat").state().count == size

    return Case(graph, job)


@scenario
def look_back(size):
    def step(number: int, ctx: Context) -> int:
        return changes_state(number - 1, ctx)

    graph = loop_of(step, Total).compile("grown", max_steps=size + 1)

    def job(client):
        run, store = client.submit(graph, size), client._session.store
        assert run.result() == 0
        assert len(run.history()) == size + 1
        assert run.state(size // 2).count == size // 2
        assert run.fork(size - 1).result() == 0
        assert len(timeline.attempts(store, store.run(run.id))) == size  # What `runs show` reads.

    return Case(graph, job)
