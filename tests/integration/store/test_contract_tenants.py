"""Attributes, the listings by them, and threads that tenants do not share."""

import itertools
import random

from orchestrator.protocol.attributes import Attributes, tag
from orchestrator.protocol.records import Commit, Status, Value

ACME = Attributes("acme", {"plan": "pro", "née": "a=b\n"}, 3, "parent", ["g", "t"], "h", "http://x/", 5.0)


def test_attributes_come_with_every_record_of_the_run_and_its_priority_with_its_tasks(bench):
    bench.submit("acme~r", attributes=ACME)
    lease = bench.offered()
    assert lease.run.attributes == bench.store.run("acme~r").attributes == ACME
    assert [run.attributes for run in bench.store.runs()] == [ACME]
    [alone] = bench.store.commit(lease, Commit(Status.RUNNING, start=[bench.task("a")]))
    [beside] = bench.commit("acme~r", start=[bench.task("b")])
    assert alone.priority == beside.priority == 3


def test_every_combination_of_filters_gives_the_runs_that_pass_them_all_in_pages(bench):
    rng = random.Random(1)
    for number in range(24):
        attributes = Attributes(rng.choice(["a", "b", None]), rng.choice([{}, {"k": "1"}, {"k": "2"}]))
        bench.submit(f"r{number}", graph=rng.choice("gh"), attributes=attributes)
    for _ in range(6):
        bench.store.commit(bench.offered(), Commit(Status.FAILED))
    everything = bench.store.runs()
    assert len(everything) == 24
    spans = [(None, None), (everything[18].created, everything[3].created)]
    tag_lists = [[], [tag("tenant", "a")], [tag("tenant", "b"), tag("label", "k", "1")], [tag("tenant", "z")]]
    for status, graph, tags, (since, until) in itertools.product(
        [None, Status.FAILED], [None, "g"], tag_lists, spans
    ):
        filters = {"status": status, "graph": graph, "tags": tags, "since": since, "until": until}
        found = []
        while page := bench.store.runs(**filters, before=found[-1] if found else None, limit=3):
            found += page
        assert found == [
            run
            for run in everything
            if status in (None, run.status)
            and graph in (None, run.graph)
            and set(tags) <= set(run.attributes.tags())
            and (since is None or since <= run.created < until)
        ], filters


def test_a_deleted_run_leaves_its_tags_and_hands_none_to_a_namesake(bench):
    bench.submit(attributes=ACME)
    assert [list(bench.store.tagged(each)) for each in ACME.tags()] == [["r"]] * 5
    bench.commit(status=Status.SUCCEEDED)
    assert bench.store.delete("r")
    bench.submit()
    assert [list(bench.store.tagged(each)) for each in ACME.tags()] == [[]] * 5
    assert bench.store.run("r").attributes == Attributes()


def test_tenants_that_use_one_thread_id_have_a_thread_each(bench):
    for prefix in ("", "a~", "b~"):
        assert bench.submit(f"{prefix}r", thread="t", if_busy="reject").verdict == "created"
        bench.commit(f"{prefix}r", values={"~s": Value(f"of {prefix}")}, thread_state="~s")
    store = bench.store
    for prefix in ("", "a~", "b~"):
        assert store.thread(f"{prefix}g", "t").turn == f"{prefix}r"
        assert store.values(f"{prefix}r", ["~s"]) == {"~s": Value(f"of {prefix}")}
        assert [run.id for run in store.runs(graph=f"{prefix}g", thread="t")] == [f"{prefix}r"]
    bench.submit("a~next", thread="t", if_busy="cancel")
    assert bench.drain()[0] == {"a~r": ["superseded"], "a~next": ["input"]}
    bench.commit("a~r", Status.CANCELLED, hold_thread=False)
    assert bench.drain()[0] == {"a~next": ["admitted"]}
    bench.commit("a~next", Status.SUCCEEDED, hold_thread=False)
    assert store.delete_thread("a~g", "t")
    assert [store.threads(f"{prefix}g") for prefix in ("", "a~", "b~")] == [["t"], [], ["t"]]
    assert [run.id for run in store.runs(graph="g")] == ["b~r", "r"]


def test_a_delayed_run_holds_up_no_turn_until_it_joins_its_thread(bench):
    bench.submit("late", thread="t", delayed=True)
    assert bench.store.thread("g", "t").turn is None
    bench.submit("now", thread="t", if_busy="reject")
    assert bench.drain()[0] == {"late": ["input"], "now": ["input", "admitted"]}
    bench.commit("late", join_thread="cancel")
    assert bench.store.thread("g", "t").queued == ["late"]
    assert bench.drain()[0] == {"now": ["superseded"]}
