"""Builds the graph that runs a Pydantic AI agent."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Sequence
from typing import Any, TypedDict, Union, Unpack, get_args, get_type_hints

from pydantic_ai import (
    DeferredToolRequests,
    NativeOutput,
    PromptedOutput,
    TextOutput,
    ToolOutput,
    UsageLimits,
)
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.durable_exec import BaseDurabilityCapability
from pydantic_ai.exceptions import UserError

from orchestrator import (
    END,
    START,
    Budget,
    CompiledGraph,
    Context,
    Each,
    Graph,
    GraphError,
    Passthrough,
    Retry,
)
from orchestrator.adapters import note_node
from orchestrator.ai.agents.state import Input, add_input

from . import deferred, nodes
from .deps import MakeDeps, deps_reader
from .durability import Durability

_MAX_STEPS = 1_000_000
"""An agent's own `usage_limits` end its loop."""


class DurableAgentOptions(TypedDict, total=False):
    """The keyword options of `durable_agent`."""

    deps: MakeDeps | None
    usage_limits: UsageLimits | None
    budget: Budget | None
    queue: str | None
    retry: Retry | None
    timeout: float | None
    approval_timeout: float | None


def durable_agent(
    agent: AbstractAgent[Any, Any], name: str | None = None, **options: Unpack[DurableAgentOptions]
) -> CompiledGraph[Input, Any]:
    """The graph of a Pydantic AI agent, with settings. Its `name` is by default the agent's own.

    `deps(ctx)`, which may be async, makes the agent's deps on the worker. Without it they are the run's
    option `deps`. `usage_limits` are Pydantic AI's and `budget` is ours, and both hold for a whole run.
    `queue`, `retry` and `timeout` are as for `Graph.add_node`, for the task that runs the agent. A call that
    nobody has approved after `approval_timeout` seconds is rejected.
    """
    if not isinstance(agent, AbstractAgent):
        raise GraphError(f"durable_agent takes a Pydantic AI agent, not a {type(agent).__name__}.")
    if unknown := [key for key in options if key not in DurableAgentOptions.__annotations__]:
        known = ", ".join(DurableAgentOptions.__annotations__)
        raise GraphError(f"durable_agent has no option {unknown[0]!r}. Use {known}.")
    note_node(agent)
    return as_graph(agent, name or agent.name, **options)


def as_graph(
    agent: AbstractAgent[Any, Any], name: str | None, **options: Unpack[DurableAgentOptions]
) -> CompiledGraph[Input, Any]:
    author, queue = name or agent.name or "agent", options.get("queue")
    _check(agent, author)
    remedy = "durable_agent(agent, deps=lambda ctx: ...)"
    deps = deps_reader(agent.deps_type, options.get("deps"), f"The agent {author!r}", remedy)
    node = nodes.AgentNode(agent, author, deps, options.get("usage_limits"))

    def begin(_: Any, ctx: Context) -> list[Any]:
        return nodes.begin(author, ctx)

    def ask(question: dict[str, Any], ctx: Context) -> Any:
        answer = deferred.ask(question, ctx, options.get("approval_timeout"))
        return answer if "external" in question else dict(answer)

    output: Any = Union[tuple(_output_types(agent.output_type))]  # noqa: UP007
    graph: Graph[Input, Any] = Graph(Input, output, state=nodes.PydanticAIState)
    graph.add_node("begin", begin, queue=queue, before=add_input)
    graph.add_node("agent", node, queue=queue, retry=options.get("retry"), timeout=options.get("timeout"))
    graph.add_node("review", nodes.review, queue=queue)
    graph.add_node("ask", Each(ask), queue=queue, input_key="questions")
    graph.add_node("finish", Passthrough(), input_key="output")
    graph.add_edge(START, "begin").add_edge("begin", "agent").add_edge("agent", "review")
    graph.add_branch("review", lambda outcome: "finish" if "output" in outcome else "ask", ["finish", "ask"])
    graph.add_edge("ask", "agent").add_edge("finish", END)
    return graph.compile(name, max_steps=_MAX_STEPS, budget=options.get("budget"))


def _check(agent: AbstractAgent[Any, Any], name: str) -> None:
    """Refuse now what Pydantic AI would refuse in every run."""
    try:
        if other := BaseDurabilityCapability.from_agent(agent):
            raise UserError(f"It has {type(other).__name__}, and can have only one engine. Remove that.")
        Durability(name=name).for_agent(agent)
    except UserError as error:
        raise GraphError(f"The agent {name!r} cannot be run: {error}") from None


def _output_types(spec: Any) -> Iterator[Any]:
    """The types of the values that an `output_type` can give. Their classes can then be stored."""
    if isinstance(spec, Sequence):
        for each in spec:
            yield from _output_types(each)
    elif isinstance(spec, NativeOutput | PromptedOutput):
        yield from _output_types(spec.outputs)
    elif isinstance(spec, ToolOutput | TextOutput):
        yield from _output_types(spec.output if isinstance(spec, ToolOutput) else spec.output_function)
    elif inspect.isroutine(spec):
        try:
            yield get_type_hints(spec).get("return", Any)
        except NameError:
            yield Any
    elif DeferredToolRequests in get_args(spec):
        yield from _output_types(get_args(spec))
    elif (
        isinstance(spec, type) and issubclass(spec, dict | str) and spec.__module__.startswith("pydantic_ai")
    ):
        yield Any  # A class that only carries a schema, as `StructuredDict` makes.
    elif spec is not DeferredToolRequests:
        yield spec
