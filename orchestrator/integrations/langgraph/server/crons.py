"""The routes for crons. Each is a schedule, whose runs' options also hold what the schedule itself cannot."""

import asyncio
import time
from contextlib import suppress
from hashlib import sha256
from typing import Annotated, Any, Literal
from uuid import uuid4

from fastapi import Body as FromBody
from fastapi.exceptions import RequestValidationError
from pydantic import AwareDatetime, Field, ValidationError

from orchestrator import InvalidId, Schedule, ScheduleSummary, UnknownSchedule, to_jsonable
from orchestrator.server.calls import AnyCall, Call
from orchestrator.server.problems import Refusal

from ..request import OPTION
from .assistants import assistant_id, find_assistant
from .common import MOST_EXAMINED, Body, Json, Paging, contains, moment, routes, selected
from .directory import Directory
from .starting import RunSettings
from .turns import options_of

route = routes()

_NAME = "langgraph-"
"""What a schedule's name has in front of its cron's id."""

_PRIVATE = ("config", "context", "webhook")
"""They may hold secrets, so only an admin is shown them."""

Shown = Literal[
    "cron_id", "assistant_id", "thread_id", "end_time", "schedule", "timezone", "created_at", "updated_at",
    "user_id", "payload", "next_run_date", "metadata", "on_run_completed", "enabled",
]  # fmt: skip


class Cron(RunSettings):
    schedule: str
    timezone: str = "UTC"
    end_time: AwareDatetime | None = None
    enabled: bool = True
    multitask_strategy: Literal["enqueue", "interrupt"] = "enqueue"
    on_run_completed: Literal["delete"] = "delete"


class Filter(Body):
    assistant_id: str | None = None
    thread_id: str | None = None
    enabled: bool | None = None
    metadata: Json = Field(default_factory=dict)


class Search(Filter, Paging):
    sort_by: Literal[
        "cron_id", "assistant_id", "thread_id", "created_at", "updated_at", "next_run_date", "end_time"
    ] = "created_at"
    select: list[Shown] | None = None


@route("POST /runs/crons", "admin")
async def create_lone_cron(call: AnyCall, body: Cron) -> Any:
    return await _put(call, _new_name(None), None, body, time.time())


@route("POST /threads/{thread}/runs/crons", "admin")
async def create_cron(call: AnyCall, thread: str, body: Cron) -> Any:
    directory, assistant = Directory(call), await find_assistant(call, body.assistant_id)
    await directory.bind(await directory.get(thread), assistant.graph)
    return await _put(call, _new_name(thread), thread, body, time.time())


@route("POST /runs/crons/search", "viewer")
async def search_crons(call: AnyCall, body: Search) -> Any:
    found = await _matching(call, body)
    found.sort(key=lambda each: each[body.sort_by] or "", reverse=body.sort_order == "desc")
    return [selected(each, body.select) for each in found[body.page]]


@route("POST /runs/crons/count", "viewer")
async def count_crons(call: AnyCall, body: Filter) -> Any:
    return len(await _matching(call, body))


@route("GET /runs/crons/{cron}", "viewer")
async def get_cron(call: AnyCall, cron: str) -> Any:
    return _shown(call, *await _find(call, _NAME + cron))


@route("PATCH /runs/crons/{cron}", "admin")
async def update_cron(call: AnyCall, cron: str, changes: Annotated[Json, FromBody()]) -> Any:
    summary, stored = await _find(call, _NAME + cron)
    if "assistant_id" in changes:
        raise Refusal(422, "assistant_id: A cron keeps its assistant.")
    notes, old = _notes(stored), _payload(stored)
    if isinstance(changes.get("metadata"), dict):
        changes["metadata"] = old.get("metadata", {}) | changes["metadata"]
    # Our own API may have paused or resumed the schedule. One that is past its end is paused in any case.
    if not (stored.until and stored.until.timestamp() < time.time()):
        old["enabled"] = summary.status == "active"
    try:
        body = Cron.model_validate(old | changes)
    except ValidationError as error:
        raise RequestValidationError(
            [each | {"loc": ("body", *each["loc"])} for each in error.errors()]
        ) from None
    return await _put(call, stored.name, stored.thread, body, notes["created"])


@route("DELETE /runs/crons/{cron}", "admin", status=204)
async def delete_cron(call: AnyCall, cron: str) -> None:
    summary, _ = await _find(call, _NAME + cron)
    await call.client.schedule(summary.name, tenant=call.tenant).delete()


async def delete_crons_of(call: Call, thread: str) -> None:
    for cron in await _matching(call, Filter(thread_id=thread)):
        with suppress(UnknownSchedule):
            await call.client.schedule(_NAME + cron["cron_id"], tenant=call.tenant).delete()


def _prefix(thread: str | None) -> str:
    """The ids of one thread's crons begin alike, so they are found without reading any other."""
    return _NAME + sha256(ascii(thread).encode()).hexdigest()[:8]


def _new_name(thread: str | None) -> str:
    return _prefix(thread) + str(uuid4())[8:]


async def _names(call: Call, prefix: str) -> list[str]:
    """Those of the tenant's schedules that begin with `prefix`."""
    names: list[str] = []
    first = await call.client.schedules(tenant=call.tenant, limit=1) if call.tenant else []
    after = start = (first[0].cursor.removesuffix(first[0].name) if first else "") + prefix
    while page := await call.client.schedules(tenant=call.tenant, after=after, limit=50):
        names += [each.name for each in page if each.tenant == call.tenant and each.name.startswith(prefix)]
        if len(names) > MOST_EXAMINED:
            raise Refusal(422, f"A search may pass over {MOST_EXAMINED:,} crons. Narrow it by `thread_id`.")
        if not (after := page[-1].cursor).startswith(start):
            break
    return names


async def _put(call: Call, name: str, thread: str | None, body: Cron, created: float) -> Json:
    graph = (await find_assistant(call, body.assistant_id)).graph
    request = body.request(call, graph, body.multitask_strategy)
    given = to_jsonable(body.model_dump(exclude_defaults=True, exclude={"input", "webhook"}))
    request.notes["cron"] = {"given": given, "created": created, "updated": time.time()}
    schedule = Schedule(
        name,
        graph,
        cron=body.schedule,
        zone=body.timezone,
        until=body.end_time,
        input=body.input,
        overlap="allow",  # A paused run is over for LangGraph, and a thread keeps its own turns in order.
        tenant=call.tenant,
        thread=thread,
        if_busy=None if thread is None else "cancel" if body.multitask_strategy == "interrupt" else "dismiss",
        options=options_of(request),
        webhook=body.webhook,
    )
    handle = await call.client.put_schedule(schedule)
    await (handle.resume() if body.enabled else handle.pause())
    return _shown(call, await handle.summary(), schedule)


async def _find(call: Call, name: str) -> tuple[ScheduleSummary, Schedule]:
    with suppress(UnknownSchedule, InvalidId):
        handle = call.client.schedule(name, tenant=call.tenant)
        if _notes(stored := await handle.definition()):
            return await handle.summary(), stored
    raise Refusal(404, "There is no such cron.")


async def _matching(call: Call, wanted: Filter) -> list[Json]:
    async def shown(name: str) -> Json | None:
        with suppress(Refusal):
            return _shown(call, *await _find(call, name))
        return None

    equal = wanted.model_dump(include={"thread_id", "enabled", "metadata"}, exclude_none=True)
    if wanted.assistant_id is not None:
        equal["assistant_id"] = assistant_id((await find_assistant(call, wanted.assistant_id)).graph)
    names = await _names(call, _NAME if wanted.thread_id is None else _prefix(wanted.thread_id))
    return [each for each in await asyncio.gather(*map(shown, names)) if each and contains(each, equal)]


def _notes(schedule: Schedule) -> Json:
    notes: Json = (schedule.options or {}).get(OPTION, {}).get("notes", {}).get("cron", {})
    return notes


def _payload(schedule: Schedule) -> Json:
    return {**_notes(schedule)["given"], "input": schedule.input, "webhook": schedule.webhook}


def _shown(call: Call, summary: ScheduleSummary, schedule: Schedule) -> Json:
    notes, payload, is_admin = _notes(schedule), _payload(schedule), call.caller.has("admin")
    return {
        "cron_id": summary.name.removeprefix(_NAME),
        "assistant_id": assistant_id(summary.graph),
        "thread_id": schedule.thread,
        "on_run_completed": "delete" if schedule.thread is None else None,
        "schedule": summary.cron,
        "timezone": summary.zone,
        "end_time": moment(schedule.until.timestamp()) if schedule.until else None,
        "next_run_date": summary.next and moment(summary.next),
        "enabled": summary.status == "active",
        "created_at": moment(notes["created"]),
        "updated_at": moment(notes["updated"]),
        "user_id": (schedule.options or {})[OPTION].get("user"),
        "metadata": payload.get("metadata", {}),
        "payload": {key: value for key, value in payload.items() if is_admin or key not in _PRIVATE},
    }
