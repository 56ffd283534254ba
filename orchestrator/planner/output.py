"""Which strands are the output of a streaming run. Clients follow the changes in the run's log."""

from __future__ import annotations

from ..protocol import expressions
from ..protocol.expressions import ValueExpr
from .transition import Transition


def bind(transition: Transition, flow: ValueExpr) -> None:
    """Make the output this flow, keeping the strands that are already bound."""
    stale = dict(transition.head.output)
    added: dict[str, ValueExpr] = {}
    for strand in expressions.strands(flow):
        match = next((name for name, bound in stale.items() if bound == strand), None)
        if match is None:
            added[transition.new_id()] = strand
        else:
            del stale[match]
    _change(transition, added, list(stale))


def unbind(transition: Transition, attempt_id: str) -> None:
    """Take out what comes from an attempt that is void."""
    output = transition.head.output
    _change(
        transition, {}, [name for name, strand in output.items() if attempt_id in expressions.stored(strand)]
    )


def _change(transition: Transition, added: dict[str, ValueExpr], void: list[str]) -> None:
    if added or void:
        kept = {name: strand for name, strand in transition.head.output.items() if name not in void}
        transition.head.output = kept | added
        transition.summary.void += void
        transition.log("output", {"kept": kept, "added": added, "void": void})
