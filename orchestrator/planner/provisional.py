"""Provisional tasks: started on streams that are still open, then confirmed or retracted."""

from __future__ import annotations

from typing import Any

from ..protocol import expressions
from ..protocol.expressions import Flow
from ..protocol.format import as_json
from ..protocol.messages import Outcome, Spec, record_of
from . import output, tasks
from .checkpoint import Pipes, Scope
from .transition import Turn, Unsettled


def confirm(turn: Turn, spec: Spec) -> bool:
    """Let a provisional task stand for this one, if it was started on the same input."""
    pipes = turn.pipes(spec.domain)
    if spec.task in pipes.early and pipes.early[spec.task]["input"] != spec.input:
        discard(turn, pipes, spec.task)
    spec.attempt += pipes.attempts.pop(spec.task, 0)
    if spec.task not in pipes.early:
        return False
    early = Spec(**pipes.early.pop(spec.task))
    spec.id, spec.attempt = early.id, early.attempt
    tasks.amend(turn, spec)
    if outcome := pipes.outcomes.pop(spec.task, None):
        turn.push("outcome", spec.task, spec.id, outcome)
    return True


def hold(turn: Turn, spec: Spec, outcome: Outcome, final_failure: bool) -> None:
    """Keep a provisional task's outcome until it is confirmed."""
    pipes = turn.pipes(spec.domain)
    pipes.outcomes[spec.task] = as_json(outcome)
    # Chunks before an error that ends the run stay valid: the reader gets them, and then the error.
    if outcome.kind not in ("done", "starved") and not final_failure:
        retract(turn, spec)
        pipes.early[spec.task] = as_json(spec)


def retract(turn: Turn, spec: Spec) -> None:
    """End an attempt that will not count: void its chunks, and stop what was started on them."""
    attempt_id = spec.id
    if spec.stream and attempt_id:
        pipes = turn.pipes(spec.domain)
        finished = pipes.outcomes.get(spec.task, {}).get("kind") == "done"
        opened = pipes.open.pop(spec.task, None) or (spec.chunky and not spec.opens)
        if spec.branch is None and (opened or finished):
            turn.commit.log.append(record_of("attempt_retracted", spec))
        output.unbind(turn, attempt_id)
        for task, early in list(pipes.early.items()):
            if task in pipes.early and attempt_id in expressions.stored(early["input"]):
                discard(turn, pipes, task)
        turn.stirred[spec.domain] = None
    spec.id = ""


def discard(turn: Turn, pipes: Pipes, task: str) -> None:
    """Stop and forget a provisional task."""
    spec = Spec(**pipes.early.pop(task))
    if spec.branch is None:
        pipes.attempts[task] = spec.attempt
    retract(turn, spec)
    pipes.outcomes.pop(task, None)
    tasks.remove(turn, task)


def discard_under(turn: Turn, scope: Scope) -> None:
    """Stop the provisional tasks of a scope that is over."""
    if turn.job.stream and not turn.preview:
        pipes, prefix = turn.pipes(scope.domain), f"{scope.id}/"
        for task in list(pipes.early):
            if task.startswith(prefix) and task in pipes.early:
                discard(turn, pipes, task)
        pipes.attempts = {task: n for task, n in pipes.attempts.items() if not task.startswith(prefix)}


def route(turn: Turn, scope: Scope, node: str, key: str, index: int, flow: Flow) -> list[str] | None:
    """What a stream condition chose on a worker, while its source was still producing. None if it has not."""
    condition = turn.graph(scope).branches_from[key][index].condition
    if not (turn.job.stream and condition.takes_stream) or condition.takes_state:
        return None
    task, pipes = f"{node}/?{index}", turn.pipes(scope.domain)
    if turn.preview:
        spec = tasks.new_spec(turn, scope, task, [*scope.path, key], flow, scope.step)
        spec.branch = index
        turn.wanted[task] = spec
    targets: list[str] | None = None
    if (outcome := outcome_for(pipes, task, flow)) and outcome["kind"] == "done":
        targets = outcome["output"][1]
    if targets is None and turn.preview:
        raise Unsettled
    if task in pipes.early and not turn.preview:
        # Kept as a move, because this one may yet fail and be made again.
        turn.push("forget_route", scope.id, task)
    return targets


def forget_route(turn: Turn, scope: Scope, task: str) -> None:
    pipes = turn.pipes(scope.domain)
    if task in pipes.early:
        discard(turn, pipes, task)


def outcome_for(pipes: Pipes, task: str, flow: Flow | None) -> dict[str, Any] | None:
    """How the provisional task that was started on this very input ended."""
    early = pipes.early.get(task)
    return pipes.outcomes.get(task) if early and early["input"] == flow else None
