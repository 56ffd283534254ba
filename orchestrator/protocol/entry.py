"""What a run begins with: its validated input and its first state.

The planner works these out, unless that would fetch a blob. A worker then does, in the run's *entry task*.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ..graph.lookups import ROOT_LAYER
from ..values.codec import Tree
from ..values.merge import next_turn, refuse_unknown_fields
from .evaluation import Evaluator
from .ids import ValueId
from .messages import EntrySpec
from .summaries import RunSummary


@dataclass(frozen=True)
class Entering:
    """Both methods run users' validators."""

    evaluator: Evaluator
    entry: EntrySpec
    on_thread: bool

    def input(self, given: Tree) -> Tree:
        plan = self.evaluator.plan
        assert plan
        return plan.codec.coerce(
            given, RunSummary if self.entry.follows and plan.input_type is Any else plan.input_type
        )

    def state(self, given: Tree, version: ValueId | None) -> Tree:
        """`version` is the state that the thread has carried over from its last turn."""
        plan, update, carried = self.evaluator.plan, self.entry.update, None
        assert plan
        if version and update != "replace":
            # This gives defaults to the fields that the classes have gained.
            copier = self.evaluator.values.copier(plan.codec)
            carried = copier.encode(copier.decode(self.evaluator.values.tree(version)[ROOT_LAYER]))
        if not plan.on_state and not update:
            return carried or plan.codec.encode(plan.state_type())
        if self.on_thread:
            refuse_unknown_fields(given, plan.state_type)
        if carried is None:
            return plan.codec.coerce(given, plan.state_type)
        return next_turn(carried, given, plan.state_type, plan.codec)
