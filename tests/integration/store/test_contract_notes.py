"""Which runs share a batch, and what a lease learns of those that never committed, on every store."""

from orchestrator.protocol.records import Commit, Member, Status, Submission


def batch(bench):
    return [lease.run.id for lease in bench.store.leases(["g"], 0, 16)]


def test_a_lease_that_ran_out_makes_the_next_suspect_and_a_released_one_does_not(hasty):
    hasty.submit()
    hasty.store.release(first := hasty.offered(), 0)
    second = hasty.offered()
    third = hasty.sweep_until(hasty.offered)
    hasty.store.commit(third, Commit(Status.RUNNING, again=True))
    leases = first, second, third, hasty.offered()
    assert [lease.suspect for lease in leases] == [False, False, True, False]


def test_a_suspect_run_comes_alone_and_a_released_one_in_a_batch(bench):
    for run_id in "sr":
        bench.submit(run_id)
    suspect, released = bench.store.leases(["g"], 0, 16)
    bench.submit("a")
    bench.store.release(released, 0)
    bench.store.note(suspect, "died")
    bench.store.release(suspect, 0)
    bench.submit("z")
    assert [batch(bench) for _ in range(3)] == [["a", "r"], ["s"], ["z"]]


def test_each_lease_has_one_note_until_the_next_commit(bench):
    bench.submit()
    first = bench.offered()
    bench.store.note(first, "replaced")
    bench.store.note(first, "first")
    bench.store.release(first, 0)
    second = bench.offered()
    bench.store.note(second, "second")
    bench.store.release(second, 0)
    third = bench.offered()
    bench.store.note(first, None)
    bench.store.release(third, 0)
    fourth = bench.offered()
    bench.store.commit(fourth, Commit(Status.RUNNING, again=True))
    bench.store.note(fourth, "too late")
    notes = [list(lease.notes) for lease in (first, second, third, fourth, bench.offered())]
    assert notes == [[], ["first"], ["first", "second"], ["second"], []]


def test_graphs_take_turns_in_a_batch(bench):
    bench.store.register(Member("other", "coordinator", ["h"]))
    for run_id, graph in zip("abcdyz", "gggghh", strict=True):
        bench.store.submit(Submission(run_id, graph, "digest", "input"))
    taken = [[lease.run.id for lease in bench.store.leases(["g", "h"], 0, 3)] for _ in range(2)]
    assert taken == [["a", "y", "b"], ["c", "z", "d"]]


def test_all_the_leases_of_one_holder_are_released(bench):
    for run_id in "abc":
        bench.submit(run_id)
    for holder in "dead", "live", "dead":
        bench.store.leases(["g"], 0, 1, holder)
    bench.store.release_all("dead")
    assert [sorted(batch(bench)), batch(bench)] == [["a", "c"], []]
