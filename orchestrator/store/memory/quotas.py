"""Named limits on how many tasks run at once, and on how often they start."""

from __future__ import annotations

import sys

from ...protocol.records import LimitSpec
from .inbox import wake
from .rows import Task, Use
from .state import State
from .watchers import DUE


def room(state: State, quota: LimitSpec) -> int:
    gate = state.gate(quota.name)
    _forget_uses(state, quota.name)
    return min(
        sys.maxsize if quota.concurrency is None else quota.concurrency - gate.running,
        sys.maxsize if quota.rate is None else quota.rate - len(gate.uses),
    )


def use(state: State, quota: LimitSpec) -> None:
    if quota.rate is not None:
        state.put(state.fleet, "uses", state.token(), Use(quota.name, state.now + quota.per))
        gate = state.gate(quota.name)
        if gate.parked and len(gate.uses) >= quota.rate:
            state.watchers.signal(DUE)


def vacate(state: State, task: Task) -> None:
    """Note that a task will not use, or no longer uses, a place that another may be waiting for."""
    if task.state != "done" and task.parked is None:
        for quota in task.quotas:
            state.vacated[quota.name] = state.vacated.get(quota.name, 0) + 1


def refill(state: State) -> None:
    """Offer the places that this operation vacated."""
    while state.vacated:
        _reopen(state, *state.vacated.popitem())


def sweep(state: State) -> float | None:
    """Offer all free places. Gives the time at which to do so again."""
    times = []
    for name, gate in list(state.gates.items()):
        _forget_uses(state, name)
        _reopen(state, name, sys.maxsize)
        if gate.parked:
            # No place is reserved, so the task that was offered one may never come for it.
            times.append(state.now + state.lease_seconds)
            if (frees := gate.uses.first()) is not None:
                times.append(frees)
        elif not gate.running and not gate.uses:
            del state.gates[name]
    return min(times, default=None)


def _forget_uses(state: State, name: str) -> None:
    for key in state.gate(name).uses.passed(state.now):
        state.put(state.fleet, "uses", key, None)


def _reopen(state: State, name: str, at_most: int) -> None:
    """Put parked tasks back in line for dispatch, one from each run in turn."""
    parked = state.gate(name).parked
    offered = 0
    while parked and offered < at_most:
        run = state.runs[next(iter(parked))]
        task_id = next(iter(parked[run.id]))
        task = run.tasks[task_id]
        if offered >= room(state, next(quota for quota in task.quotas if quota.name == name)):
            return
        state.put(run, "tasks", task_id, task._replace(parked=None))
        if not run.head.frozen:
            offered += 1
            wake(state, run)
