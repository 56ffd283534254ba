"""Random commits, and a view of a store, for tests that compare two stores."""

from orchestrator.protocol.attributes import Attributes, tag
from orchestrator.protocol.records import (
    Commit,
    LimitSpec,
    Outgoing,
    ScheduleRecord,
    Status,
    Submission,
    TaskStart,
    Timer,
    Value,
)

RUNS = ("x", "y", "a~z")
SPACES = ("g", "a~g")
TAGS = (tag("tenant", "a"), tag("label", "k", "1"), tag("label", "k", "2"), tag("parent", "x"))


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
            store.reply(run.id, "request"),
        )
        for run in store.runs()
    ]
    threads = [store.thread(space, thread) for space in SPACES for thread in store.threads(space)]
    tagged = [(set(store.tagged(each)), store.runs(tags=[each])) for each in TAGS]
    listings = tagged, store.runs(tags=TAGS[:2], graph="g"), store.interrupted_runs(), store.stranded(9)
    return runs, threads, listings, store.schedules(), store.backlog(), store.counts()


def random_submission(rng, graphs="g", digests="d"):
    run_id, thread = rng.choice(RUNS), rng.choice([None, "t"])
    attributes = Attributes(
        tenant="a" if "~" in run_id else None,
        labels=rng.choice([{}, {"k": "1"}, {"k": "2"}]),
        parent=rng.choice([None, "x"]),
    )
    if_busy = thread and rng.choice([None, "enqueue", "reject", "cancel", "dismiss", "dismiss"])
    delayed = bool(thread) and rng.random() < 0.3
    return Submission(
        run_id, rng.choice(graphs), rng.choice(digests), "in", {}, thread, if_busy, attributes, delayed
    )


def random_schedule(rng, step, store):
    """The arguments of a `put_schedule`, some of which come too late."""
    name = rng.choice(["s", "a~s"])
    replaces = (
        old.version if (old := store.schedule(name)) and rng.random() < 0.8 else rng.choice([None, "old"])
    )
    due = rng.choice([None, store.now() + rng.randrange(-1, 9)])
    record = ScheduleRecord(name, f"version {step}", f"text {step}", due)
    return record, replaces, [random_submission(rng) for _ in range(rng.randrange(3))]


def random_commit(rng, step, lease, limited):
    has_place = lease.thread and lease.run.id in (lease.thread.turn, *lease.thread.queued)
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
        join_thread=None if has_place else rng.choice([None, "enqueue", "cancel", "dismiss"]),
        replies=rng.choice([{}, {"request": f"reply {step}"}]),
        outbox=[
            Outgoing(random_submission(rng), *rng.choice([(), ("request", "refusal")]))
            for _ in range(rng.choice([0, 0, 1, 2]))
        ],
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
