"""Shorthand for tests of the Redis store itself."""

import time
from contextlib import closing, contextmanager

from orchestrator.protocol.records import Claim, Commit, Member, Status, Submission, TaskStart, Value
from orchestrator.store.redis import RedisStore
from orchestrator.store.redis.connection import connect


def until(condition, seconds=30, pause=0.005):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(pause)
    return result


@contextmanager
def opened(url, **options):
    """A store that knows the graph "g", and a plain client of the same server."""
    with (
        closing(RedisStore(url, **options)) as store,
        connect(url, options.get("namespace", "orchestrator")) as client,
    ):
        store.register(Member("boss", "coordinator", ["g"]))
        store.retire("boss")
        yield store, client


def task(task_id, queue="q", **fields):
    return TaskStart(task_id, f"spec {task_id}", queue, ("node",), 1, f"started {task_id}", **fields)


def begin(store, run_id, *tasks, thread=None, status=Status.RUNNING, **fields):
    """Submit a run and commit once. No other run may be on offer."""
    assert store.submit(Submission(run_id, "g", "digest", "input", thread=thread)).verdict == "created"
    lease = store.lease(["g"], 0)
    assert lease.run.id == run_id
    return store.commit(lease, Commit(status, start=list(tasks), **fields))


def claimed(store, run_id, task_id):
    claim = Claim(run_id, task_id, f"token {task_id}")
    assert store.claim(claim, "w") is not None
    return claim


def run_to_the_end(store, run_id="r"):
    begin(store, run_id, task("a"))
    assert store.report(claimed(store, run_id, "a"), 1, values={"v": Value("1")}, message="done", final=True)
    assert store.commit(store.lease(["g"], 5), Commit(Status.SUCCEEDED)) == []
    assert store.run(run_id).status is Status.SUCCEEDED
    assert store.values(run_id, ["v"]) == {"v": Value("1")}
