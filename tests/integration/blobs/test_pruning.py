"""Pruning a thread, and forking failed items, on every store and with blobs."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import blob_app as app
from support import probe
from support.cluster import wait_until
from support.collecting import left
from support.probe import PATIENCE

from orchestrator import AsyncClient, InvalidInput, Status, StoreUnavailable, ThreadPruned
from orchestrator.protocol.tenants import scoped

LONG = "x" * 900


@pytest.fixture
def chat(fleet):
    fleet.thread = fleet.client.thread(app.chat, "t", tenant=fleet.tenant)
    fleet.space = scoped(fleet.tenant, "chat")

    def say(text, **fields):
        turn = fleet.submit(app.chat, {"messages": [text], **fields}, thread="t")
        turn.result(PATIENCE)
        return turn

    def stored():
        ids = list(fleet.store.thread_bases(fleet.space, "t"))
        return [value.text for value in fleet.store.thread_values(fleet.space, "t", ids).values()]

    fleet.say, fleet.stored = say, stored
    return fleet


def trim(chat):
    chat.thread.update(app.Chat(["summary"]), replace=True)


@pytest.mark.parametrize("fleet", ["memory", "local", "cluster"], indirect=True)
def test_a_trimmed_chat_frees_its_bytes_and_its_blobs(chat, tmp_path):
    chat.say(LONG, attachment=np.arange(6000).tobytes())
    chat.say(LONG).delete()
    trim(chat)
    for turn in chat.thread.runs():
        chat.client.run(turn.id).delete()
    assert left(chat) > 0 and any(LONG in text for text in chat.stored())
    assert chat.thread.prune() == 5
    [whole] = chat.stored()
    assert len(whole) < 200 and left(chat) == 0
    assert all(journal.stat().st_size < 900 for journal in tmp_path.glob("store/thread-*"))
    assert chat.say("more").result().messages == ["summary", "more", "2"]


def test_older_turns_say_that_they_were_pruned_and_kept_turns_work(chat):
    old, kept = chat.say("a"), chat.say("b")
    events = list(old.events())
    assert chat.thread.prune(keep=1) == 0  # The kept turn's versions rest on the older ones.
    last = chat.say("c")
    for _ in range(2):  # A prune's own turn does not count as one of the latest.
        chat.thread.prune(keep=1)
    for call in (
        old.state,
        old.result,
        lambda: kept.state(0),
        lambda: old.fork(0),
        lambda: list(old.stream()),
    ):
        with pytest.raises(ThreadPruned, match="thread was pruned"):
            call()
    assert (list(old.events()), old.status(), old.usage().calls) == (events, Status.SUCCEEDED, 0)
    assert last.state(0).messages[-1] == "c"
    assert last.fork(0).result(PATIENCE) == last.result() == chat.thread.state()


def test_a_prune_that_is_cut_short_loses_nothing(chat, monkeypatch):
    turns = [chat.say(text) for text in "abc"]
    state, store = chat.thread.state(), type(chat.store)
    delete = store.delete_thread_values

    def halfway(self, space, thread, ids, successor):
        delete(self, space, thread, ids[: len(ids) // 2], successor)
        raise StoreUnavailable("gone")

    with monkeypatch.context() as patch, pytest.raises(StoreUnavailable):
        patch.setattr(store, "delete_thread_values", halfway)
        chat.thread.prune()
    assert (chat.thread.state(), turns[0].state().messages) == (state, ["a", "1"])
    with pytest.raises(ThreadPruned):
        turns[2].state()
    chat.thread.prune()
    assert (chat.thread.state(), len(chat.stored())) == (state, 1)


def test_turns_before_and_behind_a_prune_are_unharmed(chat):
    chat.say("old")
    chat.thread.prune()
    running = chat.submit(app.chat, {"messages": ["wait"]}, thread="t")
    probe.wait("waiting")
    with ThreadPoolExecutor() as pool:
        pruning = pool.submit(chat.thread.prune)
        wait_until(lambda: len(chat.thread.runs()) == 4)
        behind = chat.submit(app.chat, {"messages": ["next"]}, thread="t")
        probe.open_gate("go")
        pruning.result(PATIENCE)
    assert running.result().messages == ["old", "1", "wait", "3"]
    assert behind.result(PATIENCE).messages == ["old", "1", "wait", "3", "next", "5"]
    assert running.state(0).messages == ["old", "1", "wait"]


def test_the_async_client_prunes_and_a_missing_thread_stays_missing():
    async def main():
        async with AsyncClient.local(app.chat) as client:
            thread = client.thread(app.chat, "t")
            assert (await thread.prune(), await client.threads(app.chat)) == (0, [])
            await thread.update({"messages": ["a"]})
            assert (await thread.prune(), await thread.state()) == (1, app.Chat(["a"]))
            with pytest.raises(InvalidInput, match="keep must be"):
                await thread.prune(-1)

    asyncio.run(main())


def test_a_fork_of_failed_items_holds_the_same_blobs_and_outlives_its_parent(fleet):
    items = [bytes([number]) * 50_000 for number in range(3)]
    run = fleet.submit(app.doubled_items, items)
    run.result(PATIENCE)
    assert [each.item for each in run.failures()] == [items[1]]
    before = len(fleet.files())
    fork = run.fork(failed=True)
    fork.result(PATIENCE)
    run.delete()
    assert left(fleet) == before + 1
    assert fork.result() == [item * 2 for item in items]
    assert sorted(name for name in probe.calls() if name.startswith("item")) == [
        "item 0",
        "item 1",
        "item 1",
        "item 2",
    ]
