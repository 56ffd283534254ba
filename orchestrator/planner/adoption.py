"""Adopts a run that other code has begun. If that takes reading a blob, the run waits for a worker to do it.

No task of a run that is suspended or over can be claimed, so there the coordinator reads the blob.
"""

from __future__ import annotations

from typing import NamedTuple

from ..errors import IncompatibleGraph, NodeFailed, OrchestratorError, error_from_json, error_to_json
from ..protocol.actions import ApplyOutcome
from ..protocol.checkpoint import Parked
from ..protocol.format import read, write
from ..protocol.ids import ADOPTION_TASK
from ..protocol.messages import Reply, Request, TaskSpec, request_id_of
from ..protocol.records import InboxMessage, Status
from . import deploys, lifecycle, outcomes, parking, requests
from .offloading import NeedsWorker
from .transition import Transition
from .workspace import Calls

_HELD_REQUESTS = ("resume", "pause", "retry")


class Adoption(NamedTuple):
    messages: list[InboxMessage]
    """Those that the transition is to act on."""
    incompatible: IncompatibleGraph | None = None
    """Why no action may be carried out. It is a `Misfit`, unless a worker has yet to tell."""
    reason: str | None = None
    """What the run is to be marked as stranded for."""


def adopt(transition: Transition) -> Adoption:
    head, messages = transition.head, list(transition.lease.messages)
    if waiting := parking.find(transition, ADOPTION_TASK):
        held = [InboxMessage("text", text) for text in waiting.requests]
        messages = held + [each for each in messages if not _take_own(transition, each)]
    if error := _failure_to_read(transition):
        return _give_up(transition, error, messages)
    try:
        if head.shape != transition.plan.shape and transition.status != Status.SUCCEEDED:
            _adopt(transition, messages)
    except deploys.Misfit as error:
        parking.withdraw(transition, ADOPTION_TASK)
        return Adoption(messages, error, error.reason)
    except NeedsWorker as need:
        if not transition.status.finished:  # Or else nothing depends on the answer before a `retry()`.
            return _wait(transition, need, messages)
    parking.withdraw(transition, ADOPTION_TASK)
    return Adoption(messages)


def _adopt(transition: Transition, messages: list[InboxMessage]) -> None:
    retried = transition.status.finished and any(requests.kind_of(each) == "retry" for each in messages)
    if not retried and not transition.head.suspended:
        transition.calls = Calls(transition.unparked.outcomes if transition.unparked else {})
    try:
        deploys.adopt(transition)
    finally:
        transition.calls = transition.unparked = None


def _wait(transition: Transition, need: NeedsWorker, messages: list[InboxMessage]) -> Adoption:
    waiting = parking.find(transition, ADOPTION_TASK)
    if waiting is None or waiting.awaited != need.key:
        parking.withdraw(transition, ADOPTION_TASK)
        parking.send(transition, ADOPTION_TASK, waiting := Parked(awaited=need.key), need, urgent=True)
    waiting.requests = [each.text for each in messages if requests.kind_of(each) in _HELD_REQUESTS]
    mark = transition.head.stranding
    return Adoption(
        [each for each in messages if each.text not in waiting.requests],
        IncompatibleGraph("A worker is looking whether the deployed graph fits the run."),
        mark.reason if mark and mark.until is None else None,
    )


def _failure_to_read(transition: Transition) -> OrchestratorError | None:
    """The worker's error, unless that was in users' code and so is a verdict. A blob may be missing."""
    failure = transition.unparked and transition.unparked.outcomes[transition.unparked.awaited].error
    error = error_from_json(failure) if failure else None
    return None if isinstance(error, NodeFailed) else error


def _give_up(transition: Transition, error: OrchestratorError, messages: list[InboxMessage]) -> Adoption:
    if not transition.status.finished:
        lifecycle.fail(transition, error)
    held = [each for each in messages if requests.kind_of(each) in _HELD_REQUESTS]
    for each in held:
        transition.commit.replies[request_id_of(each.text) or ""] = write(Reply(error_to_json(error)))
    return Adoption([each for each in messages if each not in held])


def _take_own(transition: Transition, message: InboxMessage) -> bool:
    """Act on the message if it is about the worker's task, since no action is carried out meanwhile."""
    if message.spec is None:
        if is_own := message.text == write(due := Request("due", target=ADOPTION_TASK)):
            requests.handle(transition, due, None)
        return is_own
    if is_own := (spec := read(TaskSpec, message.spec)).task == ADOPTION_TASK:
        outcomes.apply(transition, ApplyOutcome(spec.task, spec.attempt_id, outcomes.outcome_of(message)))
    return is_own
