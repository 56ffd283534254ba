"""`InnerGraph`: how a node describes a graph that it runs by itself, such as one of LangGraph."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, slots=True)
class InnerGraph:
    """The graph that a node runs inside itself, as the node's method `describe_inner_graph` gives it."""

    nodes: Sequence[str] = ()
    """Their paths, such as `tools` or `research/model`. A subgraph comes before its nodes."""
    edges: Sequence[tuple[str, str, str]] = ()
    """The `source`, `target` and `kind` of each `EdgeInfo`, with paths like those of `nodes`."""
    input_schema: dict[str, Any] | None = None
    output_schema: dict[str, Any] | None = None
    """JSON schemas, which stand for those of the served graph if it declares no types."""
    details: Any = None
    """JSON data, which clients find in `GraphInfo.details`."""
