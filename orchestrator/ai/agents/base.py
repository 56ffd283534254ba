"""What single agents and teams have in common."""

from __future__ import annotations

import re
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, Unpack

from pydantic import BaseModel, ValidationError

from orchestrator import Budget, CompiledGraph, Graph, GraphError

from ..errors import ToolError
from ..messages import Message, explain
from ..schemas import schema_of
from ..tools import Tool, ToolOptions, tool
from .state import AgentState, Input


@dataclass(frozen=True)
class AgentPlacement:
    """Where an agent's graph is placed: on its own, or as a member of a team.

    A standalone agent owns an `AgentState`. A member has no state of its own and works on the team's, so the
    conversation is never copied between them.
    """

    path: tuple[str, ...]
    """The names of the enclosing teams, outermost first, and then the agent's own name."""
    in_parallel: bool = False
    """Whether a `ParallelAgent` encloses the agent, at any depth."""

    @property
    def standalone(self) -> bool:
        return len(self.path) == 1

    def graph(self, output: Any = None) -> Graph[Any, Any]:
        """An empty graph with the input, output and state types that this placement needs."""
        takes: Any = Input if self.standalone else Any
        gives = output if self.standalone and output is not None else Message
        return Graph(takes, gives, state=AgentState if self.standalone else None)

    def compile(
        self, graph: Graph[Any, Any], max_steps: int, budget: Budget | None
    ) -> CompiledGraph[Any, Any]:
        return graph.compile(self.path[0] if self.standalone else None, max_steps=max_steps, budget=budget)


class BaseAgent(CompiledGraph[Input, Any]):
    """A compiled graph that takes text or messages, and can also be a tool or the member of a team."""

    def __init__(self, name: str, description: str, budget: Budget | None = None) -> None:
        if not isinstance(name, str) or not name:
            raise GraphError(f"An agent needs a name, not {name!r}.")
        self._name, self.description, self._budget = name, description, budget
        self._graph = self._build(AgentPlacement((name,)))
        super().__init__(self._graph.plan)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r}>"

    @property
    def name(self) -> str:
        """The agent's name, which is also the name of its graph."""
        return self._name

    def as_node(self) -> CompiledGraph[Input, Any]:
        """The agent's graph, which a builder uses when the agent is added as a node."""
        return self._graph

    def as_tool(self, *, input: type[BaseModel] | None = None, **options: Unpack[ToolOptions]) -> Tool:
        """Make a tool that runs this agent on a fresh conversation and returns its answer.

        By default the tool has one parameter, the text `request`. If `input` is a pydantic model, the tool's
        parameters are that model's fields, and the agent receives them as JSON. `options` are those of
        `tool`. The tool's name and description default to the agent's, and a description is required.
        """
        options = {
            "name": re.sub(r"[^A-Za-z0-9_-]", "_", self.name),
            "description": self.description,
            **options,
        }
        if not options["description"]:
            raise GraphError(f"The agent {self.name!r} needs a description= to be another agent's tool.")
        options["then"] = self
        if input is None:
            return tool(_ask, **options)

        def validate(arguments: dict[str, Any]) -> dict[str, Any]:
            try:
                return {"request": input.model_validate(arguments).model_dump_json()}
            except ValidationError as error:
                raise ToolError(f"Invalid arguments for {options['name']!r}. {explain(error)}") from None

        return Tool(options["name"], "", schema_of(input), _ask, validate=validate).with_options(**options)

    @property
    @abstractmethod
    def _queue(self) -> str | None:
        """The queue of the agent's first task."""

    def _names(self) -> list[str]:
        """This agent's name, and the names of its members at any depth."""
        return [self.name]

    @abstractmethod
    def _build(self, placement: AgentPlacement) -> CompiledGraph[Any, Any]:
        """Compile this agent's graph for the given placement."""


def _ask(request: str) -> str:
    """
    Args:
        request: The whole task. The agent sees nothing else of this conversation.
    """
    return request


def check_count(value: Any, what: str) -> int:
    """Return `value` if it is a whole number of at least 1. `what` names the option in the error."""
    if type(value) is not int or value < 1:
        raise GraphError(f"{what} must be a whole number, at least 1, not {value!r}.")
    return value
