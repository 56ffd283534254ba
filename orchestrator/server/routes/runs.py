"""The routes that read runs."""

from typing import Annotated, Any

from fastapi import Depends, Path, Query

from orchestrator import (
    WEBHOOK_GRAPH,
    AsyncRun,
    AttemptInfo,
    Checkpoint,
    FailedItem,
    FieldChange,
    Interrupt,
    RunSummary,
    RunUsage,
    Status,
)

from ..bodies import Moment, State, UsageTotal, Value
from ..calls import Call, TenantCall
from ..problems import Refusal
from ..routing import After, AfterNumber, Limit, Page, Routes, RunId, page

route = Routes("runs")

AttemptId = Annotated[int, Path(ge=1, lt=2**53, description="The attempt's `id`.")]
Created = Annotated[Moment | None, Query(description="A time of creation, with its offset.")]


async def _filters(
    status: Status | None = None,
    graph: str | None = None,
    thread: Annotated[str | None, Query(description="It needs `graph`.")] = None,
    label: Annotated[list[str] | None, Query(description="`KEY=VALUE`. It may be repeated.")] = None,
    parent: Annotated[str | None, Query(description="The run whose forks and follow-ups are wanted.")] = None,
    since: Created = None,
    until: Created = None,
) -> dict[str, Any]:
    labels = {key: text for key, sign, text in (each.partition("=") for each in label or ()) if sign}
    if len(labels) < len(set(label or ())):
        raise Refusal(422, "label: Write each as KEY=VALUE, and give a key once.")
    named = {"status": status, "graph": graph, "thread": thread, "parent": parent}
    return named | {"labels": labels, "since": since, "until": until}


Filters = Annotated[dict[str, Any], Depends(_filters)]


@route("GET /v1/runs", "viewer", Page[RunSummary])
async def list_runs(call: TenantCall, filters: Filters, after: After = None, limit: Limit = 100) -> Any:
    """List the runs that pass every filter, newest first."""
    found = await call.client.runs(**filters, tenant=call.tenant, before=after, limit=limit + 1)
    return page([call.censored(each) for each in found], limit, lambda run: run.id)


@route("GET /v1/usage", "viewer", Page[UsageTotal])
async def total_usage(
    call: TenantCall,
    filters: Filters,
    by: Annotated[str, Query(pattern="^(tenant|graph|label:.+)$")] = "tenant",
    after: AfterNumber = None,
    limit: Limit = 100,
) -> Any:
    """Total the tokens and cost of the runs that pass the filters, by tenant, graph or `label:KEY`."""
    totals, first = await call.client.usage(by=by, **filters, tenant=call.tenant), after or 0
    return page(
        [{"key": key, "usage": each} for key, each in totals.items()][first:], limit, lambda _: first + limit
    )


@route("GET /v1/interrupts", "viewer", Page[Interrupt])
async def list_interrupts(
    call: TenantCall, graph: str | None = None, after: After = None, limit: Limit = 100
) -> Any:
    """List the open interrupts of all runs."""
    found = await call.client.interrupts(graph=graph, tenant=call.tenant, after=after, limit=limit + 1)
    return page(found, limit, lambda each: each.cursor)


@route("GET /v1/runs/{id}", "viewer", RunSummary)
async def get_run(call: TenantCall, id: RunId) -> Any:
    """The run's summary."""
    return (await call.run(id))[1]


@route("GET /v1/runs/{id}/input", "viewer", Value)
async def get_input(call: TenantCall, id: RunId) -> Any:
    """The input as it was submitted, with its secrets masked."""
    return {"value": await (await _with_values(call, id)).input()}


@route("GET /v1/runs/{id}/state", "viewer", State)
async def get_state(call: TenantCall, id: RunId, step: Annotated[int | None, Query(ge=0)] = None) -> Any:
    """The latest state, or the state after a step of the history."""
    return {"state": await (await _with_values(call, id)).state(step)}


@route("GET /v1/runs/{id}/history", "viewer", Page[Checkpoint])
async def get_history(call: TenantCall, id: RunId, after: AfterNumber = None, limit: Limit = 100) -> Any:
    """The finished steps of the top graph, oldest first."""
    run, _ = await call.run(id)
    found = await run.history(offset=(first := after or 0), limit=limit + 1)
    return page(found, limit, lambda _: first + limit)


@route("GET /v1/runs/{id}/interrupts", "viewer", Page[Interrupt])
async def get_interrupts(call: TenantCall, id: RunId, after: After = None, limit: Limit = 100) -> Any:
    """The run's open interrupts."""
    run, _ = await call.run(id)
    found = await run.interrupts()
    ids = [each.id for each in found]
    return page(found[ids.index(after) + 1 if after in ids else 0 :], limit, lambda each: each.id)


@route("GET /v1/runs/{id}/obstacles", "viewer", Page[str])
async def get_obstacles(call: TenantCall, id: RunId, after: AfterNumber = None, limit: Limit = 100) -> Any:
    """What the run waits for, such as a worker or a limit."""
    run, _ = await call.run(id)
    return page((await run.obstacles())[(first := after or 0) :], limit, lambda _: first + limit)


@route("GET /v1/runs/{id}/usage", "viewer", RunUsage)
async def get_usage(call: TenantCall, id: RunId) -> Any:
    """What the run's model calls have used so far."""
    run, _ = await call.run(id)
    return await run.usage()


@route("GET /v1/runs/{id}/failures", "viewer", Page[FailedItem])
async def list_failures(call: TenantCall, id: RunId, after: AfterNumber = None, limit: Limit = 100) -> Any:
    """The items whose failures the run has collected. Only an admin gets their tracebacks."""
    run, _ = await call.run(id)
    found = await run.failures(after=after, limit=limit + 1)
    return page([call.censored(each) for each in found], limit, lambda each: each.number)


@route("GET /v1/runs/{id}/attempts", "viewer", Page[AttemptInfo])
async def list_attempts(
    call: TenantCall,
    id: RunId,
    node: str | None = None,
    failed: bool = False,
    after: AfterNumber = None,
    limit: Limit = 100,
) -> Any:
    """The attempts that workers have begun, oldest first. Only an admin gets their tracebacks."""
    run, _ = await call.run(id)
    found = await run.attempts(node, failed, after=after, limit=limit + 1)
    return page([call.censored(each) for each in found], limit, lambda each: each.id)


@route("GET /v1/runs/{id}/attempts/{attempt}/input", "viewer", Value)
async def get_attempt_input(call: TenantCall, id: RunId, attempt: AttemptId) -> Any:
    """What the node was given."""
    return {"value": await (await _attempt(call, id, attempt)).ainput()}


@route("GET /v1/runs/{id}/attempts/{attempt}/output", "viewer", Value)
async def get_attempt_output(call: TenantCall, id: RunId, attempt: AttemptId) -> Any:
    """What the node gave, if the attempt has finished."""
    return {"value": await (await _attempt(call, id, attempt)).aoutput()}


@route("GET /v1/runs/{id}/attempts/{attempt}/state", "viewer", State)
async def get_attempt_state(call: TenantCall, id: RunId, attempt: AttemptId) -> Any:
    """The state that the attempt began with."""
    return {"state": await (await _attempt(call, id, attempt)).astate()}


@route("GET /v1/runs/{id}/attempts/{attempt}/changes", "viewer", Page[FieldChange])
async def get_attempt_changes(
    call: TenantCall, id: RunId, attempt: AttemptId, after: AfterNumber = None, limit: Limit = 100
) -> Any:
    """What the attempt changed in the state."""
    found = await (await _attempt(call, id, attempt)).achanges()
    return page(found[(first := after or 0) :], limit, lambda _: first + limit)


async def _with_values(call: Call, run_id: str) -> AsyncRun[Any]:
    run, summary = await call.run(run_id)
    if summary.graph == WEBHOOK_GRAPH:  # Its input has the webhook's URL, which may hold a token.
        call.require()
    return run


async def _attempt(call: Call, run_id: str, attempt: int) -> AttemptInfo:
    found = await (await _with_values(call, run_id)).attempts(after=attempt - 1, limit=1)
    if not found or found[0].id != attempt:
        raise Refusal(404, "The run has no attempt with this id.")
    return found[0]
