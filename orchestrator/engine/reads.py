"""What the planner may ask of the outside, answered from a store."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from functools import partial
from typing import TypeVar

from ..execution.runtime import Runtime
from ..protocol.records import Lease
from ..store.cache import StoredValues, ValueCache
from ..store.roles import Store
from ..streams import background
from ..streams.isolation import copy_context, isolated

T = TypeVar("T")


class StoreReads(StoredValues):
    def __init__(
        self,
        store: Store,
        lease: Lease,
        cache: ValueCache,
        owner: object,
        runtime: Runtime,
        deadline: float | None,
    ) -> None:
        super().__init__(partial(store.values, lease.run.id), cache, owner)
        self._store, self._lease, self._run_id, self._deadline = store, lease, lease.run.id, deadline
        self._renew_at = time.monotonic() + store.lease_seconds / 3
        self._runtime = runtime

    def records(self, names: Sequence[str] | None) -> dict[str, str]:
        self._renew()
        return self._store.records(self._run_id, names) if self._lease.run.version else {}

    def sizes(self, value_ids: Sequence[str]) -> list[int]:
        found = {name: len(self._raw[name].text) for name in value_ids if name in self._raw}
        if unread := [name for name in value_ids if name not in found]:
            found.update(zip(unread, self._store.sizes(self._run_id, unread), strict=True))
        return [found[name] for name in value_ids]

    def specs(self, task_ids: Sequence[str] | None) -> dict[str, str]:
        return {task.id: task.spec for task in self._store.tasks(self._run_id, task_ids)}

    def interrupts(self) -> dict[str, str]:
        return self._store.interrupts(self._run_id)

    def history(self) -> list[str]:
        return self._store.history(self._run_id)

    def resolve(self, result: object) -> object:
        return self._runtime.resolve(result)

    def call(self, thunk: Callable[[], T]) -> T:
        if self._deadline is None:
            return isolated(thunk)
        outcome: Future[T] = Future()

        def run() -> None:
            try:
                outcome.set_result(thunk())
            except BaseException as error:
                outcome.set_exception(error)

        give_up_at = time.monotonic() + self._deadline
        background.spawn(partial(copy_context().run, run))
        while not outcome.done():
            self._renew()
            now = time.monotonic()
            if now >= give_up_at:
                raise TimeoutError(f"no result within {self._deadline:g} s. Move slow work into a node.")
            wait([outcome], min(give_up_at, self._renew_at) - now)
        if (raised := outcome.exception()) is not None:  # `result` would miss an exception that is falsy.
            raise raised
        return outcome.result()

    def _renew(self) -> None:
        if time.monotonic() >= self._renew_at:
            self._store.extend(self._lease)
            self._renew_at = time.monotonic() + self._store.lease_seconds / 3
