"""Finds the module of `orchestrator.integrations` that adapts another framework's object.

An object is recognised by the names of its classes, so nothing is imported until one is met.

A module for agents or graphs provides four functions:

- `as_node(given)` returns what `add_node` gets in place of `given`.
- `as_graph(given, name)` returns the compiled graph, named `name`, that a cluster serves for `given`.
- `own_name(given)` returns the name that the user gave it, or None.
- `parts(given)` returns the agents or graphs inside it, at any depth.

A module for tools provides one: `as_tools(given)` returns a list of `orchestrator.ai.Tool`.

Each raises `GraphError` for an object that it cannot adapt.

A module of routes provides `router`, an ASGI app, and is imported at the first request for it.
"""

from __future__ import annotations

from importlib import import_module
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from .errors import GraphError

ClassName = tuple[str, str]
"""A class's top-level package, and its name."""


class Adapter(NamedTuple):
    """A module of `orchestrator.integrations`, and the extra that installs what it imports."""

    module: str
    extra: str

    def load(self) -> Any:
        """Import the module. Raises `GraphError` if the extra is missing or too old."""
        try:
            return import_module(f"{__package__}.integrations.{self.module}")
        except ImportError as error:
            raise GraphError(
                f"This object needs the extra {self.extra!r} ({error}). "
                f"Install it: pip install 'pregel-orchestrator[{self.extra}]'"
            ) from error


GRAPHS: dict[ClassName, Adapter] = {
    ("langgraph", "PregelProtocol"): Adapter("langgraph", "langgraph"),
    ("pydantic_ai", "AbstractAgent"): Adapter("pydantic_ai", "pydantic-ai"),
}
TOOLS: dict[ClassName, Adapter] = {
    ("langchain_core", "BaseTool"): Adapter("langchain_tools", "langchain"),
    ("pydantic_ai", "Tool"): Adapter("pydantic_ai", "pydantic-ai"),
    ("pydantic_ai", "AbstractToolset"): Adapter("pydantic_ai", "pydantic-ai"),
}
ROUTES = {"/langgraph": Adapter("langgraph.server", "langgraph")}
"""By the path under which the HTTP server has them."""

PROJECT = Adapter("langgraph.project", "langgraph")
"""Its `load_project(path)` returns the graphs that a `langgraph.json` names."""

_nodes: WeakValueDictionary[int, Any] = WeakValueDictionary()


def class_names(value: Any) -> list[ClassName]:
    """The class of `value` and its bases. Asking only the type leaves a lazy proxy untouched."""
    return [(str(cls.__module__).partition(".")[0], cls.__name__) for cls in type(value).__mro__]


def adapter_of(value: Any, table: dict[ClassName, Adapter]) -> Adapter | None:
    """The entry of `GRAPHS` or `TOOLS` for `value`, if it has one."""
    return next((table[name] for name in class_names(value) if name in table), None)


def adapted_node(value: Any) -> Any:
    """The node that stands for another framework's agent or graph. Any other value is returned as it is."""
    if (adapter := adapter_of(value, GRAPHS)) is None:
        return value
    note_node(value)
    return adapter.load().as_node(value)


def note_node(value: Any) -> None:
    """Note that `value` is a part of one of our graphs."""
    _nodes[id(value)] = value


def is_node(value: Any) -> bool:
    """Whether `value` is another framework's object that has been compiled into one of our graphs."""
    return id(value) in _nodes
