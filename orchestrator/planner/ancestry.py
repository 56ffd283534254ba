"""Which nodes of a DAG come before which. A set of nodes is an integer, with bits in declared order."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from graphlib import TopologicalSorter

from ..graph.plan import Plan
from ..values.trees import digest


class Ancestry:
    def __init__(self, graph: Plan) -> None:
        self.keys = list(graph.order)
        self.bit = {key: 1 << place for place, key in enumerate(self.keys)}
        in_order = list(TopologicalSorter(graph.predecessors).static_order())
        self.ancestors = self._reachable(in_order, graph.predecessors)
        self.descendants = self._reachable(in_order[::-1], graph.successors)
        self.digest = digest([[key, sorted(graph.predecessors[key])] for key in self.keys])
        """The same for two graphs in which every set means the same."""

    @classmethod
    def of(cls, graph: Plan) -> Ancestry:
        if cls not in graph.memo:
            graph.memo[cls] = cls(graph)
        known: Ancestry = graph.memo[cls]
        return known

    def _reachable(self, in_order: list[str], links: Mapping[str, Sequence[str]]) -> dict[str, int]:
        found: dict[str, int] = {}
        for key in in_order:
            found[key] = 0
            for other in links[key]:
                found[key] |= found[other] | self.bit[other]
        return found

    def through(self, keys: Iterable[str]) -> int:
        """These nodes and their ancestors."""
        nodes = 0
        for key in keys:
            nodes |= self.ancestors[key] | self.bit[key]
        return nodes

    def names(self, nodes: int) -> list[str]:
        keys = []
        while nodes:
            keys.append(self.keys[nodes.bit_length() - 1])
            nodes ^= self.bit[keys[-1]]
        return keys

    def heads(self, nodes: int) -> list[str]:
        """Those of the nodes that no other of them follows."""
        heads = []
        while nodes:
            heads.append(self._descent(nodes)[-1])
            nodes &= ~self.through(heads[-1:])
        return heads

    def merge_order(self, key: str, edited: int) -> list[int]:
        """Sorts the nodes of `edited` as a merge does: each after its ancestors, and else in declared order.

        A node waits for its ancestor that was declared last, then for the last among those that follow that
        ancestor, and so on.
        """
        return [self.bit[each] for each in self._descent(edited & self.through([key]))]

    def merged_after(self, key: str, edited: int) -> int:
        """The nodes of `edited` that `merge_order` puts after this one."""
        later, tied = 0, edited
        for each in self._descent(edited & self.through([key])):
            while declared_later := tied & ~later & -(self.bit[each] << 1):
                first = declared_later & -declared_later
                later |= tied & (first | self.descendants[self.keys[first.bit_length() - 1]])
            tied &= self.descendants[each]
        return later | tied

    def _descent(self, nodes: int) -> list[str]:
        """The node that was declared last, then the last of its descendants among `nodes`, and so on."""
        keys = []
        while nodes:
            keys.append(self.keys[nodes.bit_length() - 1])
            nodes &= self.descendants[keys[-1]]
        return keys
