"""Gets the compiled graph for a run from what a user has named: a graph, a builder or a factory."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    asynccontextmanager,
)
from dataclasses import dataclass, fields
from typing import Any, get_args, get_origin

from langchain_core.runnables import RunnableConfig
from langgraph.graph import StateGraph
from langgraph.pregel import Pregel
from langgraph.store.base import BaseStore
from langgraph_sdk.runtime import ServerRuntime

from orchestrator import GraphError

_RUNTIMES = [get_origin(each) for each in get_args(ServerRuntime.__value__)]


@dataclass(frozen=True)
class User:
    """The caller of LangGraph's protocol, as `langgraph_sdk.auth.types.BaseUser` describes one."""

    identity: str
    display_name: str
    is_authenticated: bool = True
    permissions: Sequence[str] = ()

    def __getitem__(self, key: str) -> Any:
        return vars(self)[key]

    def __iter__(self) -> Iterator[str]:
        return iter(vars(self))

    def __contains__(self, key: object) -> bool:
        return key in vars(self)

    def get(self, key: str, default: Any = None) -> Any:
        return vars(self).get(key, default)


def checked(source: Any) -> Any:
    """A builder is compiled. Raises `GraphError` for what cannot give a graph."""
    if isinstance(source, StateGraph):
        return source.compile()
    if not isinstance(source, Pregel) and not (callable(source) and len(_parameters(source)) <= 2):
        raise GraphError(
            f"a {type(source).__name__} cannot run as a LangGraph graph. Pass a compiled graph, "
            "a StateGraph, or a function that makes one from a config, a runtime, both or nothing."
        )
    return source


@asynccontextmanager
async def opened(
    source: Any, config: RunnableConfig, store: BaseStore, context: Any, access: str
) -> AsyncIterator[Pregel[Any, Any, Any, Any]]:
    """A factory may be sync or async, and may give a context manager of either kind."""
    async with AsyncExitStack() as stack:
        made = source
        if not isinstance(source, Pregel):
            runtime = _runtime(access, store, config["configurable"].get("langgraph_auth_user"), context)
            arguments = [runtime if _wants_runtime(each) else config for each in _parameters(source)]
            made = await asyncio.to_thread(source, *arguments)
        if inspect.isawaitable(made):
            made = await made
        if isinstance(made, AbstractAsyncContextManager):
            made = await stack.enter_async_context(made)
        elif isinstance(made, AbstractContextManager):
            made = stack.enter_context(made)
        made = made.compile() if isinstance(made, StateGraph) else made
        if not isinstance(made, Pregel):
            raise GraphError(f"The factory of a LangGraph graph gave a {type(made).__name__}.")
        yield made


def _parameters(factory: Any) -> list[inspect.Parameter]:
    """Those that a server fills. Any other must have a default."""
    return [
        each
        for each in inspect.signature(factory).parameters.values()
        if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)
        and (each.default is each.empty or _wants_runtime(each) or _wants_config(each))
    ]


def _wants_runtime(parameter: inspect.Parameter) -> bool:
    return "ServerRuntime" in str(parameter.annotation) or parameter.name == "runtime"


def _wants_config(parameter: inspect.Parameter) -> bool:
    return "RunnableConfig" in str(parameter.annotation) or parameter.name == "config"


def _runtime(access: str, store: BaseStore, user: User | None, context: Any) -> Any:
    """Of the two kinds of `ServerRuntime`, the one for a run has a `context`."""
    extra = {"context": context} if access == "threads.create_run" else {}
    [kind] = [each for each in _RUNTIMES if any(f.name == "context" for f in fields(each)) == bool(extra)]
    return kind(access_context=access, user=user, store=store, **extra)
