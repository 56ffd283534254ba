"""Named limits on how many tasks run at once, and on how often they start."""

from __future__ import annotations

import sys

from ...protocol.records import LimitSpec
from .inbox import wake
from .rows import RateUseRow, TaskRow
from .state import StoreState
from .watchers import DUE


def room(state: StoreState, limit: LimitSpec) -> int:
    usage = state.limit_state(limit.name)
    _forget_uses(state, limit.name)
    return min(
        sys.maxsize if limit.concurrency is None else limit.concurrency - usage.running,
        sys.maxsize if limit.rate is None else limit.rate - len(usage.uses),
    )


def use(state: StoreState, limit: LimitSpec) -> None:
    if limit.rate is not None:
        state.put(state.fleet, "uses", state.token(), RateUseRow(limit.name, state.now + limit.per))
        usage = state.limit_state(limit.name)
        if usage.parked and len(usage.uses) >= limit.rate:
            state.watchers.signal(DUE)


def vacate(state: StoreState, task: TaskRow) -> None:
    """Count a place that this task gives up, so that `refill` offers it to a parked task."""
    if task.state != "done" and task.parked is None:
        for limit in task.limits:
            state.vacated[limit.name] = state.vacated.get(limit.name, 0) + 1


def refill(state: StoreState) -> None:
    """Offer the places that this operation vacated."""
    while state.vacated:
        _reopen(state, *state.vacated.popitem())


def sweep(state: StoreState) -> float | None:
    """Offer all free places. Gives the time at which to do so again."""
    times = []
    for name, usage in list(state.limits.items()):
        _forget_uses(state, name)
        _reopen(state, name, sys.maxsize)
        if usage.parked:
            # No place is reserved, so the task that was offered one may never come for it.
            times.append(state.now + state.lease_seconds)
            if (frees := usage.uses.first()) is not None:
                times.append(frees)
        elif not usage.running and not usage.uses:
            del state.limits[name]
    return min(times, default=None)


def _forget_uses(state: StoreState, name: str) -> None:
    for key in state.limit_state(name).uses.passed(state.now):
        state.put(state.fleet, "uses", key, None)


def _reopen(state: StoreState, name: str, at_most: int) -> None:
    """Put parked tasks back in line for dispatch, one from each run in rotation."""
    parked = state.limit_state(name).parked
    offered = 0
    while parked and offered < at_most:
        run = state.runs[next(iter(parked))]
        task_id = next(iter(parked[run.id]))
        task = run.tasks[task_id]
        if offered >= room(state, next(limit for limit in task.limits if limit.name == name)):
            return
        state.put(run, "tasks", task_id, task._replace(parked=None))
        if not run.head.suspended:
            offered += 1
            wake(state, run)
