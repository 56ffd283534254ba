"""The planner's entry: a checkpoint and its news in, one commit out."""

from __future__ import annotations

from contextlib import suppress

from ..errors import IncompatibleGraph, OrchestratorError, StoreUnavailable, UnreadableRecord, error_to_json
from ..graph.plan import Plan
from ..protocol.format import as_json, read, write
from ..protocol.messages import Job, Outcome, Reply, Request, Spec
from ..protocol.records import Lease, News, Status, Timer
from . import deploys, lifecycle, moves, pipelining, requests
from .transition import Notice, Turn, World


def plan_turn(plan: Plan, lease: Lease, world: World, retention: float) -> Turn:
    """Take in a lease's news. The turn's `commit` is complete, and its `forks` are to be submitted first."""
    turn = Turn(plan, lease, world)
    was_frozen, misfit = turn.head.frozen, None
    if turn.head.shape != plan.shape and turn.status != Status.SUCCEEDED:
        try:
            deploys.adopt(turn)
        except IncompatibleGraph as error:
            misfit = error
    # A result that beat the run's halt must be known to a `retry()`, even one that was posted before it.
    for news in sorted(lease.news, key=lambda news: lease.run.status.finished and news.spec is None):
        _take(turn, news, misfit)
        if misfit is None:
            moves.drain(turn)
    if misfit is None:
        moves.drain(turn)
    if not turn.status.finished:
        _carry_on(turn, was_frozen, misfit is not None)
    _wrap_up(turn, retention)
    turn.finish()
    return turn


def _take(turn: Turn, news: News, misfit: IncompatibleGraph | None) -> None:
    if news.spec is not None:
        spec = read(Spec, news.spec)
        outcome = read(Outcome, news.text) if news.kind == "text" else Outcome(news.kind)  # type: ignore[arg-type]
        turn.specs.setdefault(spec.task, spec)
        if outcome.kind == "failed" and not turn.status.finished and misfit is None:
            pipelining.look_ahead(turn)  # However fast it failed, its chunks reach the output first.
        # A run that has failed keeps results for `retry()`, which starts every other task again.
        if outcome.kind == "done" or not turn.status.finished:
            turn.push("outcome", spec.task, spec.id, as_json(outcome))
    elif news.kind == "admitted":
        _admit(turn)
    elif news.kind == "superseded":
        turn.head.superseded = True
        if not turn.status.finished:
            lifecycle.cancel(turn, "superseded by a later turn of its thread")
    else:
        _request(turn, read(Request, news.text), misfit)


def _request(turn: Turn, request: Request, misfit: IncompatibleGraph | None) -> None:
    if request.job is not None:
        turn.head.job, turn.job = request.job, Job(**request.job)
        lifecycle.set_timeout(turn)
        if turn.lease.run.thread is None:
            _admit(turn)
    elif request.id is not None:
        try:
            if misfit and request.kind not in ("cancel", "fork"):
                raise misfit
            reply = Reply(settled=requests.FROM_CLIENTS[request.kind](turn, request) or [])
        except (StoreUnavailable, UnreadableRecord):
            raise
        except OrchestratorError as error:
            reply = Reply(error_to_json(error))
        turn.commit.replies[request.id] = write(reply)
    elif request.kind in requests.FROM_TIMERS and not turn.status.finished:
        if misfit and request.kind != "timeout":
            later = Timer(turn.off_beat(_MISFIT_WAIT), write(request))
            turn.commit.timers[f"{request.kind}:{request.target}"] = later
        else:
            requests.FROM_TIMERS[request.kind](turn, request)


_MISFIT_WAIT = 1.0
"""How long work that this plan cannot do waits to be offered to a coordinator with another."""


def _admit(turn: Turn) -> None:
    turn.head.begun = True
    turn.push("begin", "")
    if not turn.status.finished:
        turn.commit.status = Status.RUNNING
        turn.log("run_started")
    elif turn.job.input is not None:
        # The input of a turn that ended while it was queued still counts: go as far as its first tasks.
        with suppress(OrchestratorError):
            while turn.agenda and turn.agenda[0][0] not in ("start", "succeed"):
                moves.make(turn, turn.agenda[0])
                turn.agenda.popleft()


def _carry_on(turn: Turn, was_frozen: bool, misfit: bool) -> None:
    head = turn.head
    if misfit:
        if turn.agenda:
            turn.commit.timers["wake"] = Timer(turn.off_beat(_MISFIT_WAIT), write(Request("wake")))
        return
    pipelining.look_ahead(turn)
    busy = bool(turn.agenda or turn.later)
    # A task can be claimed until the freeze is committed, so only a later turn can count the running ones.
    # One that is dropped never reports, so nothing else would bring that turn about.
    turn.commit.again = busy or (head.frozen and (not was_frozen or bool(turn.commit.drop)))
    stopped = head.frozen and was_frozen and not turn.lease.running
    at_rest = head.begun and not busy and (stopped or (head.questions and not head.live))
    if at_rest and (turn.status != Status.PAUSED or turn.commit.log):
        turn.commit.status = Status.PAUSED
        turn.log("run_paused")
        turn.notices.append(Notice("pause", ()))


def _wrap_up(turn: Turn, retention: float) -> None:
    head, thread = turn.head, turn.lease.thread
    if top := turn.scope(""):
        turn.summary.step, turn.summary.state = top.step, top.state
    if thread and turn.summary.state not in (None, thread.state):
        turn.commit.thread_state = turn.summary.state
    if turn.status.finished and head.begun:
        if head.expires is None:
            head.expires = turn.lease.now + retention
            turn.commit.hold_thread = False if thread else None
        turn.commit.retention = max(head.expires - turn.lease.now, 0.001)
