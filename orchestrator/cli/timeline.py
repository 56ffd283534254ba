"""What a run's tasks did and when, and what the run is waiting for now."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from .. import ErrorInfo
from ..graph.plan import show_path
from ..process.waiting import why_stranded
from ..protocol.events import EventRecord
from ..protocol.format import read
from ..protocol.messages import TaskSpec
from ..protocol.records import LogEntry, RunRecord, Status, TaskRecord
from ..protocol.summaries import summarize
from ..protocol.tenants import space_of
from ..store.roles import Store
from .output import counted, duration, say_table
from .summaries import describe_wait

BAR_WIDTH = 30

_PUT_OFF = "put off"
"""The outcome of an attempt that ended without an event, as with `RetryTask`. Its run time is unknown."""


@dataclass
class TimelineRow:
    """One attempt. Times are in seconds. `started` counts from the run's creation."""

    node: str | None
    items: list[int]
    """Its index in each `Each` that encloses it."""
    step: int | None
    attempt: int | None
    worker: str | None
    started: float
    queued: float
    took: float | None = None
    """While it is running, the time so far."""
    outcome: str = "running"


def attempts(store: Store, run: RunRecord) -> list[TimelineRow]:
    """Every attempt that a worker began, in order."""
    found: list[TimelineRow] = []
    running: dict[str | None, TimelineRow] = {}

    def end(attempt: TimelineRow, outcome: str, at: float) -> None:
        attempt.took, attempt.outcome = max(0, at - run.created - attempt.started), outcome

    for entry in _log(store, run.id):
        record = EventRecord.read(entry.text)
        subject, _, verb = record.kind.partition("_")
        if record.kind == "node_started":
            if record.task in running:
                running[record.task].outcome = _PUT_OFF
            items = [int(part) for part in (record.task or "").split("/") if part.isdecimal()]
            started, queued = entry.time - run.created, max(0, entry.time - record.data["queued"])
            found.append(
                TimelineRow(record.node, items, record.step, record.attempt, entry.worker, started, queued)
            )
            running[record.task] = found[-1]
        elif record.task in running and subject in ("node", "attempt", "interrupt"):
            cached = record.kind == "node_finished" and (record.data or {}).get("cache") == "hit"
            outcome = "cache hit" if cached else "asked" if verb == "opened" else verb
            end(running.pop(record.task), outcome, entry.time)
        elif record.task in running and record.kind == "wait_started":
            end(running.pop(record.task), "slept" if record.data["kind"] == "sleep" else "waited", entry.time)
        elif subject == "run" and verb not in ("started", "resumed"):
            while running:
                end(running.popitem()[1], "stopped", entry.time)
    claimed = {
        task.id for task in store.tasks(run.id, list(filter(None, running))) if task.state == "running"
    }
    for task, attempt in running.items():
        if task in claimed:
            end(attempt, "running", time.time())
        else:
            attempt.outcome = _PUT_OFF
    return found


def draw(attempts: Sequence[TimelineRow]) -> None:
    """A row for each attempt. In its bar, dots are time in the queue and hashes are time on the worker."""
    begin = min(each.started - each.queued for each in attempts)
    end = max(each.started + (each.took or 0) for each in attempts)

    def column(at: float) -> int:
        return min(BAR_WIDTH - 1, int((at - begin) / (end - begin or 1) * BAR_WIDTH))

    def bar(each: TimelineRow) -> str:
        sent, started = column(each.started - each.queued), column(each.started)
        ended = column(each.started + (each.took or 0))
        return (
            "|" + (" " * sent + "." * (started - sent) + "#" * (ended - started + 1)).ljust(BAR_WIDTH) + "|"
        )

    def name(each: TimelineRow) -> str:
        return f"{each.node}{''.join(f'[{index}]' for index in each.items)}"

    say_table(
        ["STEP", "NODE", "ATTEMPT", "WORKER", "QUEUED", "RAN", "OUTCOME", "TIMELINE"],
        (
            [a.step, name(a), a.attempt, a.worker, duration(a.queued), duration(a.took), a.outcome, bar(a)]
            for a in attempts
        ),
    )


def waits(store: Store, run: RunRecord) -> list[str]:
    """What stands between the run and its next step, apart from open interrupts."""
    if run.status.finished:
        return []
    members = store.members()
    stranded = why_stranded(store, run, members)
    found = [f"a process that can advance it. {stranded}"] if stranded else []
    listed = summarize(run).waiting  # Only the oldest.
    found += map(describe_wait, listed)
    if run.status is Status.PAUSED:
        resume = f"someone to resume it: orchestrator runs resume {run.id}"
        return found if store.interrupts(run.id) else [*found, resume]
    thread = None if run.thread is None else store.thread(space_of(run.id, run.graph), run.thread)
    if thread is not None and run.id in thread.queued:
        found.append(f"its turn on the thread, which run {thread.turn} holds")
    served = {queue for member in members if run.graph in member.graphs for queue in member.queues}
    tasks = [(task, read(TaskSpec, task.spec, skip_unknown=True)) for task in store.tasks(run.id)]
    if (unlisted := sum(spec.wait is not None for _, spec in tasks) - len(listed)) > 0:
        found.append(f"sleeps or signals in {counted(unlisted, 'more task')}")
    reasons = Counter(filter(None, (_reason(task, spec, served) for task, spec in tasks)))
    return found + [
        reason if count == 1 else f"{reason} ({count} tasks)" for reason, count in reasons.items()
    ]


def last_failure(store: Store, run_id: str) -> ErrorInfo | None:
    """Why the run's latest failed attempt failed. A run that is still retrying has no error of its own."""
    found = None
    for entry in _log(store, run_id):
        if (record := EventRecord.read(entry.text)).kind == "node_failed":
            found = ErrorInfo(record.data["type"], record.data["message"], record.node)
    return found


def _reason(task: TaskRecord, spec: TaskSpec, served: set[str]) -> str | None:
    node = show_path(spec.path)
    if task.state == "done":
        # Between attempts, a task that waits for nothing else is waiting for its retry delay.
        return None if spec.attempt_id or spec.interrupt or spec.wait else f"the next attempt of {node}"
    if task.queue is None:
        return "the client to finish its input stream"
    if task.state == "running":
        return f"{node} to finish on {task.worker}"
    if task.limit is not None:
        return f"room under the limit {task.limit} for {node}"
    if task.queue not in served:
        return f"a worker for {node}: none that has the graph serves the queue {task.queue}"
    return f"a free slot on the queue {task.queue} for {node}"


def _log(store: Store, run_id: str) -> Iterator[LogEntry]:
    after = 0
    while page := store.log(run_id, after, 1000):
        yield from page
        after = page[-1].seq
