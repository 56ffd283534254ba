"""`Client`."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import datetime
from typing import Any, Self, TypeVar, Unpack, overload

from ..execution.memory import Memory
from ..graph.compiled import CompiledGraph
from ..protocol.records import (
    Status,
)
from ..protocol.schedules import Schedule
from ..protocol.summaries import RunSummary
from ..protocol.usage import RunUsage
from . import directory, erasing, fleet, graphs, loads, schedules, usage
from .base import BaseClient
from .directory import RunFilters, ThreadHandle
from .fleet import FleetStatus
from .graphs import GraphInfo
from .keys import ApiKeys
from .loads import LimitInfo
from .runs import Run
from .schedules import ScheduleHandle
from .submissions import SubmitOptions, name_of
from .submitting import submit
from .threads import Thread
from .views import Interrupt, ScheduleSummary

In = TypeVar("In")
Out = TypeVar("Out")


class Client(BaseClient):
    """Submits runs to a cluster, and finds runs, interrupts and threads. Python threads may share one client.

    Every method that takes a graph also takes a graph's name. Pass the compiled graph to get values back as
    their own types. `Client.local` makes a client that needs no cluster.
    """

    _run_class = Run

    @overload
    def submit(
        self, graph: CompiledGraph[In, Out], input: In, **options: Unpack[SubmitOptions]
    ) -> Run[Out]: ...
    @overload
    def submit(self, graph: Any, input: Any, **options: Unpack[SubmitOptions]) -> Run[Any]: ...
    def submit(self, graph: Any, input: Any, **options: Unpack[SubmitOptions]) -> Run[Any]:
        """Start a run of `graph` on `input`, and return its handle without waiting for the result.

        Once this returns, the run is stored, and goes on whether or not anyone waits for it. Raises
        `UnknownGraph` if no coordinator has registered the graph, `RunConflict` if `run_id` was used for
        another request, and `ThreadBusy` if the thread refuses another turn.
        """
        return Run(submit(self._session, *name_of(graph), input, **options))

    def run(self, run_id: str, graph: Any = None, *, tenant: str | None = None) -> Run[Any]:
        """Get the handle of a run that any process submitted. Raises `UnknownRun` if there is no such run.

        Pass the compiled `graph` to get the run's values back as their own types. With `tenant`, only that
        tenant's runs are found, by their `id` or by the `run_id` that they were submitted with.
        """
        handle = self._handle(run_id, graph, tenant)
        handle.record()
        return Run(handle)

    def runs(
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
        """List at most `limit` runs, newest first. A `limit` of None lists them all.

        A run must pass every filter that is given. `thread` needs `graph`, and `tenant` if the thread has
        one. `parent` is the id of a run whose forks, follow-up runs and webhook deliveries are wanted.
        `since` and `until` bound the time of creation, as aware datetimes or in seconds since the epoch, and
        `until` itself is left out. For the next page, pass the last run's id as `before`.
        """
        filters = RunFilters(status, graph, thread, tenant, labels, parent, since, until)
        return directory.runs(self._session, filters, before, limit)

    def usage(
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
        """Total the tokens and cost of the stored runs that pass the filters, which are those of `runs`.

        `by` is `"tenant"`, `"graph"` or `"label:KEY"`, and gives the keys of the result. Runs that have no
        tenant, or lack the label, are under None. A total's `cost` is None if any of its calls has no price.
        """
        filters = RunFilters(status, graph, thread, tenant, labels, parent, since, until)
        return usage.totals(self._session, by, filters)

    def interrupts(
        self,
        *,
        graph: Any = None,
        tenant: str | None = None,
        after: str | None = None,
        limit: int | None = None,
    ) -> list[Interrupt]:
        """List the open interrupts of all runs, or of a graph's or a tenant's, up to `limit`.

        For the next page, pass the last one's `cursor` as `after`.
        """
        return directory.interrupts(self._session, graph, tenant, after, limit)

    def thread(self, graph: Any, id: str, *, tenant: str | None = None) -> Thread:
        """Get the handle of one of a graph's threads. The thread need not exist yet."""
        return Thread(ThreadHandle(self._session, graph, id, tenant))

    def threads(
        self, graph: Any, *, tenant: str | None = None, after: str | None = None, limit: int | None = None
    ) -> list[str]:
        """List the ids of a graph's threads that have this tenant, or no tenant, in sorted order.

        For the next page, pass the last id as `after`.
        """
        return directory.threads(self._session, graph, tenant, after, limit)

    def put_schedule(self, schedule: Schedule) -> ScheduleHandle:
        """Store a schedule, or change the one that has its name and tenant. A paused one stays paused.

        It ticks until it is deleted. Raises `ScheduleConflict` if live code declares one of that name.
        """
        schedules.store_schedule(self._session, schedule)
        return self.schedule(schedule.name, tenant=schedule.tenant)

    def schedule(self, name: str, *, tenant: str | None = None) -> ScheduleHandle:
        """Get the handle of a schedule, without a call to the store."""
        return ScheduleHandle(self._session, name, tenant)

    def schedules(
        self, *, tenant: str | None = None, after: str | None = None, limit: int | None = None
    ) -> list[ScheduleSummary]:
        """List all schedules, or one tenant's. For the next page, pass the last one's `cursor` as `after`."""
        return schedules.summaries(self._session, tenant, after, limit)

    def memory(self, tenant: str | None = None, *, graph: Any = None) -> Memory:
        """Get what the nodes of a tenant's runs, or of the runs with no tenant, have as `ctx.memory`.

        Pass a compiled `graph` to get values back as the types that it knows.
        """
        return self._memory(tenant, graph)

    def clear_cache(self, graph: Any = None, node: str | None = None, *, tenant: str | None = None) -> bool:
        """Remove cached results: all, or a graph's, or those of one of its nodes and the nodes inside that.

        Without `tenant`, those of every tenant are removed. Returns whether there were any.
        """
        return self._clear_cache(graph, node, tenant)

    def graphs(self) -> list[GraphInfo]:
        """List the graphs that coordinators have registered, by name, with their structure and schemas."""
        return graphs.graphs(self._session)

    def graph(self, graph: Any) -> GraphInfo:
        """Describe one graph. Raises `UnknownGraph` if no coordinator has registered it."""
        return graphs.graph(self._session, graph)

    def status(self) -> FleetStatus:
        """Describe the live processes and the queues, and say what keeps work from being done."""
        return fleet.status(self._session)

    def counts(self, graph: Any = None) -> dict[str, int]:
        """Count the stored runs of each status, in all or of one graph. It reads no run."""
        return loads.counts(self._session, graph)

    def limits(self, *, tenant: str | None = None) -> list[LimitInfo]:
        """List the graphs' limits with their use. For a `per_tenant` limit, that is the use by `tenant`."""
        return loads.limits(self._session, tenant)

    @property
    def keys(self) -> ApiKeys:
        """The keys of the HTTP API."""
        return ApiKeys(self._session)

    def erase(self, *, tenant: str) -> None:
        """Remove a tenant's runs, threads, schedules, memory, cached results, blobs, `RedisFiles` and keys.

        Unfinished runs go too. Stop submitting for the tenant first. If the call is cut short, make it again.
        """
        erasing.erase(self._session, tenant)

    def close(self) -> None:
        """Close the client's connections, as the end of a `with` block does.

        Runs on a cluster go on. A local client's unfinished runs stop, and stay in its store.
        """
        self._exits.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
