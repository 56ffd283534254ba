"""Random commits, and a view of a store, for tests that compare two stores."""

from orchestrator.protocol.records import Commit, LimitSpec, Status, TaskStart, Timer, Value


def task(task_id, **fields):
    return TaskStart(task_id, "spec", "q", ["node"], 1, "started", **fields)


def contents(store):
    """All that a client can read."""
    runs = [
        (
            run,
            sorted(store.tasks(run.id), key=lambda task: task.id),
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


def unordered(dispatches):
    return dispatches and set(dispatches)
