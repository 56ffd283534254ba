"""Which strands are the output of a streaming run. Clients follow the changes in the run's log."""

from __future__ import annotations

from ..protocol import expressions
from ..protocol.expressions import Flow
from .transition import Turn


def bind(turn: Turn, flow: Flow) -> None:
    """Make the output this flow, keeping the strands that are already bound."""
    stale = dict(turn.head.output)
    added: dict[str, Flow] = {}
    for strand in expressions.strands(flow):
        match = next((name for name, bound in stale.items() if bound == strand), None)
        if match is None:
            added[turn.new_id()] = strand
        else:
            del stale[match]
    _change(turn, added, list(stale))


def unbind(turn: Turn, attempt_id: str) -> None:
    """Take out what comes from an attempt that is void."""
    output = turn.head.output
    _change(turn, {}, [name for name, strand in output.items() if attempt_id in expressions.stored(strand)])


def _change(turn: Turn, added: dict[str, Flow], void: list[str]) -> None:
    if added or void:
        kept = {name: strand for name, strand in turn.head.output.items() if name not in void}
        turn.head.output = kept | added
        turn.summary.void += void
        turn.log("output", {"kept": kept, "added": added, "void": void})
