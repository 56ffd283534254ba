"""What a forked child keeps of its parent's memory store."""

from __future__ import annotations

from ...protocol.records import Status
from . import threads
from .state import StoreState


def leave_work_to_parent(state: StoreState) -> None:
    """Remove the runs and schedules that would go on by themselves, or both processes would run their nodes.

    Finished runs, runs that wait only for a person, and the states of threads stay.
    """
    going = [
        run
        for run in state.runs.values()
        if not run.head.status.finished
        and (run.head.status is not Status.PAUSED or run.inbox or run.timers or run.running)
    ]
    for run in reversed(going):  # Queued turns leave first, so that none is admitted in another's place.
        threads.leave(state, run, for_good=True)
        state.remove(run)
    for schedule in list(state.schedules.values()):
        state.remove(schedule)
