"""Which streams are the output of a streaming run. Clients follow the changes in the run's log."""

from __future__ import annotations

from ..protocol.checkpoint import LargeOutput
from ..protocol.events import OutputChange
from ..protocol.expressions import ValueExpr, split, value_ids
from ..protocol.format import to_json
from ..protocol.ids import AttemptId
from .transition import Transition

MAX_PARTS_IN_HEAD = 16


def bind(transition: Transition, output: ValueExpr) -> None:
    """Make this expression the output. Its parts that are the output already keep their names."""
    stale = dict(_parts(transition))
    added: dict[str, ValueExpr] = {}
    for single in split(output):
        name = next((name for name, bound in stale.items() if bound == single), None)
        if name is None:
            added[transition.new_id()] = single
        else:
            del stale[name]
    _change(transition, added, list(stale))


def unbind(transition: Transition, attempt_id: AttemptId) -> None:
    """Take out of the output whatever comes from a retracted attempt."""
    output = _parts(transition)
    _change(transition, {}, [name for name, single in output.items() if attempt_id in value_ids(single)])


def _parts(transition: Transition) -> dict[str, ValueExpr]:
    large = transition.record(LargeOutput, "output") if transition.head.has_large_output else None
    return large.parts if large else transition.head.output


def _change(transition: Transition, added: dict[str, ValueExpr], void: list[str]) -> None:
    if added or void:
        kept = {name: single for name, single in _parts(transition).items() if name not in void}
        head, parts = transition.head, kept | added
        head.has_large_output |= len(parts) > MAX_PARTS_IN_HEAD
        head.output = {} if head.has_large_output else parts
        if head.has_large_output:
            transition.set_record("output", LargeOutput(parts))
        transition.summary.void += void
        transition.log("output", to_json(OutputChange, OutputChange(kept, added, void)))
