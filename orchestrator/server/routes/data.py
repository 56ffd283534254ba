"""The routes for what outlives runs: memory, cached results, and all of a tenant's data."""

from typing import Any

from ..bodies import MemoryItem, MemoryWrite, Value
from ..calls import AnyCall, TenantCall
from ..problems import Refusal
from ..routing import After, Limit, Page, Routes, page

route = Routes("data")

_ABSENT = object()


@route("GET /v1/memory", "viewer", Page[MemoryItem])
async def list_memory(call: TenantCall, prefix: str = "", after: After = None, limit: Limit = 100) -> Any:
    """The keys that start with `prefix`, in order, each with its value."""
    found = await call.client.memory(call.tenant).list(prefix, after=after, limit=limit + 1)
    return page(
        [{"key": key, "value": value} for key, value in found.items()], limit, lambda each: each["key"]
    )


@route("GET /v1/memory/{key:path}", "viewer", Value)
async def get_memory(call: TenantCall, key: str) -> Any:
    """A key's value."""
    if (value := await call.client.memory(call.tenant).get(key, _ABSENT)) is _ABSENT:
        raise Refusal(404, "Memory has no such key.")
    return {"value": value}


@route("PUT /v1/memory/{key:path}", "admin", status=204)
async def put_memory(call: TenantCall, key: str, body: MemoryWrite) -> None:
    """Set a key's value, for `ttl` seconds or for good."""
    await call.client.memory(call.tenant).put(key, body.value, body.ttl)


@route("DELETE /v1/memory/{key:path}", "admin", status=204)
async def delete_memory(call: TenantCall, key: str) -> None:
    """Remove a key, if it is there."""
    await call.client.memory(call.tenant).delete(key)


@route("DELETE /v1/cache", "admin", status=204)
async def clear_cache(call: TenantCall, graph: str | None = None, node: str | None = None) -> None:
    """Remove cached results: all, or a graph's, or those of one of its nodes."""
    await call.client.clear_cache(graph, node, tenant=call.tenant)


@route("DELETE /v1/tenants/{name:path}", "admin", status=204)
async def erase_tenant(call: AnyCall, name: str) -> None:
    """Remove all of a tenant's data, and its keys. After a 503 the work goes on, and a repeat finishes it."""
    call.act_for(name)
    await call.client.erase(tenant=name)
