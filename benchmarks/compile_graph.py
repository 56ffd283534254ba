"""Large graphs to build and compile, one for each builder."""

from __future__ import annotations

import time
from collections.abc import Callable
from itertools import pairwise
from typing import Any

from pydantic import BaseModel

from orchestrator import END, START, Chain, Graph, StateGraph, Workflow


class Document(BaseModel):
    text: str = ""
    scores: dict[str, list[float]] = {}


def new_node() -> Callable[[Document], Document]:
    """A function of its own for each node, whose annotations are strings that compile must resolve."""

    def node(document: Document) -> Document:
        return document

    return node


def is_done(document: Document) -> str:
    return END


def with_nodes(builder: Any, keys: list[str]) -> Any:
    for key in keys:
        builder.add_node(key, new_node())
    return builder


def line_with_branches(keys: list[str]) -> object:
    graph = with_nodes(Graph(Document, Document), keys)
    for source, target in pairwise([START, *keys, END]):
        graph.add_edge(source, target)
    for key in keys[::10]:
        graph.add_branch(key, is_done, [keys[0], END])
    return graph.compile()


def wide_dag(keys: list[str]) -> object:
    graph = Graph(Document, dict[str, Document])
    for key in keys:
        graph.add_node(key, new_node(), output_key=key).add_edge(START, key).add_edge(key, END)
    return graph.compile(trigger="all")


def state_graph(keys: list[str]) -> object:
    graph = with_nodes(StateGraph(Document), keys)
    for source, target in pairwise([START, *keys]):
        graph.add_edge(source, target)
    return graph.compile()


def chain(keys: list[str]) -> object:
    stages = Chain(Document, Document)
    for key in keys:
        stages.append(new_node(), key=key)
    return stages.compile()


def workflow(keys: list[str]) -> object:
    flow = with_nodes(Workflow(Document, Document), keys)
    for source, target in pairwise([START, *keys, END]):
        flow.add_edge(source, target, {"text": "text", "scores": "scores"})
    return flow.compile()


BUILDS = (line_with_branches, wide_dag, state_graph, chain, workflow)


def seconds(build: Callable[[list[str]], object], nodes: int) -> float:
    keys = [f"n{place}" for place in range(nodes)]
    began = time.process_time()
    build(keys)
    return time.process_time() - began
