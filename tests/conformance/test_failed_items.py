"""A batch with failed items: its counts, the list of its failures, and the fork that finishes it."""

import asyncio
from dataclasses import dataclass, field
from typing import Any

import pytest
from support import probe
from support.cluster import wait_until
from support.probe import PATIENCE
from support.sketch import both_modes, sketch

from orchestrator import (
    AsyncClient,
    Chain,
    Client,
    Context,
    Each,
    Failure,
    InvalidInput,
    MemoryStore,
    NodeFailed,
    Progress,
    RunConflict,
)


def work(item: str, ctx: Context) -> str:
    """An item fails once for each "!" in it."""
    if probe.record(item[:10]) <= item.count("!"):
        raise ValueError(f"bad {item[:10]}")
    return item.upper()


def second(item: str) -> str:
    probe.record("second", item[:10])
    return item + "."


def good(results: list) -> list:
    return [result for result in results if not isinstance(result, Failure)]


def collecting(node, **options):
    return Each(node, on_error="collect", **options)


def chain(name, *nodes, **options):
    built = Chain(list, Any, **options)
    for position, node in enumerate(nodes):
        built = built.append(node, key=f"n{position}")
    return built.compile(name and f"failed_items.{name}")


def ended(run):
    run.result(PATIENCE)
    return run


def first(items: list) -> list:
    probe.record("first")
    return items


batch = chain("batch", collecting(work))
stages = both_modes(
    sketch("S>a>b>c>d>E", list, a=first, b=collecting(work), c=good, d=Each(second)), "failed_items.stages"
)


@pytest.mark.parametrize("size", [1, 100_000], ids=["small", "paged"])
def test_failures_are_listed_with_their_items_and_tracebacks(backend, size):
    items = [f"{text:-<{size}}" for text in ("a", "b!", "c!", "d!")]
    run = ended(backend.submit(narrow, items))
    page = run.failures(limit=2)
    rest = run.failures(after=page[-1].number)
    assert [[(each.number, each.index) for each in part] for part in (page, rest)] == [
        [(1, 1), (2, 2)],
        [(3, 3)],
    ]
    assert [each.item for each in page + rest] == items[1:]
    error = page[0].error
    assert (page[0].node, page[0].outer_indexes, error.type, error.node) == ("n0", [], "ValueError", "n0")
    assert error.message.startswith("bad b!") and "in work" in error.traceback
    assert run.summary().progress == Progress(4, 1, 3)
    with pytest.raises(InvalidInput, match="after="):
        run.failures(after="1")


narrow = chain("narrow", collecting(work, max_concurrency=1))


def test_a_fork_runs_only_what_failed_and_what_is_new_in_a_later_stage(backend, trigger):
    long = "c" * 1000
    run = ended(backend.submit(stages[trigger], ["a!", "b!!", long, "d", "d"]))
    fork = ended(run.fork(failed=True))
    run.delete()
    assert fork.result() == ["A!.", long.upper() + ".", "D.", "D."]
    assert fork.summary().progress == Progress(9, 8, 1)
    assert [each.item for each in fork.failures()] == ["b!!"]
    last = ended(fork.fork(failed=True))
    fork.delete()
    assert last.result() == ["A!.", "B!!.", long.upper() + ".", "D.", "D."]
    assert [probe.calls().count(name) for name in ("first", "a!", "b!!", long[:10], "d")] == [1, 2, 3, 1, 2]
    assert sorted(probe.values("second")) == ["A!", "B!!", "C" * 10, "D", "D"]
    assert (last.summary().progress, last.failures()) == (Progress(10, 10, 0), [])
    with pytest.raises(RunConflict, match="has no failed item"):
        last.fork(failed=True)


def test_of_equal_items_only_the_one_that_failed_runs_again(backend):
    run = ended(backend.submit(narrow, ["a!", "a!", "a!"]))
    assert run.fork(failed=True).result(PATIENCE) == ["A!"] * 3
    assert probe.calls() == ["a!"] * 4


nested = chain("nested", Each(chain(None, first, collecting(work))))
brittle = chain("brittle", collecting(chain(None, Each(work, max_concurrency=1))))


def test_an_item_around_a_failed_one_runs_again_and_reuses_its_other_items(backend):
    run = ended(backend.submit(nested, [["a"], ["b", "c!"]]))
    [failure] = run.failures()
    assert (failure.node, failure.outer_indexes, failure.index, failure.item) == ("n0/n1", [1], 1, "c!")
    assert run.summary().progress == Progress(5, 4, 1)
    assert run.fork(failed=True).result(PATIENCE) == [["A"], ["B", "C!"]]
    assert sorted(probe.calls()) == ["a", "b", "c!", "c!", "first", "first", "first"]


def test_an_abandoned_each_keeps_its_results_and_its_other_items_do_not_count(backend):
    run = ended(backend.submit(brittle, [["a", "b!", "c"]]))
    assert run.summary().progress == Progress(2, 1, 1)
    assert [each.item for each in run.failures()] == [["a", "b!", "c"]]
    assert run.fork(failed=True).result(PATIENCE) == [["A", "B!", "C"]]
    assert probe.calls() == ["a", "b!", "b!", "c"]


tolerant = chain("tolerant", collecting(work, max_concurrency=1, max_failures=1))


def test_a_run_that_failed_halfway_is_forked_or_retried_with_the_right_counts(backend):
    run = backend.submit(tolerant, ["a", "b!", "c", "d!", "e"])
    with pytest.raises(NodeFailed):
        run.result(PATIENCE)
    assert (run.summary().progress, run.summary().error.traceback) == (Progress(5, 2, 1), "")
    assert run.fork(failed=True).result(PATIENCE) == ["A", "B!", "C", "D!", "E"]
    assert probe.calls() == ["a", "b!", "c", "d!", "b!", "d!", "e"]
    assert ended(run.retry()).summary().progress == Progress(5, 4, 1)


def gated(item: str, ctx: Context) -> str:
    if not item.endswith("!"):
        probe.wait(f"gate {item}")
    return work(item, ctx)


held = chain("held", collecting(gated))


def test_results_that_no_coordinator_had_seen_at_a_cancel_are_counted_and_reused(backend):
    run = backend.submit(held, ["a!", "b", "c"])
    wait_until(run.failures)
    with pytest.raises(RunConflict, match="is running"):
        run.fork(failed=True)
    probe.open_gate("gate b")
    next(iter(run.events(kinds="node_finished")))
    fork = run.cancel().fork(failed=True)
    assert run.summary().progress == Progress(3, 1, 1)
    probe.open_gate("gate c")
    assert fork.result(PATIENCE) == ["A!", "B", "C"]
    assert probe.calls().count("b") == 1
    assert ended(run.retry()).summary().progress == Progress(3, 2, 1)


@dataclass
class Tally:
    seen: list[str] = field(default_factory=list)


def tallied(item: str, ctx: Context) -> str:
    if item != "quiet":
        ctx.state.seen.append(item)
    return work(item, ctx)


tally = chain("tally", collecting(tallied), state=Tally)


def test_the_edits_of_reused_items_are_merged_in_their_places(backend):
    run = ended(backend.submit(tally, ["a", "b!!", "c"]))
    fork = ended(ended(run.fork(failed=True)).fork(failed=True))
    assert (run.state().seen, fork.state().seen) == (["a", "c"], ["a", "b!!", "c"])
    assert sorted(probe.calls()) == ["a", "b!!", "b!!", "b!!", "c"]


def test_an_item_with_an_edit_runs_again_on_another_state(backend):
    run = ended(backend.submit(tally, ["a", "b!", "quiet"]))
    assert ended(run.fork(failed=True, state=Tally(["x"]))).state().seen == ["x", "a", "b!"]
    assert sorted(probe.calls()) == ["a", "a", "b!", "b!", "quiet"]


def test_a_plain_fork_of_such_a_fork_reuses_nothing(backend):
    fork = ended(ended(backend.submit(batch, ["a", "b!"])).fork(failed=True))
    ended(fork.fork(0))
    assert probe.calls().count("a") == 2
    for arguments in ({}, {"step": 0, "failed": True}):
        with pytest.raises(TypeError, match="failed=True"):
            fork.fork(**arguments)


def test_a_run_without_failures_keeps_no_record_of_its_items():
    with Client.local(nested, store=(store := MemoryStore())) as client:
        run = ended(client.submit(nested, [["a"], ["b", "c"]]))
        assert list(store.records(run.id)) == ["head"]


def test_the_async_client_lists_and_forks():
    async def main():
        async with AsyncClient.local(batch) as client:
            run = await client.submit(batch, ["a", "b!"])
            await run.result(PATIENCE)
            return await run.failures(), await (await run.fork(failed=True)).result(PATIENCE)

    [failure], result = asyncio.run(main())
    assert (failure.item, result) == ("b!", ["A", "B!"])
