"""Draws what a run's tasks did, and when."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass

from .. import AttemptInfo
from .output import duration, say_table

BAR_WIDTH = 30


@dataclass
class TimelineRow:
    """One attempt. Times are in seconds. `started` counts from the run's creation."""

    node: str | None
    items: list[int]
    """Its index in each `Each` that encloses it."""
    step: int | None
    attempt: int | None
    worker: str | None
    started: float
    queued: float
    took: float | None = None
    """While it is running, the time so far."""
    outcome: str = "running"


def row_of(attempt: AttemptInfo, created: float) -> TimelineRow:
    ended = time.time() if attempt.outcome == "running" else attempt.ended
    return TimelineRow(
        attempt.node,
        attempt.items,
        attempt.step,
        attempt.attempt,
        attempt.worker,
        started=attempt.started - created,
        queued=attempt.started - attempt.queued,
        took=None if ended is None else max(0, ended - attempt.started),
        outcome="cache hit" if attempt.cache == "hit" else attempt.outcome,
    )


def name_of(attempt: AttemptInfo | TimelineRow) -> str:
    return f"{attempt.node}{''.join(f'[{index}]' for index in attempt.items)}"


def draw(attempts: Sequence[TimelineRow]) -> None:
    """A row for each attempt. In its bar, dots are time in the queue and hashes are time on the worker."""
    begin = min(each.started - each.queued for each in attempts)
    end = max(each.started + (each.took or 0) for each in attempts)

    def column(at: float) -> int:
        return min(BAR_WIDTH - 1, int((at - begin) / (end - begin or 1) * BAR_WIDTH))

    def bar(each: TimelineRow) -> str:
        sent, started = column(each.started - each.queued), column(each.started)
        ended = column(each.started + (each.took or 0))
        return (
            "|" + (" " * sent + "." * (started - sent) + "#" * (ended - started + 1)).ljust(BAR_WIDTH) + "|"
        )

    say_table(
        ["STEP", "NODE", "ATTEMPT", "WORKER", "QUEUED", "RAN", "OUTCOME", "TIMELINE"],
        (
            [a.step, name_of(a), a.attempt, a.worker, duration(a.queued), duration(a.took), a.outcome, bar(a)]
            for a in attempts
        ),
    )
