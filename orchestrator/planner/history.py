"""A run's history: one entry for each step of its top graph, with enough to fork from."""

from __future__ import annotations

from collections.abc import Mapping

from ..errors import RunConflict
from ..graph.lookups import ROOT_LAYER
from ..graph.plan import START
from ..protocol.format import read, write
from ..protocol.ids import TOP_SCOPE
from ..protocol.scopes import HistoryEntry, Inputs, NodeRecord, Scope
from .transition import Transition


def add_entry(
    transition: Transition,
    scope: Scope,
    ran: list[str],
    ready: Mapping[str, Inputs],
    done: Mapping[str, NodeRecord],
) -> None:
    if scope.id == TOP_SCOPE and not transition.preview:
        nodes = [key for key in ran if key != START]
        entry = HistoryEntry(
            scope.step, round(transition.lease.now, 3), nodes, scope.state, dict(ready), dict(done)
        )
        transition.commit.history.append(write(entry))


def top_scope_at(transition: Transition, step: int) -> Scope:
    """The top scope as it was after a step. For a DAG, the caller works out which nodes are ready."""
    entries = [read(HistoryEntry, text) for text in [*transition.reads.history(), *transition.commit.history]]
    steps = [entry.step for entry in entries]
    if step not in steps:
        known = f"steps {steps[0]} to {steps[-1]}" if steps else "no step yet"
        raise RunConflict(f"Run {transition.lease.run.id!r} has no step {step}. Its history has {known}.")
    entries = entries[: steps.index(step) + 1]
    done = {key: node for entry in entries for key, node in entry.done.items()}
    return Scope(
        kind="dag" if done else "pregel",
        step=step,
        counted_from=step,
        state=entries[-1].state,
        layer=ROOT_LAYER if entries[-1].state else None,
        ready=entries[-1].ready,
        done=done,
        epoch=max((node.epoch for node in done.values()), default=0) + 1,
        base=done[START].base if done else None,
    )
