"""The routes for threads, their states and their history."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import replace
from typing import Annotated, Any, Literal

from fastapi import Header, Query
from pydantic import Field

from orchestrator import NodeFailed, Status, ThreadBusy, UnknownRun
from orchestrator.server.calls import AnyCall, Call
from orchestrator.server.problems import Refusal
from orchestrator.server.routing import MAX_PAGE, Reply

from ..request import CheckpointRequest, StateUpdate
from .assistants import find_assistant
from .common import MOST_EXAMINED, Body, Json, Paging, censored, contains, moment, routes, selected
from .crons import delete_crons_of
from .directory import Directory, Listing
from .starting import address, new_listing
from .turns import Turns, is_shown

route = routes()

ThreadField = Literal["thread_id", "created_at", "updated_at", "metadata", "status", "values", "interrupts"]
StateField = Literal[
    "values", "next", "tasks", "checkpoint", "parent_checkpoint", "metadata", "created_at", "interrupts"
]
StateFields = Annotated[list[StateField] | None, Query()]


class NewThread(Body):
    thread_id: str | None = None
    metadata: Json = Field(default_factory=dict)
    if_exists: Literal["raise", "do_nothing"] = "raise"


class ThreadChange(Body):
    metadata: Json = Field(default_factory=dict)


class Filter(Body):
    metadata: Json = Field(default_factory=dict)
    values: Json = Field(default_factory=dict)
    status: Literal["idle", "busy", "interrupted", "error"] | None = None
    ids: Annotated[list[str], Field(max_length=MAX_PAGE)] | None = None


class Search(Filter, Paging):
    sort_by: Literal["thread_id", "status", "created_at", "updated_at"] = "created_at"
    select: list[ThreadField] | None = None


class StateQuery(Body):
    checkpoint: CheckpointRequest = CheckpointRequest()
    subgraphs: bool = False
    select: list[StateField] | None = None


class HistoryQuery(Body):
    limit: Annotated[int, Field(ge=1, le=MAX_PAGE)] = 10
    before: str | CheckpointRequest | dict[Literal["configurable"], CheckpointRequest] | None = None
    metadata: Json = Field(default_factory=dict)
    checkpoint: CheckpointRequest = CheckpointRequest()
    select: list[StateField] | None = None


class StateChange(Body):
    values: Any = None
    as_node: str | None = None
    checkpoint: CheckpointRequest | None = None
    checkpoint_id: str | None = None


@route("POST /threads", "user")
async def create_thread(call: AnyCall, body: NewThread) -> Any:
    directory, new = Directory(call), replace(new_listing(body.thread_id), metadata=body.metadata)
    first = (await directory.find(new.id) if body.thread_id else None) or new
    listing = await directory.change(first, lambda old: old)
    if listing.created != new.created and body.if_exists == "raise":
        raise Refusal(409, f"There is a thread {new.id!r} already.")
    return await _shown(call, listing)


@route("POST /threads/search", "viewer")
async def search_threads(call: AnyCall, body: Search) -> Any:
    in_order = (body.sort_by, body.sort_order) == ("created_at", "desc") and body.ids is None
    found: list[Listing] = []
    async for page in _matching(call, body, min(body.page.stop, 100) if in_order else 100):
        found += page
        if in_order and len(found) >= body.page.stop:
            break
    if not in_order:
        keys = {each.id: (await _shown(call, each, [body.sort_by]))[body.sort_by] for each in found}
        found.sort(key=lambda each: keys[each.id], reverse=body.sort_order == "desc")
    return await asyncio.gather(*(_shown(call, each, body.select) for each in found[body.page]))


@route("POST /threads/count", "viewer")
async def count_threads(call: AnyCall, body: Filter) -> Any:
    return sum([len(page) async for page in _matching(call, body, 100)])


@route("GET /threads/{thread}", "viewer")
async def get_thread(call: AnyCall, thread: str) -> Any:
    return await _shown(call, await Directory(call).get(thread))


@route("PATCH /threads/{thread}", "user")
async def update_thread(
    call: AnyCall, thread: str, body: ThreadChange, prefer: Annotated[str | None, Header()] = None
) -> Any:
    directory = Directory(call)
    listing = await directory.change(
        await directory.get(thread),
        lambda old: replace(old, metadata=old.metadata | body.metadata, updated=time.time()),
    )
    return Reply(204, None) if prefer == "return=minimal" else await _shown(call, listing)


@route("DELETE /threads/{thread}", "admin", status=204)
async def delete_thread(call: AnyCall, thread: str) -> None:
    directory = Directory(call)
    listing = await directory.get(thread)
    await delete_crons_of(call, thread)
    while listing.graph:
        try:
            await directory.handle(listing.graph, thread).delete()
            break
        except ThreadBusy as busy:
            turns = Turns(call, listing.graph, thread)
            await turns.cancel(await turns.active())
            with suppress(UnknownRun):
                await busy.run.delete(force=True)
    await directory.forget(listing)


@route("GET /threads/{thread}/state", "viewer")
async def get_state(call: AnyCall, thread: str, subgraphs: bool = False, select: StateFields = None) -> Any:
    return await find_state(call, thread, StateQuery(subgraphs=subgraphs, select=select))


@route("GET /threads/{thread}/state/{checkpoint}", "viewer")
async def get_past_state(
    call: AnyCall, thread: str, checkpoint: str, subgraphs: bool = False, select: StateFields = None
) -> Any:
    where = CheckpointRequest(checkpoint_id=checkpoint)
    return await find_state(call, thread, StateQuery(checkpoint=where, subgraphs=subgraphs, select=select))


@route("POST /threads/{thread}/state/checkpoint", "viewer")
async def find_state(call: AnyCall, thread: str, body: StateQuery) -> Any:
    state = await _state(call, await Directory(call).get(thread), body.checkpoint, body.subgraphs)
    return selected(censored(call, state), body.select)


@route("POST /threads/{thread}/state", "admin", allow="state")
async def update_state(call: AnyCall, thread: str, body: StateChange) -> Any:
    directory, where = Directory(call), address(body.checkpoint, body.checkpoint_id)
    listing = await directory.get(thread)
    if not isinstance(named := listing.graph or listing.metadata.get("graph_id"), str):
        raise Refusal(409, "The thread has no graph yet. Start a run on it, or create it with a `graph_id`.")
    graph = listing.graph or (await find_assistant(call, named)).graph
    if where:
        await _state(call, listing, where)
    await directory.bind(listing, graph)
    update = StateUpdate(values=body.values, as_node=body.as_node)
    run = await Turns(call, graph, thread).chore("update", "reject", update_state=update, checkpoint=where)
    try:
        made = await run.result()
    except NodeFailed as error:
        raise Refusal(
            422, call.message(f"The graph refused the update. {error.type}: {error.message}")
        ) from None
    return {"checkpoint": made, "configurable": made, "checkpoint_id": made["checkpoint_id"]}


@route("POST /threads/{thread}/history", "viewer")
async def get_history(call: AnyCall, thread: str, body: HistoryQuery) -> Any:
    directory, where = Directory(call), body.checkpoint
    if (graph := (await directory.get(thread)).graph) is None:
        return []
    reader, ns = directory.reader(graph, thread), where.checkpoint_ns or ""
    before = body.before.get("configurable") if isinstance(body.before, dict) else body.before
    before_id = before.checkpoint_id if isinstance(before, CheckpointRequest) else before
    if where.checkpoint_id:  # As in LangGraph, that checkpoint is then the whole history.
        state = await asyncio.to_thread(reader.state, ns, where.checkpoint_id)
        states = [state] if state and contains(state["metadata"], body.metadata) else []
    else:
        states = await asyncio.to_thread(reader.history, ns, before_id, body.limit, body.metadata)
    return [selected(censored(call, each), body.select) for each in states]


async def _state(call: Call, listing: Listing, where: CheckpointRequest, subgraphs: bool = False) -> Json:
    ns = where.checkpoint_ns or ""
    if listing.graph:
        reader = Directory(call).reader(listing.graph, listing.id)
        if state := await asyncio.to_thread(reader.state, ns, where.checkpoint_id, subgraphs):
            return state
    if where.checkpoint_id or ns:
        raise Refusal(404, "The thread has no such checkpoint.")
    checkpoint = {"thread_id": listing.id, "checkpoint_ns": "", "checkpoint_id": None}
    empty: Json = {"values": {}, "next": [], "tasks": [], "interrupts": [], "metadata": {}}
    return empty | {"checkpoint": checkpoint, "parent_checkpoint": None, "created_at": None}


async def _matching(call: Call, wanted: Filter, size: int) -> AsyncIterator[list[Listing]]:
    directory, examined = Directory(call), 0
    checked: Json = {name: value for name in ("status", "values") if (value := getattr(wanted, name))}

    async def named() -> AsyncIterator[list[Listing]]:
        yield list(filter(None, await asyncio.gather(*map(directory.find, dict.fromkeys(wanted.ids or ())))))

    async for page in directory.newest_first(wanted.metadata, size) if wanted.ids is None else named():
        if (examined := examined + len(page)) > MOST_EXAMINED:
            raise Refusal(
                422,
                f"A search may pass over {MOST_EXAMINED:,} threads. Narrow it by a text in their `metadata`, "
                "or take the newest first.",
            )
        page = [each for each in page if contains(each.metadata, wanted.metadata)]
        if checked:
            shown = await asyncio.gather(*(_shown(call, each, list(checked)) for each in page))
            page = [each for each, facts in zip(page, shown, strict=True) if contains(facts, checked)]
        yield page


async def _shown(call: Call, listing: Listing, fields: list[Any] | None = None) -> Json:
    """The thread's state and its runs are read only if `fields` need them."""
    shown: Json = {"thread_id": listing.id, "metadata": listing.metadata}
    shown |= {"created_at": moment(listing.created), "updated_at": moment(listing.updated)}
    if fields and shown.keys() >= set(fields):
        return selected(shown, fields)
    # A run that ends in between is then not missing from a state that is shown as idle.
    status = await _status_by_runs(call, listing) if not fields or "status" in fields else None
    state = await _state(call, listing, CheckpointRequest())
    shown["status"] = status or ("interrupted" if state["next"] else "idle")
    shown["values"] = state["values"] if state["created_at"] else None
    shown["interrupts"] = {task["id"]: task["interrupts"] for task in state["tasks"] if task["interrupts"]}
    return selected(shown, fields)


async def _status_by_runs(call: Call, listing: Listing) -> str | None:
    if listing.graph is None:
        return None
    turns = Turns(call, listing.graph, listing.id)
    if await turns.active(1):
        return "busy"
    failed = [run for run in await turns.list(limit=1) if run.status is Status.FAILED]
    return "error" if failed and is_shown(failed[0]) else None
