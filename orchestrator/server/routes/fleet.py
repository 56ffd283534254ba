"""The routes that describe the fleet and its graphs."""

from typing import Any

from orchestrator import FleetStatus, GraphInfo, LimitInfo

from ..access import GUARDED_ACTIONS, Caller
from ..bodies import ServerInfo
from ..calls import AnyCall, Call, TenantCall
from ..problems import Refusal
from ..routing import After, AfterNumber, Limit, Page, Routes, page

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
    _refuse_tenants(call)
    return await call.client.status()


@route("GET /v1/counts", "viewer", dict[str, int])
async def count_runs(call: AnyCall, graph: str | None = None) -> Any:
    """How many runs have each status. It is not for a tenant's caller."""
    _refuse_tenants(call)
    return await call.client.counts(graph)


@route("GET /v1/limits", "viewer", Page[LimitInfo])
async def list_limits(call: TenantCall, after: AfterNumber = None, limit: Limit = 100) -> Any:
    """The graphs' limits, and how much of each is in use. It is not for a tenant's caller."""
    _refuse_tenants(call)
    found = await call.client.limits(tenant=call.tenant)
    return page(found[(first := after or 0) :], limit, lambda _: first + limit)


@route("GET /v1/caller", "viewer", Caller)
async def get_caller(call: AnyCall) -> Any:
    """The name, the role and the tenant by which the server knows the caller."""
    return call.caller


@route("GET /v1/server", "viewer", ServerInfo)
async def get_server(call: AnyCall) -> Any:
    """How this server is set up, as far as that concerns the caller."""
    flower_url = call.service.flower_url if call.caller.tenant is None else None
    return {"allowed": [name for name in GUARDED_ACTIONS if call.may(name)], "flower_url": flower_url}


def _refuse_tenants(call: Call) -> None:
    if call.caller.tenant is not None:
        raise Refusal(403, "This covers all tenants, so it takes a caller that has none.")
