"""`Client` and `AsyncClient`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from typing import Any, ClassVar, Self, TypeVar, Unpack, overload

from ..engine.driver import SLOTS, Driver
from ..errors import GraphError
from ..execution.runtime import Runtime
from ..graph.compiled import CompiledGraph
from ..graph.plan import Plan
from ..graph.runnable import Runnable
from ..protocol.records import DEFAULT_RETENTION_SECONDS, Status
from ..store.memory import MemoryStore
from ..streams import background
from ..streams.forking import ForkAware
from ..streams.isolation import copy_context
from ..streams.iterators import running_loop
from ..streams.routines import at_once, run_async
from . import calls, directory
from .directory import ThreadHandle
from .handle import Handle
from .local import LocalDriver
from .runs import AsyncRun, AsyncThread, Run, Thread, off_loop
from .session import Session, checked_id
from .submitting import SubmitOptions, name_of, submit
from .views import Interrupt, RunSummary

In = TypeVar("In")
Out = TypeVar("Out")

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

        store = open_store(Settings.read(redis_url=url, namespace=namespace, min_replicas=min_replicas))
        threads = _StoreThreads()
        self._session = Session(store, type(self)._run_class, spawn=threads.spawn)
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
    ) -> Self:
        """Make a client that runs `graphs` in this process, with no Redis. Each graph needs a name.

        `store` is a `MemoryStore`, which is the default, or a `FileStore`. The client continues the store's
        unfinished runs, and runs at most `slots` tasks at once, whatever their queue. `handlers` observe
        every run, and `resources` gives objects to use in place of `@resource` functions.

        `callback_seconds` is the longest that a condition, a merge or a graph's handler may take, and None
        sets no limit. A finished run is kept for `retention_seconds`.
        """
        if not isinstance(store, MemoryStore | None):
            raise TypeError(f"store= takes a MemoryStore or a FileStore, not a {type(store).__name__}.")
        if slots < 1:
            raise ValueError(f"slots must be at least 1, not {slots!r}.")
        plans: dict[str, Plan] = {}
        for name, plan in map(name_of, graphs):
            if plan is None:
                raise GraphError(f"A local client needs the graph {name!r} itself, and not its name.")
            if plans.setdefault(name, plan) is not plan:
                raise GraphError(f"Two graphs are named {name!r}. Rename one of them.")
        store = store or MemoryStore()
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
        )
        driver = LocalDriver(start)
        client = cls.__new__(cls)
        client._session = Session(store, cls._run_class, driver.plans, causes=driver.causes, driver=driver)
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

    def _handle(self, run_id: str, graph: Any) -> Handle:
        return Handle(self._session, checked_id(run_id), None if graph is None else name_of(graph)[1])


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

    def run(self, run_id: str, graph: Any = None) -> Run[Any]:
        """Get the handle of a run that any process submitted. Raises `UnknownRun` if there is no such run.

        Pass the compiled `graph` to get the run's values back as their own types.
        """
        handle = self._handle(run_id, graph)
        handle.record()
        return Run(handle)

    def runs(
        self,
        *,
        status: Status | str | None = None,
        graph: Any = None,
        thread: str | None = None,
        before: str | None = None,
        limit: int | None = 100,
    ) -> list[RunSummary]:
        """List at most `limit` runs, newest first. A `limit` of None lists them all.

        `status`, `graph` and `thread` narrow the list, and `thread` needs `graph`. For the next page, pass
        the last run's id as `before`.
        """
        return directory.runs(self._session, status, graph, thread, before, limit)

    def interrupts(self, *, graph: Any = None, limit: int | None = None) -> list[Interrupt]:
        """List the open interrupts of all runs, or of one graph's runs. `limit` is the most to list."""
        return directory.interrupts(self._session, graph, limit)

    def thread(self, graph: Any, id: str) -> Thread:
        """Get the handle of one of a graph's threads. The thread need not exist yet."""
        return Thread(ThreadHandle(self._session, graph, id))

    def threads(self, graph: Any, *, limit: int | None = None) -> list[str]:
        """List the ids of a graph's threads in sorted order. `limit` is the most to list."""
        return directory.threads(self._session, graph, limit)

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

    def run(self, run_id: str, graph: Any = None) -> AsyncRun[Any]:
        """Get the handle of a run, without a call to the store. Await it to check that the run exists."""
        return AsyncRun(self._handle(run_id, graph))

    async def runs(
        self,
        *,
        status: Status | str | None = None,
        graph: Any = None,
        thread: str | None = None,
        before: str | None = None,
        limit: int | None = 100,
    ) -> list[RunSummary]:
        """List runs, newest first, as `Client.runs` does."""
        session = self._session
        return await off_loop(session, lambda: directory.runs(session, status, graph, thread, before, limit))

    async def interrupts(self, *, graph: Any = None, limit: int | None = None) -> list[Interrupt]:
        """List open interrupts, as `Client.interrupts` does."""
        return await off_loop(self._session, lambda: directory.interrupts(self._session, graph, limit))

    def thread(self, graph: Any, id: str) -> AsyncThread:
        """Get the handle of one of a graph's threads. The thread need not exist yet."""
        return AsyncThread(ThreadHandle(self._session, graph, id))

    async def threads(self, graph: Any, *, limit: int | None = None) -> list[str]:
        """List the ids of a graph's threads, as `Client.threads` does."""
        return await off_loop(self._session, lambda: directory.threads(self._session, graph, limit))

    async def close(self) -> None:
        """Close the client, as `Client.close` and the end of an `async with` block do."""
        await run_async(at_once(self._exits.close))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
