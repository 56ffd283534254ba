"""Random commits, and a view of a store, for tests that compare two stores."""

from orchestrator.protocol.records import Commit, LimitSpec, Status, TaskStart, Timer, Value


def task(task_id, **fields):
    return TaskStart(task_id, "spec", "q", ["node"], 1, "started", **fields)


def by_id(tasks):
    return sorted(tasks, key=lambda task: task.id)


def contents(store):
    """All that a client can read."""
    runs = [
        (
            run,
            by_id(store.tasks(run.id)),
            store.log(run.id, 0, 10_000),
            store.records(run.id),
            store.interrupts(run.id),
            store.history(run.id),
            store.values(run.id, ["v", "~v"]),
        )
        for run in store.runs()
    ]
    threads = [store.thread("g", thread) for thread in store.threads("g")]
    return runs, threads, store.interrupted_runs(), store.backlog(), store.counts(), store.stranded(9)


def random_commit(rng, step, limited):
    limits = rng.choice([(), (), [LimitSpec("few", 1, None, 1.0)], [LimitSpec("slow", None, 1, 3.0)]])
    status = rng.choice([Status.RUNNING] * 4 + [Status.PAUSED, Status.FAILED])
    return Commit(
        status,
        records={"head": rng.choice([None, str(step)])},
        values={rng.choice(["v", "~v"]): Value(str(step))},
        start=[
            task(name, limits=limits if limited else (), group="x")
            for name in rng.sample("abcd", rng.randrange(3))
        ],
        drop=rng.sample("abcd", rng.randrange(2)),
        amend=dict.fromkeys(rng.sample("abcd", rng.randrange(2)), f"spec {step}"),
        log=[str(step)],
        history=[str(step)],
        interrupts={"q": rng.choice([None, "?"])},
        timers={"t": rng.choice([None, Timer(2, "fired")])},
        suspended=rng.random() < 0.1,
        evict=rng.random() < 0.1,
        hold_thread=rng.choice([None, None, False, True]),
        retention=rng.choice([None, None, None, 4]),
        stranded="stuck" if step % 5 == 0 and not status.finished else None,
    )


def plain_commit(rng, step, drop):
    """What follows most steps: the tasks so far are dropped, and one starts."""
    return Commit(
        Status.RUNNING,
        f"summary {step}",
        records={"head": rng.choice([None, str(step)])},
        start=[task(rng.choice("abcd"), group=rng.choice([None, "x"]), urgent=rng.random() < 0.2)],
        drop=drop,
        log=[str(step)] * rng.randrange(2),
        history=[str(step)],
        thread_state=rng.choice([None, f"~{step}"]),
    )


def unordered(dispatches):
    return dispatches and set(dispatches)
