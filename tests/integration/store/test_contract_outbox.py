"""Runs that a commit or a schedule's write creates in the same step."""

import queue

import pytest
from support.promise import small_pages

from orchestrator.protocol.records import Commit, Outgoing, ScheduleRecord, Status, Submission, Value


def run(run_id):
    return Submission(run_id, "h", "digest", "input", {"v": Value(run_id)})


@pytest.mark.parametrize("page", [500, 1])
def test_a_commit_creates_its_runs_and_answers_for_those_whose_ids_are_taken(bench, page):
    bench.submit("taken", graph="h", digest="another")
    bench.submit()
    outbox = [Outgoing(run("taken"), "one", "no"), Outgoing(run("new"), "two", "no"), Outgoing(run("last"))]
    with small_pages(page):
        bench.commit(status=Status.SUCCEEDED, replies={"one": "yes", "two": "yes"}, outbox=outbox)
        assert [bench.store.reply("r", each) for each in ("one", "two")] == ["no", "yes"]
    assert [bench.store.values(each, ["v"]) for each in ("taken", "new", "last")] == [
        {},
        {"v": Value("new")},
        {"v": Value("last")},
    ]
    assert len(bench.store.leases(["h"], 0, 9)) == 3


def test_a_commit_that_is_refused_creates_no_run(bench):
    bench.submit()
    lease = bench.lease()
    assert bench.store.commit(lease, Commit(Status.RUNNING)) == []
    assert bench.store.commit(lease, Commit(Status.FAILED, outbox=[Outgoing(run("new"))])) is None
    assert bench.store.run("new") is None


def test_of_two_writers_of_a_schedule_one_wins_and_only_its_runs_exist(bench):
    store = bench.store
    first, won, lost = (ScheduleRecord("s", version, f"text {version}", None) for version in "abc")
    assert not store.put_schedule(first, "absent")
    assert store.put_schedule(first, None)
    assert not store.put_schedule(lost, None, [run("lost")])
    assert store.put_schedule(won, "a", [run("won")])
    assert not store.put_schedule(lost, "a", [run("lost")])
    assert store.put_schedule(won, "a", [run("repeated")])
    assert store.schedule("s") == won
    assert [each.id for each in store.runs()] == ["won"]
    store.delete_schedule("s")
    assert not store.put_schedule(lost, "b")
    assert (store.schedule("s"), store.schedules()) == (None, [])


def test_schedules_are_listed_by_id_and_fall_due_by_time(bench):
    store, told = bench.store, queue.SimpleQueue()
    store.watch_due(lambda: told.put(True))
    now = round(store.now())
    assert abs(now - bench.now()) < 5
    for name, due in {"d": now + 1000, "a": None}.items():
        store.put_schedule(ScheduleRecord(name, "1", "", due), None)
    assert told.get(timeout=10)
    sweep = store.sweep()
    assert (sweep.schedules_due, store.due_schedules(9)) == (False, []) and 990 < sweep.next_due < 1001
    for name, due in {"b": now - 5, "c": now - 9}.items():
        store.put_schedule(ScheduleRecord(name, "1", "", due), None)
    assert store.sweep().schedules_due
    assert [(each.id, each.due) for each in store.due_schedules(9)] == [("c", now - 9), ("b", now - 5)]
    assert [each.id for each in store.due_schedules(1)] == ["c"]
    assert [each.id for each in store.schedules(after="a", limit=2)] == ["b", "c"]


def test_a_commit_of_several_pages_creates_a_run_that_has_thousands_of_values(bench):
    values = {str(number): Value("1") for number in range(5000)}
    bench.submit()
    bench.commit(log=["entry"] * 501, outbox=[Outgoing(Submission("fork", "h", "digest", "input", values))])
    assert bench.store.values("fork", list(values)) == values
