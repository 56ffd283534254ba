"""A sample of the schedules that `make simulate` plays."""

from collections import Counter

import pytest
from simulation.fleet import CALL_FAULTS, MESSAGE_FAULTS, PROCESS_FAULTS
from simulation.schedule import Schedule, patched
from support.promise import small_pages

# Some fleets have a worker that lacks the graph, and a client may warn of that.
pytestmark = pytest.mark.filterwarnings("ignore::orchestrator.errors.ClusterWarning")


def play(seeds, *where, **options):
    with patched(*where, **options) as make_store:
        return sum((Schedule(seed, make_store).play() for seed in seeds), Counter())


def test_the_promise_holds_through_every_kind_of_fault():
    tally = play(range(40))
    setbacks = ["attempt_lost", "attempt_retracted", "refused commits", "refused reports", "run_paused"]
    assert tally["cancels without a coordinator"]
    assert not {*PROCESS_FAULTS, *CALL_FAULTS, *MESSAGE_FAULTS, *setbacks} - set(tally)


def test_the_promise_holds_on_the_lua_scripts(redis_url):
    assert play(range(40, 50), redis_url)["attempt_lost"]


def test_the_promise_holds_when_nearly_every_commit_takes_pages(redis_url):
    with small_pages(1):
        assert play(range(50, 56), redis_url)["commits"]


def test_counts_of_items_and_forks_of_failed_ones_are_right_through_faults():
    assert play([92, 148, 156, 196])["forks of failed items"]


def test_a_seed_decides_everything():
    assert play(range(3)) == play(range(3))


def test_the_promise_breaks_without_fencing(redis_url):
    with pytest.raises(AssertionError, match="Seed"):
        play(range(20), redis_url, fencing=False)
