"""`Chain`, which links stages in the order in which they are appended."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Self, Unpack

from .builder import Builder
from .draft import BranchDraft, Draft, EdgeDraft, NodeDraft, NodeOptions, as_str, caller_names
from .plan import END, START
from .runnable import In, Out

if TYPE_CHECKING:
    from typing_extensions import TypeForm


class Chain(Builder[In, Out]):
    """Builds a line of stages, each of which feeds the next.

    `input` and `output` are the types that the chain takes and gives. `state` is a class that each run calls
    with no arguments, to make the state that its nodes share.

    The stages have the keys `node_0`, `node_1` and so on, unless they are given a `key`.
    """

    def __init__(self, input: TypeForm[In], output: TypeForm[Out], *, state: type[Any] | None = None) -> None:
        super().__init__(input, output, state)
        self._stages = 0
        self._last = [START]

    def append(self, node: Any, *, key: str | None = None, **options: Unpack[NodeOptions]) -> Self:
        """Add a stage of one node. `node` and `options` are as for `Graph.add_node`. Returns the builder."""
        key = self._next_key(key)
        self._draft.nodes.append(NodeDraft(key, node, options, caller_names()))
        self._link([key])
        return self

    def append_parallel(
        self, nodes: Mapping[str, Any], *, key: str | None = None, **options: Unpack[NodeOptions]
    ) -> Self:
        """Add a stage that runs all `nodes` on the same input. Returns the builder.

        `nodes` is a dict of at least two nodes, and the stage gives a dict of their outputs under the same
        keys. `options` are as for `Graph.add_node`, and apply to each node. The node keys are the stage's
        `key` followed by `_parallel_0`, `_parallel_1` and so on.
        """
        key = self._next_key(key)
        if not self._can_fork("parallel", key, nodes):
            return self
        if "output_key" in options:
            self._draft.problems.append(f"The parallel {key!r} takes its output keys from its dict alone.")
        members = [
            NodeDraft(f"{key}_parallel_{place}", node, {**options, "output_key": name}, caller_names())
            for place, (name, node) in enumerate(nodes.items())
        ]
        self._draft.nodes += members
        self._link([member.key for member in members])
        return self

    def append_branch(
        self,
        condition: Callable[..., Any],
        nodes: Mapping[str, Any],
        *,
        key: str | None = None,
        **options: Unpack[NodeOptions],
    ) -> Self:
        """Add a stage that runs only the nodes that `condition` chooses. Returns the builder.

        `nodes` is a dict of at least two nodes. `condition(value)` or `condition(value, state)` returns one
        of its keys, or a list of them. Every chosen node feeds the next stage. `options` are as for
        `Graph.add_node`, and apply to each node. The node keys are the stage's `key` followed by `_branch_`
        and the key in `nodes`.
        """
        key, names = self._next_key(key), caller_names()
        if not self._can_fork("branch", key, nodes):
            return self
        targets = {name: f"{key}_branch_{as_str(name)}" for name in nodes}
        self._draft.nodes += [NodeDraft(targets[name], node, options, names) for name, node in nodes.items()]
        self._draft.branches.append(BranchDraft(self._last[0], condition, targets, names))
        self._last = list(targets.values())
        return self

    def _finished_draft(self) -> Draft:
        draft = super()._finished_draft()
        draft.edges += [EdgeDraft(source, END) for source in self._last]
        if not self._stages:
            draft.problems.append("The chain has no stages. Append one.")
        return draft

    def _next_key(self, key: str | None) -> str:
        self._stages += 1
        return f"node_{self._stages - 1}" if key is None else as_str(key)

    def _link(self, targets: list[str]) -> None:
        self._draft.edges += [EdgeDraft(source, target) for source in self._last for target in targets]
        self._last = targets

    def _can_fork(self, kind: str, key: str, nodes: Any) -> bool:
        """Whether the stage can be added. If not, an untyped node takes its place for the later checks."""
        if not isinstance(nodes, Mapping) or len(nodes) < 2:
            problem = "needs a dict of at least two nodes. For one node, use append."
        elif len(self._last) > 1:
            problem = "directly follows a parallel or a branch. Append a Passthrough() between them."
        else:
            return True
        self._draft.problems.append(f"The {kind} {key!r} {problem}")
        self._draft.nodes.append(NodeDraft(key, lambda value: value, {}, {}))
        self._link([key])
        return False
