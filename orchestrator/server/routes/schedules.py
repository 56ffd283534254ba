"""The routes for schedules."""

from typing import Any

from orchestrator import RunSummary, Schedule, ScheduleSummary

from ..bodies import ScheduleDefinition
from ..calls import TenantCall
from ..routing import After, Limit, Page, Routes, page
from .steering import checked_options

route = Routes("schedules")


@route("GET /v1/schedules", "viewer", Page[ScheduleSummary])
async def list_schedules(call: TenantCall, after: After = None, limit: Limit = 100) -> Any:
    """List schedules."""
    found = await call.client.schedules(tenant=call.tenant, after=after, limit=limit + 1)
    return page(found, limit, lambda each: each.cursor)


@route("GET /v1/schedules/{name}", "viewer", ScheduleSummary)
async def get_schedule(call: TenantCall, name: str) -> Any:
    """The schedule's timing, its status, and its next and last ticks."""
    return await call.client.schedule(name, tenant=call.tenant).summary()


@route("PUT /v1/schedules/{name}", "admin", ScheduleSummary)
async def put_schedule(call: TenantCall, name: str, body: ScheduleDefinition) -> Any:
    """Store a schedule, or change the one of this name. Give either `cron` or `every`."""
    schedule = Schedule(name, **await checked_options(call, body.graph, body, body.input))
    return await (await call.client.put_schedule(schedule)).summary()


@route("POST /v1/schedules/{name}/pause", "admin", ScheduleSummary)
async def pause_schedule(call: TenantCall, name: str) -> Any:
    """Start no run until the schedule is resumed."""
    return await (await call.client.schedule(name, tenant=call.tenant).pause()).summary()


@route("POST /v1/schedules/{name}/resume", "admin", ScheduleSummary)
async def resume_schedule(call: TenantCall, name: str) -> Any:
    """Go on from the next tick."""
    return await (await call.client.schedule(name, tenant=call.tenant).resume()).summary()


@route("POST /v1/schedules/{name}/trigger", "admin", RunSummary, status=201)
async def trigger_schedule(call: TenantCall, name: str) -> Any:
    """Start one extra run now."""
    return await call.summary(await call.client.schedule(name, tenant=call.tenant).trigger())


@route("DELETE /v1/schedules/{name}", "admin", status=204)
async def delete_schedule(call: TenantCall, name: str) -> None:
    """Remove the schedule, and leave its runs."""
    await call.client.schedule(name, tenant=call.tenant).delete()
