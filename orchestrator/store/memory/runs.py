"""A run's life: submitted, advanced by commits and by time, forgotten."""

from __future__ import annotations

import math

from ...errors import UnreadableRecord
from ...protocol.records import (
    Admission,
    Cancellation,
    Commit,
    Dispatch,
    Lease,
    RunRecord,
    Status,
    Submission,
    Sweep,
)
from . import inbox, limits, tables, tasks, threads
from .rows import ONLY, MessageRow, RunEntity, RunRow, TimerRow
from .state import StoreState


def submit(state: StoreState, submission: Submission) -> Admission:
    if run := state.run(submission.run_id):
        return Admission("repeated" if run.head.digest == submission.digest else "conflict")
    if submission.graph not in state.fleet.graphs:
        return Admission("unknown_graph")
    if (holder := threads.refused_by(state, submission)) is not None:
        return Admission("busy", holder)

    created = state.now
    if others := state.by_age.get((None, None, None)):
        # Runs list in the order of their submission even if the clock stands still or steps back.
        created = max(created, math.nextafter(others[-1][0], math.inf))
    run = RunEntity(submission.run_id, submission.graph, submission.thread, created)
    state.put(run, "heads", ONLY, RunRow(submission.digest, created))
    state.put(run, "submitted", ONLY, submission.attributes.text())
    inbox.add_message(state, run, MessageRow("text", submission.text))
    if submission.thread is not None:
        threads.create(state, run, submission.thread)
    if not submission.delayed:
        threads.join(state, run, submission.if_busy)
    threads.write_values(state, run, submission.values)
    return Admission("created")


def send(state: StoreState, submission: Submission) -> bool:
    """Submit a run from an outbox. False if it is left out."""
    try:
        return submit(state, submission).verdict == "created"
    except UnreadableRecord:
        return False


def commit(state: StoreState, run: RunEntity, lease: Lease, change: Commit) -> list[Dispatch] | None:
    head = run.head
    if (head.version, run.created) != (lease.run.version, lease.run.created):
        return None
    if not inbox.holds(run, lease) and lease.token not in run.lease_tokens:
        return None
    if change.hold_thread and not threads.take_back(state, run):
        inbox.release(state, run, lease, 0)
        return None
    return _apply(state, run, change, lease.consumed)


def cancel(state: StoreState, run: RunEntity, seen: RunRecord, cancellation: Cancellation) -> bool:
    if (run.head.version, run.created) != (seen.version, seen.created) or run.head.status.finished:
        return False
    summary, entry, message, retention = cancellation
    inbox.add_message(state, run, MessageRow("text", message))
    _apply(state, run, Commit(Status.CANCELLED, summary, log=[entry], retention=retention), 0)
    return True


def strand(state: StoreState, run: RunEntity, seen: RunRecord, reason: str | None) -> None:
    if (run.head.version, run.created) == (seen.version, seen.created) and not run.head.status.finished:
        state.put(run, "heads", ONLY, run.head._replace(stranded=reason))


def _apply(state: StoreState, run: RunEntity, change: Commit, consumed: int) -> list[Dispatch]:
    head = run.head
    for key in range(head.cleared, head.cleared + consumed):
        state.put(run, "news", key, None)
    advanced = RunRow(
        head.digest,
        max(state.now, head.updated),
        change.status,
        head.version + 1,
        head.summary if change.summary is None else change.summary,
        change.suspended,
        head.cleared + consumed,
        None if change.retention is None else state.now + change.retention,
        change.stranded,
    )
    state.put(run, "heads", ONLY, advanced)
    _write(state, run, change)
    _change_tasks(state, run, change)
    if change.status.finished:
        tasks.fence_all(state, run)
        for name in list(run.timers):
            state.put(run, "timers", name, None)
    for submission, request_id, refusal in change.outbox:
        if not send(state, submission) and request_id is not None:
            state.put(run, "replies", request_id, refusal)
    if change.thread_state is not None:
        threads.set_state(state, run, change.thread_state)
    if change.hold_thread is False:
        threads.leave(state, run)
    if change.join_thread and not threads.has_place(state, run):
        threads.join(state, run, change.join_thread)
    limits.refill(state)
    inbox.end_lease(state, run, change.again)
    return [] if change.suspended else tasks.dispatch(state, run)


def _write(state: StoreState, run: RunEntity, change: Commit) -> None:
    for name, record in change.records.items():
        state.put(run, "records", name, record)
    for name, interrupt in change.interrupts.items():
        state.put(run, "questions", name, interrupt)
    for name, reply in change.replies.items():
        state.put(run, "replies", name, reply)
    for name, timer in change.timers.items():
        state.put(run, "timers", name, TimerRow(state.now + timer.delay, timer.text) if timer else None)
    for text in change.history:
        state.put(run, "history", len(run.history), text)
    threads.write_values(state, run, change.values)
    tasks.append_log(state, run, None, change.log)


def _change_tasks(state: StoreState, run: RunEntity, change: Commit) -> None:
    for task_id in change.drop:
        tasks.drop(state, run, task_id)
    for start in change.start:
        tasks.start(state, run, start)
    for task_id, spec in change.amend.items():
        if task := run.tasks.get(task_id):
            state.put(run, "tasks", task_id, task._replace(spec=spec))
            by_worker = task.state == "running" and task.queue is not None
            # A worker of an older release would fail the task on reading the new spec.
            if by_worker and task.spec != spec and state.is_older(task.owner):
                tasks.fence(state, run, task_id, "evicted")
    for task_id in sorted(run.running) if change.evict else ():
        tasks.fence(state, run, task_id, "evicted")


def forget(state: StoreState, run: RunEntity) -> None:
    tasks.fence_all(state, run)
    threads.leave(state, run, for_good=True)
    state.remove(run)
    limits.refill(state)


def sweep(state: StoreState) -> Sweep:
    now = state.now
    for run_id in state.expiries.passed(now):
        forget(state, state.runs[run_id])
    tables.sweep(state)
    lost = 0
    for table, run_id, key in state.due.passed(now):
        run = state.runs[run_id]
        if table == "inbox":
            # The holder keeps its token, and can extend the lease until another takes the run.
            state.put(run, "inbox", ONLY, run.inbox[ONLY]._replace(until=None, owner=None))
        elif table == "timers":
            inbox.add_message(state, run, MessageRow("text", run.timers[key].text))
            state.put(run, "timers", key, None)
        else:
            tasks.fence(state, run, key, "lost")
            lost += 1
    for member_id, listing in list(state.fleet.members.items()):
        if listing.until <= now:
            state.put(state.fleet, "members", member_id, None)

    state.touched_limits.clear()  # `limits.sweep` offers every free place.
    tick = state.ticks.first()
    times = [time for time in (limits.sweep(state), state.due.first(), tick) if time is not None]
    stale = [
        queue
        for queue, unclaimed in state.unclaimed.items()
        if (overdue := unclaimed.first()) is not None and overdue <= now
    ]
    return Sweep(
        max(min(times) - now, 0) if times else None, sorted(stale), lost, tick is not None and tick <= now
    )
