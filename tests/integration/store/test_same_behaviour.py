"""The Lua scripts and the Python store are two implementations of one contract. A seed plays both.

No task has a limit: the stores are free to send tasks that waited for a limit in different orders.
"""

import math
import random
from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import patch

import pytest
from support.clocked_store import ClockedRedisStore, clocked_lua
from support.promise import small_pages
from support.store_operations import (
    RUNS,
    SPACES,
    by_id,
    contents,
    plain_commit,
    random_commit,
    random_schedule,
    random_submission,
    unordered,
)

from orchestrator.protocol.records import TAKEOVER_SEQ, Cancellation, Charge, Claim, Member, Value
from orchestrator.store.memory import MemoryStore, runs


class Pair:
    """Makes each call on both stores, and checks that they reply alike."""

    def __init__(self, rng, memory, redis):
        self.rng, self.stores = rng, (memory, redis)
        self.leases, self.claims, self.records, self.seen = [], [], [], set()

    def both(self, method, *arguments, shown=lambda reply: reply, **options):
        replies = [shown(getattr(store, method)(*arguments, **options)) for store in self.stores]
        assert replies[0] == replies[1], (method, arguments, options)
        self.seen.add((method, bool(replies[0])))
        return replies[0]

    def submit(self, step):
        self.both("submit", random_submission(self.rng, "ggggh", "ddde"))

    def schedule(self, step):
        self.both("put_schedule", *(arguments := random_schedule(self.rng, step, self.stores[0])))
        self.both("due_schedules", 9)
        if self.rng.random() < 0.1:
            self.both("delete_schedule", arguments[0].id)

    def post(self, step):
        self.both("post", self.rng.choice(RUNS), str(step // 4), f"request {step}")

    def sweep(self):
        memory, redis = (store.sweep() for store in self.stores)
        assert memory[1:] == redis[1:]
        # Redis may ask for a sweep that finds nothing to do.
        assert memory.next_due is None or redis.next_due <= memory.next_due + 0.3

    def lease(self, step):
        self.sweep()  # Redis offers a run whose lease ran out at once, and memory after a sweep.
        # Runs that were woken at the same moment may come in either order, so all of them are leased.
        taken = [
            sorted(iter(lambda store=store: store.lease(["g"], 0), None), key=lambda lease: lease.run.id)
            for store in self.stores
        ]
        memory, redis = (
            [replace(lease, token="", connection_epoch=0, values={}) for lease in each] for each in taken
        )
        assert memory == redis
        self.leases += zip(*taken, strict=True)

    def end_lease(self, step):
        """Most leases are committed. Some are released, kept until they are stale, or never were given."""
        if not self.leases:
            return
        rng = self.rng
        twins = self.leases.pop(rng.randrange(len(self.leases)))
        if rng.random() < 0.2:
            self.leases.append(twins)
        if rng.random() < 0.05:
            twins = [replace(lease, token="unknown") for lease in twins]
        method, *arguments = rng.choice(
            [("commit", random_commit(rng, step, twins[0], limited=False))] * 8
            + [("release", rng.choice([0, 1])), ("extend",)]
        )
        replies = [
            unordered(getattr(store, method)(lease, *arguments))
            for store, lease in zip(self.stores, twins, strict=True)
        ]
        assert replies[0] == replies[1], (method, arguments)
        self.seen.add((method, replies[0] is not None))
        self.both("run", twins[0].run.id)  # Redis leaves the last pages of a halt to whoever needs the run.

    def plain_step(self, step):
        """A run's only task goes on as far as chance lets it, to the commit that starts the next."""
        rng, run_id = self.rng, self.rng.choice(RUNS)
        tasks = [each.id for each in self.both("tasks", run_id, shown=by_id)]
        claim = Claim(run_id, (tasks or "a")[0], f"token {step}")
        if self.both("claim", claim, "w"):
            self.claims = [*self.claims[-3:], [claim, 0]]
            if rng.random() < 0.3:
                return
            self.claims[-1][1] = 1
            self.both("report", claim, 1, values={"patch": Value(str(step), "v")}, message="done", final=True)
        self.lease(step)
        for twins in [twins for twins in self.leases if twins[0].run.id == run_id and rng.random() < 0.8]:
            commit = plain_commit(rng, step, tasks)
            memory, redis = (
                store.commit(lease, commit) for store, lease in zip(self.stores, twins, strict=True)
            )
            assert unordered(memory) == unordered(redis)
            self.leases.remove(twins)

    def cancel(self, step):
        """Some cancels go by a record that was read several operations ago."""
        rng = self.rng
        self.records = [*self.records[-1:], self.both("run", rng.choice(RUNS))]
        if (run := rng.choice(self.records)) and rng.random() < 0.5:
            self.both("cancel", run, Cancellation(f"summary {step}", "entry", "rest", rng.choice([None, 4])))

    def claim(self, step):
        claim = Claim(self.rng.choice(RUNS), self.rng.choice("abcd"), f"token {step}")
        if self.both("claim", claim, "w", log_start=self.rng.random() < 0.9):
            self.claims = [*self.claims[-3:], [claim, 0]]

    def report(self, step):
        if self.claims:
            rng = self.rng
            entry = rng.choice(self.claims)
            entry[1] = max(1, entry[1] + rng.choice([1, 1, 1, 1, 0, 2]))
            self.both(
                "report",
                entry[0],
                entry[1] if rng.random() < 0.95 else TAKEOVER_SEQ + 1,
                log=[str(step)],
                values={rng.choice(["v", "~v"]): Value(str(step))},
                message=rng.choice([None, f"result {step}"]),
                final=rng.random() < 0.5,
                quiet=rng.random() < 0.5,
            )

    def housekeep(self, step):
        self.both("charge", run_id := RUNS[step % 3], Charge(str(step % 5), {"n": 1}, {"n": 2}))
        self.both("counters", run_id)
        self.rng.choice(
            [
                lambda: self.both("renew", [claim for claim, _ in self.claims]),
                lambda: self.sweep() or self.both("resend", "q", None, shown=unordered),
                lambda: self.both("delete", self.rng.choice(RUNS), off_thread=self.rng.random() < 0.3),
                lambda: self.both("sizes", self.rng.choice(RUNS), ["v", "absent", "~v"]),
                lambda: self.both("delete_thread", self.rng.choice(SPACES), "t"),
            ]
        )()


@pytest.mark.parametrize(
    ("seed", "page", "plain"),
    [(0, 500, 0), (6, 500, 8), (2, 500, 25), (6, 1, 0), (19, 1, 0), (19, 1, 8)],
)
def test_memory_and_redis_reply_alike_to_random_operations(redis_url, namespace, seed, page, plain):
    rng, now = random.Random(seed), [100.0]
    options = {"clock": lambda: now[0], "lease_seconds": 3, "window": 2}
    redis = ClockedRedisStore(redis_url, namespace=namespace, **options)
    # Runs that one write creates are a microsecond apart in Redis, and less in memory.
    in_microseconds = SimpleNamespace(inf=math.inf, nextafter=lambda time, _: round(time + 1e-6, 6))
    with clocked_lua(), small_pages(page), closing(redis), patch.object(runs, "math", in_microseconds):
        pair = Pair(rng, memory := MemoryStore(**options), redis)
        pair.both("register", Member("c", "coordinator", ["g"]))
        operations = [pair.submit, pair.post, *[pair.lease, pair.end_lease, pair.report, pair.housekeep] * 2]
        for step in range(600):
            now[0] += 0.125
            rng.choice(
                operations + [pair.claim] * 5 + [pair.cancel, pair.schedule] + [pair.plain_step] * plain
            )(step)
            if step % 10 == 9:
                assert contents(memory) == contents(redis), step
    writes = "commit", "claim", "report", "cancel", "put_schedule"
    assert {(method, done) for method in writes for done in (True, False)} <= pair.seen
