"""The planner's entry: a checkpoint and its news in, one commit out."""

from __future__ import annotations

from contextlib import suppress

from ..errors import IncompatibleGraph, OrchestratorError, StoreUnavailable, UnreadableRecord, error_to_json
from ..graph.plan import Plan
from ..protocol.format import as_json, read, write
from ..protocol.messages import Outcome, Reply, Request, RunSpec, TaskSpec
from ..protocol.records import InboxMessage, Lease, Status, Timer
from . import deploys, lifecycle, moves, pipelining, requests
from .transition import GraphEvent, PlannerReads, Transition


def plan_transition(plan: Plan, lease: Lease, reads: PlannerReads, retention: float) -> Transition:
    """Take in a lease's news. The turn's `commit` is complete, and its `forks` are to be submitted first."""
    transition = Transition(plan, lease, reads)
    was_frozen, misfit = transition.head.frozen, None
    if transition.head.shape != plan.shape and transition.status != Status.SUCCEEDED:
        try:
            deploys.adopt(transition)
        except IncompatibleGraph as error:
            misfit = error
    # A result that beat the run's halt must be known to a `retry()`, even one that was posted before it.
    for news in sorted(lease.messages, key=lambda news: lease.run.status.finished and news.spec is None):
        _take(transition, news, misfit)
        if misfit is None:
            moves.drain(transition)
    if misfit is None:
        moves.drain(transition)
    if not transition.status.finished:
        _carry_on(transition, was_frozen, misfit is not None)
    _wrap_up(transition, retention)
    transition.finish()
    return transition


def _take(transition: Transition, news: InboxMessage, misfit: IncompatibleGraph | None) -> None:
    if news.spec is not None:
        spec = read(TaskSpec, news.spec)
        outcome = read(Outcome, news.text) if news.kind == "text" else Outcome(news.kind)  # type: ignore[arg-type]
        transition.specs.setdefault(spec.task, spec)
        if outcome.kind == "failed" and not transition.status.finished and misfit is None:
            pipelining.look_ahead(transition)  # However fast it failed, its chunks reach the output first.
        # A run that has failed keeps results for `retry()`, which starts every other task again.
        if outcome.kind == "done" or not transition.status.finished:
            transition.push("outcome", spec.task, spec.id, as_json(outcome))
    elif news.kind == "admitted":
        _admit(transition)
    elif news.kind == "superseded":
        transition.head.superseded = True
        if not transition.status.finished:
            lifecycle.cancel(transition, "superseded by a later turn of its thread")
    else:
        _request(transition, read(Request, news.text), misfit)


def _request(transition: Transition, request: Request, misfit: IncompatibleGraph | None) -> None:
    if request.job is not None:
        transition.head.job, transition.job = request.job, RunSpec(**request.job)
        lifecycle.set_timeout(transition)
        if transition.lease.run.thread is None:
            _admit(transition)
    elif request.id is not None:
        try:
            if misfit and request.kind not in ("cancel", "fork"):
                raise misfit
            reply = Reply(settled=requests.FROM_CLIENTS[request.kind](transition, request) or [])
        except (StoreUnavailable, UnreadableRecord):
            raise
        except OrchestratorError as error:
            reply = Reply(error_to_json(error))
        transition.commit.replies[request.id] = write(reply)
    elif request.kind in requests.FROM_TIMERS and not transition.status.finished:
        if misfit and request.kind != "timeout":
            later = Timer(transition.off_beat(_MISFIT_WAIT), write(request))
            transition.commit.timers[f"{request.kind}:{request.target}"] = later
        else:
            requests.FROM_TIMERS[request.kind](transition, request)


_MISFIT_WAIT = 1.0
"""How long work that this plan cannot do waits to be offered to a coordinator with another."""


def _admit(transition: Transition) -> None:
    transition.head.begun = True
    transition.push("begin", "")
    if not transition.status.finished:
        transition.commit.status = Status.RUNNING
        transition.log("run_started")
    elif transition.job.input is not None:
        # The input of a turn that ended while it was queued still counts: go as far as its first tasks.
        with suppress(OrchestratorError):
            while transition.agenda and transition.agenda[0][0] not in ("start", "succeed"):
                moves.make(transition, transition.agenda[0])
                transition.agenda.popleft()


def _carry_on(transition: Transition, was_frozen: bool, misfit: bool) -> None:
    head = transition.head
    if misfit:
        if transition.agenda:
            transition.commit.timers["wake"] = Timer(
                transition.off_beat(_MISFIT_WAIT), write(Request("wake"))
            )
        return
    pipelining.look_ahead(transition)
    busy = bool(transition.agenda or transition.later)
    # A task can be claimed until the freeze is committed, so only a later turn can count the running ones.
    # One that is dropped never reports, so nothing else would bring that turn about.
    transition.commit.again = busy or (head.frozen and (not was_frozen or bool(transition.commit.drop)))
    stopped = head.frozen and was_frozen and not transition.lease.running
    at_rest = head.begun and not busy and (stopped or (head.questions and not head.live))
    if at_rest and (transition.status != Status.PAUSED or transition.commit.log):
        transition.commit.status = Status.PAUSED
        transition.log("run_paused")
        transition.graph_events.append(GraphEvent("pause", ()))


def _wrap_up(transition: Transition, retention: float) -> None:
    head, thread = transition.head, transition.lease.thread
    if top := transition.scope(""):
        transition.summary.step, transition.summary.state = top.step, top.state
    if thread and transition.summary.state not in (None, thread.state):
        transition.commit.thread_state = transition.summary.state
    if transition.status.finished and head.begun:
        if head.expires is None:
            head.expires = transition.lease.now + retention
            transition.commit.hold_thread = False if thread else None
        transition.commit.retention = max(head.expires - transition.lease.now, 0.001)
