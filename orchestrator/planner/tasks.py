"""Creating, repeating and removing task records."""

from __future__ import annotations

from ..graph.lookups import policy_of
from ..graph.plan import show_path
from ..protocol.expressions import ValueExpr
from ..protocol.format import write
from ..protocol.messages import INPUT_TASK, Request, RunSpec, TaskSpec, attempt_event
from ..protocol.records import LimitSpec, TaskStart, Timer
from ..values.codec import Tree
from .checkpoint import Scope
from .transition import Transition


def new_spec(
    transition: Transition, scope: Scope, task: str, path: list[str], flow: ValueExpr | None, step: int
) -> TaskSpec:
    job = transition.job
    return TaskSpec(
        task=task,
        uid=job.uid,
        thread=transition.lease.run.thread,
        path=path,
        step=step,
        input=flow,
        layer=scope.layer,
        stream=job.stream,
        domain=scope.domain,
        options=_options(job, path),
        trace=job.trace,
    )


def dispatch(transition: Transition, spec: TaskSpec, *, urgent: bool = False) -> None:
    """Begin an attempt."""
    spec.id = transition.new_id() + (f"@{transition.lease.run.log_length}" if spec.chunky else "")
    policy = policy_of(transition.plan, spec.path)
    is_node = spec.branch is None and spec.task != INPUT_TASK
    transition.specs[spec.task] = spec
    transition.commit.amend.pop(spec.task, None)
    transition.starts[spec.task] = TaskStart(
        id=spec.task,
        spec=write(spec),
        queue=None if spec.task == INPUT_TASK else policy.queue,
        node=spec.path,
        step=spec.step,
        started=attempt_event("node_started", spec, {"queued": round(transition.lease.now, 3)})
        if is_node
        else None,
        group=spec.group,
        urgent=urgent,
        limits=[LimitSpec(q.name, q.concurrency, q.rate, q.per) for q in policy.limits] if is_node else (),
    )


def amend(transition: Transition, spec: TaskSpec) -> None:
    transition.specs[spec.task] = spec
    transition.commit.amend[spec.task] = write(spec)


def postpone(transition: Transition, spec: TaskSpec, delay: float) -> None:
    """Keep a task, holding no slot, until a timer starts its next attempt."""
    amend(transition, spec)
    transition.commit.timers[spec.task] = Timer(delay, write(Request("due", target=spec.task)))


def next_attempt(transition: Transition, spec: TaskSpec, *, urgent: bool = False) -> None:
    spec.attempt += 1
    dispatch(transition, spec, urgent=urgent)


def remove(transition: Transition, task: str) -> None:
    transition.specs[task] = None
    transition.starts.pop(task, None)
    transition.commit.amend.pop(task, None)
    transition.commit.drop.append(task)


def _options(job: RunSpec, path: list[str]) -> Tree:
    """The run's options, overridden by those of each enclosing node and then by the node's own."""
    options = job.options
    if job.node_options:
        for depth in range(1, len(path) + 1):
            if extra := job.node_options.get(show_path(path[:depth])):
                options = {**(options or {}), **extra}
    return options
