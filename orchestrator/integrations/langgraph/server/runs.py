"""The routes for runs."""

import asyncio
import json
from contextlib import suppress
from typing import Annotated, Any, Literal, get_args

from fastapi import Header, Query, Response

from orchestrator import AlreadyFinished, InvalidInput, RunSummary, Status, UnknownRun
from orchestrator.server.calls import AnyCall, Call
from orchestrator.server.problems import Refusal
from orchestrator.server.routing import MAX_PAGE

from ..request import RunRequest, StreamMode
from . import streaming
from .assistants import assistant_id, find_assistant
from .common import MOST_EXAMINED, Json, logged_mode, moment, routes, selected
from .directory import Directory
from .starting import Mode, NewRun, start
from .turns import ACTIVE, Turns, is_shown, own_id

route = routes()

RunStatus = Literal["pending", "running", "success", "error", "timeout", "interrupted"]
Shown = Literal[
    "run_id",
    "thread_id",
    "assistant_id",
    "created_at",
    "updated_at",
    "status",
    "metadata",
    "multitask_strategy",
]
LastEventId = Annotated[str | None, Header(pattern=r"^(-1?|[0-9]{0,15})$")]
WantedModes = Annotated[list[Literal[Mode, ""]] | None, Query()]

_RUN = "/threads/{thread}/runs/{run}"
_STATUSES = {
    Status.PAUSED: "success",
    Status.SUCCEEDED: "success",
    Status.FAILED: "error",
    Status.CANCELLED: "interrupted",
}
_LISTED_AS: dict[str | None, Status] = {
    "pending": Status.PENDING,
    "running": Status.RUNNING,
    "error": Status.FAILED,
    "timeout": Status.FAILED,
    "interrupted": Status.CANCELLED,
}


@route("POST /threads/{thread}/runs", "user")
async def create_run(call: AnyCall, thread: str, body: NewRun) -> Any:
    return await _create(call, thread, body)


@route("POST /runs", "user")
async def create_lone_run(call: AnyCall, body: NewRun) -> Any:
    return await _create(call, None, body)


@route("POST /threads/{thread}/runs/stream", "user")
async def stream_run(call: AnyCall, thread: str, body: NewRun) -> Any:
    return await _follow(call, thread, body, streams=True)


@route("POST /runs/stream", "user")
async def stream_lone_run(call: AnyCall, body: NewRun) -> Any:
    return await _follow(call, None, body, streams=True)


@route("POST /threads/{thread}/runs/wait", "user")
async def wait_for_run(call: AnyCall, thread: str, body: NewRun) -> Any:
    return await _follow(call, thread, body, streams=False)


@route("POST /runs/wait", "user")
async def wait_for_lone_run(call: AnyCall, body: NewRun) -> Any:
    return await _follow(call, None, body, streams=False)


@route("GET /threads/{thread}/runs", "viewer")
async def list_runs(
    call: AnyCall,
    thread: str,
    limit: Annotated[int, Query(ge=1, le=MAX_PAGE)] = 10,
    offset: Annotated[int, Query(ge=0, le=MOST_EXAMINED - MAX_PAGE)] = 0,
    status: RunStatus | None = None,
    select: Annotated[list[Shown] | None, Query()] = None,
) -> Any:
    if (graph := (await Directory(call).get(thread)).graph) is None:
        return []
    turns, found, before, size = Turns(call, graph, thread), list[RunSummary](), None, offset + limit
    while len(found) < offset + limit:
        page = await turns.list(status=_LISTED_AS.get(status), before=before, limit=size)
        found += [run for run in page if is_shown(run) and status in (None, _status(run))]
        if len(page) < size:
            break
        before, size = page[-1].id, 100
    shown = await asyncio.gather(*(_shown(call, run) for run in found[offset : offset + limit]))
    return [selected(each, select) for each in shown]


@route(f"GET {_RUN}", "viewer")
async def get_run(call: AnyCall, thread: str, run: str) -> Any:
    return await _shown(call, await _find(call, thread, run))


@route(f"GET {_RUN}/join", "viewer")
async def join_run(call: AnyCall, thread: str, run: str, cancel_on_disconnect: bool = False) -> Any:
    if cancel_on_disconnect:
        call.require("cancel")
    return streaming.wait(call, await _find(call, thread, run), cancel_on_disconnect)


@route(f"GET {_RUN}/stream", "viewer")
async def join_stream(
    call: AnyCall,
    thread: str,
    run: str,
    stream_mode: WantedModes = None,
    cancel_on_disconnect: bool = False,
    checkpoint_id: str | None = None,
    last_event_id: LastEventId = None,
) -> Any:
    """`checkpoint_id` says which events the reader can do without. The protocol lets it be sent them all."""
    if cancel_on_disconnect:
        call.require("cancel")
    summary = await _find(call, thread, run)
    request = await _request(call, summary)
    logged = request.stream_mode if request.assistant_id else get_args(StreamMode)
    modes = [mode for mode in stream_mode or () if mode] or request.notes.get("stream_mode", logged)
    for mode in modes:
        if logged_mode(mode) not in logged:
            raise Refusal(422, f"stream_mode: The run was not started with the mode {mode!r}.")
    after = last_event_id if (last_event_id or "").isdecimal() else None
    return streaming.stream(call, summary, modes, after, cancel_on_disconnect)


@route("GET /runs/{run}/stream", "viewer")
async def join_lone_stream(
    call: AnyCall,
    run: str,
    stream_mode: WantedModes = None,
    cancel_on_disconnect: bool = False,
    checkpoint_id: str | None = None,
    last_event_id: LastEventId = None,
) -> Any:
    thread = (await call.run(run))[1].thread or run
    return await join_stream(
        call, thread, run, stream_mode, cancel_on_disconnect, checkpoint_id, last_event_id
    )


@route(f"POST {_RUN}/cancel", "admin", allow="cancel", status=204)
async def cancel_run(
    call: AnyCall,
    thread: str,
    run: str,
    wait: bool = False,
    action: Literal["interrupt", "rollback"] = "interrupt",
) -> None:
    summary = await _find(call, thread, run)
    if summary.status not in (*ACTIVE, Status.CANCELLED):
        raise AlreadyFinished(f"The run is over. Its status is {_status(summary)}.")
    if action == "interrupt":
        await call.client.run(summary.id).cancel(by=call.caller.name)
    elif summary.thread is None:
        await call.client.run(summary.id).delete(force=True)
    elif summary.status is Status.CANCELLED:  # Later runs may have gone on from its checkpoints.
        raise AlreadyFinished("The run is over, so it cannot be rolled back.")
    elif (chore := await Turns(call, summary.graph, thread).roll_back([summary])) and wait:
        await chore.result()


@route(f"DELETE {_RUN}", "admin", status=204)
async def delete_run(call: AnyCall, thread: str, run: str) -> None:
    summary = await _find(call, thread, run)
    await call.client.run(summary.id).delete(force=summary.status is Status.PAUSED)


async def _create(call: Call, thread: str | None, body: NewRun) -> Response:
    summary = await (await start(call, thread, body)).summary()
    headers = {"Content-Location": streaming.path_of(summary)}
    return Response(json.dumps(await _shown(call, summary)), headers=headers, media_type="application/json")


async def _follow(call: Call, thread: str | None, body: NewRun, streams: bool) -> Response:
    """Whoever starts a run may have it cancelled as they leave."""
    # A refusal must come before the run exists, because the SDKs send the request again.
    with call.streams.one_more(call.caller.tenant):
        summary = await (await start(call, thread, body, streams)).summary()
    cancels = body.on_disconnect == "cancel"
    if streams:
        return streaming.stream(call, summary, body.stream_mode or ["values"], None, cancels, is_new=True)
    return streaming.wait(call, summary, cancels)


async def _find(call: Call, thread: str, run: str) -> RunSummary:
    _, summary = await call.run(run)
    if summary.tenant != call.tenant or (summary.thread or own_id(summary)) != thread:
        raise UnknownRun("The thread has no such run.")
    await find_assistant(call, summary.graph)
    return summary


async def _request(call: Call, run: RunSummary) -> RunRequest:
    with suppress(InvalidInput, UnknownRun):  # It has failed on its options, or has just expired.
        return RunRequest.of(await call.client.run(run.id).options())
    return RunRequest()


def _status(run: RunSummary) -> str:
    timed_out = run.error and run.error.type == "RunTimedOut"
    return "timeout" if timed_out else _STATUSES.get(run.status, run.status.value)


async def _shown(call: Call, run: RunSummary) -> Json:
    request = await _request(call, run)
    return {
        "run_id": own_id(run),
        "thread_id": run.thread or own_id(run),
        "assistant_id": assistant_id(run.graph),
        "created_at": moment(run.created),
        "updated_at": moment(run.updated),
        "status": _status(run),
        "metadata": request.metadata,
        "multitask_strategy": request.notes.get("multitask_strategy", "enqueue"),
    }
