"""A run's counters, and the totals of its graph."""

from __future__ import annotations

from ...protocol.records import MAX_TOTALS, Charge
from ...protocol.usage import MODEL_COUNTER
from .rows import RunEntity
from .state import StoreState


def charge(state: StoreState, run: RunEntity, charge: Charge) -> str | None:
    if charge.id in run.charges:
        return None
    for name, ceiling in charge.ceilings.items():
        if run.counters.get(name, 0) >= ceiling:
            return name
    state.put(run, "charges", charge.id, True)
    totals = state.totals.setdefault(run.graph, {})
    has_room = len(totals) < MAX_TOTALS
    for name, amount in charge.amounts.items():
        state.put(run, "counters", name, run.counters.get(name, 0) + amount)
        if name.startswith(MODEL_COUNTER) and (has_room or name in totals):
            totals[name] = totals.get(name, 0) + amount
    return None
