"""The checkpointer by itself: LangGraph's conformance suite, the space that it takes, and what it loads."""

import random
import string
import sys
from dataclasses import dataclass

import ormsgpack
import pytest
import redis
from langchain_core.messages import AIMessage
from langgraph.checkpoint.conformance import checkpointer_test, validate
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import Send
from support.cluster import Cluster

from orchestrator import Chain, Client, Context, FileStore, IncompatibleGraph, testing
from orchestrator.integrations.langgraph import as_graph, serde
from orchestrator.integrations.langgraph.cache import RecordCache
from orchestrator.integrations.langgraph.checkpointer import Checkpointer
from orchestrator.integrations.langgraph.pieces import Pieces
from orchestrator.integrations.langgraph.reading import ThreadReader

MESSAGES, SIZE = 200, 1024


class WritingThrough(Checkpointer):
    """Saves each write at once and forgets it, so that every read comes from the store."""

    def __init__(self, records):
        super().__init__(RecordCache(records), ["run"])
        self.records = records

    async def _saved(self, call):
        result = await call
        self.release_all()
        await self.records.aput(self._cache.take_unsaved())
        self.__init__(self.records)
        return result

    async def aput(self, *args, **named):
        return await self._saved(super().aput(*args, **named))

    async def aput_writes(self, *args, **named):
        return await self._saved(super().aput_writes(*args, **named))

    async def adelete_thread(self, thread_id):
        return await self._saved(super().adelete_thread(thread_id))


async def run_suite(_: None, ctx: Context) -> dict:
    @checkpointer_test(name="records")
    async def checkpointer():
        yield WritingThrough(ctx.thread_records)

    results = (await validate(checkpointer)).results
    return {name: [each.tests_passed, each.failures] for name, each in results.items() if each.detected}


def text():
    return "".join(random.choices(string.ascii_letters + string.digits + " ", k=SIZE))


def talking(until):
    builder = StateGraph(MessagesState).add_node("say", lambda state: {"messages": [AIMessage(text())]})
    builder.add_conditional_edges("say", lambda state: END if len(state["messages"]) >= until else "say")
    return builder.add_edge(START, "say")


reply, monologue = as_graph(talking(0), "reply"), as_graph(talking(MESSAGES), "monologue")
suite = Chain(None, dict).append(run_suite).compile("suite")


@pytest.fixture(scope="module")
def cluster(redis_url):
    with Cluster(__file__, redis_url, "checkpointer") as cluster:
        cluster.add_coordinator(wait=False)
        cluster.add_worker()
        yield cluster


@pytest.mark.parametrize("store", ["memory", "files", "redis"])
def test_the_conformance_suite_passes(request, tmp_path, store):
    if store == "redis":
        client = request.getfixturevalue("cluster").client()
    else:
        client = Client.local(suite, store=FileStore(tmp_path) if store == "files" else None)
    with client:
        results = client.submit("suite", None, thread="t").result(60)
    assert results.keys() == {"put", "put_writes", "get_tuple", "list", "delete_thread"}
    assert [failure for _, failures in results.values() for failure in failures] == []
    assert sum(passed for passed, _ in results.values()) >= 58


@pytest.mark.parametrize(("graph", "turns"), [("monologue", 1), ("reply", MESSAGES // 2)])
def test_a_chat_and_its_values_stream_take_linear_space(cluster, graph, turns):
    client, options = cluster.client(), {"langgraph": {"stream_mode": ["values"], "assistant_id": graph}}
    for _ in range(turns):
        given = {"messages": [{"role": "user", "content": text()}]}
        (run := client.submit(graph, given, thread=graph, tenant=graph, options=options)).result(60)
    reader = ThreadReader(client.thread(graph, graph, tenant=graph).records, graph)
    values = [part.data for event in run.events() if (part := reader.part(event)) and part.mode == "values"]
    assert values[-1] == reader.state()["values"]
    assert len(values[-1]["messages"]) == MESSAGES
    with redis.Redis.from_url(cluster.url, decode_responses=True) as server:
        [checkpoints] = server.scan_iter(f"*:thread-values:*{graph}*")
        logs = [server.xrange(key) for key in server.scan_iter(f"*:log:*{graph}*")]
        parts = [entry["t"] for log in logs for _, entry in log if '"mode":"values"' in entry["t"]]
        size = server.memory_usage(checkpoints, 0) + sum(map(len, parts))
    assert len(parts) == MESSAGES
    assert MESSAGES * SIZE / 2 < size <= 6 * MESSAGES * SIZE


@pytest.mark.parametrize("seed", range(30))
def test_pieces_give_back_what_was_put(seed):
    chance = random.Random(seed)

    def value(depth):
        size = chance.choice([0, 1, 3, 40] if depth < 2 else [0, 2])
        return chance.choice(
            [
                lambda: "x" * chance.choice([0, 5, 500]),
                lambda: [chance.random() for _ in range(size * 20)],
                lambda: ["same"] * size * 10,
                lambda: {1: b"bytes", "a": None},
                lambda: Send("node", value(depth + 1)),
                lambda: [value(depth + 1) for _ in range(size)],
                lambda: {f"key {n}": value(depth + 1) for n in range(size)},
            ]
        )()

    records, values = testing.context().records, [value(0) for _ in range(5)]
    refs = list(map(Pieces(cache := RecordCache(records)).put, values))
    records.put(cache.take_unsaved())
    assert repr(Pieces(RecordCache(records)).get(refs)) == repr(values)


def naming(module, name, argument):
    return b":" + ormsgpack.packb(ormsgpack.Ext(0, ormsgpack.packb([module, name, argument])))


def test_stored_data_imports_nothing(tmp_path, monkeypatch):
    (tmp_path / "unloaded.py").write_text("import enum\nclass Kind(enum.Enum):\n    A = 1")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(IncompatibleGraph, match=r"unloaded\.Kind"):
        serde.loads(naming("unloaded", "Kind", 1))
    assert serde.loads(naming("unloaded", "Kind", 1), lenient=True) == 1
    assert "unloaded" not in sys.modules
    import unloaded

    assert serde.loads(naming("unloaded", "Kind", 1)) is unloaded.Kind.A


def test_stored_data_calls_no_function_and_builds_only_data(tmp_path):
    for stored in (naming("os", "mkdir", str(tmp_path / "made")), naming("_io", "FileIO", __file__)):
        with pytest.raises(IncompatibleGraph):
            serde.loads(stored)
    with pytest.raises(NotImplementedError):
        serde.loads(b"pickle:N.")
    assert list(tmp_path.iterdir()) == []


@dataclass
class Point:
    x: int


def test_a_loaded_data_class_comes_back_as_itself():
    assert serde.loads(serde.dumps({"at": Point(1)})) == {"at": Point(1)}
