"""How long a tenant waits behind another's backlog, and what a tenant's turns cost Redis."""

import time
from collections.abc import Iterator
from itertools import islice

from orchestrator import Status

from .figures import REPEATS, Figure, check
from .redis_cost import MEASURES
from .redis_meter import spent
from .rig import SLOTS, Rig, rig
from .steps import IN_A_ROW, MANY_RUNS

BACKLOG = 1000
TENANTS = {"with tenants": ("big", "small"), "without tenants": (None, None)}


def _tasks_ahead(ours: Rig, flood: str | None, other: str | None) -> int:
    """How many tasks of a backlog start between the submit of one more run and the start of its task."""
    blockers = ours.client.submit("crowd", [[SLOTS, 3600]] * SLOTS)
    with blockers.events(kinds=["node_started"]) as starts:
        check(len(list(islice(starts, SLOTS))), SLOTS)
    runs = [ours.client.submit("steps_10", 0, tenant=flood) for _ in range(BACKLOG)]
    runs.append(ours.client.submit("steps_10", 0, tenant=other))
    while ours.client.runs(status=Status.PENDING, limit=1):
        time.sleep(0.05)
    blockers.cancel()
    check([run.result() for run in runs], [10] * len(runs))
    *backlog, last = ([event.time for event in run.events(kinds=["node_started"])] for run in runs)
    return sum(began < last[0] for times in backlog for began in times)


def _cost(ours: Rig, tenant: str | None, count: int, steps: int) -> list[float]:
    before = spent(ours)
    runs = [ours.client.submit(f"steps_{steps}", 0, tenant=tenant) for _ in range(count)]
    check([run.result() for run in runs], [steps] * count)
    return [(end - start) / count / steps for start, end in zip(before, spent(ours), strict=True)]


def fairness() -> Iterator[Figure]:
    with rig(task_events=True) as ours:
        ours.redis.config_set("auto-aof-rewrite-percentage", 0)
        for work, job in ((IN_A_ROW, (1, 100)), (MANY_RUNS, (100, 10))):
            # The two take turns, and the first round warms them up.
            rounds = [
                {name: _cost(ours, tenant, *job) for name, (tenant, _) in TENANTS.items()}
                for _ in range(REPEATS + 1)
            ]
            for place, (measure, unit) in enumerate(MEASURES.items()):
                for name in TENANTS:
                    samples = [each[name][place] for each in rounds[1:]]
                    yield Figure(f"{measure}, {work}, {name}", "Orchestrator", unit, samples)
        for name, tenants in TENANTS.items():
            work = f"Tasks that start before a run behind {BACKLOG:,} queued runs, {SLOTS} slots, {name}"
            yield Figure(work, "Orchestrator", "tasks", [_tasks_ahead(ours, *tenants)])
