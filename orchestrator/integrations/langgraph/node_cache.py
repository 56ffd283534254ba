"""Keeps tenants apart in the cache of node results that a user has compiled into a LangGraph graph."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from langgraph.cache.base import BaseCache, FullKey, Namespace
from langgraph.pregel import Pregel

from .shapes import Graph

_tenant: ContextVar[str | None] = ContextVar("tenant", default=None)


@contextmanager
def cached_for(tenant: str | None, graph: Graph) -> Iterator[None]:
    """A subgraph uses its own cache and cannot be replaced by a copy, so the graphs are changed in place."""
    for each in (graph, *(inner for _, inner in graph.get_subgraphs(recurse=True))) if tenant else ():
        if isinstance(each, Pregel) and each.cache is not None and not isinstance(each.cache, _ByTenant):
            each.cache = _ByTenant(each.cache)
    token = _tenant.set(tenant)
    try:
        yield
    finally:
        _tenant.reset(token)


class _ByTenant(BaseCache[Any]):
    """Outside a tenant's run, it changes nothing."""

    def __init__(self, cache: BaseCache[Any]) -> None:
        self._cache = cache

    def get(self, keys: Sequence[FullKey]) -> dict[FullKey, Any]:
        return _as_asked(keys, self._cache.get(list(map(_own, keys))))

    async def aget(self, keys: Sequence[FullKey]) -> dict[FullKey, Any]:
        return _as_asked(keys, await self._cache.aget(list(map(_own, keys))))

    def set(self, pairs: Mapping[FullKey, tuple[Any, int | None]]) -> None:
        self._cache.set({_own(key): pairs[key] for key in pairs})

    async def aset(self, pairs: Mapping[FullKey, tuple[Any, int | None]]) -> None:
        await self._cache.aset({_own(key): pairs[key] for key in pairs})

    def clear(self, namespaces: Sequence[Namespace] | None = None) -> None:
        self._cache.clear(namespaces)

    async def aclear(self, namespaces: Sequence[Namespace] | None = None) -> None:
        await self._cache.aclear(namespaces)


def _own(key: FullKey) -> FullKey:
    return (key[0], f"{tenant}~{key[1]}") if (tenant := _tenant.get()) else key


def _as_asked(keys: Sequence[FullKey], found: Mapping[FullKey, Any]) -> dict[FullKey, Any]:
    return {key: found[_own(key)] for key in keys if _own(key) in found}
