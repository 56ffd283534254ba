"""A task's life: waiting, sent, running, done."""

from __future__ import annotations

from collections.abc import Iterable

from ...protocol.records import QUIET_LEASES, Claim, Dispatch, LogEntry, MessageKind, TaskStart
from . import limits
from .inbox import add_message, wake
from .rows import MessageRow, RunEntity, TaskRow
from .state import StoreState

MAX_DOUBLINGS = 5
"""Of the wait before a task is sent again."""


def append_log(state: StoreState, run: RunEntity, worker: str | None, texts: Iterable[str]) -> None:
    for text in texts:
        seq = len(run.log) + 1
        state.put(run, "log", seq, LogEntry(seq, state.now, worker, text))


def start(state: StoreState, run: RunEntity, new: TaskStart) -> None:
    drop(state, run, new.id)
    task = TaskRow(
        new.spec,
        new.queue,
        tuple(new.node),
        new.step,
        new.started,
        new.group,
        new.urgent,
        tuple(new.limits),
        run.head.version,
    )
    if new.queue is None:
        _send(state, run, new.id, task)
    else:
        state.put(run, "tasks", new.id, task)


def drop(state: StoreState, run: RunEntity, task_id: str) -> None:
    if task := run.tasks.get(task_id):
        limits.vacate(state, task)
        state.put(run, "tasks", task_id, None)


def fence(state: StoreState, run: RunEntity, task_id: str, kind: MessageKind | None = None) -> None:
    """End a task that has not reported."""
    task = run.tasks[task_id]
    limits.vacate(state, task)
    state.put(run, "tasks", task_id, task._replace(state="done", parked=None, token=None, owner=None))
    if kind:
        add_message(state, run, MessageRow(kind, "", task_id, task.started_version, task.token))


def fence_all(state: StoreState, run: RunEntity) -> None:
    for task_id in [task_id for group in run.unreported.values() for task_id in group]:
        fence(state, run, task_id)


def dispatch(state: StoreState, run: RunEntity) -> list[Dispatch]:
    """Send what the windows have room for, after what needs no room."""
    sent = []
    for queue in sorted(run.ready, key=lambda queue: queue is not None):
        while queue in run.ready and (queue is None or run.sent.get(queue, 0) < state.window):
            task_id = next(iter(run.ready[queue]))
            sent += _send(state, run, task_id, run.tasks[task_id])
    return sent


def resend(state: StoreState, queue: str, sent_before: float | None) -> list[Dispatch]:
    sent = []
    for run_id, task_id in state.unclaimed[queue].passed(state.now) if queue in state.unclaimed else ():
        run = state.runs[run_id]
        task = run.tasks[task_id]
        if run.head.suspended:
            _unsend(state, run, task_id, task, None)
        elif sent_before is None or task.sent_at < sent_before:
            sent += _send(state, run, task_id, task, task.resends + 1)
    return sent


def _send(state: StoreState, run: RunEntity, task_id: str, task: TaskRow, resends: int = 0) -> list[Dispatch]:
    until = state.now + state.lease_seconds * 2 ** min(resends, MAX_DOUBLINGS)
    task = task._replace(state="sent", sent_at=state.now, resends=resends, until=until, owner=state.owner)
    state.put(run, "tasks", task_id, task)
    if task.queue is None:
        return []
    order = task.urgent, run.attributes.priority
    return [Dispatch(run.id, task_id, run.graph, task.node, task.step, task.queue, state.now, *order)]


def _unsend(state: StoreState, run: RunEntity, task_id: str, task: TaskRow, parked: str | None) -> None:
    limits.vacate(state, task)
    state.put(run, "tasks", task_id, task._replace(state="waiting", parked=parked, owner=None, counted=False))


def claim(
    state: StoreState, run: RunEntity, attempt: Claim, worker: str, log_start: bool
) -> tuple[str, int] | None:
    task_id = attempt.task_id
    if task := current(run, attempt):
        return task.spec, len(run.log)
    task = run.tasks.get(task_id)
    if task is None or task.state != "sent":
        return None
    if run.head.suspended:
        _unsend(state, run, task_id, task, None)
        return None

    full = limits.used_up(state, task) if log_start else None
    if full is not None:
        _unsend(state, run, task_id, task, full)
    else:
        running = task._replace(
            state="running",
            until=state.now + state.lease_seconds,
            owner=state.owner,
            token=attempt.token,
            worker=worker,
            counted=log_start,
        )
        state.put(run, "tasks", task_id, running)
        limits.vacate(state, task)
        for limit in task.limits if log_start else ():
            limits.use(state, limit)
        if log_start and task.started is not None:
            append_log(state, run, worker, [task.started])
    if task.queue is not None and task.queue in run.ready and run.sent[task.queue] <= state.window // 2:
        wake(state, run)
    return (task.spec, len(run.log)) if full is None else None


def current(run: RunEntity, attempt: Claim) -> TaskRow | None:
    task = run.tasks.get(attempt.task_id)
    return task if task and task.state == "running" and task.token == attempt.token else None


def reported(
    state: StoreState, run: RunEntity, task_id: str, seq: int, message: str | None, final: bool, quiet: bool
) -> None:
    task = run.tasks[task_id]
    if final:
        limits.vacate(state, task)
        state.put(run, "tasks", task_id, task._replace(reports=seq, state="done", owner=None))
    else:
        state.put(run, "tasks", task_id, task._replace(reports=seq))
    if message is not None:
        quiet = quiet and state.now - run.head.updated < state.lease_seconds * QUIET_LEASES
        add_message(
            state, run, MessageRow("text", message, task_id, task.started_version, task.token), quiet=quiet
        )
    last_of_group = final and (task.group is None or task.group not in run.unreported)
    if run.head.suspended or (last_of_group and run.news):
        wake(state, run)
