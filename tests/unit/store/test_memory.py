"""What the memory store promises beyond the contract."""

import sys
import threading

import pytest

from orchestrator.protocol.records import (
    Claim,
    Commit,
    LimitSpec,
    Member,
    Status,
    Submission,
    TaskStart,
    Timer,
)
from orchestrator.store.memory import MemoryStore


class Clock:
    time = 100.0

    def __call__(self):
        return self.time


def opened(**options):
    store = MemoryStore(**options)
    store.register(Member("c", "coordinator", ["g", "h"]))
    return store


def task(task_id, **fields):
    return TaskStart(task_id, "spec", "q", ["node"], 1, "started", **fields)


def begin(store, run_id="r", **fields):
    store.submit(Submission(run_id, "g", "digest", "input"))
    return store.commit(store.lease(["g"], 0), Commit(Status.RUNNING, **fields))


@pytest.mark.parametrize("options", [{"lease_seconds": 0}, {"lease_seconds": float("nan")}, {"window": 0}])
def test_a_setting_that_would_stall_every_run_is_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        MemoryStore(**options)


def test_a_thread_filter_needs_its_graph():
    with pytest.raises(ValueError, match="graph="):
        MemoryStore().runs(thread="t")


def test_it_starts_no_thread():
    before = set(threading.enumerate())
    store = opened()
    store.watch_log("r", print)
    begin(store, timers={"t": Timer(1, "")})
    assert store.lease(["g"], 0.001) is None
    assert set(threading.enumerate()) <= before


def test_runs_are_leased_and_listed_in_order_while_the_clock_stands_still():
    store = opened(clock=Clock())
    for run_id, graph in zip("cadb", "hggh", strict=True):
        store.submit(Submission(run_id, graph, "digest", "input"))
    assert [store.lease(["g", "h"], 0).run.id for _ in range(4)] == list("cadb")
    assert [run.id for run in store.runs()] == list("bdac")


def test_a_lease_carries_500_messages():
    store = opened()
    begin(store)
    for n in range(501):
        store.post("r", str(n), str(n))
    assert store.lease(["g"], 0).consumed == 500


def test_the_inbox_watcher_can_lease_from_its_callback():
    store, leases = opened(), []
    unsubscribe = store.watch_inbox(lambda: leases.append(store.lease(["g"], 0)))
    store.submit(Submission("r", "g", "digest", "input"))
    store.post("r", "x", "under the lease")
    assert len(leases) == 1
    store.commit(leases[0], Commit(Status.RUNNING))
    assert [message.text for message in leases[1].messages] == ["under the lease"]
    unsubscribe()
    store.release(leases[1], 0)
    assert len(leases) == 2


def test_the_due_watcher_hears_of_timers_delays_and_limit_waits():
    store, dues = opened(clock=Clock()), []
    store.watch_due(lambda: dues.append(store.sweep().next_due))
    rate = [LimitSpec("api", None, 1, 2.0)]
    begin(store, start=[task("a", limits=rate), task("b", limits=rate)], again=True)
    store.claim(Claim("r", "a", "1"), "w")
    assert dues == []
    store.commit(store.lease(["g"], 0), Commit(Status.RUNNING, timers={"t": Timer(5, "")}, again=True))
    store.release(store.lease(["g"], 0), 3)
    store.claim(Claim("r", "b", "2"), "w")
    assert dues == [5, 3, 2]


def test_a_driver_that_sweeps_only_when_told_keeps_to_a_rate():
    clock, alarm, starts = Clock(), [], []
    store = opened(clock=clock)
    store.watch_due(lambda: alarm.append(True))
    sent = begin(store, start=[task(str(n), limits=[LimitSpec("api", None, 2, 1.0)]) for n in range(7)])
    next_due = None
    while len(starts) < 7:
        if sent:
            claim = Claim("r", sent.pop().task_id, str((len(starts), len(sent))))
            starts += [clock.time] if store.claim(claim, "w") and store.report(claim, 1, final=True) else []
        elif lease := store.lease(["g"], 0):
            sent = store.commit(lease, Commit(Status.RUNNING))
        else:
            clock.time += 0 if alarm else next_due
            alarm.clear()
            next_due = store.sweep().next_due
    assert starts == [100, 100, 101, 101, 102, 102, 103]


def test_runs_take_turns_at_a_limit():
    store, one = opened(), [LimitSpec("api", 1, None, 1.0)]
    sent = begin(store, "wide", start=[task(str(n), limits=one) for n in range(20)])
    sent += begin(store, "small", start=[task("0", limits=one)])
    order = []
    for turn in range(3):
        claims = [Claim(dispatch.run_id, dispatch.task_id, str(turn)) for dispatch in sent]
        (running,) = [claim for claim in claims if store.claim(claim, "w")]
        order.append(running.run_id)
        store.report(running, 1, final=True)
        sent = store.commit(store.lease(["g"], 0), Commit(Status.RUNNING))
    assert order == ["wide", "wide", "small"]


def test_a_suspended_runs_overdue_task_waits_instead_of_being_resent():
    clock = Clock()
    store = opened(clock=clock)
    begin(store, start=[task("a")], again=True)
    store.commit(store.lease(["g"], 0), Commit(Status.RUNNING, suspended=True))
    clock.time += 10
    assert store.resend("q", None) == []
    assert (store.tasks("r")[0].state, store.sweep().stale_queues) == ("waiting", [])


def test_a_watcher_that_raises_harms_neither_the_writer_nor_other_watchers(caplog):
    store, seen = opened(), []
    store.watch_log("r", lambda entries: 1 / 0)
    store.watch_log("r", seen.extend)
    assert begin(store, log=["x"]) == []
    assert [entry.text for entry in seen] == ["x"]
    assert "ZeroDivisionError" in caplog.text


def test_the_work_for_one_result_does_not_grow_with_width_or_run_count():
    def lines_for_one_result(size):
        store, lines = opened(clock=Clock()), []
        for n in range(size):
            begin(store, f"other{n}", start=[task("a")], timers={"t": Timer(50, "")})
        begin(store, start=[task(str(n), group="step") for n in range(size)])
        store.sweep()  # Discards the deadlines that all this left behind.

        def trace(frame, event, argument):
            lines.append(event)
            return trace

        earlier = sys.gettrace()
        sys.settrace(trace)
        try:
            store.claim(Claim("r", "0", "token"), "w")
            store.report(Claim("r", "0", "token"), 1, message="result", final=True)
            store.commit(store.lease(["g"], 0), Commit(Status.RUNNING, drop=["0"]))
            store.sweep()
        finally:
            sys.settrace(earlier)
        return len(lines)

    assert lines_for_one_result(2000) < 2 * lines_for_one_result(50)
