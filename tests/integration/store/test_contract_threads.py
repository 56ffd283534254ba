"""Turns on a thread, and the values that it owns."""

import pytest

from orchestrator.protocol.records import Commit, Status, Value


def turns(bench):
    thread = bench.store.thread("g", "t")
    return thread.turn, list(thread.queued), thread.last_turn


def end(bench, run_id, status=Status.SUCCEEDED, **fields):
    assert bench.commit(run_id, status, hold_thread=False, **fields) == []


def test_the_first_turn_is_admitted_at_once(bench):
    assert bench.store.thread("g", "t") is None
    bench.submit(thread="t")
    lease = bench.offered()
    assert [message.kind for message in lease.messages] == ["text", "admitted"]
    assert (lease.run.thread, lease.thread) == ("t", bench.store.thread("g", "t"))
    assert (lease.thread.space, lease.thread.id, lease.thread.state) == ("g", "t", None)
    assert lease.thread.updated == pytest.approx(bench.now(), abs=60)
    assert turns(bench) == ("r", [], "r")


def test_turns_are_admitted_in_order_when_the_holder_lets_go(bench):
    for run_id in "acb":
        assert bench.submit(run_id, thread="t").verdict == "created"
    assert bench.submit("c", thread="t").verdict == "repeated"
    assert bench.drain()[0] == {"a": ["input", "admitted"], "c": ["input"], "b": ["input"]}
    bench.commit("a", Status.FAILED)
    assert turns(bench) == ("a", ["c", "b"], "a")
    end(bench, "a")
    assert bench.drain()[0] == {"c": ["admitted"]}
    end(bench, "a")
    assert turns(bench) == ("c", ["b"], "c")
    end(bench, "c")
    end(bench, "b")
    assert turns(bench) == (None, [], "b")


@pytest.mark.parametrize(
    ("holder", "if_busy", "verdict"),
    [
        (Status.RUNNING, None, "created"),
        (Status.PAUSED, None, "busy"),
        (Status.RUNNING, "reject", "busy"),
        (Status.PAUSED, "reject", "busy"),
        (Status.RUNNING, "enqueue", "created"),
        (Status.PAUSED, "enqueue", "created"),
        (Status.PAUSED, "cancel", "created"),
    ],
)
def test_if_busy_decides_who_may_queue(bench, holder, if_busy, verdict):
    assert bench.submit("a", thread="t", if_busy=if_busy).verdict == "created"
    bench.commit("a", holder)
    admission = bench.submit("b", thread="t", if_busy=if_busy, values={"~v": Value("1")})
    created = verdict == "created"
    assert admission == (verdict, None if created else "a")
    assert turns(bench) == ("a", ["b"] if created else [], "a")
    assert (bench.store.run("b") is not None) == created
    assert bool(bench.store.thread_values("g", "t", ["~v"])) == created
    assert bench.submit("a", thread="t", if_busy=if_busy).verdict == "repeated"


def test_cancel_supersedes_every_earlier_turn_and_waits_for_them(bench):
    bench.submit("a", thread="t")
    bench.submit("b", thread="t")
    bench.drain()
    bench.submit("c", thread="t", if_busy="cancel")
    bench.submit("c", thread="t", if_busy="cancel")
    assert bench.drain()[0] == {"a": ["superseded"], "b": ["superseded"], "c": ["input"]}
    assert turns(bench) == ("a", ["b", "c"], "a")


def test_dismiss_tells_each_earlier_turn_once(bench):
    def told(*turns):
        for name, if_busy in turns:
            bench.submit(name, thread="t", if_busy=if_busy, delayed=if_busy is None)
        return sorted(
            name for name, kinds in bench.drain()[0].items() for kind in kinds if kind == "dismissed"
        )

    assert told(("a", "enqueue"), ("b", "enqueue"), ("c", "dismiss"), ("c", "dismiss")) == ["a", "b"]
    assert told(("late", None), ("d", "enqueue"), ("e", "dismiss"), ("f", "dismiss")) == ["c", "d", "e"]
    for name in "abcde":
        bench.commit(name, Status.SUCCEEDED, hold_thread=False)
        bench.drain()
    bench.commit("late", join_thread="dismiss")
    assert (told(), turns(bench)) == (["f"], ("f", ["late"], "f"))


def test_only_the_holder_sets_the_state(bench):
    for run_id in "ab":
        bench.submit(run_id, thread="t")
    bench.drain()
    bench.commit("a", thread_state="~1")
    bench.commit("b", thread_state="~wrong")
    bench.commit("a")
    assert bench.store.thread("g", "t").state == "~1"
    end(bench, "a", thread_state="~2")
    assert bench.offered().thread.state == "~2"


def test_the_last_turn_can_take_a_free_thread_back(bench):
    bench.submit(thread="t")
    end(bench, "r", Status.FAILED)
    assert bench.commit(hold_thread=True, thread_state="~1") == []
    assert turns(bench) == ("r", [], "r")
    assert bench.store.thread("g", "t").state == "~1"


@pytest.mark.parametrize("later_turn_ended", [False, True])
def test_an_earlier_turn_cannot_take_the_thread_back(bench, later_turn_ended):
    bench.submit("a", thread="t")
    end(bench, "a", Status.FAILED)
    lease = bench.lease("a")
    bench.submit("b", thread="t")
    if later_turn_ended:
        end(bench, "b")
    before = turns(bench)
    assert bench.store.commit(lease, Commit(Status.RUNNING, hold_thread=True, log=["x"])) is None
    assert (bench.store.run("a"), turns(bench)) == (lease.run, before)


@pytest.mark.parametrize("how", ["delete", "expire"])
def test_thread_values_are_shared_by_turns_and_outlive_them(bench, how):
    store = bench.store
    chain = {"~1": Value("1"), "~2": Value("2", "~1"), "~3": Value("3", "~2")}
    bench.submit("a", thread="t", values={"~1": chain["~1"], "own": Value("own")})
    bench.commit("a", values={"~2": chain["~2"]}, start=[bench.task("x")])
    bench.finish(bench.claim("x", "a"), values={"~3": chain["~3"]})
    end(bench, "a", thread_state="~3", retention=0.01 if how == "expire" else None)
    if how == "delete":
        assert store.delete("a")
    bench.sweep_until(lambda: store.run("a") is None)
    assert store.runs(graph="g", thread="t") == []
    assert store.thread("g", "t").state == "~3"
    assert store.thread_values("g", "t", ["~3", "own", "~absent"]) == chain
    assert store.thread_values("h", "t", ["~3"]) == {}
    bench.submit("b", thread="t", values={"patch": Value("4", "~3")})
    assert store.values("b", ["patch", "own"]) == {"patch": Value("4", "~3"), **chain}


def test_a_finished_run_is_not_deleted_while_it_holds_or_awaits_the_thread(bench):
    for run_id in "ab":
        bench.submit(run_id, thread="t")
        bench.commit(run_id, Status.CANCELLED)
    assert (bench.store.delete("a"), bench.store.delete("b")) == (False, False)
    end(bench, "a")
    assert (bench.store.delete("a"), bench.store.delete("b")) == (True, False)


def test_deleting_a_free_thread_removes_its_values_and_runs(bench):
    store = bench.store
    bench.begin(run_id="unrelated")
    bench.submit("a", thread="t", values={"~1": Value("1")})
    end(bench, "a", thread_state="~1")
    bench.submit("b", thread="t")
    assert store.delete_thread("g", "t") is False
    assert store.run("a") is not None
    end(bench, "b")
    assert store.delete_thread("g", "t") is True
    assert store.delete_thread("g", "t") is True
    assert (store.thread("g", "t"), store.threads("g")) == (None, [])
    assert store.thread_values("g", "t", ["~1"]) == {}
    assert [run.id for run in store.runs()] == ["unrelated"]
    bench.submit("c", thread="t")
    assert bench.offered().thread.state is None


def test_any_string_names_a_thread_of_one_graph_and_they_list_in_order(bench):
    store = bench.store
    names = ["t", "T", "", "../../t", "a:b", "a", "{x}*", "é\n\x00", "𝄞", "x" * 5000]
    for n, name in enumerate(names):
        assert bench.submit(f"r{n}", thread=name, if_busy="reject").verdict == "created"
    assert bench.submit("other", graph="h", thread="t", if_busy="reject").verdict == "created"
    for n, name in enumerate(names):
        assert store.thread("g", name).turn == f"r{n}"
        assert [(run.id, run.thread) for run in store.runs(graph="g", thread=name)] == [(f"r{n}", name)]
    assert (store.threads("g"), store.threads("h"), store.threads("absent")) == (sorted(names), ["t"], [])
    assert store.threads("g", limit=2) == ["", "../../t"]
    assert store.threads("g", after="", limit=2) == ["../../t", "T"]
    assert store.threads("g", after="b", limit=1) == ["t"]


def test_a_threads_values_are_listed_and_are_deleted_only_beside_their_successor(bench):
    bases = {f"~{number}": f"~{number - 1}" if number else None for number in range(1200)}
    bench.submit(
        thread="t", values={"own": Value("1"), **{name: Value("[]", base) for name, base in bases.items()}}
    )
    store, (*old, last) = bench.store, bases
    assert (store.thread_bases("g", "t"), store.thread_bases("g", "other")) == (bases, {})
    assert store.delete_thread_values("g", "t", old, "~lost") == 0
    assert [store.delete_thread_values("g", "t", old, last) for _ in range(2)] == [1199, 0]
    assert store.thread_bases("g", "t") == {last: "~1198"}
