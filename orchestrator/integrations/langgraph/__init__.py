"""Runs LangGraph's graphs on the fleet, unchanged. It needs the extra `langgraph`."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from langchain_core import messages
from langchain_core.documents import Document
from langgraph.pregel import Pregel

from orchestrator import Budget, CompiledGraph, Limit, Retry, register_type

from . import sources
from .node import GraphNode, wrapped

__all__ = ["as_graph"]

_DEFAULT_NAME = "LangGraph"


def as_graph(
    graph: Any,
    name: str,
    *,
    queue: str | None = None,
    retry: Retry | None = None,
    timeout: float | None = None,
    limits: Sequence[Limit] = (),
    budget: Budget | None = None,
) -> CompiledGraph[Any, Any]:
    """Make the graph of ours that serves a LangGraph graph, a `StateGraph` or a factory of one as `name`.

    An app does this by itself for the compiled graphs at its top level. Call it to give one the options of
    `add_node`, which hold for the task that runs the whole graph, or a `budget`.
    """
    node = GraphNode(sources.checked(graph), served=True)
    return wrapped(node, queue=queue, retry=retry, timeout=timeout, limits=limits).compile(
        name, budget=budget
    )


def as_node(given: Any) -> Any:
    """The graph's result goes to other nodes, so the classes in it must be storable."""
    graph = sources.checked(given)
    kinds = ("Human", "AI", "System", "Tool", "Chat", "Function", "Remove")
    classes: list[Any] = [getattr(messages, f"{kind}Message") for kind in kinds]
    classes += (
        Document,
        messages.AIMessageChunk,
        getattr(getattr(graph, "builder", None), "output_schema", None),
    )
    for cls in classes:
        with suppress(
            TypeError
        ):  # Such as a schema that is no class. A value that needs it then fails by name.
            register_type(cls)
    return wrapped(GraphNode(graph, served=False))


def own_name(given: Any) -> str | None:
    name: str | None = getattr(given, "name", None)
    return None if name == _DEFAULT_NAME else name


def parts(given: Any) -> list[Any]:
    return [inner for _, inner in given.get_subgraphs(recurse=True)] if isinstance(given, Pregel) else []
