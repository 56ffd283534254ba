"""The order in which tenants and priorities get a limit's places, and what counts as waiting for a worker."""

import random

import pytest
import redis

from orchestrator.protocol.attributes import Attributes
from orchestrator.protocol.limit_names import stored_limit_name
from orchestrator.protocol.records import LimitSpec, Status
from orchestrator.protocol.tenants import prefix_of
from orchestrator.store.fair_line import FairLine

ONE = LimitSpec("api", 1, None, 1.0)


class Limited:
    """A limit whose one place is taken."""

    def __init__(self, bench, limit=ONE):
        self.bench, self.limit = bench, limit
        bench.begin(bench.task("t", limits=[limit]), run_id="holder")
        self.holder = bench.claim("t", "holder")

    def park(self, run_id, priority=0, tasks=1):
        self.bench.submit(run_id, attributes=Attributes(priority=priority))
        start = [self.bench.task(f"t{n}", limits=[self.limit]) for n in range(tasks)]
        for sent in self.bench.commit(run_id, start=start):
            assert self.bench.refused(sent.task_id, run_id)

    def serve(self):
        """Free the place, and give the run that gets it."""
        self.bench.finish(self.holder)
        [sent] = self.bench.drain()[1]
        self.holder = self.bench.claim(sent.task_id, sent.run_id)
        return sent.run_id


def test_tenants_take_turns_and_within_one_the_priorities_and_then_the_runs(bench):
    limited = Limited(bench)
    limited.park("a~1", tasks=2)
    limited.park("a~2")
    limited.park("a~high", 5)
    limited.park("low", -1)
    limited.park("plain")
    limited.park("b~1")
    assert [limited.serve() for _ in range(7)] == ["a~high", "plain", "b~1", "a~1", "low", "a~2", "a~1"]


def test_every_tenth_place_goes_to_the_lane_that_has_waited_longest(bench):
    limited = Limited(bench)
    limited.park("low", -1)
    limited.park("plain")
    served = []
    for number in range(20):
        limited.park(f"high{number}", 1)
        served.append(limited.serve())
    assert (served.index("low"), served.index("plain")) == (9, 19)


@pytest.mark.parametrize("seed", range(2))
def test_places_follow_the_fair_line_while_runs_come_and_go(bench, seed):
    rng, limited, line, left = random.Random(seed), Limited(bench), FairLine(), {}
    for number in range(90):
        if (chance := rng.random()) < 0.35 or not line:
            run_id = rng.choice(["", "", "a~", "b~"][: 2 + 2 * seed]) + str(number)
            left[run_id] = priority, tasks = [rng.choice([0, 0, -3, 20]), rng.randint(1, 3)]
            limited.park(run_id, priority, tasks)
            line.push(run_id, prefix_of(run_id), priority)
        elif chance < 0.45:
            line.remove(run_id := rng.choice(list(line)))
            bench.commit(run_id, Status.CANCELLED)
        else:
            run_id = line.pop()
            assert limited.serve() == run_id
            left[run_id][1] -= 1
            if left[run_id][1]:
                line.push(run_id, prefix_of(run_id), left[run_id][0])


def test_a_task_names_its_limit_as_the_user_did(bench):
    limited = Limited(bench, ONE._replace(name=stored_limit_name("\x1fa\x1fpi", True, "a~r")))
    limited.park("a~r")
    assert [task.limit for task in bench.store.tasks("a~r")] == ["\x1fa\x1fpi"]


def test_no_name_can_pass_for_a_tenants_count():
    names = ["api", "a~api", *(stored_limit_name("api", True, run_id) for run_id in ("a~r", "r"))]
    scopes = [(False, "a~r"), (True, "a~r"), (True, "b~r"), (True, "r")]
    assert len({stored_limit_name(name, *scope) for name in names for scope in scopes}) == 16
    assert stored_limit_name("api", False, "a~r") == "api"


def test_the_backlog_counts_what_a_window_holds_back(bench):
    assert len(bench.begin(*"abcdefghij", bench.task("k", queue="other"))) == 5
    bench.begin("alone", run_id="second")
    assert bench.store.backlog() == {"q": 11, "other": 1}
    bench.claim("a")
    assert bench.store.backlog() == {"q": 10, "other": 1}


only_redis = pytest.mark.parametrize("open_bench", ["redis"], indirect=True)


@only_redis
def test_a_line_that_empties_leaves_no_key(bench, redis_url, namespace):
    limited = Limited(bench)
    for run_id, priority in [
        ("plain", 0),
        ("high", 1),
        ("a~served", 0),
        ("a~cancelled", 2),
        ("b~deleted", 3),
    ]:
        limited.park(run_id, priority)
    for run_id in ("a~cancelled", "b~deleted"):
        bench.commit(run_id, Status.CANCELLED)
    assert bench.store.delete("b~deleted")
    assert [limited.serve() for _ in range(3)] == ["high", "a~served", "plain"]
    bench.finish(limited.holder)
    with redis.from_url(redis_url) as server:
        assert server.keys(f"{namespace}:store:quota-*") == []


@only_redis
def test_a_run_that_cannot_be_read_keeps_its_place_and_holds_up_nobody(bench, redis_url, namespace):
    limited = Limited(bench)
    limited.park("a~newer", 1)
    limited.park("a~next", 1, tasks=2)
    with redis.from_url(redis_url) as server:
        written = server.hget(key := f"{namespace}:store:run:a~newer", "format")
        server.hset(key, "format", 99)
        assert limited.serve() == "a~next"
        server.hset(key, "format", written)
    assert [limited.serve(), limited.serve()] == ["a~newer", "a~next"]


@only_redis
def test_a_sweep_offers_a_place_that_a_process_of_format_1_freed(open_bench, redis_url, namespace):
    bench = open_bench(lease_seconds=0.5)
    Limited(bench).park("a~r")
    with redis.from_url(redis_url) as server:  # It finds `quota-line` empty, and so drops the entry in `due`.
        server.delete(f"{namespace}:store:quota-holders:api", f"{namespace}:store:due")
    assert [sent.run_id for sent in bench.sweep_until(lambda: bench.drain()[1])] == ["a~r"]
