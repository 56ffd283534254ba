"""The planner's entry point: a checkpoint and its inbox messages go in, and one commit comes out."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from ..errors import IncompatibleGraph, OrchestratorError
from ..graph.plan import Plan
from ..protocol.actions import ApplyOutcome, StartNode, Succeed
from ..protocol.format import read
from ..protocol.ids import ADOPTION_TASK, TOP_SCOPE, offloaded_task
from ..protocol.messages import Outcome, TaskSpec
from ..protocol.records import InboxMessage, Lease, Status
from . import adoption, each, lifecycle, parking, pipelining, requests, stranding, waits
from .interrupts import all_open
from .outcomes import outcome_of
from .perform import perform, perform_pending
from .transition import GraphEvent, PlannerReads, Transition


def plan_transition(plan: Plan, lease: Lease, reads: PlannerReads, retention: float) -> Transition:
    """Act on a lease's messages. The caller writes the transition's `commit`."""
    transition = Transition.begin(plan, lease, reads)
    was_suspended = transition.head.suspended
    messages, incompatible, stranded = adoption.adopt(transition)
    for message in _in_order(lease, messages):
        _take(transition, message, incompatible)
        if incompatible is None:
            perform_pending(transition)
    if incompatible is None:
        perform_pending(transition)
        while transition.unmeasured:
            each.measure_results(transition)
            perform_pending(transition)
        if not transition.status.finished:
            if transition.head.dismissed:
                requests.expire(transition, [each for each in all_open(transition).values() if each.task])
            pipelining.look_ahead(transition)
            _pause_if_idle(transition, was_suspended)
        elif transition.head.parked:
            _keep_input(transition)
    elif transition.status.finished and parking.find(transition, ADOPTION_TASK):
        transition.commit.again = True  # To answer the requests that were held.
    stranding.conclude(transition, stranded)
    _update_summary_and_thread(transition, retention)
    transition.finish()
    return transition


def _in_order(lease: Lease, messages: Sequence[InboxMessage]) -> Sequence[InboxMessage]:
    if len(messages) < 2:
        return messages
    if lease.run.status.finished:
        # Tasks' outcomes go before requests. A `retry()` must know of every result that was reported before
        # the end, or it would run that task again. It also waits for the rest of a client's own cancel.
        return sorted(
            messages, key=lambda message: (message.spec is None, requests.kind_of(message) == "retry")
        )
    # The run's timeout goes first, because any other message may lead to users' code that never returns.
    return sorted(messages, key=lambda message: requests.kind_of(message) != "timeout")


def _take(transition: Transition, message: InboxMessage, incompatible: IncompatibleGraph | None) -> None:
    if message.spec is not None:
        _take_outcome(transition, read(TaskSpec, message.spec), outcome_of(message), incompatible is None)
    elif message.kind == "admitted":
        _admit_turn(transition)
    elif message.kind == "superseded":
        transition.head.superseded = True
        if not transition.status.finished:
            lifecycle.cancel(transition, "superseded by a later turn of its thread")
    elif message.kind == "dismissed":
        transition.head.dismissed = True
    elif request := requests.read_or_refuse(transition, message.text):
        if request.spec is None:
            requests.handle(transition, request, incompatible)
        else:
            lifecycle.submitted(transition, request.spec)


def _take_outcome(transition: Transition, spec: TaskSpec, outcome: Outcome, compatible: bool) -> None:
    transition.specs.setdefault(spec.task, spec)
    if outcome.kind == "failed" and not transition.status.finished and compatible:
        # However soon the task failed, the chunks that it made reach the run's output before its error.
        pipelining.look_ahead(transition)
    # A run that has ended keeps results for `retry()`, which starts every other task again.
    if outcome.kind == "done" or not transition.status.finished:
        transition.push(ApplyOutcome(spec.task, spec.attempt_id, outcome))


def _admit_turn(transition: Transition) -> None:
    lifecycle.admit(transition)
    if transition.status.finished and transition.lease.thread and transition.run_spec.input is not None:
        _go_to_first_tasks(transition)  # The turn was cancelled while it was queued.


def _keep_input(transition: Transition) -> None:
    """For a run that has ended, perhaps while a worker was to take in its input."""
    run, top, task = transition.run_spec, transition.scope(TOP_SCOPE), offloaded_task(TOP_SCOPE)
    at_start = top.step == 0 if top else transition.summary.state is None
    is_turn = transition.lease.thread and run.input is not None and not run.update
    if is_turn and at_start and parking.find(transition, task):
        parking.unpark(transition, task)
        _go_to_first_tasks(transition)


def _go_to_first_tasks(transition: Transition) -> None:
    """A turn's input belongs in its thread's state even if the turn has ended, and so can have no task."""
    with suppress(OrchestratorError):
        while transition.pending and not isinstance(transition.pending[0], StartNode | Succeed):
            perform(transition, transition.pending[0])
            transition.pending.popleft()


def _pause_if_idle(transition: Transition, was_suspended: bool) -> None:
    """Pause a run that can do nothing more without a person. Ask for another transition if one is needed."""
    head, commit = transition.head, transition.commit
    busy = bool(transition.pending or transition.left_for_next)
    # Workers can claim tasks until a `pause()` is committed, so only a later transition can see that none is
    # running. A running task's report brings that transition about, but a dropped task never reports.
    commit.again = busy or (head.suspended and (not was_suspended or bool(commit.drop)))
    stopped = head.suspended and was_suspended and not transition.lease.running
    idle = head.begun and not busy and (stopped or (head.open_interrupts and not head.live_tasks))
    if idle and (transition.status != Status.PAUSED or commit.log):
        commit.status = Status.PAUSED
        transition.log("run_paused")
        transition.graph_events.append(GraphEvent("pause", ()))


def _update_summary_and_thread(transition: Transition, retention: float) -> None:
    head, lease, summary, commit = transition.head, transition.lease, transition.summary, transition.commit
    if top := transition.scope(TOP_SCOPE):
        summary.step, summary.state = top.step, top.state
    if lease.thread and summary.state not in (None, lease.thread.state):
        commit.thread_state = summary.state
    if transition.waits_changed:
        summary.waiting = waits.oldest(transition)
    if transition.status.finished:
        lifecycle.announce_ending(transition)
    if transition.status.finished and (head.begun or head.starts is not None):
        if head.expires is None:
            head.expires = lease.now + retention
            commit.hold_thread = False if lease.thread else None
        commit.retention = max(head.expires - lease.now, 0.001)
