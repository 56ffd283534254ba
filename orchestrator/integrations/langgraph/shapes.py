"""`Shape`: what must be known of a graph, and of the subgraphs that it declares, to record its runs."""

from __future__ import annotations

from typing import Any

from langgraph.channels import UntrackedValue
from langgraph.pregel import Pregel

Graph = Pregel[Any, Any, Any, Any]


class Shape:
    def __init__(self, graph: Graph) -> None:
        graphs = {"": graph, **dict(graph.get_subgraphs(recurse=True))}
        own = {ns: each for ns, each in graphs.items() if isinstance(each, Pregel)}
        self._ranks = {ns: {node: at for at, node in enumerate(each.nodes)} for ns, each in own.items()}
        self.untracked = {
            name
            for each in own.values()
            for name, kind in each.channels.items()
            if isinstance(kind, UntrackedValue)
        }
        """The channels that LangGraph does not save. An undeclared subgraph's are added as they show."""

    def rank(self, ns: str, node: str) -> int:
        """The node's place in its graph, which is the order in which a state lists its tasks."""
        return self._ranks.get(without_ids(ns), {}).get(node, 0)

    def tracked(self, values: Any) -> Any:
        if not (self.untracked and isinstance(values, dict)):
            return values
        return {channel: value for channel, value in values.items() if channel not in self.untracked}


def without_ids(ns: str) -> str:
    """The namespace that a subgraph would have if it had a memory of its own."""
    return "|".join(part.partition(":")[0] for part in ns.split("|"))
