"""Random graphs, as plain descriptions and as the real thing.

Values are nested dicts of strings. Every function gives a digest of all that it saw, so a wrong input or a
wrong view of the state anywhere changes the result.
"""

import hashlib
import json
import random
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Annotated, Any

from support.simulation import give_way

from orchestrator import END, START, Chain, Each, Failure, Graph, Merge, Passthrough


@dataclass
class Log:
    entries: list[str] = field(default_factory=list)

    def add(self, entry):
        self.entries.append(entry)


@dataclass
class CountedLog(Log):
    """A merge rule takes the planner down other paths."""

    count: Annotated[int, Merge.sum] = 0

    def add(self, entry):
        assert self.count == len(self.entries), self
        self.entries.append(entry)
        self.count += 1


class Unlucky(Exception):
    pass


@dataclass
class Function:
    name: str
    form: str = "invoke"
    uses_state: bool = False
    may_fail: bool = False

    def __call__(self, value, state):
        seen = digest(self.name, value, state.entries if self.uses_state else None)
        if self.uses_state:
            state.add(f"{self.name}:{seen}")
        if self.may_fail and seen < "4":
            raise Unlucky
        return {self.name: seen}


@dataclass
class Items:
    """Splits a value into up to three items, runs `body` on each, and joins the results."""

    name: str
    body: Any
    max_concurrency: int | None
    collects: bool

    def split(self, value):
        seen = digest(value)
        return [{"item": f"{seen}{index}"} for index in range(int(seen, 16) % 4)]

    def join(self, results):
        return {self.name: digest([None if isinstance(each, Failure) else each for each in results])}


@dataclass
class Vertex:
    body: Any
    """A `Function`, `Items`, a `Shape`, or None to pass the input on."""
    output_key: str | None = None
    before: Function | None = None
    after: Function | None = None


@dataclass
class Choice:
    source: str
    targets: list[str]
    kind: str

    def pick(self, value, state):
        chance = random.Random(digest(value, state.entries if self.kind == "state" else None))
        return chance.sample(self.targets, chance.randint(1, len(self.targets)))


@dataclass
class Shape:
    nodes: dict[str, Vertex]
    edges: list[tuple[str, str]]
    branches: list[Choice]
    dag: bool
    eager: bool
    state: type | None


def digest(*parts):
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:8]


def random_shape(rng, prefix="", depth=2, may_fail=False):
    dag = rng.random() < 0.5
    # One node or condition that takes a whole value ends a pipeline, so long ones are rare by chance.
    piped = rng.random() < 0.5
    keys = [f"{prefix}{letter}" for letter in "abcdef"[: rng.randint(1, 2 + 2 * depth)]]
    links = {(rng.choice([START, *keys[:place]]), key) for place, key in enumerate(keys)}
    links |= {(a, b) for place, b in enumerate(keys) for a in keys[:place] if rng.random() < 0.25}
    links |= {(key, END) for key in keys if rng.random() < 0.1 or all(a != key for a, _ in links)}
    edges, branches = [], []
    for source in [START, *keys]:
        targets = sorted(b for a, b in links if a == source)
        if not dag and source != START and rng.random() < 0.3:
            targets.append(rng.choice(keys[: keys.index(source) + 1]))
            chosen = targets
        else:
            chosen = [key for key in targets if rng.random() < 0.5] if len(targets) > 1 else []
        if chosen:
            branches.append(
                Choice(source, chosen, "stream" if piped else rng.choice(["value", "state", "stream"]))
            )
        edges += [(source, key) for key in targets if key not in chosen]
    nodes = {key: _random_vertex(rng, key, depth, may_fail) for key in rng.sample(keys, len(keys))}
    for node in nodes.values():
        if piped and isinstance(node.body, Function) and rng.random() < 0.9:
            node.body.form = "transform"
    state = rng.choice([Log, CountedLog]) if not prefix or rng.random() < 0.25 else None
    return Shape(nodes, edges, branches, dag, rng.random() < 0.8, state)


def _random_vertex(rng, key, depth, may_fail):
    body = None if rng.random() < 0.1 else _random_body(rng, key, depth, may_fail)
    before, after = (Function(key + mark, uses_state=True) if rng.random() < 0.1 else None for mark in "<>")
    return Vertex(body, key if body is None or rng.random() < 0.3 else None, before, after)


def _random_body(rng, name, depth, may_fail):
    roll = rng.random() if depth else 1
    if roll < 0.2:
        return random_shape(rng, f"{name}.", depth - 1, may_fail)
    if roll < 0.35:
        collects = rng.random() < 0.5
        body = _random_body(rng, f"{name}.i", depth - 1, may_fail or collects)
        return Items(name, body, rng.choice([None, 1, 2]), collects)
    form = rng.choice(["invoke", "stream", "stream", "collect", "transform", "transform"])
    return Function(name, form, rng.random() < 0.5, may_fail and rng.random() < 0.5)


def build(body, name=None, make_node=None):
    """The real node or graph for a description. `make_node` takes the place of `node_of`."""
    if body is None:
        return Passthrough()
    if isinstance(body, Function):
        return (make_node or node_of)(body)
    if isinstance(body, Items):
        on_error = "collect" if body.collects else "fail"
        each = Each(
            build(body.body, None, make_node), max_concurrency=body.max_concurrency, on_error=on_error
        )
        return Chain(Any, Any).append(body.split).append(each).append(body.join)
    graph = Graph(Any, Any, state=body.state)
    for key, node in body.nodes.items():
        graph.add_node(
            key,
            build(node.body, None, make_node),
            output_key=node.output_key,
            before=node.before,
            after=node.after,
        )
    for source, target in body.edges:
        graph.add_edge(source, target)
    for choice in body.branches:
        graph.add_branch(choice.source, condition_of(choice), choice.targets)
    return graph.compile(name, trigger="all" if body.dag else "any", eager=body.eager)


def joined(chunks):
    """Strings end to end, and dicts key by key."""
    chunks = list(chunks)
    if isinstance(chunks[0], str):
        return "".join(chunks)
    keys = {key for chunk in chunks for key in chunk}
    return {key: joined(chunk[key] for chunk in chunks if key in chunk) for key in keys}


def node_of(function, trouble=lambda ctx: None, early=give_way, late=give_way):
    """`trouble` comes before the work. A stream calls `early` and then `late` between its chunks."""

    def invoke(value, ctx):
        trouble(ctx)
        return function(value, ctx.state if function.uses_state else None)

    def stream(value, ctx):
        yield {function.name: ""}
        early()
        text = invoke(value() if callable(value) else value, ctx)[function.name]
        yield {function.name: text[:3]}
        late()
        yield {function.name: text[3:]}

    def collect(chunks: Iterator[Any], ctx):
        return invoke(joined(chunks), ctx)

    def transform(chunks: Iterator[Any], ctx):
        yield from stream(lambda: joined(chunks), ctx)

    return {"invoke": invoke, "stream": stream, "collect": collect, "transform": transform}[function.form]


def condition_of(choice):
    def on_stream(chunks: Iterator[Any]):
        return choice.pick(joined(chunks), None)

    return {"value": lambda value: choice.pick(value, None), "state": choice.pick, "stream": on_stream}[
        choice.kind
    ]
