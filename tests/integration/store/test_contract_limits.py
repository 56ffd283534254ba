"""Concurrency and rate limits that runs share."""

import pytest

from orchestrator.protocol.limit_names import stored_limit_name
from orchestrator.protocol.records import LimitSpec, Status

ONE = LimitSpec("api", 1, None, 1.0)


def limited(bench, names, *limits):
    return [bench.task(name, limits=limits) for name in names]


def next_sent(bench):
    return [(sent.run_id, sent.task_id) for sent in bench.sweep_until(lambda: bench.drain()[1])]


def test_a_task_over_its_limit_waits_unsent(bench):
    bench.begin(*limited(bench, "a", ONE))
    bench.begin(*limited(bench, "b", ONE), run_id="other")
    bench.claim("a")
    assert bench.refused("b", "other")
    (task,) = bench.store.tasks("other")
    assert (task.state, task.limit) == ("waiting", "api")
    assert bench.texts("other") == []
    assert not any(bench.store.backlog().values())
    bench.store.sweep()
    assert bench.commit("other") == []


@pytest.mark.parametrize("how", ["report", "drop", "replace", "evict", "finish"])
def test_a_place_is_freed_however_its_task_ends(bench, how):
    bench.begin(*limited(bench, "a", ONE))
    bench.begin(*limited(bench, "b", ONE), run_id="other")
    claim = bench.claim("a")
    assert bench.refused("b", "other")
    if how == "report":
        bench.finish(claim)
    else:
        bench.commit(
            status=Status.CANCELLED if how == "finish" else Status.RUNNING,
            drop=["a"] if how == "drop" else [],
            start=[bench.task("a")] if how == "replace" else [],
            evict=how == "evict",
        )
    assert next_sent(bench) == [("other", "b")]
    bench.claim("b", "other")
    assert bench.store.tasks("other")[0].limit is None


def test_a_lost_task_frees_its_place(hasty):
    hasty.begin(*limited(hasty, "ab", ONE))
    hasty.claim("a")
    hasty.until(lambda: hasty.store.sweep().lost)
    assert not hasty.refused("b")


def test_concurrency_holds_over_a_wide_step(bench):
    names = [f"t{n}" for n in range(12)]
    sent, done = bench.begin(*limited(bench, names, LimitSpec("api", 2, None, 1.0))), []
    while len(done) < len(names):
        attempts = [bench.attempt(name) for name in sent or [name for _, name in next_sent(bench)]]
        running = [attempt for attempt in attempts if bench.store.claim(attempt, "w")]
        assert len(running) <= 2
        done += [claim.task_id for claim in running if bench.finish(claim)]
        sent = [dispatch.task_id for dispatch in bench.drain()[1]]
    assert sorted(done) == sorted(names)


def test_a_rate_counts_claims_even_of_finished_tasks(bench):
    bench.begin(*limited(bench, "abc", LimitSpec("api", None, 2, 50.0)))
    first = bench.claim("a")
    assert bench.store.claim(first, "w")
    bench.finish(first)
    bench.finish(bench.claim("b"))
    assert bench.refused("c")
    assert bench.drain()[1] == []
    assert 0 < bench.store.sweep().next_due <= 50.01


def test_a_rate_reopens_when_a_claim_leaves_its_period(bench):
    bench.begin(*limited(bench, "ab", LimitSpec("api", None, 1, 0.3)))
    bench.claim("a")
    if bench.refused("b"):  # A stalled machine may have let the period pass already.
        assert next_sent(bench) == [("r", "b")]
        bench.claim("b")
    first, second = bench.store.log("r", 0)
    assert second.time >= first.time + 0.299


def test_a_refused_claim_uses_none_of_its_other_limits(bench):
    spare = LimitSpec("spare", 1, 1, 50.0)
    bench.begin(*limited(bench, "a", ONE), *limited(bench, "b", spare, ONE), *limited(bench, "c", spare))
    bench.claim("a")
    assert bench.refused("b")
    assert not bench.refused("c")


def test_an_unannounced_claim_neither_needs_nor_uses_nor_frees_a_place(bench):
    bench.begin(*limited(bench, "abcd", ONE))
    before, after = bench.attempt("a"), bench.attempt("c")
    assert bench.store.claim(before, "w", log_start=False)
    bench.claim("b")
    assert bench.store.claim(after, "w", log_start=False)
    bench.finish(before)
    assert bench.refused("d")


def test_a_place_passes_over_a_waiter_that_is_gone(bench):
    for run_id in ("r", "gone", "patient"):
        bench.begin(*limited(bench, "a", ONE), run_id=run_id)
    claim = bench.claim("a")
    assert bench.refused("a", "gone")
    assert bench.refused("a", "patient")
    bench.commit("gone", Status.CANCELLED)
    bench.finish(claim)
    assert next_sent(bench) == [("patient", "a")]


def test_a_place_that_was_offered_to_a_cancelled_run_is_offered_again(open_bench):
    bench = open_bench(lease_seconds=3)
    for run_id in ("r", "x", "y"):
        bench.begin(*limited(bench, "a", ONE), run_id=run_id)
    claim = bench.claim("a")
    assert bench.refused("a", "x")
    assert bench.refused("a", "y")
    bench.finish(claim)
    offered = [run_id for run_id, _ in next_sent(bench)]
    bench.commit(offered[0], Status.CANCELLED)
    (other,) = {"x", "y"} - {offered[0]}
    assert other in offered or next_sent(bench) == [(other, "a")]
    assert not bench.refused("a", other)


@pytest.mark.parametrize("limit", [ONE, LimitSpec("api", None, 1, 0.3)])
def test_a_task_that_never_waited_does_not_take_the_place_of_one_that_did(bench, limit):
    bench.begin(*limited(bench, "abcd", limit))
    bench.begin(*limited(bench, "x", limit), run_id="other")
    claim = bench.claim("a")
    if bench.refused("x", "other"):  # A stalled machine may have let the period pass already.
        bench.finish(claim)
        bench.reach(bench.now() + (limit.per if limit.rate else 0))
        assert bench.refused("b")
        assert next_sent(bench) == [("other", "x")]
        assert bench.refused("c")
        bench.claim("x", "other")


def test_a_wide_run_that_is_still_being_parked_takes_turns_with_another(bench):
    sent = [("r", name) for name in bench.begin(*limited(bench, map(str, range(200)), ONE))]
    sent += [("other", name) for name in bench.begin(*limited(bench, "xyz", ONE), run_id="other")]
    starts = []
    while starts.count("other") < 3:
        attempts = [bench.attempt(name, run_id) for run_id, name in sent]
        for claim in [attempt for attempt in attempts if bench.store.claim(attempt, "w")]:
            starts.append(claim.run_id)
            bench.finish(claim)
        sent = sorted(next_sent(bench), reverse=True)
    assert starts == ["r", "r", "other", "r", "other", "r", "other"]


def test_tasks_that_wait_at_different_limits_which_both_need_all_run(bench):
    limits = ONE, LimitSpec("db", 1, None, 1.0)
    bench.begin(*limited(bench, "a", *limits), run_id="holder")
    holder = bench.claim("a", "holder")
    for run_id, order in ("r", limits), ("other", limits[::-1]):
        bench.begin(*limited(bench, "abc", *order), run_id=run_id)
        assert all(bench.refused(name, run_id) for name in "abc")
    bench.finish(holder)
    for _ in range(6):
        attempts = [bench.attempt(name, run_id) for run_id, name in next_sent(bench)]
        [running] = [attempt for attempt in attempts if bench.store.claim(attempt, "w")]
        bench.finish(running)


def test_a_place_is_kept_for_one_lease_only(hasty):
    hasty.begin(*limited(hasty, "ab", ONE))
    hasty.begin(*limited(hasty, "x", ONE), run_id="absent")
    claim = hasty.claim("a")
    assert hasty.refused("x", "absent")
    hasty.finish(claim)
    hasty.reach(hasty.now() + 0.11)
    assert not hasty.refused("b")


def test_the_counts_of_one_tenants_rates_can_be_removed(bench):
    def start(run_id):
        rate = LimitSpec(stored_limit_name("api", True, run_id), None, 1, 3600.0)
        bench.begin(*limited(bench, "a", rate), run_id=run_id)

    for run_id in ("gone~1", "kept~1"):
        start(run_id)
        bench.claim("a", run_id)
    bench.store.delete_attached("gone~")
    start("gone~2")
    start("kept~2")
    assert bench.claim("a", "gone~2") and bench.refused("a", "kept~2")
