"""How a client is made, and what else `Client` and `AsyncClient` share."""

from __future__ import annotations

import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from os import PathLike
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar, overload

from ..engine.clock import Clock
from ..engine.driver import SLOTS, Driver
from ..errors import GraphError, InvalidInput
from ..execution import caching
from ..execution.memory import Memory
from ..execution.runtime import Runtime
from ..graph.compiled import CompiledGraph
from ..graph.runnable import Runnable
from ..process import webhooks
from ..protocol.records import (
    DEFAULT_BLOB_GRACE_SECONDS,
    DEFAULT_BLOB_THRESHOLD,
    DEFAULT_RETENTION_SECONDS,
)
from ..protocol.schedules import Schedule
from ..store.blobs.collector import Collector
from ..store.blobs.location import Locator, wanted_location
from ..store.memory import MemoryStore
from ..streams import background
from ..streams.forking import ForkAware
from ..streams.isolation import copy_context
from ..streams.iterators import running_loop
from . import calls, schedules
from .handle import Handle
from .local import LocalDriver
from .runs import AsyncRun, Run
from .session import Session, checked_id, checked_tenant
from .submissions import name_of

if TYPE_CHECKING:
    from .async_client import AsyncClient
    from .client import Client

In = TypeVar("In")
Out = TypeVar("Out")
Twin = TypeVar("Twin", bound="BaseClient")

CONNECTIONS = 4
"""How many calls to Redis an event loop has under way at once. One more connection carries all events."""

LONG_CALLS = 2
"""How many long calls, such as `usage`, it has under way besides. So those hold up no stream."""


class _StoreThreads(ForkAware):
    """The threads on which an async client calls Redis. Their number limits its connections."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._after_fork_in_child()
        self._watch_forks()

    def _after_fork_in_child(self) -> None:
        self._threads = ThreadPoolExecutor(self._count, "orchestrator-client")

    def spawn(self, callback: background.Callback) -> None:
        try:
            self._threads.submit(callback)
        except RuntimeError:  # The client is closed, and a reader has yet to find that out.
            background.spawn(callback)

    def close(self) -> None:
        self._threads.shutdown(wait=False)


class BaseClient:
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
        threads, long_calls = _StoreThreads(CONNECTIONS), _StoreThreads(LONG_CALLS)
        self._session = Session(
            store,
            type(self)._run_class,
            spawn=threads.spawn,
            spawn_long=long_calls.spawn,
            locator=Locator(store, settings.blob_url),
        )
        self._exits = ExitStack()
        self._exits.callback(store.close)
        self._exits.callback(threads.close)
        self._exits.callback(long_calls.close)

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
        return self._session.memory(tenant, None if graph is None else self._session.plan(*name_of(graph)))

    def _clear_cache(self, graph: Any, node: str | None, tenant: str | None) -> bool:
        if graph is None and node is not None:
            raise InvalidInput("A node belongs to a graph. Pass the graph as well.")
        name, plan = (None, None) if graph is None else name_of(graph)
        plan = self._session.plan(name, plan) if name else None
        return caching.clear(self._session.store, name, plan, node, checked_tenant(tenant))

    def as_sync(self) -> Client:
        """A `Client` that shares this client's connections. Closing either closes both."""
        from .client import Client

        return self._twin(Client)

    def as_async(self) -> AsyncClient:
        """An `AsyncClient` that shares this client's connections. Closing either closes both."""
        from .async_client import AsyncClient

        return self._twin(AsyncClient)

    def as_json(self) -> Self:
        """A client on the same connections that gives values as JSON data, and not as their own types.

        Fields go by their names, bytes are base64, and secrets are masked. The HTTP API shows values so.
        """
        return self._twin(type(self), shows_json=True)

    def _twin(self, cls: type[Twin], **changes: Any) -> Twin:
        if isinstance(self, cls) and not changes:
            return self
        twin = cls.__new__(cls)
        twin._session, twin._exits = replace(self._session, wrap=cls._run_class, **changes), self._exits
        return twin

    def _handle(self, run_id: str, graph: Any, tenant: str | None) -> Handle:
        return Handle(self._session, checked_id(run_id, tenant), None if graph is None else name_of(graph)[1])
