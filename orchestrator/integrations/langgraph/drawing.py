"""Describes a LangGraph graph for clients, which have none of its code."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from langgraph.constants import END, START
from langgraph.pregel import Pregel
from langgraph.store.memory import InMemoryStore
from pydantic import TypeAdapter

import orchestrator
from orchestrator import InnerGraph
from orchestrator.logs import log

from . import sources
from .shapes import Graph

FACTORY_SECONDS = 10
"""How long a factory may take to give a graph to draw."""

_ENDS = {START: orchestrator.START, END: orchestrator.END}


def describe(source: Any) -> InnerGraph:
    """`details` has what LangGraph's protocol tells of an assistant: its `graph`, `xray` and `schemas`."""
    if not isinstance(source, Pregel):
        source = _attempted(lambda: _made_by(source))
    if source is None:
        return InnerGraph(details={"langgraph": {"graph": None, "xray": None, "schemas": {}}})
    graph: Graph = source
    schemas = {
        "input_schema": _attempted(graph.get_input_jsonschema),
        "output_schema": _attempted(graph.get_output_jsonschema),
        "state_schema": _attempted(lambda: _state_schema(graph)),
        "context_schema": _attempted(graph.get_context_jsonschema),
    }
    details = {
        "graph": _attempted(lambda: graph.get_graph().to_json()),
        "xray": _attempted(lambda: graph.get_graph(xray=True).to_json()),
        "schemas": schemas,
    }
    edges = _attempted(lambda: list(_edges(graph, ""))) or []
    return InnerGraph(
        list(_nodes(graph, "")),
        edges,
        schemas["input_schema"],
        schemas["output_schema"],
        {"langgraph": details},
    )


def _nodes(graph: Graph, path: str) -> Iterator[str]:
    subgraphs = dict(graph.get_subgraphs())
    for name in graph.nodes:
        if name != START:
            yield path + name
            if isinstance(inner := subgraphs.get(name), Pregel):
                yield from _nodes(inner, f"{path}{name}/")


def _edges(graph: Graph, path: str) -> Iterator[tuple[str, str, str]]:
    for edge in graph.get_graph().edges:
        source, target = (path + _ENDS.get(name, name) for name in (edge.source, edge.target))
        yield source, target, "branch" if edge.conditional else "edge"
    for name, inner in graph.get_subgraphs():
        if isinstance(inner, Pregel):
            yield from _edges(inner, f"{path}{name}/")


def _state_schema(graph: Any) -> Any:
    return TypeAdapter(graph.builder.state_schema).json_schema()


def _made_by(factory: Any) -> Graph:
    async def make() -> Graph:
        async with sources.opened(
            factory, {"configurable": {}}, InMemoryStore(), None, "assistants.read"
        ) as graph:
            return graph

    threads = ThreadPoolExecutor(1)  # The caller's thread may have an event loop of its own.
    try:
        return threads.submit(asyncio.run, asyncio.wait_for(make(), FACTORY_SECONDS)).result(FACTORY_SECONDS)
    finally:
        threads.shutdown(wait=False)


def _attempted(describe_part: Callable[[], Any]) -> Any:
    """A graph still runs if a type of it has no schema, or if its factory needs a real run."""
    try:
        return describe_part()
    except Exception as error:
        log.debug("a part of a LangGraph graph cannot be described", error=type(error).__name__)
        return None
