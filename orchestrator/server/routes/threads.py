"""The routes for threads."""

from typing import Any

from orchestrator import AsyncThread, RunSummary

from ..bodies import Pruned, Pruning, State, StateChange
from ..calls import Call, TenantCall
from ..routing import After, Limit, Page, Routes, page

route = Routes("threads")

_THREAD = "/v1/graphs/{graph}/threads/{thread:path}"


@route("GET /v1/graphs/{graph}/threads", "viewer", Page[str])
async def list_threads(call: TenantCall, graph: str, after: After = None, limit: Limit = 100) -> Any:
    """The ids of the graph's threads, in order. `/v1/runs` lists a thread's turns."""
    await call.client.graph(graph)
    return page(
        await call.client.threads(graph, tenant=call.tenant, after=after, limit=limit + 1), limit, str
    )


@route(f"GET {_THREAD}", "viewer", State)
async def get_thread(call: TenantCall, graph: str, thread: str) -> Any:
    """The thread's latest state, which is null until it has one."""
    return {"state": await (await _thread(call, graph, thread)).state()}


@route(f"PATCH {_THREAD}", "admin", State, allow="state")
async def update_thread(call: TenantCall, graph: str, thread: str, body: StateChange) -> Any:
    """Set some fields of the state, and extend its lists, in a turn of its own."""
    return {"state": await (await _thread(call, graph, thread)).update(body.state, by=call.caller.name)}


@route(f"PUT {_THREAD}", "admin", State, allow="state")
async def replace_thread(call: TenantCall, graph: str, thread: str, body: StateChange) -> Any:
    """Replace the whole state, in a turn of its own."""
    found = await _thread(call, graph, thread)
    return {"state": await found.update(body.state, replace=True, by=call.caller.name)}


@route(f"DELETE {_THREAD}", "admin", status=204)
async def delete_thread(call: TenantCall, graph: str, thread: str, forks: bool = False) -> None:
    """Remove the thread, its state and its turns and, with `forks`, its forks."""
    await (await _thread(call, graph, thread)).delete(forks=forks)


@route("POST /v1/graphs/{graph}/prune", "admin", Pruned)
async def prune_thread(call: TenantCall, graph: str, thread: str, body: Pruning | None = None) -> Any:
    """Free the old versions of a thread's state."""
    return {"freed": await (await _thread(call, graph, thread)).prune(body.keep if body else 0)}


@route("GET /v1/graphs/{graph}/forks", "viewer", Page[RunSummary])
async def list_forks(
    call: TenantCall, graph: str, thread: str, after: After = None, limit: Limit = 100
) -> Any:
    """The forks of a thread's turns, newest first."""
    found = await (await _thread(call, graph, thread)).forks(limit + 1, before=after)
    return page([call.censored(each) for each in found], limit, lambda run: run.id)


async def _thread(call: Call, graph: str, thread: str) -> AsyncThread:
    await call.client.graph(graph)
    return call.client.thread(graph, thread, tenant=call.tenant)
