"""`Graph`, the general builder: any nodes, edges, branches and loops."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

from .builder import KeyedBuilder, Targets
from .draft import EdgeDraft
from .runnable import In, Out

if TYPE_CHECKING:
    from typing_extensions import TypeForm


class Graph(KeyedBuilder[In, Out]):
    """Builds a graph of any nodes, edges, branches and loops.

    `input` and `output` are the types that the graph takes and gives. `state` is a class that each run calls
    with no arguments, to make the state that its nodes share.
    """

    _triggers = ("any", "all")

    def __init__(self, input: TypeForm[In], output: TypeForm[Out], *, state: type[Any] | None = None) -> None:
        super().__init__(input, output, state)

    def add_edge(self, source: str, target: str) -> Self:
        """Give the output of `source` to `target`. Returns the builder.

        Each is a node's key, or `START` or `END`. Outputs that reach a node together are merged.
        """
        self._draft.edges.append(EdgeDraft(source, target))
        return self

    def add_branch(self, source: str, condition: Callable[..., Any], targets: Targets) -> Self:
        """Give the output of `source` to the nodes that `condition` chooses. Returns the builder.

        `condition(output)` or `condition(output, state)` returns one of `targets`, or a list of them.
        `targets` is a list of node keys, which may include `END`, or a dict from what the condition returns
        to such a key.
        """
        return self._add_branch(source, condition, targets or ())
