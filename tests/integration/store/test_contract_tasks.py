"""Dispatch, claims, reports and fencing."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from orchestrator.protocol.records import (
    TAKEOVER_SEQ,
    Commit,
    InboxMessage,
    Report,
    Status,
    TaskRecord,
    Value,
)


def ids(dispatches):
    return [sent.task_id for sent in dispatches]


def test_a_task_is_sent_claimed_and_reported(bench):
    store = bench.store
    bench.submit()
    (sent,) = bench.commit(start=[bench.task("a")], log=["first"])
    assert (sent.run_id, sent.task_id, sent.graph, sent.queue) == ("r", "a", "g", "q")
    assert (tuple(sent.node), sent.step, sent.urgent) == (("sub", "a"), 3, False)
    assert sent.sent_at == pytest.approx(bench.now(), abs=60)
    assert store.tasks("r") == [TaskRecord("a", "spec a", "q", "sent", None)]
    assert store.backlog() == {"q": 1}

    claim = bench.attempt("a")
    assert store.claim(claim, "w") == ("spec a", 2)
    assert store.tasks("r", ["a", "absent"]) == [TaskRecord("a", "spec a", "q", "running", "w")]
    assert store.tasks("r", []) == []
    assert not any(store.backlog().values())
    assert store.report(claim, 1, log=["chunk"]) is True
    assert bench.offered() is None

    assert store.report(claim, 2, values={"v": Value("1")}, message="result", final=True) is True
    assert bench.states() == {"a": "done"}
    assert store.values("r", ["v"]) == {"v": Value("1")}
    assert [(entry.worker, entry.text) for entry in store.log("r", 1)] == [("w", "started a"), ("w", "chunk")]
    lease = bench.offered()
    assert list(lease.messages) == [InboxMessage("text", "result", "spec a", claim.token)]
    assert (lease.run.version, lease.running) == (1, 0)


def test_claims_and_reports_in_a_batch_each_get_their_own_reply(bench):
    bench.begin("a", "b")
    a, absent, b, rival = claims = [bench.attempt(task_id) for task_id in ("a", "absent", "b", "b")]
    assert bench.store.claims(claims, "w") == [("spec a", 1), None, ("spec b", 2), None]
    reports = [
        Report(a, 1, ["chunk"], None, None, False, False),
        *(Report(claim, 1, [], {"v": Value("1")}, "result", True, False) for claim in (absent, rival, b)),
    ]
    assert bench.store.reports(reports) == [True, False, False, True]
    assert bench.states() == {"a": "running", "b": "done"}
    assert bench.texts() == ["started a", "started b", "chunk"]
    assert bench.store.values("r", ["v"]) == {"v": Value("1")}


def test_a_lease_counts_running_tasks(bench):
    bench.begin(*"abcd")
    claims = [bench.claim(task_id) for task_id in "abc"]
    bench.finish(claims[0])
    assert bench.offered().running == 2


def test_one_of_many_racing_claims_wins(bench):
    bench.begin("a")
    with ThreadPoolExecutor(8) as pool:
        assert sorted(pool.map(bench.refused, "a" * 8)) == [False] + [True] * 7
    assert bench.texts() == ["started a"]


def test_a_repeated_claim_succeeds_and_logs_once(bench):
    bench.begin("a")
    claim = bench.claim("a")
    assert bench.store.claim(claim, "w") == ("spec a", 1)
    assert bench.lease().running == 1


def test_only_a_sent_task_is_claimable(bench):
    bench.begin(*"abcde")
    bench.finish(bench.claim("a"))
    assert [bench.refused(task_id) for task_id in ("a", "e", "absent")] == [True] * 3


def test_a_claim_logs_nothing_if_told_not_to_or_there_is_no_entry(bench):
    bench.begin("a", bench.task("b", started=None))
    assert bench.store.claim(bench.attempt("a"), "w", log_start=False) == ("spec a", 0)
    assert bench.store.claim(bench.attempt("b"), "w") == ("spec b", 0)


def test_a_repeated_report_succeeds_and_writes_once(bench):
    bench.begin("a")
    claim = bench.claim("a")
    for seq in (1, 1, 2, 1, 3, 3):
        assert bench.store.report(claim, seq, log=[str(seq)], message=str(seq), final=seq == 3) is True
    assert bench.store.report(claim, 4, log=["too late"]) is False
    assert bench.texts() == ["started a", "1", "2", "3"]
    assert bench.drain()[0] == {"r": ["1", "2", "3"]}


@pytest.mark.parametrize("how", ["drop", "replace", "reclaim", "evict", "finish"])
def test_a_fenced_claim_writes_nothing(bench, how):
    bench.begin("a")
    stale = bench.claim("a")
    bench.commit(
        status=Status.CANCELLED if how == "finish" else Status.RUNNING,
        drop=["a"] if how == "drop" else [],
        start=[bench.task("a")] if how in ("replace", "reclaim") else [],
        evict=how == "evict",
    )
    if how == "reclaim":
        bench.claim("a")
    bench.drain()
    before = bench.texts(), bench.states()
    assert bench.finish(stale, log=["late"], values={"v": Value("1")}) is False
    assert bench.store.renew([stale]) == [stale]
    assert (bench.texts(), bench.states()) == before
    assert bench.store.values("r", ["v"]) == {}
    assert bench.lease().running == (1 if how == "reclaim" else 0)


def test_a_new_attempt_numbers_its_reports_afresh(bench):
    bench.begin("a")
    bench.store.report(bench.claim("a"), 1, log=["old"])
    bench.commit(start=[bench.task("a", started=None)])
    assert bench.finish(bench.claim("a"), log=["new"])
    assert bench.texts() == ["started a", "old", "new"]


def test_messages_of_a_replaced_or_dropped_claim_are_left_out_but_consumed(bench):
    bench.begin(*"abc")
    claims = [bench.claim(task_id) for task_id in "abc"]
    lease = bench.lease()
    for claim in claims:
        bench.finish(claim)
    bench.store.commit(lease, Commit(Status.RUNNING, drop=["a"], start=[bench.task("b")], amend={"c": "new"}))
    bench.claim("b")
    lease = bench.offered()
    assert (list(lease.messages), lease.consumed) == (
        [InboxMessage("text", "result c", "new", claims[2].token)],
        3,
    )
    bench.store.commit(lease, Commit(Status.RUNNING))
    assert bench.offered() is None


def test_drop_comes_before_start_and_amend_after(bench):
    bench.begin("a", "b")
    claim = bench.claim("b")
    amend = {"a": "amended a", "b": "amended b", "absent": "x"}
    assert ids(bench.commit(drop=["a", "absent"], start=[bench.task("a")], amend=amend)) == ["a"]
    assert {task.id: (task.spec, task.state) for task in bench.store.tasks("r")} == {
        "a": ("amended a", "sent"),
        "b": ("amended b", "running"),
    }
    assert bench.store.backlog() == {"q": 1}
    assert bench.finish(claim)


def test_the_window_bounds_each_queue_of_each_run(bench):
    sent = bench.begin(*"abcdef", *(bench.task(task_id, queue="p") for task_id in "uvwxyz"))
    assert sorted(sent) == list("abcduvwx")
    assert bench.commit() == []
    assert bench.begin(*"abcde", run_id="other") == list("abcd")
    assert bench.store.backlog() == {"q": 11, "p": 6}


def test_the_claim_that_half_empties_the_window_wakes_the_run_if_more_wait(bench):
    bench.begin(*"abcdef")
    bench.claim("a")
    assert bench.offered() is None
    bench.claim("b")
    messages, sent = bench.drain()
    assert (messages, ids(sent)) == ({"r": []}, ["e", "f"])
    for task_id in "cdef":
        bench.claim(task_id)
    assert bench.offered() is None


@pytest.mark.parametrize("window", [1, 3, 32])
def test_a_wide_step_goes_out_whole_and_in_order(open_bench, window):
    bench = open_bench(window=window)
    names = [f"t{n}" for n in range(40)]
    sent = bench.begin(*names)
    for task_id in sent:
        assert list(bench.states().values()).count("sent") <= window
        bench.claim(task_id)
        sent += ids(bench.drain()[1])
    assert sent == names


def test_dropped_tasks_free_the_window_and_are_not_sent(bench):
    bench.begin(*"abcdefg")
    assert ids(bench.commit(drop=["a", "e"])) == ["f"]


def test_an_urgent_task_ignores_the_window(bench):
    bench.begin(*"abcde")
    assert [(d.task_id, d.urgent) for d in bench.commit(start=[bench.task("u", urgent=True)])] == [
        ("u", True)
    ]


def test_quiet_results_wake_the_run_with_the_last_of_their_group(bench):
    bench.begin(*(bench.task(task_id, group="x") for task_id in "abc"), bench.task("d", group="y"))
    bench.finish(bench.claim("b"), quiet=True)
    bench.finish(bench.claim("a"), quiet=True)
    assert bench.offered() is None
    bench.finish(bench.claim("c"), quiet=True)
    assert bench.drain()[0] == {"r": ["result b", "result a", "result c"]}


def test_a_quiet_result_wakes_a_run_that_has_had_no_commit_for_a_fifth_of_a_lease(open_bench):
    bench = open_bench(lease_seconds=2)
    bench.begin(*(bench.task(task_id, group="x") for task_id in "abc"))
    bench.reach(bench.now() + 0.41)
    bench.finish(bench.claim("a"), quiet=True)
    assert bench.drain()[0] == {"r": ["result a"]}
    bench.finish(bench.claim("b"), quiet=True)
    assert bench.offered() is None


def test_a_loud_result_wakes_the_run_whatever_its_group(bench):
    bench.begin(*(bench.task(task_id, group="x") for task_id in "abc"))
    bench.finish(bench.claim("a"), quiet=True)
    bench.finish(bench.claim("b"))
    assert bench.drain()[0] == {"r": ["result a", "result b"]}


def test_a_quiet_result_of_no_group_wakes_the_run(bench):
    bench.begin("a", "b")
    bench.finish(bench.claim("a"), quiet=True)
    assert bench.drain()[0] == {"r": ["result a"]}


def test_a_group_forgets_dropped_tasks_and_counts_replaced_ones_once(bench):
    bench.begin(*(bench.task(task_id, group="x") for task_id in "abc"))
    bench.finish(bench.claim("a"))
    bench.commit(drop=["c"], start=[bench.task("a", group="x"), bench.task("b", group="x")])
    bench.finish(bench.claim("a"), quiet=True)
    assert bench.offered() is None
    bench.finish(bench.claim("b"), quiet=True)
    assert bench.drain()[0] == {"r": ["result a", "result b"]}


def test_a_suspended_run_starts_nothing_until_a_commit_resumes_it(bench):
    bench.begin("a")
    assert bench.commit(suspended=True, start=[bench.task("b"), bench.task("u", urgent=True)]) == []
    assert bench.refused("a")
    assert bench.states() == dict.fromkeys("abu", "waiting")
    assert bench.texts() == []
    assert not any(bench.store.backlog().values())
    assert sorted(ids(bench.commit())) == ["a", "b", "u"]
    assert not bench.refused("a")


def test_a_quiet_report_wakes_a_suspended_run(bench):
    bench.begin(*(bench.task(task_id, group="x") for task_id in "ab"))
    claim = bench.claim("a")
    bench.commit(suspended=True)
    assert bench.finish(claim, quiet=True)
    assert [message.text for message in bench.offered().messages] == ["result a"]


def test_evict_ends_running_claims_with_messages(bench):
    bench.begin(*"abc")
    claim = bench.claim("a")
    bench.finish(bench.claim("b"))
    bench.commit(evict=True)
    lease = bench.offered()
    assert (list(lease.messages), lease.running) == ([InboxMessage("evicted", "", "spec a", claim.token)], 0)
    assert bench.states() == {"a": "done", "b": "done", "c": "sent"}


def test_a_claim_that_is_not_renewed_is_lost_once(hasty):
    hasty.begin("a")
    start, claim = hasty.now(), hasty.claim("a")
    assert hasty.until(lambda: hasty.store.sweep().lost) == 1
    assert hasty.now() >= start + 0.099
    assert hasty.store.sweep().lost == 0
    assert hasty.finish(claim) is False
    assert hasty.refused("a")
    lease = hasty.offered()
    assert (list(lease.messages), lease.running) == ([InboxMessage("lost", "", "spec a", claim.token)], 0)


def test_renew_extends_current_claims_and_returns_the_others(hasty):
    hasty.begin("a")
    claim, strangers = hasty.claim("a"), [hasty.attempt("a"), hasty.attempt("a", "absent")]
    hasty.reach(hasty.now() + 0.06)
    renewed = hasty.now()
    assert hasty.store.renew([strangers[0], claim, strangers[1]]) == strangers
    assert hasty.store.renew([]) == []
    hasty.until(lambda: hasty.store.sweep().lost)
    assert hasty.now() >= renewed + 0.099


def test_a_clients_task_is_claimable_at_once_and_never_dispatched(bench):
    assert bench.begin(*(bench.task(task_id, queue=None) for task_id in "abcdef")) == []
    assert not any(bench.store.backlog().values())
    assert bench.store.tasks("r", ["f"])[0].queue is None
    assert bench.finish(bench.claim("f"))
    assert bench.drain() == ({"r": ["result f"]}, [])


def test_a_clients_task_that_nobody_claims_is_lost(hasty):
    hasty.begin(hasty.task("a", queue=None))
    assert list(hasty.sweep_until(hasty.offered).messages) == [InboxMessage("lost", "", "spec a", None)]
    assert hasty.refused("a")


def test_messages_of_an_unclaimed_task_that_was_replaced_are_left_out(hasty):
    hasty.begin(hasty.task("a", queue=None), again=True)
    lease = hasty.offered()
    hasty.sweep_until(lambda: hasty.states() == {"a": "done"})
    assert hasty.store.commit(lease, Commit(Status.RUNNING, start=[hasty.task("a", queue=None)])) == []
    assert list(hasty.offered().messages) == []


def test_a_task_is_not_resent_before_it_is_overdue(bench):
    bench.begin("a")
    assert bench.store.resend("q", None) == bench.store.resend("absent", None) == []
    assert list(bench.store.sweep().stale_queues) == []


def test_resend_gives_a_queues_overdue_unclaimed_tasks(hasty):
    store = hasty.store
    hasty.submit()
    start = [hasty.task("a"), hasty.task("b"), hasty.task("c", queue="p")]
    first = next(sent for sent in hasty.commit(start=start) if sent.task_id == "a")
    hasty.finish(hasty.claim("b"))
    hasty.until(lambda: sorted(store.sweep().stale_queues) == ["p", "q"])
    assert store.resend("q", first.sent_at) == []
    (again,) = store.resend("q", first.sent_at + 0.01)
    assert (again.run_id, again.task_id, again.graph, again.queue) == ("r", "a", "g", "q")
    assert (tuple(again.node), again.step) == (("sub", "a"), 3)
    assert again.sent_at >= first.sent_at + 0.099
    assert store.backlog() == {"q": 1, "p": 1}
    hasty.claim("a")
    assert list(store.sweep().stale_queues) == ["p"]


def test_each_resend_doubles_the_wait(open_bench):
    bench = open_bench(lease_seconds=0.04)
    bench.submit()
    (last,) = bench.commit(start=[bench.task("a")])
    for wait in (0.04, 0.08, 0.16):
        (sent,) = bench.sweep_until(lambda: bench.store.resend("q", None))
        assert sent.sent_at >= last.sent_at + wait - 0.001
        last = sent


def test_the_wait_before_a_resend_has_a_cap(open_bench):
    bench = open_bench(lease_seconds=0.001)
    bench.begin("a")
    for _ in range(10):
        (sent,) = bench.sweep_until(lambda: bench.store.resend("q", None))
    bench.reach(sent.sent_at + 0.033)  # 32 leases. Ten doublings would make it 1,024.
    assert ids(bench.store.resend("q", None)) == ["a"]


def test_a_gap_in_an_attempts_reports_ends_it_as_lost_unless_it_was_taken_over(bench):
    bench.begin("a", "b")
    assert not bench.store.report(bench.claim("a"), 2, log=["after a hole"])
    assert bench.store.report(bench.claim("b"), TAKEOVER_SEQ + 1, message="crashed", final=True)
    assert bench.drain()[0] == {"r": ["lost", "crashed"]}
    assert "after a hole" not in bench.texts()
