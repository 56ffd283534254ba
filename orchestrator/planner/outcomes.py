"""What follows from each way in which an attempt can end."""

from __future__ import annotations

from ..errors import NodeFailed, RunFailed, error_from_json, error_to_json
from ..graph.lookups import policy_of
from ..graph.plan import show_path
from ..protocol.actions import ApplyOutcome, EnterTopGraph
from ..protocol.events import attempt_event
from ..protocol.expressions import Chunks, Unvalidated
from ..protocol.format import read
from ..protocol.ids import INPUT_TASK, TOP_SCOPE
from ..protocol.messages import Outcome, TaskSpec
from ..protocol.records import InboxMessage
from ..protocol.scopes import Result
from ..values.trees import digest
from . import interrupts, kept_preview, parking, provisional, scopes, stranding, tasks, waits
from .transition import GraphEvent, Transition

MAX_CRASHES_ALONE = 3
MAX_CRASHES = 12
"""Also counts crashes that may be another task's fault, in case a node brings down its whole machine."""


def outcome_of(message: InboxMessage) -> Outcome:
    if message.kind == "lost" or message.kind == "evicted":
        return Outcome(message.kind)
    return read(Outcome, message.text)


def apply(transition: Transition, action: ApplyOutcome) -> None:
    """Raises the task's error if the task has failed for good."""
    spec, outcome = next(iter(transition.tasks([action.subject])), None), action.outcome
    if spec is None or spec.attempt_id != action.attempt_id:
        return
    if outcome.recorded:
        spec.recorded = list(dict.fromkeys([*spec.recorded, *outcome.recorded]))
    if spec.stream:
        transition.dirty_domains[spec.domain] = None
        kept_preview.note(transition, spec.domain, spec.task)
    if outcome.kind == "opened":
        assert spec.attempt_id
        streams = transition.streams(spec.domain)
        streams.producing[spec.task], streams.log_starts[spec.attempt_id] = spec.attempt_id, outcome.log_start
    elif spec.provisional:
        final_failure = outcome.kind == "failed" and not _will_retry(transition, spec, outcome)
        provisional.keep_outcome(transition, spec, outcome, final_failure)
    elif spec.offloaded and outcome.kind in ("done", "failed"):
        parking.unpark(transition, spec.task, outcome)
    elif outcome.kind == "done":
        _done(transition, spec, outcome)
    elif spec.task == INPUT_TASK:
        raise error_from_json(outcome.error) if outcome.error else _feeder_gone()
    elif outcome.kind == "failed":
        _failed(transition, spec, outcome)
    elif outcome.kind in ("lost", "crashed"):
        _crashed(transition, spec, outcome)
    else:
        provisional.retract(transition, spec)
        _run_again(transition, spec, outcome)


def _done(transition: Transition, spec: TaskSpec, outcome: Outcome) -> None:
    tasks.remove(transition, spec.task)
    transition.head.live_tasks -= 1
    if outcome.unread_signals:
        waits.give_back(transition, spec, outcome.unread_signals)
    if spec.reports_open:
        provisional.close_stream(transition.streams(spec.domain), spec.task)
    if spec.task != INPUT_TASK:
        scopes.deliver(transition, spec.task, Result(outcome.output, spec.state, outcome.state))
        return
    assert spec.attempt_id
    if transition.plan.on_state:
        transition.push(EnterTopGraph(TOP_SCOPE, Chunks(spec.attempt_id)))
    else:
        given = Unvalidated(Chunks(spec.attempt_id))
        transition.graph_events.append(GraphEvent("start", (), given))
        scopes.deliver(transition, spec.task, Result(given, spec.state))


def _will_retry(transition: Transition, spec: TaskSpec, outcome: Outcome) -> bool:
    retry = policy_of(transition.plan, spec.path).retry
    return retry is not None and outcome.retryable and spec.failures + 1 < retry.attempts


def _failed(transition: Transition, spec: TaskSpec, outcome: Outcome) -> None:
    retry = policy_of(transition.plan, spec.path).retry
    if retry is None or not _will_retry(transition, spec, outcome):
        assert outcome.error
        raise error_from_json(outcome.error)
    provisional.retract(transition, spec)
    spec.failures += 1
    jitter = int(digest(spec.uid, spec.task, spec.attempt)[:4], 16) / 0xFFFF
    tasks.postpone(transition, spec, retry.wait(spec.failures, jitter))


def _crashed(transition: Transition, spec: TaskSpec, outcome: Outcome) -> None:
    if not spec.offloaded:
        transition.commit.log.append(attempt_event("attempt_lost", spec))
    spec.crashes += 1
    spec.crashes_alone += outcome.kind == "crashed"
    if spec.crashes_alone >= MAX_CRASHES_ALONE or spec.crashes >= MAX_CRASHES:
        node = show_path(spec.blamed_path)
        message = (
            f"Its process died {spec.crashes} times. It may run out of memory, or crash the interpreter."
        )
        error = NodeFailed(
            f"Node {node!r} was given up. {message}",
            node=node,
            step=None if spec.offloaded else spec.step,
            type="WorkerLost",
            message=message,
        )
        if not spec.offloaded:
            raise error
        parking.unpark(transition, spec.task, Outcome("failed", error=error_to_json(error)))
        return
    provisional.retract(transition, spec)
    tasks.next_attempt(transition, spec, urgent=True)


def _run_again(transition: Transition, spec: TaskSpec, outcome: Outcome) -> None:
    """For an attempt that neither finished nor failed: arrange the next, now or later."""
    if outcome.kind == "asked":
        assert outcome.interrupt
        if (point := outcome.interrupt.point) and point.kind != "question":
            waits.begin(transition, spec, outcome.interrupt)
        else:
            interrupts.open_for_task(transition, spec, outcome.interrupt)
    elif outcome.kind == "again":
        spec.carry = outcome.carry
        tasks.postpone(transition, spec, outcome.delay)
    elif outcome.kind == "unknown":
        spec.attempt -= 1
        spec.handed_back += 1
        stranding.note_handed_back(transition, spec)
        tasks.postpone(transition, spec, transition.jittered(min(0.05 * 2 ** min(spec.handed_back, 10), 2)))
    else:
        spec.extra_starts += outcome.kind in ("deferred", "starved")
        tasks.next_attempt(transition, spec)


def _feeder_gone() -> RunFailed:
    return RunFailed("The client that was feeding the run's input stream went away before the stream ended.")
