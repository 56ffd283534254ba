"""`AsyncClient`."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import datetime
from typing import Any, Self, TypeVar, Unpack, overload

from ..execution.memory import AsyncMemory
from ..graph.compiled import CompiledGraph
from ..protocol.records import (
    Status,
)
from ..protocol.schedules import Schedule
from ..protocol.summaries import RunSummary
from ..protocol.usage import RunUsage
from ..streams.routines import at_once, run_async
from . import directory, erasing, fleet, graphs, loads, schedules, usage
from .base import BaseClient
from .directory import RunFilters, ThreadHandle
from .fleet import FleetStatus
from .graphs import GraphInfo
from .keys import AsyncApiKeys
from .loads import LimitInfo
from .runs import AsyncRun
from .schedules import AsyncScheduleHandle
from .session import off_loop
from .submissions import SubmitOptions, name_of
from .submitting import submit
from .threads import AsyncThread
from .views import Interrupt, ScheduleSummary

In = TypeVar("In")
Out = TypeVar("Out")


class AsyncClient(BaseClient):
    """The async twin of `Client`. It can follow any number of runs at once, on a few connections."""

    _run_class = AsyncRun

    @overload
    async def submit(
        self, graph: CompiledGraph[In, Out], input: In, **options: Unpack[SubmitOptions]
    ) -> AsyncRun[Out]: ...
    @overload
    async def submit(self, graph: Any, input: Any, **options: Unpack[SubmitOptions]) -> AsyncRun[Any]: ...
    async def submit(self, graph: Any, input: Any, **options: Unpack[SubmitOptions]) -> AsyncRun[Any]:
        """Start a run and return its handle, as `Client.submit` does."""
        session = self._session
        return AsyncRun(await off_loop(session, lambda: submit(session, *name_of(graph), input, **options)))

    def run(self, run_id: str, graph: Any = None, *, tenant: str | None = None) -> AsyncRun[Any]:
        """Get the handle of a run, without a call to the store. Await it to check that the run exists."""
        return AsyncRun(self._handle(run_id, graph, tenant))

    async def runs(
        self,
        *,
        status: Status | str | None = None,
        graph: Any = None,
        thread: str | None = None,
        tenant: str | None = None,
        labels: Mapping[str, str] | None = None,
        parent: str | None = None,
        since: float | datetime | None = None,
        until: float | datetime | None = None,
        before: str | None = None,
        limit: int | None = 100,
    ) -> list[RunSummary]:
        """List runs, newest first, as `Client.runs` does."""
        filters = RunFilters(status, graph, thread, tenant, labels, parent, since, until)
        return await off_loop(self._session, lambda: directory.runs(self._session, filters, before, limit))

    async def usage(
        self,
        *,
        by: str = "tenant",
        status: Status | str | None = None,
        graph: Any = None,
        thread: str | None = None,
        tenant: str | None = None,
        labels: Mapping[str, str] | None = None,
        parent: str | None = None,
        since: float | datetime | None = None,
        until: float | datetime | None = None,
    ) -> dict[str | None, RunUsage]:
        """Total the tokens and cost of runs, as `Client.usage` does."""
        filters = RunFilters(status, graph, thread, tenant, labels, parent, since, until)
        return await off_loop(self._session, lambda: usage.totals(self._session, by, filters), long=True)

    async def interrupts(
        self,
        *,
        graph: Any = None,
        tenant: str | None = None,
        after: str | None = None,
        limit: int | None = None,
    ) -> list[Interrupt]:
        """List open interrupts, as `Client.interrupts` does."""
        return await off_loop(
            self._session, lambda: directory.interrupts(self._session, graph, tenant, after, limit)
        )

    def thread(self, graph: Any, id: str, *, tenant: str | None = None) -> AsyncThread:
        """Get the handle of one of a graph's threads. The thread need not exist yet."""
        return AsyncThread(ThreadHandle(self._session, graph, id, tenant))

    async def threads(
        self, graph: Any, *, tenant: str | None = None, after: str | None = None, limit: int | None = None
    ) -> list[str]:
        """List the ids of a graph's threads, as `Client.threads` does."""
        return await off_loop(
            self._session, lambda: directory.threads(self._session, graph, tenant, after, limit)
        )

    async def put_schedule(self, schedule: Schedule) -> AsyncScheduleHandle:
        """Store or change a schedule, as `Client.put_schedule` does."""
        await off_loop(self._session, lambda: schedules.store_schedule(self._session, schedule))
        return self.schedule(schedule.name, tenant=schedule.tenant)

    def schedule(self, name: str, *, tenant: str | None = None) -> AsyncScheduleHandle:
        """Get the handle of a schedule, without a call to the store."""
        return AsyncScheduleHandle(self._session, name, tenant)

    async def schedules(
        self, *, tenant: str | None = None, after: str | None = None, limit: int | None = None
    ) -> list[ScheduleSummary]:
        """List schedules, as `Client.schedules` does."""
        return await off_loop(self._session, lambda: schedules.summaries(self._session, tenant, after, limit))

    def memory(self, tenant: str | None = None, *, graph: Any = None) -> AsyncMemory:
        """Get a tenant's memory, as `Client.memory` does."""
        return AsyncMemory(self._memory(tenant, graph))

    async def clear_cache(
        self, graph: Any = None, node: str | None = None, *, tenant: str | None = None
    ) -> bool:
        """Remove cached results, as `Client.clear_cache` does."""
        return await off_loop(self._session, lambda: self._clear_cache(graph, node, tenant))

    async def graphs(self) -> list[GraphInfo]:
        """List the registered graphs, as `Client.graphs` does."""
        return await off_loop(self._session, lambda: graphs.graphs(self._session))

    async def graph(self, graph: Any) -> GraphInfo:
        """Describe one graph, as `Client.graph` does."""
        return await off_loop(self._session, lambda: graphs.graph(self._session, graph))

    async def status(self) -> FleetStatus:
        """Describe the fleet, as `Client.status` does."""
        return await off_loop(self._session, lambda: fleet.status(self._session), long=True)

    async def counts(self, graph: Any = None) -> dict[str, int]:
        """Count the runs of each status, as `Client.counts` does."""
        return await off_loop(self._session, lambda: loads.counts(self._session, graph))

    async def limits(self, *, tenant: str | None = None) -> list[LimitInfo]:
        """List the limits with their use, as `Client.limits` does."""
        return await off_loop(self._session, lambda: loads.limits(self._session, tenant), long=True)

    @property
    def keys(self) -> AsyncApiKeys:
        """The keys of the HTTP API."""
        return AsyncApiKeys(self._session)

    async def erase(self, *, tenant: str) -> None:
        """Remove all of a tenant's data, as `Client.erase` does."""
        await off_loop(self._session, lambda: erasing.erase(self._session, tenant), long=True)

    async def close(self) -> None:
        """Close the client, as `Client.close` and the end of an `async with` block do."""
        await run_async(at_once(self._exits.close))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
