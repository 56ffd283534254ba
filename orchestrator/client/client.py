"""`Client` and `AsyncClient`."""

from __future__ import annotations

import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from datetime import datetime
from functools import partial
from os import PathLike
from typing import Any, ClassVar, Self, TypeVar, Unpack, overload

from ..engine.clock import Clock
from ..engine.driver import SLOTS, Driver
from ..errors import GraphError, InvalidInput
from ..execution import caching
from ..execution.memory import AsyncMemory, Memory, MemoryAccess
from ..execution.runtime import Runtime
from ..graph.compiled import CompiledGraph
from ..graph.runnable import Runnable
from ..process import webhooks
from ..protocol.records import (
    DEFAULT_BLOB_GRACE_SECONDS,
    DEFAULT_BLOB_THRESHOLD,
    DEFAULT_RETENTION_SECONDS,
    Status,
)
from ..protocol.schedules import Schedule
from ..protocol.summaries import RunSummary
from ..protocol.tenants import scoped
from ..protocol.usage import RunUsage
from ..store.blobs.collector import Collector
from ..store.blobs.location import Locator, wanted_location
from ..store.memory import MemoryStore
from ..streams import background
from ..streams.forking import ForkAware
from ..streams.isolation import copy_context
from ..streams.iterators import running_loop
from ..streams.routines import at_once, run_async
from . import calls, directory, erasing, fleet, graphs, schedules, usage
from .directory import RunFilters, ThreadHandle
from .fleet import FleetStatus
from .graphs import GraphInfo
from .handle import Handle
from .keys import ApiKeys, AsyncApiKeys
from .local import LocalDriver
from .runs import AsyncRun, AsyncThread, Run, Thread, off_loop
from .schedules import AsyncScheduleHandle, ScheduleHandle
from .session import Session, checked_id, checked_tenant, codec_of
from .submissions import SubmitOptions, name_of
from .submitting import submit
from .views import Interrupt, ScheduleSummary

In = TypeVar("In")
Out = TypeVar("Out")
Twin = TypeVar("Twin", bound="_Client")

CONNECTIONS = 4
"""How many calls to Redis an event loop has under way at once. One more connection carries all events."""


class _StoreThreads(ForkAware):
    """The threads on which an async client calls Redis. Their number limits its connections."""

    def __init__(self) -> None:
        self._after_fork_in_child()
        self._watch_forks()

    def _after_fork_in_child(self) -> None:
        self._threads = ThreadPoolExecutor(CONNECTIONS, "orchestrator-client")

    def spawn(self, callback: background.Callback) -> None:
        try:
            self._threads.submit(callback)
        except RuntimeError:  # The client is closed, and a reader has yet to find that out.
            background.spawn(callback)

    def close(self) -> None:
        self._threads.shutdown(wait=False)


class _Client:
    """What `Client` and `AsyncClient` share."""

    _run_class: ClassVar[type[Run[Any] | AsyncRun[Any]]]

    def __init__(
        self, url: str | None = None, *, namespace: str | None = None, min_replicas: int | None = None
    ) -> None:
        """Make a client of the cluster whose Redis is at `url` and whose keys are under `namespace`.

        With `min_replicas`, a call returns only once that many replicas of Redis have what it wrote or read.
        The three default to `ORCHESTRATOR_REDIS_URL`, `ORCHESTRATOR_NAMESPACE` and
        `ORCHESTRATOR_MIN_REPLICAS`. The client connects at its first call.
        """
        # Redis is slow to import, and in-process runs never need it.
        from ..process.connect import open_store
        from ..process.settings import Settings

        store = open_store(
            settings := Settings.read(redis_url=url, namespace=namespace, min_replicas=min_replicas)
        )
        threads = _StoreThreads()
        self._session = Session(
            store, type(self)._run_class, spawn=threads.spawn, locator=Locator(store, settings.blob_url)
        )
        self._exits = ExitStack()
        self._exits.callback(store.close)
        self._exits.callback(threads.close)

    @classmethod
    def local(
        cls,
        *graphs: Any,
        store: MemoryStore | None = None,
        slots: int = SLOTS,
        handlers: Sequence[Any] = (),
        resources: Mapping[Any, Any] | None = None,
        callback_seconds: float | None = 5,
        retention_seconds: float = DEFAULT_RETENTION_SECONDS,
        webhook_prefixes: Sequence[str] = (),
        webhook_secret: str | None = None,
        clock: Clock | None = None,
        blob_url: str | PathLike[str] | None = None,
        blob_threshold: int = DEFAULT_BLOB_THRESHOLD,
        blob_grace_seconds: float = DEFAULT_BLOB_GRACE_SECONDS,
    ) -> Self:
        """Make a client that runs `graphs` in this process, with no Redis. Each graph needs a name.

        `store` is a `MemoryStore`, which is the default, or a `FileStore`. The client continues the store's
        unfinished runs, and runs at most `slots` tasks at once, whatever their queue. `handlers` observe
        every run, and `resources` gives objects to use in place of `@resource` functions.

        `callback_seconds` is the longest that a condition, a merge or a graph's handler may take, and None
        sets no limit. A finished run is kept for `retention_seconds`.

        A `Schedule` among `graphs` ticks while the client is open. Webhooks may go to `webhook_prefixes`, and
        are signed with `webhook_secret`. `clock` is a `testing.Clock`, for a client that makes its own store.
        The arguments that begin with `blob_` are a coordinator's settings of those names.
        """
        if not isinstance(store, MemoryStore | None):
            raise TypeError(f"store= takes a MemoryStore or a FileStore, not a {type(store).__name__}.")
        if slots < 1:
            raise ValueError(f"slots must be at least 1, not {slots!r}.")
        if clock and store:
            raise TypeError("A store has its own clock. Pass clock= to the store, and not to the client.")
        prefixes = [webhook_prefixes] if isinstance(webhook_prefixes, str) else list(webhook_prefixes)
        plans = webhooks.delivery_plans(prefixes, webhooks.signing_keys(webhook_secret) if prefixes else [])
        declared = [each for each in graphs if isinstance(each, Schedule)]
        named = [
            graph
            for each in declared
            for graph in (each.graph, each.then)
            if not isinstance(graph, str | None)
        ]
        for name, plan in (name_of(each) for each in (*graphs, *named) if not isinstance(each, Schedule)):
            if plan is None:
                raise GraphError(f"A local client needs the graph {name!r} itself, and not its name.")
            if plans.setdefault(name, plan) is not plan:
                raise GraphError(f"Two graphs are named {name!r}. Rename one of them.")
        store = store or MemoryStore(clock=clock or time.time)
        locator, wanted = Locator(store), wanted_location(blob_url, blob_threshold, blob_grace_seconds)
        (collector := Collector(locator, wanted, "local")).publish()
        loop = running_loop()
        runtime = Runtime(fakes=resources or {}, handlers=tuple(handlers))
        runtime.loop, runtime.blocked = (loop, None) if cls._run_class is AsyncRun else (None, loop)
        start = partial(
            Driver,
            store,
            plans,
            runtime,
            slots=slots,
            callback_seconds=callback_seconds,
            retention_seconds=retention_seconds,
            context=copy_context(),
            locator=locator,
            schedules=schedules.declarations(declared, plans, prefixes),
        )
        driver = LocalDriver(start)
        client = cls.__new__(cls)
        client._session = Session(store, cls._run_class, driver.plans, causes=driver.causes, driver=driver)
        client._session.webhook_prefixes, client._session.locator = prefixes, locator
        if wanted:
            threading.Thread(target=collector.serve, args=(client._session.stopped,), daemon=True).start()
        client._exits = ExitStack()
        client._exits.callback(store.close)
        client._exits.callback(driver.close)
        client._exits.callback(client._session.stopped.set)
        return client

    @overload
    def runnable(self, graph: CompiledGraph[In, Out]) -> Runnable[In, Out]: ...
    @overload
    def runnable(self, graph: Any) -> Runnable[Any, Any]: ...
    def runnable(self, graph: Any) -> Runnable[Any, Any]:
        """Get the graph's call forms, such as `invoke` and `transform`, as runs of this client.

        Giving up on a call cancels its run, unless it was given a `run_id`.
        """
        return calls.through(self._session, *name_of(graph))

    def _memory(self, tenant: str | None, graph: Any) -> Memory:
        session, prefix = self._session, scoped(checked_tenant(tenant))
        plan = None if graph is None else session.plan(*name_of(graph))
        return Memory(session.store, prefix, lambda: MemoryAccess(codec_of(plan), session.blobs(prefix)))

    def _clear_cache(self, graph: Any, node: str | None, tenant: str | None) -> bool:
        if graph is None and node is not None:
            raise InvalidInput("A node belongs to a graph. Pass the graph as well.")
        name, plan = (None, None) if graph is None else name_of(graph)
        plan = self._session.plan(name, plan) if name else None
        return caching.clear(self._session.store, name, plan, node, checked_tenant(tenant))

    def as_sync(self) -> Client:
        """A `Client` that shares this client's connections. Closing either closes both."""
        return self._twin(Client)

    def as_async(self) -> AsyncClient:
        """An `AsyncClient` that shares this client's connections. Closing either closes both."""
        return self._twin(AsyncClient)

    def _twin(self, cls: type[Twin]) -> Twin:
        if isinstance(self, cls):
            return self
        twin = cls.__new__(cls)
        twin._session, twin._exits = replace(self._session, wrap=cls._run_class), self._exits
        return twin

    def _handle(self, run_id: str, graph: Any, tenant: str | None) -> Handle:
        return Handle(self._session, checked_id(run_id, tenant), None if graph is None else name_of(graph)[1])


class Client(_Client):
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


class AsyncClient(_Client):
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
        return await off_loop(self._session, lambda: usage.totals(self._session, by, filters))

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
        return await off_loop(self._session, lambda: fleet.status(self._session))

    @property
    def keys(self) -> AsyncApiKeys:
        """The keys of the HTTP API."""
        return AsyncApiKeys(self._session)

    async def erase(self, *, tenant: str) -> None:
        """Remove all of a tenant's data, as `Client.erase` does."""
        await off_loop(self._session, lambda: erasing.erase(self._session, tenant))

    async def close(self) -> None:
        """Close the client, as `Client.close` and the end of an `async with` block do."""
        await run_async(at_once(self._exits.close))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
