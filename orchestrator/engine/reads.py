"""What the planner may ask of the outside, answered from a store."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from typing import TypeVar

from ..errors import OrchestratorError
from ..execution.runtime import Runtime
from ..planner.workspace import timed_out
from ..protocol.records import Lease, Value
from ..protocol.tenants import prefix_of
from ..store.blobs.access import TenantBlobs
from ..store.blobs.location import Locator
from ..store.cache import StoredValues, ValueCache
from ..store.roles import Store
from ..streams import background
from ..streams.isolation import copy_context, isolated

T = TypeVar("T")

POLL_SECONDS = 0.05
"""How often a call's deadline is checked."""

LONGEST_GAP_SECONDS = 0.25
"""The most that one check counts. A longer gap means that the process was frozen, and the call with it."""


class CallWatch:
    """Is told of a transition's calls to users' code, if they have a deadline. This base does nothing."""

    def calling(self, name: str) -> AbstractContextManager[None]:
        """Surrounds a call. It may raise in the call's stead."""
        return nullcontext()

    def clock(self) -> float:
        """The time on which deadlines run. It may lag behind `time.monotonic`."""
        return time.monotonic()

    def overran(self, name: str) -> None:
        """The call has passed its deadline, and is left running."""


class _Fetcher:
    """Fetches a run's values, and keeps its lease meanwhile.

    As a method of `StoreReads` it would make a reference cycle, and a transition's values would stay in
    memory until the garbage collector ran.
    """

    def __init__(self, store: Store, lease: Lease) -> None:
        self._store, self._lease, self._run_id = store, lease, lease.run.id
        self._renew_at = time.monotonic() + store.lease_seconds / 3
        self.busy = self._transferring = False

    def __call__(self, value_ids: Sequence[str], known: Collection[str]) -> Mapping[str, Value]:
        return self.waiting_for(lambda: self._store.values(self._run_id, value_ids, known))

    def waiting_for(self, call: Callable[[], T]) -> T:
        self.busy = True
        try:
            return call()
        finally:
            self.busy = False

    def waiting_for_blob(self, call: Callable[[], T]) -> T:
        """A transfer may outlast a lease, and would then begin again in each coordinator that took over."""
        self._transferring = True
        self._keep_renewing()
        try:
            return self.waiting_for(call)
        finally:
            self._transferring = False
            self._alarm.cancel()

    def _keep_renewing(self) -> None:
        if self._transferring:
            self.renew()
            self._alarm = background.after(self._store.lease_seconds / 6, self._keep_renewing)

    def renew(self) -> None:
        """Extend the lease on another thread, so that a call stays watched while the store is away."""
        if time.monotonic() >= self._renew_at:
            self._renew_at = time.monotonic() + self._store.lease_seconds / 3
            background.spawn(self._extend)

    def _extend(self) -> None:
        with suppress(OrchestratorError):  # The commit meets the same error.
            self._store.extend(self._lease)


class StoreReads(StoredValues):
    def __init__(
        self,
        store: Store,
        lease: Lease,
        cache: ValueCache,
        owner: object,
        runtime: Runtime,
        deadline: float | None,
        watch: CallWatch | None = None,
        locator: Locator | None = None,
    ) -> None:
        self._fetcher = _Fetcher(store, lease)
        prefix, writer = prefix_of(lease.run.id), ("transition", lease.run.id, str(lease.run.version))
        self.tenant_blobs = (
            TenantBlobs(locator, prefix, self._fetcher.waiting_for_blob, writer) if locator else None
        )
        super().__init__(self._fetcher, cache, owner, self.tenant_blobs)
        self._raw.update(lease.values)
        self._store, self._lease, self._run_id, self.deadline = store, lease, lease.run.id, deadline
        self._runtime, self._watch = runtime, watch or CallWatch()

    def records(self, names: Sequence[str] | None) -> dict[str, str]:
        self._fetcher.renew()
        return self._store.records(self._run_id, names) if self._lease.run.version else {}

    def sizes(self, value_ids: Sequence[str]) -> list[int]:
        found = {name: len(self._raw[name].text) for name in value_ids if name in self._raw}
        if unread := [name for name in value_ids if name not in found]:
            found.update(zip(unread, self._store.sizes(self._run_id, unread), strict=True))
        return [found[name] for name in value_ids]

    def specs(self, task_ids: Sequence[str] | None) -> dict[str, str]:
        return {task.id: task.spec for task in self._store.tasks(self._run_id, task_ids)}

    def interrupts(self, ids: Sequence[str] | None) -> dict[str, str]:
        return self._store.interrupts(self._run_id, ids)

    def history(self) -> list[str]:
        return self._store.history(self._run_id)

    def resolve(self, result: object) -> object:
        return self._runtime.resolve(result)

    def call(self, name: str, thunk: Callable[[], T]) -> T:
        if self.deadline is None:
            return isolated(thunk)
        outcome: Future[T] = Future()

        def run() -> None:
            try:
                outcome.set_result(thunk())
            except BaseException as error:
                outcome.set_exception(error)

        self._fetcher.renew()
        with self._watch.calling(name):
            left, counted_until = self.deadline, time.monotonic()
            background.spawn(partial(copy_context().run, run))
            while not wait([outcome], POLL_SECONDS).done:
                self._fetcher.renew()
                now = max(self._watch.clock(), counted_until)
                if not self._fetcher.busy:  # A slow store is not the user's fault.
                    left -= min(now - counted_until, LONGEST_GAP_SECONDS)
                counted_until = now
                if left <= 0 and not outcome.done():
                    self._watch.overran(name)
                    raise timed_out(self.deadline)
        if (raised := outcome.exception()) is not None:  # `result` would miss an exception that is falsy.
            raise raised
        return outcome.result()
