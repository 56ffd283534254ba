"""The mark of a run that the deployed code cannot advance, on every store."""

from orchestrator.protocol.records import Cancellation, Status, StrandedRuns


def test_a_commit_sets_the_mark_and_the_next_clears_it(bench):
    bench.begin(stranded="lacks a")
    assert bench.store.run("r").stranded == "lacks a"
    bench.commit(stranded="lacks b")
    assert bench.store.stranded(5) == [StrandedRuns("g", 1, {"r": "lacks b"})]
    bench.commit()
    assert (bench.store.run("r").stranded, bench.store.stranded(5)) == (None, [])


def test_marks_are_counted_by_graph_and_the_oldest_runs_are_the_examples(bench):
    for run_id, graph in zip("cbad", "gggh", strict=True):
        bench.submit(run_id, graph=graph)
    for run_id in "abcd":
        bench.store.strand(bench.store.run(run_id), f"why {run_id}")
    assert bench.store.stranded(2) == [
        StrandedRuns("g", 3, {"c": "why c", "b": "why b"}),
        StrandedRuns("h", 1, {"d": "why d"}),
    ]
    assert [bench.store.counts(graph)[Status.PENDING] for graph in ("g", "h", None)] == [3, 1, 4]
    assert set(bench.store.run_ids(Status.PENDING)) == set("abcd")
    bench.store.strand(bench.store.run("d"), None)
    assert [each.graph for each in bench.store.stranded(2)] == ["g"]


def test_a_run_that_has_changed_or_ended_takes_no_mark(bench):
    bench.begin()
    earlier = bench.store.run("r")
    bench.commit()
    bench.store.strand(earlier, "late")
    assert bench.store.stranded(5) == []
    bench.commit(status=Status.FAILED)
    bench.store.strand(bench.store.run("r"), "late")
    assert bench.store.stranded(5) == []


def test_cancelling_clears_the_mark(bench):
    bench.begin(stranded="lacks a")
    assert bench.store.cancel(bench.store.run("r"), Cancellation("summary", "entry", "message", None))
    assert (bench.store.run("r").stranded, bench.store.stranded(5)) == (None, [])
