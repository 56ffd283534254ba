"""Random graphs whose nodes also ask, sleep, fail, hang and wait, none of which changes the result."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from unittest.mock import patch

from support import interpreter
from support.random_graphs import Function, Items, condition_of, node_of, random_shape

from orchestrator import Chain, Each, Graph, Limit, Passthrough, Retry, RetryTask

INPUT = {"input": "x"}
WORK_SECONDS = [0, 0.005, 0.05, 0.3]
TROUBLES = [None] * 8 + ["asks", "asks", "flaky", "again", "hangs", "long", "broken", "sleeps", "listens"]
POLICIES = {"retry": Retry(attempts=100, delay=0.1, max_delay=1, on=(ConnectionError, TimeoutError))}
LIMITS = [[]] * 6 + [[Limit("one", concurrency=1)], [Limit("slow", rate=2, per=1)]]


class Broken(Exception):
    """Fails a run, which `retry()` mends."""


class _Endless(Exception):
    pass


class _Stuck(Exception):
    def __init__(self):
        raise _Endless


def draw(rng):
    """Draw a shape, with its result and last state.

    Shapes that reach a step limit are skipped, because an answer resets the limit and so changes the result.
    """
    with patch.object(interpreter, "Stuck", _Stuck):
        while True:
            shape = random_shape(rng, depth=rng.choice([1, 1, 1, 1, 2]))
            with suppress(_Endless):
                result = interpreter.run_graph(shape, INPUT, state := shape.state())
                if len(shape.nodes) > 1:
                    return shape, result, state


def build(body, scheduler, name=None, collected=False):
    """Build the real node or graph. It is `collected` inside an `Each` that turns failures into results."""
    rng = scheduler.rng
    if body is None:
        return Passthrough()
    if isinstance(body, Function):
        return _pipeline(body, scheduler, collected)
    if isinstance(body, Items):
        inner = build(body.body, scheduler, None, collected or body.collects)
        each = Each(
            inner, max_concurrency=body.max_concurrency, on_error="collect" if body.collects else "fail"
        )
        return Chain(Any, Any).append(body.split).append(each).append(body.join)
    graph = Graph(Any, Any, state=body.state)
    for key, node in body.nodes.items():
        options = {"output_key": node.output_key, "before": node.before, "after": node.after}
        if node.body is not None:
            options |= {**POLICIES, "limits": rng.choice(LIMITS), "timeout": rng.choice([None, 8])}
        graph.add_node(key, build(node.body, scheduler, None, collected), **options)
    for source, target in body.edges:
        graph.add_edge(source, target)
    for choice in body.branches:
        graph.add_branch(choice.source, condition_of(choice), choice.targets)
    stops = {when: [key for key in body.nodes if rng.random() < 0.03] for when in ("before", "after")}
    return graph.compile(
        name,
        trigger="all" if body.dag else "any",
        eager=body.eager,
        interrupt_before=stops["before"],
        interrupt_after=stops["after"],
    )


def _pipeline(function, scheduler, collected):
    """A function, often with nodes behind it that pass its chunks on, and so start provisionally."""
    rng = scheduler.rng
    trouble = _trouble(scheduler, collected)
    node = node_of(
        function, trouble, early=lambda: None, late=lambda: scheduler.sleep(rng.choice(WORK_SECONDS))
    )
    if rng.random() < 0.7:
        return node
    chain = Chain(Any, Any).append(node)
    for _ in range(rng.choice([1, 1, 2])):
        chain.append(_relay(_trouble(scheduler, collected), rng.random() < 0.3))
    return chain


def _trouble(scheduler, collected):
    """What a node does besides giving its result."""
    kind, first_calls = scheduler.rng.choice(TROUBLES), {}

    def trouble(ctx):
        scheduler.sleep(scheduler.rng.choice(WORK_SECONDS))
        if kind == "asks":
            while (answer := ctx.interrupt(ctx.node)) is None:  # A resume() that was meant for a pause.
                pass
            assert answer == f"answer to {ctx.node}"
        elif kind == "sleeps":
            began = first_calls.setdefault((ctx.run_id, ctx._spec.task), scheduler.now)
            ctx.sleep(1)
            assert scheduler.now >= began + 0.998, "A sleep ended early"
        elif kind == "listens":
            assert ctx.receive("news", timeout=1, default="news") == "news"
        elif kind == "again" and ctx.carry is None:
            raise RetryTask(0.2, "carried")
        elif kind == "flaky" and ctx.attempt == 1:
            raise ConnectionError
        elif kind == "broken" and ctx.attempt == 1 and not collected:
            raise Broken
        elif kind in ("hangs", "long") and ctx.attempt == 1:
            scheduler.sleep(9 if kind == "hangs" else 3)

    return trouble


def _relay(trouble, reads_state):
    def relay(chunks: Iterator[Any], ctx):
        yield next(chunks)
        trouble(ctx)
        yield from chunks
        assert not reads_state or ctx.state is not None

    return relay
