"""Creating, repeating and removing task records."""

from __future__ import annotations

from ..graph.lookups import policy_of
from ..graph.plan import show_path
from ..protocol.expressions import Flow
from ..protocol.format import write
from ..protocol.messages import INPUT_TASK, Job, Request, Spec, record_of
from ..protocol.records import Quota, TaskStart, Timer
from ..values.codec import Tree
from .checkpoint import Scope
from .transition import Turn


def new_spec(turn: Turn, scope: Scope, task: str, path: list[str], flow: Flow | None, step: int) -> Spec:
    job = turn.job
    return Spec(
        task=task,
        uid=job.uid,
        thread=turn.lease.run.thread,
        path=path,
        step=step,
        input=flow,
        layer=scope.layer,
        stream=job.stream,
        domain=scope.domain,
        options=_options(job, path),
        trace=job.trace,
    )


def dispatch(turn: Turn, spec: Spec, *, urgent: bool = False) -> None:
    """Begin an attempt."""
    spec.id = turn.new_id() + (f"@{turn.lease.run.log_length}" if spec.chunky else "")
    policy = policy_of(turn.plan, spec.path)
    is_node = spec.branch is None and spec.task != INPUT_TASK
    turn.specs[spec.task] = spec
    turn.commit.amend.pop(spec.task, None)
    turn.starts[spec.task] = TaskStart(
        id=spec.task,
        spec=write(spec),
        queue=None if spec.task == INPUT_TASK else policy.queue,
        node=spec.path,
        step=spec.step,
        started=record_of("node_started", spec, {"queued": round(turn.lease.now, 3)}) if is_node else None,
        group=spec.group,
        urgent=urgent,
        quotas=[Quota(q.name, q.concurrency, q.rate, q.per) for q in policy.limits] if is_node else (),
    )


def amend(turn: Turn, spec: Spec) -> None:
    turn.specs[spec.task] = spec
    turn.commit.amend[spec.task] = write(spec)


def postpone(turn: Turn, spec: Spec, delay: float) -> None:
    """Keep a task, holding no slot, until a timer starts its next attempt."""
    amend(turn, spec)
    turn.commit.timers[spec.task] = Timer(delay, write(Request("due", target=spec.task)))


def next_attempt(turn: Turn, spec: Spec, *, urgent: bool = False) -> None:
    spec.attempt += 1
    dispatch(turn, spec, urgent=urgent)


def remove(turn: Turn, task: str) -> None:
    turn.specs[task] = None
    turn.starts.pop(task, None)
    turn.commit.amend.pop(task, None)
    turn.commit.drop.append(task)


def _options(job: Job, path: list[str]) -> Tree:
    """The run's options, overridden by those of each enclosing node and then by the node's own."""
    options = job.options
    if job.node_options:
        for depth in range(1, len(path) + 1):
            if extra := job.node_options.get(show_path(path[:depth])):
                options = {**(options or {}), **extra}
    return options
