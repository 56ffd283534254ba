"""`Retry`, `RetryTask`, and `retry()` of a run that has failed."""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import pytest
from support import probe
from support.backend import SINGLE
from support.sketch import appends, both_modes, sketch

from orchestrator import (
    END,
    AlreadyFinished,
    Chain,
    Context,
    Each,
    GraphError,
    NodeFailed,
    Retry,
    RetryTask,
    RunConflict,
    Status,
)


@dataclass
class Notes:
    lines: list[str] = field(default_factory=list)


def only(name, node, **options):
    return Chain(Any, Any, state=Notes).append(node, key="work", **options).compile(f"retries.{name}")


def flaky(failures: int, ctx: Context) -> int:
    probe.record("key", ctx.idempotency_key)
    ctx.state.lines.append(f"attempt {ctx.attempt}")
    if ctx.attempt <= failures:
        raise ConnectionResetError(f"attempt {ctx.attempt}")
    return ctx.attempt


QUICK = Retry(attempts=3, delay=0)
thrice = only("thrice", flaky, retry=QUICK)
once = only("once", flaky)
chosen = {
    "subclass": only("subclass", flaky, retry=Retry(delay=0, on=(KeyError, ConnectionError))),
    "other": only("other", flaky, retry=Retry(delay=0, on=KeyError)),
}
backing_off = only("backing_off", flaky, retry=Retry(attempts=4, delay=0.05, backoff=3, jitter=0))
inherited = only("inherited", Each(Chain(int, int).append(flaky)), retry=QUICK)


def test_only_the_attempt_that_succeeds_counts_and_all_share_a_key(backend):
    run = backend.submit(thrice, 2)
    assert run.result(timeout=30) == 3
    assert run.state() == Notes(["attempt 3"])
    assert len(probe.values("key")) == 3 and len(set(probe.values("key"))) == 1
    failures = [(event.attempt, event.data["type"]) for event in run.events(kinds=["node_failed"])]
    assert failures == [(1, "ConnectionResetError"), (2, "ConnectionResetError")]


@pytest.mark.parametrize(("graph", "attempts"), [(thrice, 3), (once, 1)], ids=["thrice", "once"])
def test_the_last_attempt_s_error_fails_the_run(backend, graph, attempts):
    with pytest.raises(NodeFailed) as caught:
        backend.invoke(graph, 99)
    assert caught.value.message == f"attempt {attempts}" and len(probe.calls()) == attempts


def test_only_the_chosen_exceptions_are_retried(backend):
    assert backend.invoke(chosen["subclass"], 1) == 2
    with pytest.raises(NodeFailed, match="attempt 1"):
        backend.invoke(chosen["other"], 1)


def test_each_wait_is_longer(backend):
    run = backend.submit(backing_off, 3)
    starts = [event.time for event in run.events(kinds=["node_started"])]
    for (earlier, later), least in zip(pairwise(starts), [0.05, 0.15, 0.45], strict=True):
        assert later - earlier >= least


def test_a_wait_is_capped_and_jitter_only_shortens_it():
    retry = Retry(delay=1, backoff=2, max_delay=5, jitter=0.5)
    assert [retry.wait(failures, 0) for failures in (1, 2, 3, 4, 10_000)] == [1, 2, 4, 5, 5]
    assert [retry.wait(2, chance) for chance in (0.5, 1)] == [1.5, 1]


@pytest.mark.parametrize(
    "options",
    [
        {"attempts": 0},
        {"attempts": "3"},
        {"delay": -1},
        {"delay": float("nan")},
        {"max_delay": float("inf")},
        {"backoff": 0.5},
        {"jitter": 2},
        {"on": [KeyError]},
        {"on": KeyError("x")},
    ],
    ids=repr,
)
def test_a_senseless_retry_is_refused(options):
    with pytest.raises(GraphError, match=f"needs.*{next(iter(options)).removeprefix('max_')}"):
        Retry(**options)


def test_each_item_of_a_subgraph_has_attempts_of_its_own(backend):
    assert backend.invoke(inherited, [2, 0, 2, 1]) == [3, 1, 3, 2]


def poll(polls: int, ctx: Context) -> Any:
    seen = ctx.carry or ()
    ctx.state.lines.append(f"after {len(seen)} polls")
    if probe.record("poll") == 2:
        raise ConnectionError
    try:
        if len(seen) < polls:
            raise RetryTask(0.01, carry=(*seen, ctx.attempt))
    except Exception:
        return "swallowed"
    return seen


def come_back_tomorrow(_: Any) -> None:
    probe.record("postponed")
    raise RetryTask(86_400)


polling = only("polling", poll, retry=Retry(attempts=2, delay=0))
patient = {
    "Retry": only("patient", flaky, retry=Retry(delay=86_400, max_delay=86_400), queue=SINGLE),
    "RetryTask": only("postponed", come_back_tomorrow, queue=SINGLE),
}
passer_by = only("passer_by", appends("!"), queue=SINGLE)


def test_a_task_that_asks_to_run_again_keeps_its_carry_and_spends_no_attempt(backend):
    run = backend.submit(polling, 4)
    assert run.result(timeout=30) == (1, 3, 4, 5)
    assert run.state() == Notes(["after 4 polls"])


@pytest.mark.parametrize("how", patient)
def test_waiting_holds_no_slot(one_slot, how):
    waiting = one_slot.submit(patient[how], 1)
    probe.wait("key" if how == "Retry" else "postponed")
    assert one_slot.invoke(passer_by) == "x!"
    assert waiting.status() is Status.RUNNING and len(probe.calls()) == 2


def broken_at_first(text: str) -> str:
    if probe.record("broken") == 1:
        probe.wait("go")
        raise OSError("disk full")
    return text + "broken"


def unfinished_at_first(text: str) -> str:
    if probe.record("unfinished") == 1:
        probe.wait("never")
    return text + "unfinished"


mendable = both_modes(
    sketch("S>a>done*>E a>broken*>E a>slow*>E", broken=broken_at_first, slow=unfinished_at_first),
    "retries.mendable",
)


def item(number: int) -> int:
    if probe.record(f"item {number}") == 1 and number == 0:
        probe.wait("go")
        raise OSError
    return number


def choose(_: str) -> str:
    if probe.record("choose") == 1:
        raise OSError
    return END


items = only("items", Each(item))
_branching = sketch("S>a")
_branching.add_branch("a", choose, [END])
branching = _branching.compile("retries.branching")


def fail_after(run, finished):
    """Open the gate of the node that fails, once that many others have finished."""
    with run.events(kinds=["node_finished"]) as events:
        for _ in range(finished):
            next(events)
    probe.open_gate("go")
    with pytest.raises(NodeFailed, match="OSError"):
        run.result(timeout=30)


def test_retrying_a_run_repeats_only_its_unfinished_tasks(backend, trigger):
    run = backend.submit(mendable[trigger], "x")
    probe.wait("unfinished")
    fail_after(run, 2)
    assert run.retry().result(timeout=30) == {"done": "xadone", "broken": "xabroken", "slow": "xaunfinished"}
    assert [len(probe.values(name)) for name in ("a", "done", "broken", "unfinished")] == [1, 1, 2, 2]


def test_retrying_an_each_keeps_its_finished_items(backend):
    run = backend.submit(items, list(range(6)))
    fail_after(run, 5)
    assert run.retry().result(timeout=30) == list(range(6))
    assert [len(probe.values(f"item {number}")) for number in range(6)] == [2, 1, 1, 1, 1, 1]


def test_retrying_after_a_condition_raised_repeats_no_node(backend):
    run = backend.submit(branching, "x")
    with pytest.raises(NodeFailed, match="OSError"):
        run.result(timeout=30)
    assert run.retry().result(timeout=30) == "xa"
    assert probe.calls() == ["a", "choose", "choose"]


def test_retrying_a_run_gives_its_node_all_attempts_again(backend):
    run = backend.submit(thrice, 5)
    with pytest.raises(NodeFailed, match="attempt 3"):
        run.result(timeout=30)
    assert run.retry().result(timeout=30) == 6


def test_a_run_that_is_going_or_has_succeeded_cannot_be_retried(backend):
    run = backend.submit(items, [0])
    with pytest.raises(RunConflict, match="Only a failed or cancelled run"):
        run.retry()
    fail_after(run, 0)
    run.retry().result(timeout=30)
    with pytest.raises(AlreadyFinished):
        run.retry()
