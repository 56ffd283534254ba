"""Invoke, stream, collect and transform: of a node, of a compiled graph, and through a client."""

import asyncio
import itertools
from collections.abc import AsyncIterator, Iterator
from typing import Any

import pytest
from pydantic import BaseModel
from support import probe
from support.cluster import wait_until
from support.sketch import sketch

from orchestrator import (
    END,
    START,
    Chain,
    ConcatError,
    InvalidInput,
    NodeFailed,
    StateGraph,
    Status,
    register_concat,
)


def invoke(text: str) -> str:
    return f"invoke({text})"


def stream(text: str) -> Iterator[str]:
    yield from ("stream(", text, ")")


def collect(chunks: Iterator[str]) -> str:
    return f"collect({'|'.join(chunks)})"


def transform(chunks: Iterator[str]) -> Iterator[str]:
    yield from (f"transform({chunk})" for chunk in chunks)


async def ainvoke(text: str) -> str:
    return invoke(text)


async def astream(text: str) -> AsyncIterator[str]:
    for chunk in stream(text):
        yield chunk


async def acollect(chunks: AsyncIterator[str]) -> str:
    return collect([chunk async for chunk in chunks])


async def atransform(chunks: AsyncIterator[str]) -> AsyncIterator[str]:
    async for chunk in chunks:
        yield f"transform({chunk})"


def alone(node, name):
    return Chain(str, str).append(node).compile(f"forms.{name}")


FORMS = (invoke, stream, collect, transform)
single = {fn.__name__: alone(fn, fn.__name__) for fn in (*FORMS, ainvoke, astream, acollect, atransform)}

# What invoke("pq"), stream("pq"), collect(["p", "q"]) and transform(["p", "q"]) give.
EXPECTED = {
    "invoke": ("invoke(pq)", ["invoke(pq)"], "invoke(pq)", ["invoke(pq)"]),
    "stream": ("stream(pq)", ["stream(", "pq", ")"], "stream(pq)", ["stream(", "pq", ")"]),
    "collect": ("collect(pq)", ["collect(pq)"], "collect(p|q)", ["collect(p|q)"]),
    "transform": (
        "transform(pq)",
        ["transform(pq)"],
        "transform(p)transform(q)",
        ["transform(p)", "transform(q)"],
    ),
}


def all_four(runnable):
    return (
        runnable.invoke("pq"),
        list(runnable.stream("pq")),
        runnable.collect(["p", "q"]),
        list(runnable.transform(iter("pq"))),
    )


async def all_four_async(runnable):
    async def letters():
        yield "p"
        yield "q"

    return (
        await runnable.ainvoke("pq"),
        [chunk async for chunk in runnable.astream("pq")],
        await runnable.acollect(letters()),
        [chunk async for chunk in runnable.atransform(["p", "q"])],
    )


@pytest.mark.parametrize("name", single)
def test_a_node_with_one_form_serves_all_eight_calls_of_a_compiled_graph(name):
    assert all_four(single[name]) == EXPECTED[name.removeprefix("a")]
    assert asyncio.run(all_four_async(single[name])) == EXPECTED[name.removeprefix("a")]


@pytest.mark.parametrize("form", EXPECTED)
def test_a_client_has_the_same_calls(backend, form):
    assert all_four(backend.client.runnable(single[f"a{form}"])) == EXPECTED[form]
    assert asyncio.run(all_four_async(backend.client.runnable(f"forms.{form}"))) == EXPECTED[form]


@pytest.mark.parametrize(
    "forms", list(itertools.combinations(FORMS, 2)), ids=lambda f: "+".join(x.__name__ for x in f)
)
def test_of_several_forms_the_nearest_to_the_call_is_used(forms):
    names = [fn.__name__ for fn in forms]
    graph = alone(type("Node", (), {fn.__name__: staticmethod(fn) for fn in forms})(), "several")
    whole = min(names, key=["invoke", "stream", "collect", "transform"].index)
    chunked = min(names, key=["transform", "stream", "collect", "invoke"].index)
    assert all_four(graph) == (EXPECTED[whole][0], *EXPECTED[chunked][1:])


def test_a_fed_chunk_comes_back_before_the_next_is_made(backend):
    def feed():
        for count, chunk in enumerate("pqr", 1):
            yield chunk
            probe.wait("read", count)

    with backend.client.runnable(single["transform"]).transform(feed()) as chunks:
        for chunk in chunks:
            probe.record("read", chunk)
    assert probe.values("read") == ["transform(p)", "transform(q)", "transform(r)"]


def test_an_input_stream_that_raises_fails_the_run(backend):
    def feed():
        yield "p"
        raise OSError("the microphone is gone")

    with pytest.raises(NodeFailed, match="The input stream raised OSError: the microphone is gone"):
        backend.client.runnable(single["collect"]).collect(feed())


@pytest.mark.parametrize("form", ["invoke", "transform"])
def test_fed_chunks_are_validated(backend, form):
    with pytest.raises(InvalidInput, match="str"):
        backend.client.runnable(f"forms.{form}").collect(["p", 2])


@pytest.mark.parametrize("given", ["pq", 7, {"p": "q"}])
def test_a_value_is_not_mistaken_for_a_stream(given):
    with pytest.raises(InvalidInput, match="iterable of chunks"):
        single["collect"].collect(given)


def test_an_empty_input_stream_serves_only_a_node_that_takes_a_stream(backend):
    assert backend.client.runnable(single["collect"]).collect([]) == "collect()"
    with pytest.raises(ConcatError):
        backend.client.runnable(single["invoke"]).collect([])


def given_chunks(chunks: list[Any]) -> Iterator[Any]:
    yield from chunks


echo = Chain(list[Any], Any).append(given_chunks).compile("forms.echo")


def test_an_empty_stream_is_a_stream_but_no_value(backend):
    assert backend.stream(echo, []) == []
    with pytest.raises(ConcatError):
        backend.invoke(echo, [])


def test_chunks_that_do_not_join_are_still_a_stream(backend):
    run = backend.submit(echo, [[1], [2]], stream=True)
    assert list(run.stream()) == [[1], [2]]
    with pytest.raises(ConcatError):
        run.result()


@pytest.mark.parametrize("streams", [False, True])
def test_chunks_join_by_the_concat_rules(backend, streams):
    first, second = {"t": "a", "n": 1, "d": {"u": "x"}}, {"t": "b", "n": 2, "d": {"u": "y"}, "z": None}
    joined = {"t": "ab", "n": 2, "d": {"u": "xy"}, "z": None}
    assert backend.invoke(echo, [first, second], stream=streams) == joined
    assert backend.invoke(echo, [3, 9, 0], stream=streams) == 0


class Verse(BaseModel):
    lines: list[str]


register_concat(Verse, lambda chunks: Verse(lines=[line for chunk in chunks for line in chunk.lines]))


def recite(text: str) -> Iterator[Verse]:
    yield from (Verse(lines=[word]) for word in text.split())


def count_lines(verse: Verse) -> int:
    return len(verse.lines)


recital = sketch("S>a>E", a=recite).compile("forms.recital")
counted = sketch("S>a>b>E", a=recite, b=count_lines).compile("forms.counted")


def test_a_registered_concat_joins_for_a_node_and_for_the_result(backend):
    assert backend.stream(counted, "a b c") == [3]
    run = backend.submit(recital, "a b", stream=True)
    assert list(run.stream()) == [Verse(lines=["a"]), Verse(lines=["b"])]
    assert run.result() == Verse(lines=["a", "b"])


class Draft(BaseModel):
    text: str = ""


def drafting(draft: Draft) -> Iterator[Draft]:
    for mark in "!?":
        draft.text += mark
        yield draft


drafts = (
    StateGraph(Draft).add_node("a", drafting).add_edge(START, "a").add_edge("a", END).compile("forms.drafts")
)


def test_a_state_graph_streams_versions_of_its_state_and_keeps_the_last(backend):
    run = backend.submit(drafts, Draft(text="x"), stream=True)
    assert [event.data.text for event in run.events(kinds=["chunk"])] == ["x!", "x!?"]
    assert list(run.stream()) == [Draft(text="x!?")]
    assert backend.client.runnable(drafts).collect([{"text": "p"}, {"text": "q"}]) == Draft(text="pq!?")


def endless(text: str, ctx) -> Iterator[str]:
    probe.record("run", ctx.run_id)
    try:
        while True:
            yield text
            wait_until(lambda: ctx.cancelled or "go" in probe.calls())
            if not ctx.cancelled:
                return
    finally:
        probe.record("closed")


unending = alone(endless, "unending")


def test_closing_the_stream_of_an_anonymous_call_cancels_its_run(backend):
    with backend.client.runnable(unending).stream("x") as chunks:
        assert next(chunks) == "x"
    probe.wait("closed")
    assert backend.client.run(*probe.values("run")).status() == Status.CANCELLED


def test_closing_the_stream_of_a_submitted_run_leaves_it_running(backend):
    run = backend.submit(unending, "x", stream=True)
    with run.stream() as chunks:
        assert next(chunks) == "x"
    probe.open_gate("go")
    assert run.result(timeout=30) == "x"


def test_a_call_with_a_run_id_outlives_its_reader(backend, namespace):
    with backend.client.runnable(unending).stream("x", run_id=namespace) as chunks:
        assert next(chunks) == "x"
    probe.open_gate("go")
    assert backend.client.run(namespace).result(timeout=30) == "x"


def test_the_run_of_a_stream_call_has_a_result_for_whoever_finds_it(backend):
    probe.open_gate("go")
    assert backend.stream(unending) == ["x"]
    assert backend.client.run(*probe.values("run")).result() == "x"
    assert len(backend.stream(recital, "a b")) == 2
    (found,) = backend.client.runs(graph=recital, limit=1)
    assert backend.client.run(found.id, recital).result() == Verse(lines=["a", "b"])
    if backend.cluster:
        with pytest.raises(ConcatError, match="needs their classes"):
            backend.client.run(found.id).result()
