"""Fixtures that run a test against each of the three stores."""

import itertools
import threading
import time

import pytest

from orchestrator.protocol.records import Claim, Commit, Member, Status, Submission, TaskStart
from orchestrator.store.file import FileStore
from orchestrator.store.memory import MemoryStore
from orchestrator.store.redis import RedisStore

PATIENCE = 10


class Bench:
    """A store that knows the graphs "g" and "h", and shorthand for the steps that tests repeat.

    The memory and file stores get a clock that moves only while a test waits. Redis has its own.
    """

    def __init__(self, open_store, real_time):
        self._real_time = real_time
        self._time = 1_000_000.0
        self._serial = itertools.count(1)
        self.store = open_store(self.now)
        self.store.register(Member("boss", "coordinator", ["g", "h"]))

    def now(self):
        return time.time() if self._real_time else self._time

    def until(self, condition):
        """Let time pass until `condition` gives something true, and return that."""
        deadline = self.now() + PATIENCE
        while not (result := condition()):
            assert self.now() < deadline, "the condition never came true"
            if self._real_time:
                threading.Event().wait(0.005)
            else:
                self._time += 0.02
        return result

    def reach(self, moment):
        self.until(lambda: self.now() >= moment)

    def sweep_until(self, condition):
        return self.until(lambda: self.store.sweep() and condition())

    def submit(self, run_id="r", *, graph="g", digest="digest", text="input", **fields):
        return self.store.submit(Submission(run_id, graph, digest, text, **fields))

    def offered(self):
        return self.store.lease(["g"], 0)

    def lease(self, run_id="r"):
        """Lease a run, waking it if need be. Other runs that come first stay leased."""
        while lease := self.offered():
            if lease.run.id == run_id:
                return lease
        assert self.store.post(run_id, f"nudge-{next(self._serial)}", "nudge")
        lease = self.offered()
        assert lease.run.id == run_id
        return lease

    def commit(self, run_id="r", status=Status.RUNNING, **fields):
        return self.store.commit(self.lease(run_id), Commit(status, **fields))

    def drain(self):
        """Commit nothing to every woken run. Gives their messages by run, and what was dispatched."""
        messages, sent = {}, []
        while lease := self.offered():
            messages.setdefault(lease.run.id, []).extend(item.text or item.kind for item in lease.messages)
            status = Status.RUNNING if lease.run.status is Status.PENDING else lease.run.status
            sent += self.store.commit(lease, Commit(status))
        return messages, sent

    def begin(self, *tasks, run_id="r", **fields):
        """Submit a run and start these tasks, each a `TaskStart` or an id. Gives the ids that were sent."""
        assert self.submit(run_id).verdict == "created"
        start = [self.task(task) if isinstance(task, str) else task for task in tasks]
        return [sent.task_id for sent in self.commit(run_id, start=start, **fields)]

    @staticmethod
    def task(task_id, *, spec=None, queue="q", **fields):
        fields = {"node": ("sub", task_id), "step": 3, "started": f"started {task_id}", **fields}
        return TaskStart(task_id, spec or f"spec {task_id}", queue, **fields)

    def attempt(self, task_id, run_id="r"):
        return Claim(run_id, task_id, f"token-{next(self._serial)}")

    def claim(self, task_id, run_id="r", worker="w"):
        claim = self.attempt(task_id, run_id)
        assert self.store.claim(claim, worker) is not None
        return claim

    def refused(self, task_id, run_id="r"):
        return self.store.claim(self.attempt(task_id, run_id), "w") is None

    def finish(self, claim, **fields):
        return self.store.report(claim, 1, message=f"result {claim.task_id}", final=True, **fields)

    def states(self, run_id="r"):
        return {task.id: task.state for task in self.store.tasks(run_id)}

    def texts(self, run_id="r"):
        return [entry.text for entry in self.store.log(run_id, 0)]


@pytest.fixture(params=["memory", "file", "redis"])
def open_bench(request, tmp_path):
    benches = []

    def open_bench(lease_seconds=60, window=4):
        def open_store(clock):
            options = {"lease_seconds": lease_seconds, "window": window}
            if request.param == "memory":
                return MemoryStore(clock=clock, **options)
            if request.param == "file":
                return FileStore(tmp_path / "store", clock=clock, **options)
            url, namespace = request.getfixturevalue("redis_url"), request.getfixturevalue("namespace")
            return RedisStore(url, namespace=namespace, **options)

        benches.append(Bench(open_store, real_time=request.param == "redis"))
        return benches[-1]

    yield open_bench
    for bench in benches:
        bench.store.close()


@pytest.fixture
def bench(open_bench):
    """Its leases outlast any test, and its window is 4."""
    return open_bench()


@pytest.fixture
def hasty(open_bench):
    """Its leases run out within a test."""
    return open_bench(lease_seconds=0.1)
