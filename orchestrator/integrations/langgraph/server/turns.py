"""Puts runs on a thread by LangGraph's strategies. For its SDKs, a run that is paused is over."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, Literal
from uuid import uuid4

from orchestrator import AlreadyFinished, AsyncRun, RunSummary, Status, ThreadBusy, UnknownRun
from orchestrator.server.calls import Call
from orchestrator.server.gate import DEADLINE_SECONDS
from orchestrator.server.problems import Refusal

from ..request import OPTION, RunRequest
from ..store import key_part
from .assistants import assistant_id

Strategy = Literal["enqueue", "reject", "interrupt", "rollback"]
Submit = Callable[..., Awaitable[AsyncRun[Any]]]

ACTIVE = (Status.PENDING, Status.RUNNING)

_CHORE = "langgraph"
"""The label of a turn that the SDKs do not count as a run. Its text is "update" or "rollback"."""


def own_id(run: RunSummary) -> str:
    """The id without its tenant's prefix."""
    return run.id.rpartition("~")[2]


def is_shown(run: RunSummary) -> bool:
    return run.labels.keys().isdisjoint([_CHORE, "orchestrator"])


def options_of(request: RunRequest) -> dict[str, Any]:
    return {OPTION: request.model_dump(exclude_defaults=True)}


def submitter(call: Call, graph: str, input: Any, request: RunRequest, **options: Any) -> Submit:
    options |= {"run_id": str(uuid4()), "tenant": call.tenant, "by": call.caller.name}
    return partial(call.client.submit, graph, input, options=options_of(request), **options)


class Turns:
    """The runs of one thread."""

    def __init__(self, call: Call, graph: str, thread: str) -> None:
        self._call, self._graph, self._thread = call, graph, thread
        self.list = partial(call.client.runs, graph=graph, thread=thread, tenant=call.tenant)

    async def active(self, limit: int | None = None) -> list[RunSummary]:
        """Newest first. A run that starts between the two reads is in the second."""
        found = {run.id: run for status in ACTIVE for run in await self.list(status=status, limit=limit)}
        return sorted(found.values(), key=lambda run: -run.created)

    async def join(self, submit: Submit, strategy: Strategy, delayed: bool = False) -> AsyncRun[Any]:
        submit = partial(submit, thread=self._thread)
        if strategy == "enqueue":
            return await submit(if_busy="dismiss")
        if strategy == "reject" or not self._call.may("cancel"):
            run = await self._join_if_free(submit, delayed)
            if run is None and strategy != "reject":
                self._call.require("cancel")
            if run is None:
                raise Refusal(
                    409, "The thread has a run that is pending or running. Wait for it, or cancel it."
                )
            return run
        undone = list(filter(is_shown, await self.active())) if strategy == "rollback" else []
        await self.roll_back(undone)
        # Of two requests that race, the one whose run was created later cancels the other's.
        created = (await (run := await submit(if_busy="dismiss")).summary()).created
        await self.cancel([each for each in await self.active() if each.created < created and is_shown(each)])
        return run

    async def chore(self, label: str, strategy: Strategy, **fields: Any) -> AsyncRun[Any]:
        request = RunRequest(assistant_id=assistant_id(self._graph), user=self._call.caller.name, **fields)
        return await self.join(
            submitter(self._call, self._graph, None, request, labels={_CHORE: label}), strategy
        )

    async def cancel(self, runs: list[RunSummary]) -> None:
        """Pass the newest first, so that none starts in the place of another."""
        for each in runs:
            with suppress(AlreadyFinished, UnknownRun):
                await self._call.client.run(each.id).cancel(by=self._call.caller.name)

    async def roll_back(self, runs: list[RunSummary]) -> AsyncRun[Any] | None:
        """Delete runs. A turn of its own removes their checkpoints, and no later strategy cancels that."""
        if not runs:
            return None
        chore = await self.chore("rollback", "enqueue", rollback=list(map(own_id, runs)), only_rollback=True)
        await self.cancel(runs)
        for each in runs:
            with suppress(UnknownRun):
                await self._call.client.run(each.id).delete(force=True)
        return chore

    async def _join_if_free(self, submit: Submit, delayed: bool) -> AsyncRun[Any] | None:
        while not await self.active(1):
            try:
                return await submit(if_busy="dismiss" if delayed else "reject")
            except ThreadBusy as busy:
                with suppress(UnknownRun):
                    holder = await busy.run.summary()
                    if holder.status is Status.PAUSED:
                        return await submit(if_busy="dismiss") if await self._first_past(holder) else None
                await asyncio.sleep(0.01)  # The holder has ended, and is about to let go of the thread.
        return None

    async def _first_past(self, paused: RunSummary) -> bool:
        """Of the requests that find one turn paused, only one may count the thread as free."""
        key, own = f"langgraph/passed/{key_part(f'{paused.id}@{paused.updated}')}", uuid4().hex
        memory = self._call.client.memory(self._call.tenant)
        return bool(await memory.update(key, lambda taken: None if taken else own, DEADLINE_SECONDS) == own)
