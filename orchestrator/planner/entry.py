"""What a run begins with: its validated input and its first state."""

from __future__ import annotations

from typing import Any

from ..graph.lookups import ROOT_LAYER
from ..protocol.expressions import ValueExpr
from ..protocol.ids import ValueId
from ..protocol.messages import UpdateKind
from ..protocol.summaries import RunSummary
from ..values.codec import Tree
from ..values.merge import next_turn, refuse_unknown_fields
from ..values.patches import diff
from . import state
from .offloading import offloadable
from .workspace import Workspace


@offloadable
def input_and_state(
    space: Workspace,
    path: list[str],
    *,
    input: ValueExpr | None,
    carried: ValueId | None,
    update: UpdateKind | None,
    follows: bool,
) -> tuple[ValueExpr | None, ValueId | None]:
    """`carried` is the state of the thread's last turn. `update` and `follows` are those of `RunSpec`."""
    plan, version = space.plan, state.compacted(space, path, version=carried)
    given = None if input is None else space.whole(input, path)
    if input is not None and not plan.on_state and not update:
        declared = RunSummary if follows and plan.input_type is Any else plan.input_type
        valid = space.call("The input's validation", path, lambda: plan.codec.coerce(given, declared))
        input = space.put(valid) if diff(given, valid) else input
    if plan.state_type is None:
        return input, None
    first = space.call("The state's class", path, lambda: _first_state(space, given, version, update))
    return input, state.with_layer(space, version, ROOT_LAYER, first)


def _first_state(space: Workspace, given: Tree, version: ValueId | None, update: UpdateKind | None) -> Tree:
    plan, carried = space.plan, None
    if version and update != "replace":
        # This gives defaults to the fields that the classes have gained.
        copier = space.reads.copier(plan.codec)
        carried = copier.encode(copier.decode(space.reads.tree(version)[ROOT_LAYER]))
    if not plan.on_state and not update:
        return carried or plan.codec.encode(plan.state_type())
    if space.on_thread:
        refuse_unknown_fields(given, plan.state_type)
    if carried is None:
        return plan.codec.coerce(given, plan.state_type)
    return next_turn(carried, given, plan.state_type, plan.codec)
