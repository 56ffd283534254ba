"""What a schedule's ticks come to, under its policies for overlap and for missed ticks."""

from __future__ import annotations

import math
from dataclasses import replace
from datetime import UTC, datetime

from ..protocol.format import write
from ..protocol.messages import Request
from ..protocol.records import Submission, Value
from ..protocol.schedules import Definition, ScheduleState
from ..values.trees import digest

LATE_SECONDS = 60.0
"""A tick is missed once it is this late."""

OVERTAKEN_SECONDS = 2.0
"""It is also missed once it is this late and the next tick has come."""

MOST_QUEUED = 100
"""How many ticks are dealt with at a time. The rest stay ahead of `ScheduleState.next`."""


def take_due(state: ScheduleState, now: float, busy: bool) -> list[float]:
    """Advance the state, and give the ticks whose runs start now. `busy` says that the last run goes on."""
    overlap = state.definition.overlap
    if state.next is not None and state.next <= now:
        _queue_due(state, state.next, now, busy)
    if overlap == "cancel" and len(state.queued) > 1:
        state.last_skipped, state.queued = state.queued[-2], state.queued[-1:]
    count = len(state.queued) if overlap in ("allow", "cancel") else int(not busy)
    starting, state.queued = state.queued[:count], state.queued[count:]
    return starting


def _queue_due(state: ScheduleState, tick: float, now: float, busy: bool) -> None:
    definition, anchor = state.definition, tick
    timing, catches_up = definition.timing, definition.missed == "all"
    latest = timing.latest(tick, now)
    missed_until = max(now - LATE_SECONDS, min(latest - 0.0005, now - OVERTAKEN_SECONDS))
    if tick <= missed_until and not catches_up:
        runs_latest = definition.missed == "latest" and latest <= missed_until
        if (skipped_until := latest - 0.0005 if runs_latest else missed_until) >= tick:
            state.last_skipped = timing.latest(tick, skipped_until)
        tick = latest if runs_latest else timing.after(missed_until, anchor)
    while tick <= now and len(state.queued) < MOST_QUEUED:
        # Ticks that are caught up on would all overlap each other, so they wait instead.
        if (
            definition.overlap == "skip"
            and (busy or state.queued)
            and not (catches_up and tick <= missed_until)
        ):
            state.last_skipped = tick
        else:
            state.queued.append(tick)
        tick = timing.after(tick, anchor)
    state.next = None if tick == math.inf else tick


def due_time(state: ScheduleState, now: float) -> float | None:
    """When to look at the schedule again. Queued ticks poll for the last run's end, ever less often."""
    if not state.queued:
        return state.next
    poll = now + min(max((now - (state.last_tick or now)) / 20, 0.1), 5)
    return poll if state.next is None or len(state.queued) >= MOST_QUEUED - 1 else min(poll, state.next)


def submission_for(definition: Definition, tick: float, suffix: str = "") -> Submission:
    moment = datetime.fromtimestamp(tick, UTC).isoformat(timespec="milliseconds")
    run_id = f"{definition.id}@{moment.removesuffix('+00:00').removesuffix('.000')}Z{suffix}"
    uid = digest(definition.spec.uid, run_id)
    return Submission(
        run_id,
        definition.graph,
        uid,
        write(Request("submit", spec=replace(definition.spec, uid=uid))),
        {value_id: Value(text) for value_id, text in definition.values.items()},
        definition.thread,
        None if definition.thread is None else definition.if_busy,
        replace(definition.attributes, tick=tick),
    )
