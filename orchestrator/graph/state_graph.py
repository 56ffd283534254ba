"""`StateGraph`, whose nodes all take and give one state."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Self, TypeVar, Unpack

from .builder import CompileOptions, KeyedBuilder, Targets
from .compiled import CompiledGraph
from .draft import EdgeDraft, ParallelDraft, label
from .hints import caller_names
from .plan import END

if TYPE_CHECKING:
    from typing_extensions import TypeForm

State = TypeVar("State")


class StateGraph(KeyedBuilder[State, State]):
    """A graph whose input, output and edges are the state.

    A node returns the state, or None for the one that it was given, as it has changed it. It has at most
    one exit: an edge, a branch or a parallel. With none it leads to END.
    """

    def __init__(self, state: TypeForm[State]) -> None:
        super().__init__(state, state, None)
        self._draft.state_type = self._draft.input_type
        self._draft.on_state = True

    def add_edge(self, source: str, target: str) -> Self:
        """Run `target` after `source`. The edge from START says where a run begins."""
        self._draft.edges.append(EdgeDraft(source, target))
        return self

    def add_branch(self, source: str, condition: Callable[..., Any], targets: Targets | None = None) -> Self:
        """After `source`, run the node that `condition(state)` names: by default any node, or END."""
        return self._add_branch(source, condition, targets)

    def add_parallel(
        self,
        source: str,
        targets: Iterable[str],
        *,
        then: str = END,
        merge: Callable[[State, list[State]], Any] | None = None,
    ) -> Self:
        """After `source`, run `targets` side by side, each on its own copy of the state, and go to `then`.

        Their changes are merged field by field, unless `merge(parent, branches)` returns the new state.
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
        """Check the graph and freeze it. Raises `GraphError`, whose `problems` lists every mistake.

        `cloner` replaces the deep copy, so the state may hold what cannot be stored. Such a graph runs
        only in this process.
        """
        return self._compile(name, cloner, **options)
