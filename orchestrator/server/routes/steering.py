"""The routes that start and change runs."""

import asyncio
import hashlib
from typing import Annotated, Any

from fastapi import Header
from pydantic import SecretStr

from orchestrator import AlreadyFinished, AsyncRun, NotPaused, RunSummary, UnknownInterrupt, to_jsonable

from ..access import GUARDED_OPTIONS
from ..bodies import Fork, Pause, Resumption, RunOptions, Signal, Submission
from ..calls import Call, TenantCall
from ..problems import Refusal
from ..routing import Routes, RunId

route = Routes("runs")

_MASK = str(SecretStr("any"))

IdempotencyKey = Annotated[
    str | None,
    Header(min_length=1, max_length=1000, description="Makes a repeat safe, as an id in the body does."),
]


@route("POST /v1/graphs/{graph}/runs", "user", RunSummary, status=201)
async def submit(
    call: TenantCall, graph: str, body: Submission, idempotency_key: IdempotencyKey = None
) -> Any:
    """Start a run. A repeat under the same `run_id` or `Idempotency-Key` gives the first run."""
    if body.if_busy == "cancel":
        call.require("cancel")
    options = await checked_options(call, graph, body, body.input)
    if body.run_id is None and idempotency_key is not None:
        options["run_id"] = hashlib.sha256(idempotency_key.encode()).hexdigest()[:32]
    return await call.summary(await call.client.submit(graph, by=call.caller.name, **options))


async def checked_options(call: Call, graph: str, body: RunOptions, input: Any) -> dict[str, Any]:
    """The body as arguments for the client, once the caller may set them and the graph takes the input."""
    call.act_for(body.tenant)
    for key in body.options or ():
        call.require(f"options.{key}", "options")
    for name in GUARDED_OPTIONS:
        if name != "options" and getattr(body, name) not in (None, 0, {}):
            call.require(name)
    described = await call.client.graph(graph)
    await asyncio.to_thread(described.check_input, input, on_thread=body.thread is not None)
    return body.given() | {"tenant": call.tenant}


@route("POST /v1/runs/{id}/resume", "user", RunSummary)
async def resume(call: TenantCall, id: RunId, body: Resumption | None = None) -> Any:
    """Answer interrupts, or go on after a pause. A repeat of the same answers changes nothing."""
    given = {name: value for name, value in (body.given() if body else {}).items() if value is not None}
    run, _ = await call.run(id)
    if "state" in given:
        call.require("state")
    if "answers" not in given:
        call.require("pause")
        return await call.summary(await run.unpause(**given, by=call.caller.name))
    try:
        await run.resume(**given, by=call.caller.name)
    except (AlreadyFinished, NotPaused, UnknownInterrupt):
        if not await _has_had(run, given["answers"], call.caller.name):
            raise
    return await call.summary(run)


async def _has_had(run: AsyncRun[Any], answers: dict[str, Any], by: str) -> bool:
    async with run.events(kinds=["interrupt_answered"], follow=False) as events:
        had = {e.data["id"]: e.data async for e in events if e.data["id"] in answers}
    return all(
        name in had
        and not had[name].get("expired")
        and _is_same(to_jsonable(had[name].get("answer")), answer, had[name].get("by") == by)
        for name, answer in answers.items()
    )


def _is_same(logged: Any, given: Any, same_caller: bool) -> bool:
    """The log has only a secret's mask, which counts as whatever the same caller sends in its place."""
    if logged == _MASK:
        return same_caller
    if isinstance(logged, dict) and isinstance(given, dict) and logged.keys() == given.keys():
        return all(_is_same(logged[key], given[key], same_caller) for key in given)
    if isinstance(logged, list) and isinstance(given, list) and len(logged) == len(given):
        return all(_is_same(one, other, same_caller) for one, other in zip(logged, given, strict=True))
    return bool(logged == given)


@route("POST /v1/runs/{id}/signals/{name:path}", "user", RunSummary)
async def signal(
    call: TenantCall, id: RunId, name: str, body: Signal | None = None, idempotency_key: IdempotencyKey = None
) -> Any:
    """Send a signal, which the run keeps until a node receives it."""
    (run, _), body = await call.run(id), body or Signal()
    await run.signal(
        name, body.value, id=idempotency_key if body.id is None else body.id, by=call.caller.name
    )
    return await call.summary(run)


@route("POST /v1/runs/{id}/cancel", "admin", RunSummary, allow="cancel")
async def cancel(call: TenantCall, id: RunId) -> Any:
    """End the run and stop its tasks."""
    run, _ = await call.run(id)
    return await call.summary(await run.cancel(by=call.caller.name))


@route("POST /v1/runs/{id}/retry", "admin", RunSummary, allow="retry")
async def retry(call: TenantCall, id: RunId) -> Any:
    """Go on with a failed or cancelled run."""
    run, _ = await call.run(id)
    return await call.summary(await run.retry(by=call.caller.name))


@route("POST /v1/runs/{id}/pause", "admin", RunSummary, allow="pause")
async def pause(call: TenantCall, id: RunId, body: Pause | None = None) -> Any:
    """Start no more tasks until the run is resumed."""
    run, _ = await call.run(id)
    return await call.summary(await run.pause(body.seconds if body else None, by=call.caller.name))


@route("POST /v1/runs/{id}/fork", "admin", RunSummary, allow="fork", status=201)
async def fork(call: TenantCall, id: RunId, body: Fork) -> Any:
    """Start a new run from after a step of this one, or for its failed items."""
    run, _ = await call.run(id)
    if body.failed == (body.step is not None):
        raise Refusal(422, "Give either `step` or `failed`.")
    given = {name: value for name, value in body.given().items() if value is not None}
    if "state" in given:
        call.require("state")
    return await call.summary(await run.fork(**given, by=call.caller.name))


@route("DELETE /v1/runs/{id}", "admin", status=204)
async def delete_run(call: TenantCall, id: RunId, force: bool = False) -> None:
    """Remove a finished run or, with `force`, any run."""
    run, _ = await call.run(id)
    await run.delete(force=force)
