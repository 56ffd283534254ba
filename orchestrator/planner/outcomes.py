"""What follows from each way in which an attempt can end."""

from __future__ import annotations

from typing import Any

from ..errors import NodeFailed, RunFailed, error_from_json
from ..graph.lookups import policy_of
from ..graph.plan import show_path
from ..protocol.messages import INPUT_TASK, Outcome, TaskSpec, attempt_event
from ..values.trees import digest
from . import provisional, questions, scopes, tasks
from .checkpoint import Result
from .transition import GraphEvent, Transition

MAX_CRASHES_ALONE = 3
MAX_CRASHES = 12
"""Also counts crashes that may be a neighbour's fault, in case a node brings down its whole machine."""


def settle(transition: Transition, task: str, attempt_id: str, fields: dict[str, Any]) -> None:
    """The move that takes in a task's news. Raises the task's error if it has failed for good."""
    spec = next(iter(transition.tasks([task])), None)
    if spec is None or spec.id != attempt_id:
        return
    outcome = Outcome(**fields)
    if spec.stream:
        transition.stirred[spec.domain] = None
    if outcome.kind == "opened":
        transition.pipes(spec.domain).open[task] = spec.id
    elif spec.provisional:
        provisional.hold(
            transition, spec, outcome, outcome.kind == "failed" and not _retries(transition, spec, outcome)
        )
    elif outcome.kind == "done":
        _commit(transition, spec, outcome)
    elif task == INPUT_TASK:
        raise error_from_json(outcome.error) if outcome.error else _feeder_gone()
    elif outcome.kind == "failed":
        _failed(transition, spec, outcome)
    elif outcome.kind in ("lost", "crashed"):
        _crashed(transition, spec, outcome)
    else:
        provisional.retract(transition, spec)
        _set_aside(transition, spec, outcome)


def _commit(transition: Transition, spec: TaskSpec, outcome: Outcome) -> None:
    tasks.remove(transition, spec.task)
    transition.head.live -= 1
    if spec.opens:
        transition.pipes(spec.domain).open.pop(spec.task, None)
    if spec.task != INPUT_TASK:
        scopes.deliver(transition, spec.task, Result(outcome.output, spec.state, outcome.state))
    elif transition.plan.on_state:
        transition.push("open_top", "", ["chunks", spec.id])
    else:
        flow = ["given", ["chunks", spec.id]]
        transition.graph_events.append(GraphEvent("start", (), flow))
        scopes.deliver(transition, spec.task, Result(flow, spec.state))


def _retries(transition: Transition, spec: TaskSpec, outcome: Outcome) -> bool:
    retry = policy_of(transition.plan, spec.path).retry
    return retry is not None and outcome.retryable and spec.failures + 1 < retry.attempts


def _failed(transition: Transition, spec: TaskSpec, outcome: Outcome) -> None:
    retry = policy_of(transition.plan, spec.path).retry
    if retry is None or not _retries(transition, spec, outcome):
        assert outcome.error
        raise error_from_json(outcome.error)
    provisional.retract(transition, spec)
    spec.failures += 1
    chance = int(digest(spec.uid, spec.task, spec.attempt)[:4], 16) / 0xFFFF
    tasks.postpone(transition, spec, retry.wait(spec.failures, chance))


def _crashed(transition: Transition, spec: TaskSpec, outcome: Outcome) -> None:
    transition.commit.log.append(attempt_event("attempt_lost", spec))
    spec.crashes += 1
    spec.crashes_alone += outcome.kind == "crashed"
    if spec.crashes_alone >= MAX_CRASHES_ALONE or spec.crashes >= MAX_CRASHES:
        node = show_path(spec.path)
        message = (
            f"Its process died {spec.crashes} times. It may run out of memory, or crash the interpreter."
        )
        raise NodeFailed(
            f"Node {node!r} was given up. {message}",
            node=node,
            step=spec.step,
            type="WorkerLost",
            message=message,
        )
    provisional.retract(transition, spec)
    tasks.next_attempt(transition, spec, urgent=True)


def _set_aside(transition: Transition, spec: TaskSpec, outcome: Outcome) -> None:
    if outcome.kind == "asked":
        assert outcome.question
        questions.ask(transition, spec, outcome.question)
    elif outcome.kind == "again":
        spec.carry = outcome.carry
        tasks.postpone(transition, spec, outcome.delay)
    elif outcome.kind == "unknown":
        spec.attempt -= 1
        spec.handed_back += 1
        tasks.postpone(transition, spec, transition.off_beat(min(0.05 * 2 ** min(spec.handed_back, 10), 2)))
    else:
        tasks.next_attempt(transition, spec)


def _feeder_gone() -> RunFailed:
    return RunFailed("The client that was feeding the run's input stream went away before the stream ended.")
