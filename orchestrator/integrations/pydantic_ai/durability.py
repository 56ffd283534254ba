"""The capability that hands an agent's model requests and tool calls to the current `Journal`."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from functools import cache
from typing import Any

from pydantic_ai import RunContext
from pydantic_ai.agent import AbstractAgent, WrapperAgent
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.durable_exec import (
    JSON_CODEC,
    BaseDurabilityCapability,
    DurabilityEngineSpec,
    DurableOperationId,
    EventStreamHandlerId,
    JournalCallableOperationBackend,
    RoleBasedOperationConfig,
    conversation_id_from_run_id,
)
from pydantic_ai.models import Model, ModelRequestContext
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.toolsets import AbstractToolset, DynamicToolset, ExternalToolset, FunctionToolset

from .journal import Body, Journal, current

Toolset = AbstractToolset[Any]
_NO_CONFIG = RoleBasedOperationConfig[None](model=None, event=None, capability=None, tool=None)


def _journal() -> Journal:
    journal = current.get()
    assert journal
    return journal


class _Backend(JournalCallableOperationBackend[None]):
    def execution_attempt(self) -> int:
        return _journal().ctx.attempt

    async def execute(
        self,
        *,
        operation_id: DurableOperationId,
        name: str,
        body: Body,
        cache_key: tuple[object, ...],
        config: None,
    ) -> object:
        if isinstance(operation_id, EventStreamHandlerId):  # The handler is ours, and only passes tokens on.
            return await body()
        return await _journal().unit(operation_id, name, body, cache_key)


class _Engine(BaseDurabilityCapability[Any]):
    engine_spec = DurabilityEngineSpec(
        engine_name="Orchestrator", durable_unit_noun="step", durable_container_noun="task", codec=JSON_CODEC
    )

    @property
    def in_durable_context(self) -> bool:
        return current.get() is not None

    def get_durable_operation_backend(self) -> _Backend:
        return _Backend(agent_name="agent", default_model_id=self.default_model_id, config=_NO_CONFIG)


class Durability(_Engine):
    """Makes one run of an agent durable, however the agent was built.

    The base class is made for engines whose units run in other processes. It refuses a toolset that has no
    id, and a model that it was not told of. Our units run in the agent's own process, so this class names
    both as the run comes across them.
    """

    def for_agent(self, agent: AbstractAgent[Any, Any]) -> AbstractCapability[Any]:
        self._known_models: list[object] = [agent.model]
        return super().for_agent(_WithToolsets(agent, []))

    def get_default_run_id(self) -> str | None:
        return _journal().ctx.idempotency_key if self.in_durable_context else None

    def get_default_conversation_id(self, run_id: str) -> str | None:
        return conversation_id_from_run_id(run_id)

    def get_wrapper_toolset(self, toolset: Toolset) -> Toolset | None:
        assert self.agent
        leaves: list[Toolset] = []

        def name(leaf: Toolset) -> Toolset:
            # Two MCP servers on one host both have that host as their id.
            own = None if any(leaf.id == each.id for each in leaves) else leaf.id
            leaves.append(_recordable(leaf, own or f"toolset-{len(leaves)}"))
            return leaves[-1]

        named = toolset.visit_and_replace(name)
        return _Engine(name=self.name).for_agent(_WithToolsets(self.agent, leaves)).get_wrapper_toolset(named)

    async def wrap_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, handler: Any
    ) -> Any:
        self._register(ctx, request_context.model)
        return await super().wrap_model_request(ctx, request_context=request_context, handler=handler)

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        self._register(ctx, request_context.model)
        return await super().before_model_request(ctx, request_context)

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        self._register(ctx, request_context.model)
        return await super().prepare_model_request(ctx, request_context)

    def _register(self, ctx: RunContext[Any], model: Model) -> None:
        """Register a model that a capability has chosen, such as a fallback."""
        layers = [model]
        while isinstance(layers[-1], WrapperModel):
            layers.append(layers[-1].wrapped)
        known = [*self._known_models, ctx.model_id and ctx.model]
        if not any(layer is each for layer in layers for each in known):
            self.register_model(f"model-{len(self._known_models)}", model)
            self._known_models.append(model)


class _WithToolsets(WrapperAgent[Any, Any]):
    """An agent as a capability sees it, with other toolsets."""

    def __init__(self, agent: AbstractAgent[Any, Any], toolsets: Sequence[Toolset]) -> None:
        super().__init__(agent)
        self._toolsets = toolsets

    @property
    def toolsets(self) -> Sequence[Toolset]:
        return self._toolsets


def _recordable(leaf: Toolset, id: str) -> Toolset:
    """The toolset, as one that has this id and is of a kind whose calls Pydantic AI hands to an engine."""
    if isinstance(leaf, ExternalToolset):  # Its tools are never called here.
        return leaf
    if not isinstance(leaf, FunctionToolset | DynamicToolset):
        return DynamicToolset(lambda _: leaf, per_run_step=False, id=id)
    if leaf.id == id:
        return leaf
    named = copy.copy(leaf)
    named.__class__ = _with_id(type(leaf), id)
    return named


@cache
def _with_id(cls: type, id: str) -> type:
    """A toolset's `id` is a property that cannot be set."""
    return type(cls.__name__, (cls,), {"id": id})
