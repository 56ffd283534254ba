"""Unless a condition or a merge needs it, the coordinator reads no blob, and a run goes as without blobs."""

from dataclasses import make_dataclass
from functools import partial
from typing import Any

import pytest
from support import blob_app, probe
from support import offloading_app as app
from support.asking import paused, snapshot
from support.cluster import wait_until
from support.offloading_app import WORDS, Notes
from support.probe import PATIENCE

from orchestrator import (
    Chain,
    Client,
    Context,
    Each,
    Graph,
    IncompatibleGraph,
    MemoryStore,
    NodeFailed,
    RunFailed,
    Status,
    Stream,
    UnreadableRecord,
)

READ = "the planner read a blob"


def ending(run):
    """The result, state and events, or what the error says and whom it blames."""
    try:
        result = run.result(PATIENCE)
    except RunFailed as error:
        result = type(error), error.args[0], error.node, error.step
    failures = [(each.index, each.error.type, each.error.message, each.error.node) for each in run.failures()]
    events = sorted((each.kind, each.node or "", each.step or 0) for each in run.events())
    return result, run.state(), sorted(failures), events


@pytest.mark.parametrize("name", app.CASES)
def test_the_planners_work_on_a_large_value_is_done_by_a_worker(fleet, name):
    graph = app.CASES[name]
    for stream in [False, True] if "stream" in name or "check" in name or "several" in name else [False]:
        with Client.local(graph) as plain:
            expected = ending(plain.submit(graph, 0, stream=stream))
        assert ending(fleet.submit(graph, 0, stream=stream)) == expected
        assert (type(expected[0]) is tuple or bool(expected[2])) == ("failed" in name or "dict" in name)
    assert fleet.files() and READ not in probe.calls()


def test_a_long_chain_of_large_patches_is_still_compacted(fleet):
    run = fleet.submit(app.compaction, 0, thread="t")
    assert run.result(PATIENCE) == 66
    bases = fleet.store.thread_bases(f"{fleet.tenant}~compaction", "t")
    assert list(bases.values()).count(None) == 2 and probe.calls() == []


def test_turns_forks_prunes_and_follow_ups_of_a_large_state(fleet):
    thread = fleet.client.thread(app.rotating, "t", tenant=fleet.tenant)
    expected = Notes()
    for turn in range(6):
        run = fleet.submit(app.rotating, {}, thread="t", then=app.follower)
        expected = app.rotating.invoke(expected)
        assert run.result(PATIENCE) == expected
        if turn == 2:
            assert run.fork(1).result(PATIENCE) == expected
            assert thread.prune(keep=0)
    thread.update({"turns": 0})
    assert thread.state() == Notes(expected.words)
    [follower] = fleet.client.runs(parent=run.id)
    assert fleet.client.run(follower.id).result(PATIENCE) == "succeeded"
    assert probe.calls() == []


def test_a_fork_of_the_failed_items_of_a_large_list(fleet):
    run = fleet.submit(app.collecting, 0)
    result = run.result(PATIENCE)
    assert [each.item for each in run.failures()] == [WORDS[3]]
    assert run.fork(failed=True).result(PATIENCE) == result
    assert probe.calls() == ["item"] * (len(WORDS) - 1)


def test_large_options_questions_answers_and_signals(fleet):
    run = fleet.submit(app.listening, 0, options={"words": WORDS * 20})
    assert [each.info for each in paused(run)] == [WORDS]
    run.signal("news", WORDS)
    assert run.resume(WORDS).result(PATIENCE) == [WORDS, WORDS, 800]
    assert probe.calls() == []


# While a worker has the call


def test_a_run_can_be_paused_and_given_another_state(fleet):
    run = fleet.submit(app.holding, WORDS)
    probe.wait("held")
    run.pause(0)
    paused(run)
    probe.open_gate("go")
    assert run.resume(state=Notes(turns=7)).result(PATIENCE) == 7
    assert run.state() == Notes(WORDS, 7) and READ not in probe.calls()


def test_a_run_can_be_cancelled_and_retried(fleet):
    run = fleet.submit(app.holding, WORDS)
    probe.wait("held")
    run.cancel()
    probe.open_gate("go")
    assert run.retry().result(PATIENCE) == 0
    assert run.state() == Notes(WORDS) and READ not in probe.calls()


@pytest.fixture
def local(tmp_path, noting_reads):
    """Opens clients on one store, as deploys would."""
    return partial(Client.local, store=MemoryStore(), blob_url=tmp_path, blob_threshold=blob_app.THRESHOLD)


def test_a_turn_that_is_cancelled_still_leaves_its_input_in_the_thread(local):
    graph = app.row(Graph(Any, Any, state=Notes), (app.same, {"before": app.keep})).compile("g")
    busy = Chain(Any, Any).append(lambda _: probe.record("busy") and probe.wait("go")).compile("busy")
    with local(graph, busy, slots=1) as client:
        client.submit(busy, 0)
        probe.wait("busy")
        first = client.submit(graph, WORDS, thread="t")
        wait_until(lambda: first.status() is Status.RUNNING)
        second = client.submit(graph, ["more"], thread="t", if_busy="cancel")
        wait_until(lambda: second.status() is Status.RUNNING)
        probe.open_gate("go")
        assert second.result(PATIENCE) == len(WORDS) + 1 and first.status() is Status.CANCELLED


def test_a_function_that_hangs_has_the_coordinators_deadline(local):
    errors = []
    with local(app.holding, callback_seconds=0.2) as client:
        for given in (["small"], WORDS):
            with pytest.raises(NodeFailed, match="TimeoutError") as caught:
                client.submit(app.holding, given).result(PATIENCE)
            errors.append((caught.value.args[0], caught.value.node, caught.value.step))
        probe.open_gate("go")
    assert errors[0] == errors[1] and READ not in probe.calls()


def test_the_call_goes_with_an_item_that_has_failed(local):
    def fails(_):
        probe.wait("held")
        raise ValueError("first")

    item = Chain(Any, Any).append_parallel({"held": app.holding, "fails": fails})
    graph = Chain(list, list).append(Each(item, on_error="collect")).compile("g")
    with local(graph) as client:
        run = client.submit(graph, [WORDS])
        assert [failure.message for failure in run.result(PATIENCE)] == ["first"]
        probe.open_gate("go")
    assert not local.keywords["store"].tasks(run.id)


def test_a_consumer_that_started_early_gives_up_the_last_slot_for_it(local):
    def produce(_) -> Any:
        yield WORDS[0]
        probe.wait("queued")
        yield from WORDS[1:]

    def consume(chunks: Stream[str], ctx: Context) -> int:
        probe.record("consuming")
        return sum(map(len, chunks)) + ctx.state.turns

    def fill(_):
        probe.record("filling")
        probe.wait("go")

    inner = Chain(str, int).append(consume)
    graph = Chain(Any, int, state=Notes).append(produce).append(inner).compile("g")
    busy = Chain(Any, Any).append(fill).compile("busy")
    with local(graph, busy, slots=2) as client:
        run = client.submit(graph, 0, stream=True)
        probe.wait("consuming")
        filler = client.submit(busy, 0)
        wait_until(lambda: filler.status() is Status.RUNNING)
        probe.open_gate("queued")
        assert run.result(PATIENCE) == len("".join(WORDS))
        probe.open_gate("go")


# Deploys


def release(*fields):
    """A graph that asks, with a large state of these fields and a large value on an edge."""
    state = make_dataclass("State", [("words", Any, None), *fields])

    def fill(_, ctx: Context):
        ctx.state.words = WORDS
        return WORDS

    def ask(words, ctx: Context):
        return [ctx.interrupt("?"), len(words)]

    return Chain(Any, Any, state=state).append(fill).append(ask).compile("g")


@pytest.fixture
def waiting(local):
    with local(graph := release(("old", int, 1))) as client:
        paused(run := client.submit(graph, 0))
    return run.id


def test_a_worker_adapts_a_run_to_a_deploy_while_the_resume_waits(local, waiting):
    with local(release(("old", int, 1), ("new", int, 2))) as client:
        run = client.run(waiting).resume("yes")
        assert run.result(PATIENCE) == ["yes", len(WORDS)]
        assert vars(run.state()) == {"words": WORDS, "old": 1, "new": 2}
    assert probe.calls() == []


def test_a_worker_finds_that_a_deploy_does_not_fit_and_the_run_is_unchanged(local, waiting):
    with local(release()) as client:
        before = snapshot(run := client.run(waiting))
        with pytest.raises(IncompatibleGraph, match="'old' is gone"):
            run.resume("yes")
        assert snapshot(run) == before and "'old' is gone" in local.keywords["store"].run(run.id).stranded
    with local(release(("old", int, 1))) as client:
        assert client.run(waiting).resume("yes").result(PATIENCE) == ["yes", len(WORDS)]
    assert probe.calls() == []


def test_a_resume_that_waits_for_an_adoption_hears_of_a_missing_blob(local, waiting, tmp_path):
    for file in tmp_path.glob("*/*/*/*"):
        file.unlink()
    with local(release(("old", int, 1), ("new", int, 2))) as client:
        with pytest.raises(UnreadableRecord, match="is missing"):
            client.run(waiting).resume("yes")
        assert client.run(waiting).status() is Status.FAILED
