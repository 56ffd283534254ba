"""Runs the planner on one leased run, against a store. Coordinators and in-process runs both use it."""

from __future__ import annotations

import contextvars
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import partial
from typing import TypeVar

from ..errors import (
    OrchestratorError,
    RunConflict,
    RunFailed,
    StoreUnavailable,
    UnreadableRecord,
    error_to_json,
)
from ..execution import tracing
from ..execution.runtime import Runtime
from ..graph.plan import Plan
from ..logs import log
from ..planner.planner import plan_transition
from ..protocol.events import EventRecord
from ..protocol.format import read, write
from ..protocol.messages import Reply, Summary, request_id_of
from ..protocol.records import DEFAULT_RETENTION_SECONDS, Commit, Dispatch, Lease, Status
from ..store.cache import StoredValues, ValueCache, owner_key
from ..store.roles import Store
from ..streams import background
from .graph_handlers import GraphHandlerDispatcher

T = TypeVar("T")


NEWER_WAIT_SECONDS = 2.0
"""How long a run in a newer format waits to be offered to another coordinator."""


class RunStepper:
    """Safe to share between threads. Without `callback_seconds`, users' code has no deadline."""

    def __init__(
        self,
        store: Store,
        plans: Mapping[str, Plan],
        *,
        callback_seconds: float | None = 5,
        retention_seconds: float = DEFAULT_RETENTION_SECONDS,
        runtime: Runtime | None = None,
        cache: ValueCache | None = None,
    ) -> None:
        self._store, self._plans = store, plans
        self._callback_seconds, self._retention = callback_seconds, retention_seconds
        self._runtime, self._cache = runtime or Runtime(), cache or ValueCache()
        self._handlers = GraphHandlerDispatcher(self._runtime)

    def advance(self, lease: Lease) -> list[Dispatch]:
        """Commit or release the lease, and return the tasks to send. Raises only `StoreUnavailable`."""
        commit = self.plan(lease)
        try:
            return (commit and self._store.commit(lease, commit)) or []
        except UnreadableRecord as error:
            log.error("run cannot be written", run=lease.run.id, error=str(error))
            return []

    def plan(self, lease: Lease) -> Commit | None:
        """Return what to commit, or None if the lease was released. Raises only `StoreUnavailable`."""
        run, store, began = lease.run, self._store, time.time_ns()
        owner = owner_key(lease.connection_epoch, run.id, run.graph, run.thread)
        reads = _StoreReads(store, lease, self._cache, owner, self._runtime, self._callback_seconds)
        try:
            transition = plan_transition(self._plans[run.graph], lease, reads, self._retention)
            commit = transition.commit
            for request_id, fork in transition.forks.items():
                if store.submit(fork).verdict == "conflict":
                    taken = RunConflict(f"There is a run {fork.run_id!r} already. Give the fork another id.")
                    commit.replies[request_id] = write(Reply(error_to_json(taken)))
            # Handlers run before the commit, so a caller who has the result knows that they have run.
            self._handlers.dispatch(transition)
            tracing.transition(run.graph, run.id, transition.run_spec, transition.summary.step, began)
        except StoreUnavailable:
            raise
        except UnreadableRecord as error:
            log.error("run cannot be read", run=run.id, error=str(error))
            if error.newer:
                with suppress(UnreadableRecord):
                    store.release(lease, NEWER_WAIT_SECONDS)
                return None
            commit = self._give_up(lease, error)
        except Exception as error:
            log.exception("run could not be advanced", run=run.id)
            commit = self._give_up(lease, RunFailed(f"Orchestrator could not advance the run: {error!r}"))
        if commit.status is not Status.RUNNING and (run.thread is None or commit.status is Status.PAUSED):
            self._cache.forget(owner)
        return commit

    def _give_up(self, lease: Lease, error: OrchestratorError) -> Commit:
        """Answer every request with the error, and fail the run unless it is over. Its records stay."""
        commit = Commit(
            lease.run.status, retention=self._retention, hold_thread=False if lease.thread else None
        )
        for message in lease.messages:
            if message.spec is None and (request_id := request_id_of(message.text)):
                commit.replies[request_id] = write(Reply(error_to_json(error)))
        if not commit.status.finished:
            summary = Summary()
            with suppress(UnreadableRecord):
                summary = read(Summary, lease.run.summary or "")
            summary.error = error_to_json(error)
            commit.status, commit.summary = Status.FAILED, write(summary)
            data = {"error": summary.error["error"], "message": error.args[0]}
            commit.log.append(EventRecord("run_failed", data=data).text())
        return commit


class _StoreReads(StoredValues):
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
            return thunk()
        outcome: Future[T] = Future()

        def run() -> None:
            try:
                outcome.set_result(thunk())
            except BaseException as error:
                outcome.set_exception(error)

        give_up_at = time.monotonic() + self._deadline
        background.spawn(partial(contextvars.copy_context().run, run))
        while not outcome.done():
            self._renew()
            now = time.monotonic()
            if now >= give_up_at:
                raise TimeoutError(f"no result within {self._deadline:g} s. Move slow work into a node.")
            wait([outcome], min(give_up_at, self._renew_at) - now)
        return outcome.result()

    def _renew(self) -> None:
        if time.monotonic() >= self._renew_at:
            self._store.extend(self._lease)
            self._renew_at = time.monotonic() + self._store.lease_seconds / 3
