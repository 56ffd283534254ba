"""Chooses which agents and graphs of other frameworks an app serves, and under what names."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from ..adapters import GRAPHS, adapter_of, is_node
from ..errors import GraphError, OrchestratorError
from ..graph.compiled import CompiledGraph
from ..graph.plan import Work
from ..logs import log

Graphs = dict[str, CompiledGraph[Any, Any]]


def foreign_graphs(app: str, variables: Mapping[str, Any], ours: Graphs) -> Graphs:
    """The graphs to serve beside `ours`, for the top-level `variables` of `app`.

    An object that has a name of its own is served under it, as our graphs are. One that has none takes its
    variable's name, unless that starts with an underscore or the object is a part of another.

    An app that has graphs of ours may hold such objects for its own use. So there, one that cannot be served
    is only logged.
    """

    @contextmanager
    def serving(variable: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not ours:
                raise OrchestratorError(f"{variable} in {app} cannot be served: {error}") from error
            log.warning("an object of another framework is not served", variable=variable, reason=str(error))

    found: dict[int, tuple[str, Any, Any]] = {}
    parts: set[int] = set()
    for variable, value in sorted(variables.items(), key=lambda item: item[0].startswith("_")):
        if id(value) not in found and (adapter := adapter_of(value, GRAPHS)):
            with serving(variable):
                module = adapter.load()
                parts |= {id(part) for part in module.parts(value)}
                found[id(value)] = variable, value, module

    if found:
        parts |= {id(value) for value in _used_by_nodes(ours.values())}

    graphs: Graphs = {}
    for variable, value, module in found.values():
        with serving(variable):
            name = module.own_name(value)
            if name is None and (variable.startswith("_") or id(value) in parts or is_node(value)):
                continue
            if name in ours and is_node(value):  # Our graph of that name stands for it.
                continue
            if (name := name or variable) in ours or name in graphs:
                raise GraphError(f"another graph is named {name!r} too. Rename one of them.")
            graphs[name] = module.as_graph(value, name)
    return graphs


def _used_by_nodes(graphs: Iterable[CompiledGraph[Any, Any]]) -> Iterator[Any]:
    """The objects that the graphs' functions name, as `lambda state: graph.invoke(state)` names `graph`."""
    works = (node.body for graph in graphs for _, node in graph.plan.walk() if isinstance(node.body, Work))
    for call in (call for work in works for call in work.forms.values()):
        yield getattr(call.fn, "__self__", None)
        with suppress(TypeError, ValueError):  # It is no plain function, or it has a variable with no value.
            used = inspect.getclosurevars(call.fn)
            yield from (*used.globals.values(), *used.nonlocals.values())
