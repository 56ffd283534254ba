"""LangGraph's store on a tenant's memory, compared with LangGraph's own."""

import asyncio
import random
import time

import pytest
from langgraph.store.memory import InMemoryStore

from orchestrator import Client, Memory
from orchestrator.integrations.langgraph import store as module
from orchestrator.integrations.langgraph.store import MemoryBackedStore

LABELS = ["a", "a-b", "a/b", "=", "é😀", "%2F", "x" * 300, "x" * 301]
KEYS = ["", "k", "k/=", "a.b\x00", "y" * 2000, "\ud800"]
FILTERS = [None, {"n": 1}, {"n": {"$gt": 0, "$lte": 2}}, {"n": {"$ne": 1}}, {"in": {"l": [1]}}, {"no": None}]


@pytest.fixture
def memory():
    with Client.local() as client:
        yield client.memory("acme")


def shown(items):
    return [(item.namespace, item.key, item.value) for item in items if item]


def letters(texts):
    return [[float(text.count(letter)) for letter in "abc"] for text in texts]


@pytest.mark.parametrize("seed", range(4))
def test_results_are_those_of_langgraphs_own_store(memory, monkeypatch, seed):
    monkeypatch.setattr(module, "PAGE", 3)
    rng, ours, theirs = random.Random(seed), MemoryBackedStore(memory), InMemoryStore()

    def path(low, labels=LABELS):
        return tuple(rng.choices(labels, k=rng.randint(low, 3)))

    for _ in range(150):
        namespace, key, n = path(1), rng.choice(KEYS), rng.randrange(4)
        for store in (ours, theirs):
            store.put(namespace, key, {"n": n, "in": {"l": [n]}})
        assert shown([ours.get(namespace, key)]) == shown([theirs.get(namespace, key)])
        prefix = path(0)[: rng.randrange(3)]
        options = {"filter": rng.choice(FILTERS), "limit": rng.randrange(9), "offset": rng.randrange(3)}
        assert shown(ours.search(prefix, **options)) == shown(theirs.search(prefix, **options))
        options = {side: path(0, [*LABELS[:3], "*"])[:2] for side in ("prefix", "suffix")}
        options |= {"max_depth": rng.choice([None, 1, 2]), "limit": 20, "offset": rng.randrange(2)}
        assert ours.list_namespaces(**options) == theirs.list_namespaces(**options)
    for item in theirs.search((), limit=1000):
        ours.delete(item.namespace, item.key)
    assert memory.list() == {}


def test_a_search_reads_only_its_prefix_and_a_listing_skips_items(memory, monkeypatch):
    store, read, real = MemoryBackedStore(memory), [], Memory.list
    for n in range(500):
        store.put(("large",), str(n), {})
    store.put(("small",), "k", {})
    monkeypatch.setattr(Memory, "list", lambda *a, **k: read.extend(page := real(*a, **k)) or page)
    assert len(store.search(("small",))) == len(read) == 1
    assert store.list_namespaces() == [("large",), ("small",)]
    assert len(read) == 1 + module.PAGE + 1


def test_reading_refreshes_an_items_life_unless_told_not_to(memory):
    store = MemoryBackedStore(memory, ttl={"default_ttl": 1 / 60})
    for key in ("got", "found", "left"):
        store.put((key,), key, {})
    store.put(("kept",), "kept", {}, ttl=None)
    deadline = time.monotonic() + 20
    while store.get(("left",), "left", refresh_ttl=False):
        assert store.get(("got",), "got") and store.search(("found",)) and time.monotonic() < deadline
    assert store.list_namespaces() == [("found",), ("got",), ("kept",)]


def test_a_refresh_does_not_undo_a_later_write(memory, monkeypatch):
    store, real = MemoryBackedStore(memory), Memory.get
    store.put(("a",), "k", {"v": "old"}, ttl=5)
    with monkeypatch.context() as patch:
        patch.setattr(Memory, "get", lambda *a: (real(*a), store.put(("a",), "k", {"v": "new"}))[0])
        assert store.get(("a",), "k").value == {"v": "old"}
    assert store.get(("a",), "k").value == {"v": "new"}


def test_a_search_by_meaning_embeds_each_item_once(memory):
    embedded = []

    async def embed(texts):
        embedded.extend(texts)
        return letters(texts)

    index = {"dims": 3, "fields": ["text"]}
    writer, ours = MemoryBackedStore(memory), MemoryBackedStore(memory, index={**index, "embed": embed})
    theirs = InMemoryStore(index={**index, "embed": letters})
    for store in (writer, theirs):
        store.put(("n",), "hidden", {"text": "aaaa"}, index=False)
        store.put(("n",), "many", {"text": "zz", "tags": ["cc", "aac"]}, index=["tags[*]"])
        for text in ("bbb", "aab", "abc"):
            store.put(("n",), text, {"text": text})
    for query in ("aaab", "cb"):
        found, expected = asyncio.run(ours.asearch(("n",), query=query)), theirs.search(("n",), query=query)
        assert shown(found) == shown(expected)
        assert [item.score for item in found] == pytest.approx([item.score for item in expected])
    assert sorted(embedded) == ["aaab", "aab", "aac", "abc", "bbb", "cb", "cc"]
    writer.put(("n",), "bbb", {"text": "aaaaaab"})
    assert asyncio.run(ours.asearch(("n",), query="aaaaaab", limit=1))[0].key == "bbb"
