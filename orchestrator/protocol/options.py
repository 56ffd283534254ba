"""A run's options. Small ones travel in each spec, and large ones are one stored value of the run."""

from __future__ import annotations

from collections.abc import Mapping

from ..graph.plan import show_path
from ..values.codec import Tree

INLINE_OPTIONS_BYTES = 2000


def options_at(path: list[str], options: Tree, node_options: Mapping[str, Tree]) -> Tree:
    """The run's options, overridden by those of each enclosing node and then by the node's own."""
    for depth in range(1, len(path) + 1) if node_options else ():
        if extra := node_options.get(show_path(path[:depth])):
            options = {**(options or {}), **extra}
    return options
