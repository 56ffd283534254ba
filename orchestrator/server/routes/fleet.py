"""The routes that describe the fleet and its graphs."""

from typing import Any

from orchestrator import FleetStatus, GraphInfo

from ..access import Caller
from ..calls import AnyCall
from ..problems import Refusal
from ..routing import After, Limit, Page, Routes, page

route = Routes("fleet")


@route("GET /v1/graphs", "viewer", Page[GraphInfo])
async def list_graphs(call: AnyCall, after: After = None, limit: Limit = 100) -> Any:
    """List the graphs, with their structure and schemas. All tenants have the same."""
    found = [each for each in await call.client.graphs() if each.name > (after or "")]
    return page(found, limit, lambda each: each.name)


@route("GET /v1/graphs/{graph}", "viewer", GraphInfo)
async def get_graph(call: AnyCall, graph: str) -> Any:
    """One graph's structure and schemas."""
    return await call.client.graph(graph)


@route("GET /v1/status", "viewer", FleetStatus)
async def get_status(call: AnyCall) -> Any:
    """The live processes, the queues and what keeps work from being done. It is not for a tenant's caller."""
    if call.tenant is not None:
        raise Refusal(403, "The fleet's status covers all tenants, so it takes a caller that has none.")
    return await call.client.status()


@route("GET /v1/caller", "viewer", Caller)
async def get_caller(call: AnyCall) -> Any:
    """The name, the role and the tenant by which the server knows the caller."""
    return call.caller
