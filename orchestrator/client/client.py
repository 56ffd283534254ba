"""`Client` and `AsyncClient`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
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
from ..streams.iterators import running_loop
from ..streams.routines import at_once, run_async
from . import calls, directory
from .directory import ThreadHandle
from .handle import Handle
from .runs import AsyncRun, AsyncThread, Run, Thread, off_loop
from .session import Session, checked_id
from .submitting import SubmitOptions, name_of, submit
from .views import Interrupt, RunSummary

In = TypeVar("In")
Out = TypeVar("Out")

CONNECTIONS = 4
"""How many calls to Redis an event loop has under way at once. One more connection carries all events."""


class _Client:
    _run_class: ClassVar[type[Run[Any] | AsyncRun[Any]]]

    def __init__(self, url: str | None = None, *, namespace: str | None = None) -> None:
        """Both default to their `ORCHESTRATOR_*` variables. It connects at its first call."""
        from ..process.connect import (
            open_store,  # Redis is slow to import, and in-process runs never need it.
        )
        from ..process.settings import Settings

        store = open_store(Settings.read(redis_url=url, namespace=namespace))
        threads = ThreadPoolExecutor(CONNECTIONS, "orchestrator-client")

        def spawn(job: background.Callback) -> None:
            try:
                threads.submit(job)
            except RuntimeError:  # The client is closed, and a reader has yet to find that out.
                background.spawn(job)

        self._session = Session(store, type(self)._run_class, spawn=spawn)
        self._exits = ExitStack()
        self._exits.callback(store.close)
        self._exits.callback(threads.shutdown, wait=False)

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
        """A client that runs these named graphs in this process, on a `MemoryStore` or a `FileStore`.

        It takes up the store's unfinished runs, and runs at most `slots` tasks at once, whatever their queue.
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
        driver = Driver(
            store,
            plans,
            runtime,
            slots=slots,
            callback_seconds=callback_seconds,
            retention_seconds=retention_seconds,
        )
        client = cls.__new__(cls)
        client._session = Session(store, cls._run_class, driver.plans, causes=driver.causes)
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
        """The graph's call forms, such as `invoke` and `transform`, carried out where this client's runs are.

        Giving up on a call cancels its run, unless it was given a `run_id`.
        """
        return calls.through(self._session, *name_of(graph))

    def _handle(self, run_id: str, graph: Any) -> Handle:
        return Handle(self._session, checked_id(run_id), None if graph is None else name_of(graph)[1])


class Client(_Client):
    """Submits runs and finds them. Safe to share between threads.

    Wherever it takes a graph, a name will do. With the compiled graph, values come back as their own types.
    """

    _run_class = Run

    @overload
    def submit(
        self, graph: CompiledGraph[In, Out], input: In, **options: Unpack[SubmitOptions]
    ) -> Run[Out]: ...
    @overload
    def submit(self, graph: Any, input: Any, **options: Unpack[SubmitOptions]) -> Run[Any]: ...
    def submit(self, graph: Any, input: Any, **options: Unpack[SubmitOptions]) -> Run[Any]:
        """Start a run. Once this returns, the run is stored, and goes on whether or not anyone waits."""
        return Run(submit(self._session, *name_of(graph), input, **options))

    def run(self, run_id: str, graph: Any = None) -> Run[Any]:
        """Attach to a run that any process submitted. Raises `UnknownRun`."""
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
        """Runs, newest first. For the next page, pass the last one's id as `before`."""
        return directory.runs(self._session, status, graph, thread, before, limit)

    def interrupts(self, *, graph: Any = None, limit: int | None = None) -> list[Interrupt]:
        """The open questions of all runs."""
        return directory.interrupts(self._session, graph, limit)

    def thread(self, graph: Any, id: str) -> Thread:
        return Thread(ThreadHandle(self._session, graph, id))

    def threads(self, graph: Any, *, limit: int | None = None) -> list[str]:
        """The ids of a graph's threads, in order."""
        return directory.threads(self._session, graph, limit)

    def close(self) -> None:
        """Free connections and threads. A local client's unfinished runs stop, and stay in its store."""
        self._exits.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(_Client):
    """`Client` for an event loop. Any number of runs can be followed at once, on a few connections."""

    _run_class = AsyncRun

    @overload
    async def submit(
        self, graph: CompiledGraph[In, Out], input: In, **options: Unpack[SubmitOptions]
    ) -> AsyncRun[Out]: ...
    @overload
    async def submit(self, graph: Any, input: Any, **options: Unpack[SubmitOptions]) -> AsyncRun[Any]: ...
    async def submit(self, graph: Any, input: Any, **options: Unpack[SubmitOptions]) -> AsyncRun[Any]:
        session = self._session
        return AsyncRun(await off_loop(session, lambda: submit(session, *name_of(graph), input, **options)))

    def run(self, run_id: str, graph: Any = None) -> AsyncRun[Any]:
        """Attach to a run. Await the handle to check at once that the run exists."""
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
        session = self._session
        return await off_loop(session, lambda: directory.runs(session, status, graph, thread, before, limit))

    async def interrupts(self, *, graph: Any = None, limit: int | None = None) -> list[Interrupt]:
        return await off_loop(self._session, lambda: directory.interrupts(self._session, graph, limit))

    def thread(self, graph: Any, id: str) -> AsyncThread:
        return AsyncThread(ThreadHandle(self._session, graph, id))

    async def threads(self, graph: Any, *, limit: int | None = None) -> list[str]:
        return await off_loop(self._session, lambda: directory.threads(self._session, graph, limit))

    async def close(self) -> None:
        await run_async(at_once(self._exits.close))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
