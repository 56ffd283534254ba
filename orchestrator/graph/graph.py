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
    """A graph from `input` to `output`. Each run calls `state()` for the state that its nodes share."""

    _triggers = ("any", "all")

    def __init__(self, input: TypeForm[In], output: TypeForm[Out], *, state: type[Any] | None = None) -> None:
        super().__init__(input, output, state)

    def add_edge(self, source: str, target: str) -> Self:
        """Give the output of `source` to `target`. Outputs that arrive together are merged."""
        self._draft.edges.append(EdgeDraft(source, target))
        return self

    def add_branch(self, source: str, condition: Callable[..., Any], targets: Targets) -> Self:
        """Give the output of `source` to the target, or the list of targets, that `condition` returns.

        It is called as `condition(output)` or `condition(output, state)`. A dict of `targets` leads from
        what it returns to a node's key.
        """
        return self._add_branch(source, condition, targets or ())
