"""Provisional tasks: started on streams that are still open, then confirmed or retracted."""

from __future__ import annotations

from typing import Any

from ..protocol import expressions
from ..protocol.expressions import ValueExpr
from ..protocol.format import as_json
from ..protocol.messages import Outcome, TaskSpec, attempt_event
from . import output, tasks
from .checkpoint import OpenStreams, Scope
from .transition import NeedsCommit, Transition


def confirm(transition: Transition, spec: TaskSpec) -> bool:
    """Let a provisional task stand for this one, if it was started on the same input."""
    pipes = transition.pipes(spec.domain)
    if spec.task in pipes.early and pipes.early[spec.task]["input"] != spec.input:
        discard(transition, pipes, spec.task)
    spec.attempt += pipes.attempts.pop(spec.task, 0)
    if spec.task not in pipes.early:
        return False
    early = TaskSpec(**pipes.early.pop(spec.task))
    spec.id, spec.attempt = early.id, early.attempt
    tasks.amend(transition, spec)
    if outcome := pipes.outcomes.pop(spec.task, None):
        transition.push("outcome", spec.task, spec.id, outcome)
    return True


def hold(transition: Transition, spec: TaskSpec, outcome: Outcome, final_failure: bool) -> None:
    """Keep a provisional task's outcome until it is confirmed."""
    pipes = transition.pipes(spec.domain)
    pipes.outcomes[spec.task] = as_json(outcome)
    # Chunks before an error that ends the run stay valid: the reader gets them, and then the error.
    if outcome.kind not in ("done", "starved") and not final_failure:
        retract(transition, spec)
        pipes.early[spec.task] = as_json(spec)


def retract(transition: Transition, spec: TaskSpec) -> None:
    """End an attempt that will not count: void its chunks, and stop what was started on them."""
    attempt_id = spec.id
    if spec.stream and attempt_id:
        pipes = transition.pipes(spec.domain)
        finished = pipes.outcomes.get(spec.task, {}).get("kind") == "done"
        opened = pipes.open.pop(spec.task, None) or (spec.chunky and not spec.opens)
        if spec.branch is None and (opened or finished):
            transition.commit.log.append(attempt_event("attempt_retracted", spec))
        output.unbind(transition, attempt_id)
        for task, early in list(pipes.early.items()):
            if task in pipes.early and attempt_id in expressions.stored(early["input"]):
                discard(transition, pipes, task)
        transition.stirred[spec.domain] = None
    spec.id = ""


def discard(transition: Transition, pipes: OpenStreams, task: str) -> None:
    """Stop and forget a provisional task."""
    spec = TaskSpec(**pipes.early.pop(task))
    if spec.branch is None:
        pipes.attempts[task] = spec.attempt
    retract(transition, spec)
    pipes.outcomes.pop(task, None)
    tasks.remove(transition, task)


def discard_under(transition: Transition, scope: Scope) -> None:
    """Stop the provisional tasks of a scope that is over."""
    if transition.job.stream and not transition.preview:
        pipes, prefix = transition.pipes(scope.domain), f"{scope.id}/"
        for task in list(pipes.early):
            if task.startswith(prefix) and task in pipes.early:
                discard(transition, pipes, task)
        pipes.attempts = {task: n for task, n in pipes.attempts.items() if not task.startswith(prefix)}


def route(
    transition: Transition, scope: Scope, node: str, key: str, index: int, flow: ValueExpr
) -> list[str] | None:
    """What a stream condition chose on a worker, while its source was still producing. None if it has not."""
    condition = transition.graph(scope).branches_from[key][index].condition
    if not (transition.job.stream and condition.takes_stream) or condition.takes_state:
        return None
    task, pipes = f"{node}/?{index}", transition.pipes(scope.domain)
    if transition.preview:
        spec = tasks.new_spec(transition, scope, task, [*scope.path, key], flow, scope.step)
        spec.branch = index
        transition.wanted[task] = spec
    targets: list[str] | None = None
    if (outcome := outcome_for(pipes, task, flow)) and outcome["kind"] == "done":
        targets = outcome["output"][1]
    if targets is None and transition.preview:
        raise NeedsCommit
    if task in pipes.early and not transition.preview:
        # Kept as a move, because this one may yet fail and be made again.
        transition.push("forget_route", scope.id, task)
    return targets


def forget_route(transition: Transition, scope: Scope, task: str) -> None:
    pipes = transition.pipes(scope.domain)
    if task in pipes.early:
        discard(transition, pipes, task)


def outcome_for(pipes: OpenStreams, task: str, flow: ValueExpr | None) -> dict[str, Any] | None:
    """How the provisional task that was started on this very input ended."""
    early = pipes.early.get(task)
    return pipes.outcomes.get(task) if early and early["input"] == flow else None
