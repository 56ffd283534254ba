"""Leases on runs, messages, timers and watchers."""

import queue
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from orchestrator.protocol.records import Commit, Status, Timer

NOTHING = Commit(Status.RUNNING)


def test_a_lease_takes_only_the_named_graphs_and_excludes_others(bench):
    bench.submit("r", graph="h")
    assert bench.store.lease(["g"], 0.01) is None
    assert bench.store.lease(["g", "h"], 0).run.id == "r"
    bench.store.post("r", "x", "more")
    bench.store.sweep()
    assert bench.store.lease(["g", "h"], 0) is None


def test_a_blocked_lease_takes_a_run_that_is_woken_later(bench):
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(bench.store.lease, ["g"], 60)
        assert bench.store.lease(["g"], 0.02) is None
        bench.submit()
        assert waiting.result(10).run.id == "r"


def test_racing_coordinators_get_each_run_once(bench):
    for n in range(30):
        bench.submit(f"r{n}")
    with ThreadPoolExecutor(4) as pool:
        taken = pool.map(lambda _: [lease.run.id for lease in iter(bench.offered, None)], range(4))
        assert sorted(run_id for some in taken for run_id in some) == sorted(f"r{n}" for n in range(30))


def test_messages_that_arrive_under_a_lease_come_with_the_next(bench):
    bench.submit()
    lease = bench.offered()
    bench.store.post("r", "x", "first")
    bench.store.post("r", "y", "second")
    assert bench.store.commit(lease, NOTHING) == []
    assert bench.drain()[0] == {"r": ["first", "second"]}


def test_more_messages_than_a_lease_carries_come_in_order(bench):
    bench.begin("a")
    claim = bench.claim("a")
    for seq in range(1, 521):
        bench.store.report(claim, seq, message=str(seq))
    assert bench.drain()[0] == {"r": [str(seq) for seq in range(1, 521)]}


def test_again_puts_the_run_back(bench):
    bench.begin(again=True)
    assert bench.drain()[0] == {"r": []}


def test_a_repeated_commit_is_applied_once(bench):
    bench.submit()
    lease, change = bench.offered(), Commit(Status.RUNNING, log=["once"], start=[bench.task("a")])
    bench.store.commit(lease, change)
    claim = bench.claim("a")
    bench.store.post("r", "x", "later")
    bench.store.commit(lease, change)
    assert (bench.store.run("r").version, bench.texts()) == (1, ["once", "started a"])
    assert bench.store.renew([claim]) == []
    assert bench.drain()[0] == {"r": ["later"]}


def test_a_commit_to_a_deleted_run_is_refused(bench):
    bench.begin(status=Status.SUCCEEDED)
    lease = bench.lease()
    bench.store.delete("r")
    assert bench.store.commit(lease, NOTHING) is None
    bench.store.extend(lease)
    bench.store.release(lease, 0)
    assert bench.store.run("r") is None
    assert bench.offered() is None


def test_a_lease_that_ran_out_passes_on_and_cannot_commit_after_its_successor(hasty):
    hasty.submit()
    first = hasty.offered()
    second = hasty.sweep_until(hasty.offered)
    assert second.now >= first.now + 0.099
    assert (second.messages, second.run) == (first.messages, first.run)
    assert second.token != first.token
    assert hasty.store.commit(second, Commit(Status.RUNNING, log=["second"])) == []
    assert hasty.store.commit(first, Commit(Status.FAILED, log=["first"])) is None
    assert (hasty.store.run("r").status, hasty.texts()) == (Status.RUNNING, ["second"])


def test_a_late_commit_that_wins_the_race_loses_no_messages(hasty):
    hasty.submit()
    first = hasty.offered()
    hasty.store.post("r", "x", "later")
    second = hasty.sweep_until(hasty.offered)
    assert hasty.store.commit(first, NOTHING) == []
    assert hasty.store.commit(second, NOTHING) is None
    assert [message.text for message in hasty.sweep_until(hasty.offered).messages] == ["later"]


def test_extend_renews_a_lease(open_bench):
    bench = open_bench(lease_seconds=0.4)
    bench.submit()
    lease = bench.offered()
    bench.reach(lease.now + 0.1)
    bench.store.extend(lease)
    assert bench.sweep_until(bench.offered).now >= lease.now + 0.49


def test_a_lease_that_is_over_can_be_neither_extended_nor_released(bench):
    bench.submit()
    first = bench.offered()
    bench.store.release(first, 0)
    bench.store.extend(first)
    second = bench.sweep_until(bench.offered)
    bench.store.release(first, 0)
    bench.store.sweep()
    assert bench.offered() is None
    bench.store.commit(second, NOTHING)
    bench.store.release(second, 0)
    assert bench.store.sweep().next_due is None
    assert bench.offered() is None


def test_a_released_run_comes_back_unchanged_after_the_delay(bench):
    bench.submit()
    first = bench.offered()
    bench.store.release(first, 0.1)
    second = bench.sweep_until(bench.offered)
    assert second.now >= first.now + 0.099
    assert (second.run, second.messages) == (first.run, first.messages)


def test_a_timer_fires_once_and_not_early(bench):
    start = bench.now()
    bench.begin(timers={"soon": Timer(0.1, "rang"), "late": Timer(50, "late")})
    lease = bench.sweep_until(bench.offered)
    assert lease.now >= start + 0.099
    assert [(message.kind, message.text, message.spec) for message in lease.messages] == [
        ("text", "rang", None)
    ]
    bench.store.commit(lease, NOTHING)
    assert 20 < bench.store.sweep().next_due <= 50
    assert bench.offered() is None


def test_a_timer_can_be_replaced_or_deleted(bench):
    bench.begin(timers={"moved": Timer(0, "old"), "deleted": Timer(0, "deleted"), "near": Timer(50, "far")})
    bench.commit(timers={"moved": Timer(50, "new"), "deleted": None, "near": Timer(0, "near"), "no": None})
    assert [message.text for message in bench.sweep_until(bench.offered).messages] == ["near"]


def test_next_due_follows_leases_and_is_none_when_idle(bench):
    assert bench.store.sweep() == (None, [], 0, False)
    bench.submit()
    lease = bench.offered()
    assert 30 < bench.store.sweep().next_due <= 60.01
    bench.store.commit(lease, Commit(Status.RUNNING, start=[bench.task("a")]))
    claim = bench.claim("a")
    assert 30 < bench.store.sweep().next_due <= 60.01
    bench.finish(claim)
    bench.drain()
    assert bench.store.sweep().next_due is None


def test_a_log_watcher_gets_its_runs_later_entries(bench):
    bench.begin("a", log=["before"])
    seen = queue.Queue()
    bench.store.watch_log("r", lambda entries: [seen.put(entry) for entry in entries])
    bench.begin(run_id="other", log=["other"])
    bench.store.report(bench.claim("a"), 1, log=["x", "y"])
    bench.commit(log=["z"])
    assert [seen.get(timeout=10) for _ in range(4)] == bench.store.log("r", 1)


def test_unsubscribing_stops_one_watcher_only(bench):
    bench.begin()
    stopped, kept = [], queue.Queue()
    unsubscribe = bench.store.watch_log("r", stopped.extend)
    bench.store.watch_log("r", lambda entries: [kept.put(entry.text) for entry in entries])
    unsubscribe()
    unsubscribe()
    bench.commit(log=["x"])
    assert kept.get(timeout=10) == "x"
    assert stopped == []


def test_a_run_watcher_hears_of_status_replies_and_deletion(bench):
    bench.begin()
    calls = queue.Queue()
    bench.store.watch_run("r", lambda: calls.put("called"))
    bench.commit(replies={"x": "answer"})
    assert calls.get(timeout=10)
    bench.commit(status=Status.SUCCEEDED)
    assert calls.get(timeout=10)
    bench.store.delete("r")
    assert calls.get(timeout=10)


def test_a_claim_watcher_hears_of_its_own_workers_running_claims(bench):
    bench.begin(*"abcd")
    bench.claim("a", worker="other")
    bench.finish(bench.claim("b"))
    first, second = bench.claim("c"), bench.claim("d")
    heard = queue.Queue()
    bench.store.watch_claims("w", lambda *call: heard.put(call))
    bench.commit(drop=["a", "b"])
    bench.commit(amend={"c": "new"})
    assert heard.get(timeout=10) == (first.token, "amended")
    bench.commit(start=[bench.task("c")])
    assert heard.get(timeout=10) == (first.token, "fenced")
    bench.commit(drop=["d"])
    assert heard.get(timeout=10) == (second.token, "fenced")
    third = bench.claim("c")
    bench.commit(evict=True, start=[bench.task("e")])
    assert heard.get(timeout=10) == (third.token, "fenced")
    fourth = bench.claim("e")
    bench.commit(status=Status.CANCELLED)
    assert heard.get(timeout=10) == (fourth.token, "fenced")


def test_a_lease_on_a_deleted_run_cannot_commit_to_the_next_of_its_id(bench):
    store = bench.store
    bench.submit()
    stale = bench.lease()
    store.commit(stale, Commit(Status.SUCCEEDED))
    store.delete("r")
    bench.reach(stale.run.created + 0.001)
    bench.submit(digest="other")
    # Even under the new lease's token, which leaves only the time of creation to tell the runs apart.
    for lease in (stale, replace(stale, token=bench.lease().token)):
        assert store.commit(lease, Commit(Status.SUCCEEDED)) is None
    assert store.run("r").status is Status.PENDING


def test_a_commit_needs_a_lease_that_the_store_gave(bench):
    bench.submit()
    lease = bench.lease()
    assert bench.store.commit(replace(lease, token="unknown"), Commit(Status.RUNNING)) is None
    assert bench.store.commit(lease, Commit(Status.RUNNING)) == []


def test_a_batch_leaves_out_a_run_whose_last_lease_left_a_note(bench):
    store = bench.store
    bench.submit("a")
    bench.submit("b")
    bench.submit("suspect")
    *batch, suspect = store.leases(["g"], 0, 16)
    change = Commit(Status.RUNNING, history=["1", "2", "3"], again=True)
    assert store.commits([(lease, change) for lease in [*batch, batch[0]]]) == [[], [], None]
    store.note(suspect, "died")
    store.release(suspect, 0)
    taken = [[lease.run.id for lease in store.leases(["g"], 0, 16)] for _ in range(2)]
    assert (taken, store.recent_history("a", 2)) == ([["a", "b"], ["suspect"]], ["2", "3"])
