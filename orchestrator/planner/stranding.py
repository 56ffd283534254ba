"""Marks a run that the deployed code cannot advance, and offers it again until some process can."""

from __future__ import annotations

from ..graph.plan import show_path
from ..protocol.checkpoint import Stranding
from ..protocol.format import write
from ..protocol.messages import Request, TaskSpec
from ..protocol.records import Timer
from .transition import Transition

FIRST_OFFER_SECONDS, LAST_OFFER_SECONDS = 1.0, 30.0

HANDED_BACK_TOO_OFTEN = 5
"""How many workers in a row must hand a task back before its run counts as stranded."""

HANDED_BACK_SECONDS = 10.0
"""How long that holds. No message tells the planner that a worker has taken the task after all."""


def offer_again(transition: Transition, request: Request) -> Timer:
    """A timer that brings a request back, perhaps to a coordinator with other code.

    It waits a tenth of the time that the run has been stranded, so that many such runs cost little.
    """
    found = transition.head.stranding
    waited = transition.lease.now - found.since if found else 0
    delay = min(max(waited / 10, FIRST_OFFER_SECONDS), LAST_OFFER_SECONDS)
    return Timer(transition.jittered(delay), write(request))


def note_handed_back(transition: Transition, spec: TaskSpec) -> None:
    if spec.handed_back >= HANDED_BACK_TOO_OFTEN:
        reason = (
            f"The workers lack the node {show_path(spec.blamed_path)!r}, or are of an older release. "
            "Deploy the coordinators' code to them."
        )
        _note(transition, reason, transition.lease.now + HANDED_BACK_SECONDS)


def conclude(transition: Transition, misfit: str | None) -> None:
    """Set or clear the run's mark. `misfit` is why this plan does not fit the run, if it does not."""
    head, commit, now = transition.head, transition.commit, transition.lease.now
    if misfit and not transition.status.finished:
        _note(transition, misfit, None)
    elif head.stranding is None:
        return
    elif transition.status.finished or head.stranding.until is None or head.stranding.until <= now:
        head.stranding = commit.timers["wake"] = None
    if found := head.stranding:
        commit.stranded, wake = found.reason, Request("wake")
        commit.timers["wake"] = (
            offer_again(transition, wake) if found.until is None else Timer(found.until - now, write(wake))
        )


def _note(transition: Transition, reason: str, until: float | None) -> None:
    earlier = transition.head.stranding
    transition.head.stranding = Stranding(reason, earlier.since if earlier else transition.lease.now, until)
