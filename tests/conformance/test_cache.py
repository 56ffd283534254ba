"""`Cache`."""

from collections.abc import Iterator

import pytest
from pydantic import BaseModel
from support import probe
from support.asking import answered
from support.cluster import wait_until
from support.probe import PATIENCE

from orchestrator import (
    END,
    START,
    Cache,
    Chain,
    Client,
    Context,
    Each,
    GraphError,
    InvalidInput,
    MemoryStore,
    NodeFailed,
    Passthrough,
    StateGraph,
    Stream,
)


class Doc(BaseModel):
    name: str
    text: str = ""


def embed(text: str, ctx: Context) -> Doc:
    if probe.record(text) == 1 and text == "flaky":
        raise ConnectionError
    return Doc(name=text, text=f"{ctx.options}")


async def measure(doc: Doc) -> int:
    probe.record(doc.name)
    return len(doc.text)


def words(text: str) -> Iterator[str]:
    probe.record("words")
    yield from text.split()


def one(name, node, cache=None, state=None):
    chain = Chain(object, object, state=state)
    return chain.append(node, key="a", cache=cache or Cache()).compile(name=f"cache.{name}")


embedder, twin, each = one("embedder", embed), one("twin", embed), one("each", Each(embed))
keyed, streamer = one("keyed", measure, Cache(key=lambda doc: doc.name)), one("streamer", words)
brief = one("brief", embed, Cache(ttl=0.1))


@pytest.fixture
def call(backend, namespace):
    """Gives the result, and what each node's event says of the cache."""

    def call(graph, given, **options):
        run = backend.submit(graph, given, **{"tenant": namespace, **options})
        result = run.result(PATIENCE)
        return result, *(event.data and event.data["cache"] for event in run.events(kinds="node_finished"))

    return call


def test_a_result_is_shared_only_by_calls_that_are_alike_in_every_way(call, namespace):
    options = {"options": {"a": 1, "b": 2}}
    doc = Doc(name="x", text="{'a': 1, 'b': 2}")
    assert call(embedder, "x", **options) == (doc, "miss")
    assert call(embedder, "x", options={"b": 2}, node_options={"a": {"a": 1}}) == (doc, "hit")
    assert probe.calls() == ["x"]
    assert call(embedder, "y", **options)[1] == call(twin, "x", **options)[1] == "miss"
    assert call(embedder, "x", options={"a": 1, "b": True})[1] == "miss"
    assert call(embedder, "x", **options, tenant=f"{namespace}.2")[1] == "miss"


def test_the_items_of_an_each_are_cached_one_by_one_and_a_failure_never_is(call):
    with pytest.raises(NodeFailed):
        call(embedder, "flaky")
    assert call(embedder, "flaky")[1] == "miss"
    call(each, ["a", "b"])
    docs, *notes = call(each, ["b", "c", "a"])
    assert ([doc.name for doc in docs], sorted(notes)) == (["b", "c", "a"], ["hit", "hit", "miss"])


def test_a_key_stands_for_the_input(call):
    assert [call(keyed, Doc(name=name, text=text)) for name, text in ("a1", ("a", "22"), ("b", "22"))] == [
        (1, "miss"),
        (1, "hit"),
        (2, "miss"),
    ]


def test_a_generator_gives_its_chunks_again(backend, call, namespace):
    assert call(streamer, "a b c") == ("abc", "miss")
    assert list(backend.submit(streamer, "a b c", tenant=namespace, stream=True).stream()) == ["a", "b", "c"]
    assert probe.calls() == ["words"]


def test_a_result_expires_and_can_be_cleared(backend, call, namespace):
    call(brief, "x")
    wait_until(lambda: call(brief, "x")[1] == "miss")
    other = f"{namespace}.2"

    def notes():
        return [
            call(graph, "x", tenant=tenant)[1] for graph in (embedder, twin) for tenant in (namespace, other)
        ]

    notes()
    backend.client.clear_cache(embedder, "a", tenant=other)
    assert notes() == ["hit", "miss", "hit", "hit"]
    backend.client.clear_cache("cache.twin")
    assert notes() == ["hit", "hit", "miss", "miss"]
    with pytest.raises(InvalidInput, match="no node 'b'"):
        backend.client.clear_cache(embedder, "b")


def impure(how: str, ctx: Context):
    probe.record("impure")
    uses = {
        "state": lambda: ctx.state.name,
        "copy": lambda: ctx.copy_state().name,
        "memory": lambda: ctx.memory.get("k"),
        "signal": lambda: ctx.receive("news", timeout=0),
        "answer": lambda: ctx.interrupt("?"),
    }
    return uses[how]()


class Named(BaseModel):
    name: str = "n"


impurity = one("impure", impure, state=Named)


def test_a_call_that_depends_on_more_than_its_key_is_not_kept(backend, call, namespace):
    for how in ["state", "copy", "memory", "signal"] * 2:
        assert call(impurity, how)[1] == "bypassed"
    assert [answered(backend.submit(impurity, "answer", tenant=namespace), each) for each in "ab"] == [
        "a",
        "b",
    ]


def shout(state: Doc) -> None:
    probe.record("shout")
    state.text += state.name.upper()


def on_state(cache):
    graph = StateGraph(Doc)
    graph.add_node("shout", shout, cache=cache)
    graph.add_edge(START, "shout")
    graph.add_edge("shout", END)
    return graph.compile(name="cache.on_state")


shouter = on_state(Cache())


def test_a_node_of_a_state_graph_is_cached_by_its_whole_state(call):
    assert [call(shouter, {"name": "a", "text": text}) for text in "xxy"] == [
        (Doc(name="a", text="xA"), "miss"),
        (Doc(name="a", text="xA"), "hit"),
        (Doc(name="a", text="yA"), "miss"),
    ]


def test_another_version_or_another_type_misses():
    def number(text: str) -> int:
        return 1

    def word(text: str) -> str:
        return text

    store, results = MemoryStore(), []
    for node, version in [(number, "1"), (lambda _: 2, "1"), (lambda _: 2, "2"), (word, "2")]:
        with Client.local(graph := one("g", node, Cache(version=version)), store=store) as client:
            results.append(client.submit(graph, "x").result(PATIENCE))
    assert results == [1, 1, 2, "x"]


def test_what_cannot_be_cached_is_refused_at_compile():
    def reads(chunks: Stream[str]) -> str:
        return ""

    for node, cause in [
        (reads, "takes a stream"),
        (embedder, "nodes inside"),
        (Each(Passthrough()), "only a"),
    ]:
        with pytest.raises(GraphError, match=cause):
            one("g", node)
    with pytest.raises(GraphError, match="by the whole state"):
        on_state(Cache(key=lambda state: state.name))
    with pytest.raises(GraphError, match="Pass a Cache"):
        one("g", embed, cache=True)
    for wrong in ({"ttl": 0}, {"key": "name"}, {"key": measure}, {"version": 2}):
        with pytest.raises(GraphError):
            Cache(**wrong)
