"""Says what stands between a run and its next step."""

from __future__ import annotations

from collections import Counter

from ..graph.plan import show_path
from ..process.waiting import why_stranded
from ..protocol.format import read
from ..protocol.messages import TaskSpec
from ..protocol.records import Status, TaskRecord
from ..protocol.summaries import stored_summary
from ..protocol.tenants import space_of
from .handle import Handle


def obstacles(handle: Handle) -> list[str]:
    run, store = handle.record(), handle.session.store
    if run.status.finished:
        return []
    members, in_process = store.members(), run.graph in (handle.session.served or ())
    stranded = run.stranded if in_process else why_stranded(store, run, members)
    found = [f"a process that can advance it. {stranded}"] if stranded else []
    if run.status is Status.PAUSED:
        resume = f"someone to resume it: orchestrator runs resume {run.id}"
        return found if store.interrupts(run.id) else [*found, resume]
    thread = None if run.thread is None else store.thread(space_of(run.id, run.graph), run.thread)
    if thread is not None and run.id in thread.queued:
        found.append(f"its turn on the thread, which run {thread.turn} holds")
    tasks = [(task, read(TaskSpec, task.spec, skip_unknown=True)) for task in store.tasks(run.id)]
    if (unlisted := sum(spec.wait is not None for _, spec in tasks) - len(stored_summary(run).waiting)) > 0:
        found.append(f"sleeps or signals in {unlisted:,} more task{'s' * (unlisted > 1)}")
    served = {queue for member in members if run.graph in member.graphs for queue in member.queues}
    reasons = Counter(_reason(task, spec, in_process or task.queue in served) for task, spec in tasks)
    return found + [
        text if count == 1 else f"{text} ({count} tasks)" for text, count in reasons.items() if text
    ]


def _reason(task: TaskRecord, spec: TaskSpec, served: bool) -> str | None:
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
    if not served:
        return f"a worker for {node}: none that has the graph serves the queue {task.queue}"
    return f"a free slot on the queue {task.queue} for {node}"
