"""Pydantic AI's agents as graphs, and its tools as tools of our agents.

An agent or a tool can be used as it is. The two exported functions are for one that needs settings.
`orchestrator.adapters` calls the others.
"""

from __future__ import annotations

from typing import Any

from pydantic_ai.agent import AbstractAgent, WrapperAgent

from orchestrator import CompiledGraph

from .graph import as_graph as as_graph
from .graph import durable_agent
from .tools import as_tools as as_tools
from .tools import with_deps

__all__ = ["durable_agent", "with_deps"]


def as_node(agent: AbstractAgent[Any, Any]) -> CompiledGraph[Any, Any]:
    return as_graph(agent, None)


def own_name(agent: AbstractAgent[Any, Any]) -> str | None:
    return agent.name


def parts(agent: AbstractAgent[Any, Any]) -> list[Any]:
    return [agent.wrapped, *parts(agent.wrapped)] if isinstance(agent, WrapperAgent) else []
