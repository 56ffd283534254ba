"""The routes that wait for a run: its result, and its events."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import Annotated, Any

from fastapi import Header, Query, Response

from orchestrator import AsyncRun, Interrupted, RunCancelled, RunFailed, Status, UnknownRun, to_jsonable
from orchestrator.ai import Runner

from ..bodies import Result
from ..calls import Call, TenantCall
from ..routing import MAX_PAGE, Reply, Routes, RunId
from ..streams import MEDIA_TYPE, frame

route = Routes("runs")

Wait = Annotated[
    float, Query(ge=0, le=300, description="How many seconds to wait for the run to pause or end.")
]
Cursor = Annotated[str | None, Query(description="The `id` of the last event that was read.")]
LastEventId = Annotated[str | None, Header(description="Like `after`, which it overrides.")]

_STILL_GOING = {202: {"model": Result, "description": "The run is still going."}}
_EVENTS = {
    200: {
        "description": "Server-sent events, with the cursor as `id`, the kind as `event` and JSON `data`.",
        "content": {MEDIA_TYPE: {}},
    },
    204: {"description": "The run is paused or over, and has no event after the cursor."},
}


@route("GET /v1/runs/{id}/result", "viewer", Result, responses=_STILL_GOING)
async def get_result(call: TenantCall, id: RunId, wait: Wait = 0) -> Any:
    """The run's result, its error, or its first thousand interrupts."""
    run, summary = await call.run(id)
    if wait and summary.status in (Status.PENDING, Status.RUNNING):
        await _wait(call, run, wait)
    return await _outcome(call, run)


@route("GET /v1/graphs/{graph}/runs/{id}/result", "viewer", Result, responses=_STILL_GOING)
async def get_graph_result(call: TenantCall, graph: str, id: RunId, wait: Wait = 0) -> Any:
    """The same for a run of this graph, so that a generated client knows the result's type."""
    if (await call.run(id))[1].graph != graph:
        raise UnknownRun("The run is of another graph.")
    return await get_result(call, id, wait)


async def _wait(call: Call, run: AsyncRun[Any], seconds: float) -> None:
    async def come_to_rest() -> None:
        with suppress(Exception):  # Whatever it is, `_outcome` meets it again.
            await run.result()

    with call.streams.one_more(call.caller.tenant) as drained:
        waiting = asyncio.create_task(come_to_rest())
        try:
            await asyncio.wait([waiting, drained], timeout=seconds, return_when="FIRST_COMPLETED")
        finally:
            waiting.cancel()


async def _outcome(call: Call, run: AsyncRun[Any]) -> Any:
    while True:
        summary = await call.summary(run)
        if summary.status in (Status.PENDING, Status.RUNNING):
            return Reply(202, {"status": summary.status})
        if summary.status in (Status.FAILED, Status.CANCELLED):
            return {"status": summary.status, "error": summary.error}
        try:
            return {"status": Status.SUCCEEDED, "result": await run.result(timeout=0)}
        except Interrupted as paused:
            return {"status": Status.PAUSED, "interrupts": paused.interrupts[:MAX_PAGE]}
        except (TimeoutError, RunFailed, RunCancelled):
            if summary.status is Status.SUCCEEDED:  # Or else the paused run has just gone on.
                raise


@route("GET /v1/runs/{id}/events", "viewer", responses=_EVENTS, response_class=Response)
async def stream_events(
    call: TenantCall,
    id: RunId,
    after: Cursor = None,
    last_event_id: LastEventId = None,
    output: Annotated[bool, Query(description="Only the result's chunks, and how the run stops.")] = False,
    node: Annotated[list[str] | None, Query(description="Only these nodes, and those inside them.")] = None,
    kind: Annotated[list[str] | None, Query(description="Only these kinds of event.")] = None,
    follow: Annotated[bool, Query(description="Whether to wait for new events.")] = True,
) -> Any:
    """The run's events, until it pauses or ends. Any server can go on from the last `id` that was read."""
    run, summary = await call.run(id)
    events = run.events(last_event_id or after, output=output, nodes=node, kinds=kind, follow=follow)

    async def frames() -> AsyncGenerator[bytes, None]:
        async with events:
            async for event in events:
                yield frame(event.cursor, event.kind, _shown(call, event))

    return await call.stream(summary, frames(), follow)


@route("GET /v1/runs/{id}/agent-events", "viewer", responses=_EVENTS, response_class=Response)
async def stream_agent_events(
    call: TenantCall, id: RunId, after: Cursor = None, last_event_id: LastEventId = None
) -> Any:
    """An agent's run as agent events, each of which also has its `agent` and its `text`."""
    _, summary = await call.run(id)
    run = await Runner(summary.graph, call.client).aattach(summary.id, last_event_id or after)

    async def frames() -> AsyncGenerator[bytes, None]:
        events: Any = aiter(run)
        async with aclosing(events):
            async for event in events:
                yield frame(
                    event.cursor, event.kind, _shown(call, event) | {"agent": event.agent, "text": event.text}
                )

    return await call.stream(summary, frames(), True)


def _shown(call: Call, event: Any) -> dict[str, Any]:
    shown: dict[str, Any] = to_jsonable(event)
    if event.kind in ("node_failed", "run_failed", "failed"):
        shown["data"]["message"] = call.message(shown["data"]["message"])
    return shown
