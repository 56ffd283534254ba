"""Runs the planner on one leased run, against a store. Coordinators and in-process runs both use it."""

from __future__ import annotations

import time
from collections.abc import Mapping
from contextlib import suppress

from ..errors import (
    OrchestratorError,
    RunFailed,
    StoreUnavailable,
    UnreadableRecord,
    error_to_json,
)
from ..execution import tracing
from ..execution.runtime import Runtime
from ..graph.plan import Plan
from ..logs import log
from ..planner import endings
from ..planner.planner import plan_transition
from ..protocol.events import EventRecord
from ..protocol.format import read, write
from ..protocol.messages import Reply, Summary, request_id_of
from ..protocol.records import DEFAULT_RETENTION_SECONDS, Commit, Dispatch, Lease, RunRecord, Status
from ..store.blobs.access import TenantBlobs, value_texts
from ..store.blobs.backends import BlobStoreUnavailable
from ..store.blobs.location import Locator
from ..store.cache import ValueCache, owner_key
from ..store.roles import Store
from .graph_handlers import GraphHandlerDispatcher
from .reads import CallWatch, StoreReads
from .stranding import log_change, mark_stranded

NEWER_WAIT_SECONDS = 2.0
"""How long a run in a newer format waits to be offered to another coordinator."""

BLOB_WAIT_SECONDS = 1.0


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
        locator: Locator | None = None,
    ) -> None:
        self._store, self._plans, self._locator = store, plans, locator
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

    def plan(self, lease: Lease, watch: CallWatch | None = None) -> Commit | None:
        """Return what to commit, or None if the lease is over. Raises only `StoreUnavailable`."""
        run, store, began = lease.run, self._store, time.time_ns()
        owner = owner_key(lease.connection_epoch, run.id, run.graph, run.thread)
        reads = StoreReads(
            store, lease, self._cache, owner, self._runtime, self._callback_seconds, watch, self._locator
        )
        waiting = False
        try:
            transition = plan_transition(self._plans[run.graph], lease, reads, self._retention)
            commit = transition.commit
            waiting = bool(transition.summary.waiting and not commit.start)
            if reads.tenant_blobs:
                _hold_blobs(reads.tenant_blobs, run, commit)
            # Handlers run before the commit, so a caller who has the result knows that they have run.
            self._handlers.dispatch(transition)
            tracing.transition(run.graph, run.id, transition.run_spec, transition.summary.step, began)
        except BlobStoreUnavailable as error:
            log.warning("run is waiting for the blob store", run=run.id, error=str(error))
            store.release(lease, BLOB_WAIT_SECONDS)
            return None
        except StoreUnavailable:
            raise
        except UnreadableRecord as error:
            if error.newer:
                with suppress(UnreadableRecord):
                    mark_stranded(store, run, str(error))
                    store.release(lease, NEWER_WAIT_SECONDS)
                return None
            if self._was_overtaken(lease):
                return None
            log.error("run cannot be read", run=run.id, error=str(error))
            commit = self.give_up(lease, error)
        except Exception as error:
            if self._was_overtaken(lease):
                return None
            log.exception("run could not be advanced", run=run.id)
            commit = self.give_up(lease, RunFailed(f"Orchestrator could not advance the run: {error!r}"))
        if commit.stranded or run.stranded:
            log_change(run, commit.stranded)
        if waiting or commit.status is Status.PAUSED or (commit.status.finished and run.thread is None):
            self._cache.forget(owner)
        return commit

    def _was_overtaken(self, lease: Lease) -> bool:
        """Whether another commit has ended the lease. Records read around it need not fit together."""
        with suppress(UnreadableRecord):
            run = self._store.run(lease.run.id)
            return run is None or (run.version, run.created) != (lease.run.version, lease.run.created)
        return False

    def give_up(self, lease: Lease, error: OrchestratorError) -> Commit:
        """Answer every request with the error, and fail the run unless it is over. Its records stay."""
        commit = Commit(
            lease.run.status, retention=self._retention, hold_thread=False if lease.thread else None
        )
        for message in lease.messages:
            if message.spec is None and (request_id := request_id_of(message.text)):
                commit.replies[request_id] = write(Reply(error_to_json(error)))
        summary = Summary(announced=commit.status.finished)
        with suppress(UnreadableRecord):
            summary = read(Summary, lease.run.summary or "")
        if not commit.status.finished:
            summary.error, commit.status = error_to_json(error), Status.FAILED
            data = {"error": summary.error["error"], "message": error.args[0]}
            commit.log.append(EventRecord("run_failed", data=data).text())
        endings.announce(lease, summary, commit, {})
        if commit.outbox or not lease.run.status.finished:
            commit.summary = write(summary)
        return commit


def _hold_blobs(blobs: TenantBlobs, run: RunRecord, commit: Commit) -> None:
    """If a failover loses these holds it loses the lease too, and so the commit."""
    texts = [*value_texts(run.id, run.graph, run.thread, commit.values)]
    for new, _, _ in commit.outbox:
        texts += value_texts(new.run_id, new.graph, new.thread, new.values)
    blobs.hold(blobs.holds(texts))
