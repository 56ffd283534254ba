"""Named limits on how many tasks run at once, and on how often they start.

A claim that finds no room parks its task. When there is room, parked tasks are offered it in the order of a
`FairLine`, whose lanes have runs in rotation. An offered place is kept for that task for one lease.
"""

from __future__ import annotations

import sys

from ...protocol.records import LimitSpec
from .inbox import wake
from .rows import RateUseRow, TaskRow
from .state import StoreState
from .watchers import DUE


def _room(state: StoreState, limit: LimitSpec) -> int:
    usage = state.limit_state(limit.name)
    _forget_uses(state, limit.name)
    return min(
        sys.maxsize if limit.concurrency is None else limit.concurrency - usage.running,
        sys.maxsize if limit.rate is None else limit.rate - len(usage.uses),
    )


def use_of(state: StoreState, name: str) -> tuple[int, int]:
    if name not in state.limits:
        return 0, 0
    _forget_uses(state, name)
    return state.limits[name].running, len(state.limits[name].uses)


def _open_offers(state: StoreState, name: str) -> int:
    offers = state.limit_state(name).offers
    for key in offers.passed(state.now):
        offers.set(key, None)
    return len(offers)


def used_up(state: StoreState, task: TaskRow) -> str | None:
    """The name of a limit that has no place for this task.

    Parked tasks come first, so a task that was offered nothing gets only a place that none of them wants. One
    that was offered a place may pass them at its other limits too, or two tasks could each wait for ever for
    the place that is kept for the other.
    """
    for limit in task.limits:
        if not task.counted:
            _reopen(state, limit.name)
        if _room(state, limit) <= (0 if task.counted else _open_offers(state, limit.name)):
            return limit.name
    return None


def use(state: StoreState, limit: LimitSpec) -> None:
    if limit.rate is not None:
        state.put(state.fleet, "uses", state.token(), RateUseRow(limit.name, state.now + limit.per))
        usage = state.limit_state(limit.name)
        if usage.parked and len(usage.uses) >= limit.rate:
            state.watchers.signal(DUE)


def vacate(state: StoreState, task: TaskRow) -> None:
    """Note a place that this task gives up, so that `refill` offers it to a parked task."""
    if task.state != "done" and task.parked is None:
        for limit in task.limits:
            state.touched_limits[limit.name] = None


def refill(state: StoreState) -> None:
    """Offer the places that this operation vacated."""
    while state.touched_limits:
        _reopen(state, state.touched_limits.popitem()[0])


def sweep(state: StoreState) -> float | None:
    """Offer all free places. Gives the time at which to do so again."""
    times = []
    for name, usage in list(state.limits.items()):
        _forget_uses(state, name)
        _reopen(state, name)
        if usage.parked:
            # The task that was offered a place may never come for it.
            times.append(state.now + state.lease_seconds)
            if (frees := usage.uses.first()) is not None:
                times.append(frees)
        elif not usage.running and not usage.uses and not _open_offers(state, name):
            del state.limits[name]
    return min(times, default=None)


def _forget_uses(state: StoreState, name: str) -> None:
    for key in state.limit_state(name).uses.passed(state.now):
        state.put(state.fleet, "uses", key, None)


def _reopen(state: StoreState, name: str) -> None:
    """Put parked tasks back in line for dispatch, each in its turn."""
    usage = state.limit_state(name)
    while usage.line:
        run = state.runs[usage.line.peek()]
        task_id = next(iter(usage.parked[run.id]))
        task = run.tasks[task_id]
        limit = next(limit for limit in task.limits if limit.name == name)
        if _room(state, limit) <= _open_offers(state, name):
            return
        offered, until = not run.head.suspended, state.now + state.lease_seconds
        state.put(run, "tasks", task_id, task._replace(parked=None, counted=offered, resends=0, until=until))
        if offered:
            wake(state, run)
