"""`StateGraph`, whose nodes all take and give one state."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Self, TypeVar, Unpack

from .builder import CompileOptions, KeyedBuilder, Targets
from .compiled import CompiledGraph
from .draft import EdgeDraft, ParallelDraft, caller_names, label
from .plan import END

if TYPE_CHECKING:
    from typing_extensions import TypeForm

State = TypeVar("State")


class StateGraph(KeyedBuilder[State, State]):
    """Builds a graph whose input, output and edges are all one state, of the type `state`.

    A node takes the state and returns the new one. It may instead change the state in place and return None.
    A node has at most one exit: an edge, a branch or a parallel. A node with no exit leads to `END`.
    """

    def __init__(self, state: TypeForm[State]) -> None:
        super().__init__(state, state, None)
        self._draft.state_type = self._draft.input_type
        self._draft.on_state = True

    def add_edge(self, source: str, target: str) -> Self:
        """Run `target` after `source`. The edge from `START` says where a run begins. Returns the builder."""
        self._draft.edges.append(EdgeDraft(source, target))
        return self

    def add_branch(self, source: str, condition: Callable[..., Any], targets: Targets | None = None) -> Self:
        """After `source`, run the node that `condition(state)` names. Returns the builder.

        `targets` lists the keys that the condition may return, or is a dict from what it returns to a key. By
        default the condition may name any node, or `END`.
        """
        return self._add_branch(source, condition, targets)

    def add_parallel(
        self,
        source: str,
        targets: Iterable[str],
        *,
        then: str = END,
        merge: Callable[[State, list[State]], Any] | None = None,
    ) -> Self:
        """After `source`, run `targets` side by side and then go to `then`. Returns the builder.

        Each target gets its own copy of the state, and their changes are merged field by field. If `merge` is
        given, `merge(parent, branches)` returns the new state instead. It gets the state from before the
        targets ran, and a list of the state that each target left.
        """
        keys = self._keys(targets, f"The parallel from {label(source)}")
        self._draft.parallels.append(ParallelDraft(source, keys, then, merge, caller_names()))
        return self

    def compile(
        self,
        name: str | None = None,
        *,
        cloner: Callable[[State], State] | None = None,
        **options: Unpack[CompileOptions],
    ) -> CompiledGraph[State, State]:
        """Check the graph, and return a `CompiledGraph` that can run.

        Raises `GraphError`, whose `problems` lists every mistake. `name` and `options` are as for
        `Graph.compile`.

        `cloner(state)` returns a copy of the state. It replaces the usual deep copy, so the state may hold
        objects that cannot be stored. Such a graph runs only in this process.
        """
        return self._compile(name, cloner, **options)
