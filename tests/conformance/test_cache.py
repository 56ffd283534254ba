"""`Cache`."""

import warnings
from collections.abc import Iterator
from functools import partial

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
    Limit,
    MemoryStore,
    NodeFailed,
    Passthrough,
    RetryTask,
    Route,
    StateGraph,
    Stream,
    UnknownGraph,
    testing,
)
from orchestrator.errors import ClusterWarning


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


def test_clearing_says_when_a_name_matches_nothing(backend, call, namespace):
    call(embedder, "x")
    clear = partial(backend.client.clear_cache, tenant=namespace)
    with pytest.raises(UnknownGraph, match="'typo'"):
        clear("typo")
    # Only a local client has the graph, and so knows its nodes.
    with (
        warnings.catch_warnings(action="error"),
        pytest.raises((InvalidInput, ClusterWarning), match="'typo'"),
    ):
        clear("cache.embedder", "typo")
    assert [clear("cache.embedder", "a"), clear("cache.embedder")] == [True, False]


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


OF_ONE_RUN = {"attempt", "idempotency_key", "labels", "records", "run_id", "step", "thread", "tick"}
HARMLESS = {"cancelled", "carry", "graph", "log", "node", "options", "saved", "tenant"}


def reads(names: list[str], ctx: Context) -> None:
    for name in names:
        getattr(ctx, name)


def relays(how: str, ctx: Context) -> str:
    """Only the first attempt reads the label."""
    if how == "carry" and ctx.carry:
        return ctx.carry
    user = ctx.once("user", lambda: ctx.labels["user"])
    if how == "carry":
        raise RetryTask(carry=user)
    ctx.sleep(0.001)
    return user


def greets(also: list[str], ctx: Context) -> str:
    reads(also, ctx)
    return ctx.labels["user"]


reader, relay = one("reader", reads), one("relay", relays)
per_user = one("per_user", greets, Cache(key=lambda also, ctx: [also, ctx.labels["user"]]))


def test_each_member_of_the_context_has_been_judged_for_the_cache():
    tested_elsewhere = {
        "state",
        "copy_state",
        "memory",
        "interrupt",
        "receive",
        "turn_events",
        "thread_records",
        "once",
        "aonce",
    }
    give_nothing_of_the_run = {"emit", "sleep", "wait", "resource", "aresource"}
    members = {name for name in dir(testing.context()) if name[0] != "_"} - {"emitted", "slept"}
    # A call with unread questions has answers.
    assert members == OF_ONE_RUN | HARMLESS | tested_elsewhere | give_nothing_of_the_run | {
        "unread_questions"
    }


def test_what_belongs_to_one_run_bypasses_the_cache_and_the_rest_does_not(call, namespace):
    assert {call(reader, [name])[1] for name in OF_ONE_RUN} == {"bypassed"}
    assert call(reader, ["thread_records"], thread=namespace)[1] == "bypassed"
    assert [call(reader, sorted(HARMLESS))[1] for _ in range(2)] == ["miss", "hit"]


@pytest.mark.parametrize("how", ["carry", "once"])
def test_what_an_earlier_attempt_has_read_reaches_no_other_run(call, how):
    for user in ("ada", "bob"):
        assert call(relay, how, labels={"user": user}) == (user, "bypassed")


def test_a_key_covers_what_it_reads_of_the_context(call):
    assert [call(per_user, [], labels={"user": user}) for user in "aba"] == [
        ("a", "miss"),
        ("b", "miss"),
        ("a", "hit"),
    ]
    assert call(per_user, ["thread"], labels={"user": "a"}) == ("a", "bypassed")


def test_options_count_only_if_they_reach_the_node_and_it_reads_them(call):
    assert [call(reader, [], options={"a": n})[1] for n in (1, 2)] == ["miss", "hit"]
    assert [call(reader, ["options"], options=given)[1] for given in ({}, {"a": 1})] == ["miss", "miss"]
    notes = [call(pair, "x", node_options={"b": {"n": n}})[1:] for n in (1, 2)]
    assert notes == [("miss", None), ("hit", None)]


pair = (
    Chain(str, int).append(embed, key="a", cache=Cache()).append(measure, key="b").compile(name="cache.pair")
)
bad_key = one("bad_key", embed, Cache(key=lambda text: text.name))
routes = {"own": Route(embed, cache=Cache(key=len)), "plain": embed}
routed = (
    Chain(list, list).append(Each(routes, route=lambda text: text.split()[0])).compile(name="cache.routed")
)
overridden = one("overridden", Each(routes, route=lambda text: text.split()[0]))


def test_an_error_in_a_key_is_not_blamed_on_the_node(call):
    with pytest.raises(NodeFailed, match="The cache key of 'a' raised AttributeError"):
        call(bad_key, "x")


def test_a_route_has_its_own_cache_or_that_of_its_each(call):
    texts = ["own 1", "own 2", "plain 1", "plain 1", "plain 2"]
    assert [call(routed, [text])[1] for text in texts] == ["miss", "hit", None, None, None]
    assert [call(overridden, [text])[1] for text in texts] == ["miss", "hit", "miss", "hit", "miss"]


def counts(text: str) -> Iterator[str]:
    probe.record(text)
    yield text


hourly = Limit("cache.hourly", rate=2, per=3600, per_tenant=True)
limited = Chain(str, str).append(counts, cache=Cache(), limits=[hourly]).compile(name="cache.limited")


@pytest.mark.parametrize("stream", [False, True])
def test_a_hit_takes_nothing_from_a_limit_and_a_miss_does(backend, call, namespace, stream):
    assert [call(limited, text, stream=stream)[1] for text in "aaba"] == ["miss", "hit", "miss", "hit"]
    third = backend.submit(limited, "c", tenant=namespace, stream=stream)
    with pytest.raises(TimeoutError):
        third.result(0.2)
    third.cancel()
    assert probe.calls() == ["a", "b"]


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
