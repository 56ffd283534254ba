"""What a client's handles share: the store, the graphs whose types it knows, and how to wait."""

from __future__ import annotations

import re
import threading
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, TypeVar

from ..errors import ClusterWarning, InvalidId, StoreUnavailable, UnknownRun
from ..execution.memory import Memory, MemoryAccess
from ..execution.runtime import Runtime
from ..graph.plan import Plan
from ..logs import log
from ..process.waiting import missing_coordinator, missing_workers, why_stranded
from ..protocol.records import RunRecord
from ..protocol.summaries import describe_wait, summarize
from ..protocol.tenants import prefix_of, scoped
from ..store.blobs.access import TenantBlobs
from ..store.blobs.location import Locator
from ..store.cache import StoredValues
from ..store.roles import RETRY_SECONDS, Store
from ..streams import background
from ..streams.routines import Routine, Spawn, Wait, Wakeup, at_once, run_async
from ..values.codec import Codec
from .local import LocalDriver

T = TypeVar("T")

FIRST_LOOK_SECONDS = 2.0
"""How long a wait lasts before the client looks for a cause. It looks less and less often after that."""

_RUN_ID = re.compile(r"[A-Za-z0-9._:@-]{1,128}")


@dataclass
class Session:
    store: Store
    wrap: Callable[[Any], Any]
    """Makes the public `Run` or `AsyncRun` of a handle."""
    served: Mapping[str, Plan] | None = None
    """The graphs of an in-process client. None for a cluster's."""
    spawn: Spawn = background.spawn
    spawn_long: Spawn = background.spawn
    runtime: Runtime = field(default_factory=Runtime)
    causes: Mapping[str, BaseException] = field(default_factory=dict)
    """By run, the exception that a node in this process last raised."""
    stopped: threading.Event = field(default_factory=threading.Event)
    """Set when an in-process client closes. Its runs no longer advance, so waiting for them is an error."""
    driver: LocalDriver | None = None
    """What advances the runs of an in-process client or call."""
    webhook_prefixes: Sequence[str] = ()
    """Those of an in-process client. A cluster's coordinators list their own."""
    locator: Locator | None = None
    """None for a call that has a store of its own, and so no blobs."""
    shows_json: bool = False
    """See `Client.as_json`."""

    def blobs(self, scoped_id: str) -> TenantBlobs | None:
        """For one call about something of the tenant whose prefix this id has."""
        return TenantBlobs(self.locator, prefix_of(scoped_id)) if self.locator else None

    def codec(self, plan: Plan | None, scoped_id: str) -> Codec:
        codec = codec_of(plan).using(self.blobs(scoped_id))
        return codec.showing_json() if self.shows_json else codec

    def memory(self, tenant: str | None, plan: Plan | None = None) -> Memory:
        prefix = scoped(checked_tenant(tenant))
        return Memory(self.store, prefix, lambda: MemoryAccess(self.codec(plan, prefix), self.blobs(prefix)))

    def values(self, run_id: str) -> StoredValues:
        return StoredValues(partial(self.store.values, run_id), blobs=self.blobs(run_id))

    def check_open(self) -> None:
        """Make sure that something will advance the runs of an in-process client."""
        if self.stopped.is_set():
            raise RuntimeError(
                "This local client is closed, so its runs stand still. Do this inside its `with` block, "
                "or open another client on the same store."
            )
        if self.driver:
            self.driver.get()

    def starting(self, run_id: str) -> AbstractContextManager[None]:
        """Wrap a call that sets a run going. An in-process run gets the caller's context variables."""
        return self.driver.get().contexts.starting(run_id) if self.driver else nullcontext()

    def plan(self, graph: str, given: Plan | None = None) -> Plan | None:
        return (self.served or {}).get(graph, given)

    def record(self, run_id: str) -> RunRecord:
        record = self.store.run(run_id)
        if record is None:
            raise unknown_run(run_id)
        return record


async def off_loop(session: Session, call: Callable[[], T], *, long: bool = False) -> T:
    """Make a blocking call without blocking the event loop. A `long` one may read a great deal."""
    return await run_async(at_once(call), session.spawn_long if long else session.spawn)


def unknown_run(run_id: str) -> UnknownRun:
    """The hint depends only on the id, so that it tells nothing of any tenant's runs."""
    hint = "" if prefix_of(run_id) else " If it was submitted with a tenant, name the tenant too."
    return UnknownRun(
        f"There is no run {run_id!r}. It was never submitted, was deleted, or has expired.{hint}",
        run_id=run_id,
    )


def chosen_id(run_id: str, prefix: str) -> str:
    """The id of a new run of the tenant that has this prefix. `run_id` may have the prefix already."""
    chosen = run_id.removeprefix(prefix) if isinstance(run_id, str) else ""
    if not _RUN_ID.fullmatch(chosen) or ".." in chosen:
        raise InvalidId(
            f"{run_id!r:.200} is not a valid run id. Use 1 to 128 letters, digits and ._:@- with no '..'."
        )
    return prefix + chosen


def checked_id(run_id: str, tenant: str | None = None) -> str:
    """The id of a run to look up. With a tenant, it is that tenant's run or none."""
    own = prefix_of(run_id) if isinstance(run_id, str) else ""
    found = chosen_id(run_id, own if _RUN_ID.fullmatch(own[:-1]) else "")
    if checked_tenant(tenant) is None or own == scoped(tenant):
        return found
    if own:
        raise unknown_run(run_id)
    return scoped(tenant, found)


def checked_tenant(tenant: str | None) -> str | None:
    if tenant is not None and not (
        isinstance(tenant, str) and 0 < len(tenant) <= 128 and tenant.isprintable()
    ):
        raise InvalidId(f"{tenant!r:.200} is not a valid tenant. Use 1 to 128 printable characters.")
    return tenant


def codec_of(plan: Plan | None) -> Codec:
    return plan.codec if plan else _bare_codec()


@cache
def _bare_codec() -> Codec:
    return Codec()


def _in_utc(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(seconds))


class RunWaiter:
    """One wait for a run. It outlasts outages of the store, and warns if no process can do the work."""

    def __init__(self, session: Session, run_id: str, timeout: float | None = None) -> None:
        self._session, self._run_id, self._timeout = session, run_id, timeout
        self._began = time.monotonic()
        self._look_after = FIRST_LOOK_SECONDS
        self._told: set[str] = set()

    def retrying(self, call: Callable[[], T]) -> Routine[T]:
        """Repeat a call to the store until it gets through."""
        told = False
        while True:
            try:
                return call()
            except StoreUnavailable as error:
                if self._left() <= 0:
                    raise
                if not told:
                    log.warning("client is waiting for the store", run=self._run_id, error=str(error))
                told = True
            yield Wait(Wakeup(), RETRY_SECONDS)

    def pause(self, wakeup: Wakeup, seconds: float) -> Routine[None]:
        """Wait for `wakeup` for at most `seconds`, or raise `TimeoutError` if the time is up."""
        self._session.check_open()
        waited = time.monotonic() - self._began
        if self._left() <= 0:
            causes = "".join(f" {cause}" for cause in [*self._waits(), *self._causes()])
            raise TimeoutError(f"Run {self._run_id!r} is still going after {self._timeout:g} s.{causes}")
        if waited >= self._look_after:
            self._look_after = min(2 * waited, waited + 60)
            for cause in (yield from self.retrying(self._causes)):
                if cause not in self._told:
                    self._told.add(cause)
                    warnings.warn(f"Run {self._run_id!r} is waiting. {cause}", ClusterWarning, stacklevel=1)
        yield Wait(wakeup, min(seconds, self._left()))

    def _left(self) -> float:
        return float("inf") if self._timeout is None else self._began + self._timeout - time.monotonic()

    def _waits(self) -> list[str]:
        run = self._session.store.run(self._run_id)
        waits = summarize(run).waiting if run else []
        return [f"It waits for {describe_wait(waits[0], _in_utc)}."] if waits else []

    def _causes(self) -> list[str]:
        store, served = self._session.store, self._session.served
        if (run := store.run(self._run_id)) is None:
            return []
        if served is None:
            members = store.members()
            stranded = missing_coordinator(run, members) or why_stranded(store, run, members)
            return [*filter(None, [stranded]), *missing_workers(store, run, members)]
        if run.graph in served:
            return [run.stranded] if run.stranded else []
        return [
            f"This client lacks the graph {run.graph!r}, so only another on the same store can run it. "
            "Pass the graph to Client.local."
        ]
