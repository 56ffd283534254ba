"""The task runner, which workers, in-process runs and clients that feed a stream all use."""

from __future__ import annotations

import itertools
import secrets
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from functools import partial
from typing import Any, Protocol

from ..errors import OrchestratorError, StoreUnavailable, UnreadableRecord, error_to_json
from ..graph.plan import START, Call, Plan
from ..protocol.format import read
from ..protocol.ids import INPUT_TASK
from ..protocol.messages import Outcome, TaskSpec
from ..protocol.records import Claim, Dispatch, Report, Value
from ..protocol.tenants import prefix_of
from ..store.blobs.access import TenantBlobs
from ..store.blobs.location import Locator
from ..store.cache import Fetch, StoredValues, ValueCache, owner_key
from ..store.roles import Claimed, Store
from ..streams.isolation import isolated
from ..streams.routines import Routine, run_sync
from ..values.blobs import Blobs
from ..values.codec import Codec
from . import tracing
from .attempt import Attempt, send_report
from .batching import Batcher
from .lease_renewer import LeaseRenewer
from .offloaded import OffloadedReads, run_offloaded
from .resolved_node import ResolvedNode, resolve_node
from .run_attempt import run_attempt
from .runtime import Runtime

Finishing = Callable[[OrchestratorError | None], None]
Perform = Routine[OrchestratorError | None]
"""Runs an attempt, and returns its error if it failed."""


class Supervisor(Protocol):
    def __call__(self, graph: str, attempt: Attempt, perform: Perform) -> Perform:
        """Go through `perform`, or run the attempt elsewhere."""


class TaskRunner:
    """Claims tasks and runs them. Any number of threads may share one runner.

    If it is `batched`, tasks that claim or report at the same time share a round trip to the store.
    """

    def __init__(
        self,
        store: Store,
        plans: Mapping[str, Plan],
        *,
        worker: str,
        runtime: Runtime | None = None,
        cache: ValueCache | None = None,
        supervisor: Supervisor | None = None,
        batched: bool = False,
        locator: Locator | None = None,
    ) -> None:
        self._store, self._plans, self._worker, self._locator = store, plans, worker, locator
        self._runtime, self._cache, self._supervisor = runtime or Runtime(), cache or ValueCache(), supervisor
        self._renewer = LeaseRenewer(store, worker)
        self._tokens = map(f"{secrets.token_hex(6)}.{{}}".format, itertools.count())
        self._claims: Batcher[Claim, Claimed] | None = None
        self._reports: Batcher[Report, bool] | None = None
        if batched:
            self._claims = Batcher(
                lambda one: store.claim(one, worker), lambda many: store.claims(many, worker)
            )
            self._reports = Batcher(partial(send_report, store), store.reports)

    def run(self, dispatch: Dispatch, finishing: Finishing | None = None) -> OrchestratorError | None:
        """Like `running`, on the calling thread."""
        return isolated(partial(run_sync, self.running(dispatch, finishing)))

    def running(self, dispatch: Dispatch, finishing: Finishing | None = None) -> Perform:
        """Claim a task and run it.

        A task that cannot be claimed is left alone. A task whose node this process lacks is handed back.
        """
        plan, path = self._plans.get(dispatch.graph), dispatch.node
        if plan is None or plan.trail(path[:-1] if path[-1] == START else path) is None:
            return self._handing_back(dispatch)
        return self.running_claim(dispatch.graph, self._claim(dispatch.run_id, dispatch.task_id), finishing)

    def running_claim(self, graph: str, claim: Claim, finishing: Finishing | None = None) -> Perform:
        """Like `running`, with a given claim. A worker uses this to pass its claim on to a subprocess."""
        attempt = None
        try:
            if (attempt := (yield from self._attempt(claim))) is None:
                return None
            if attempt.spec.offloaded:
                reads = OffloadedReads(self._runtime, *self._sources(graph, attempt))
                perform = run_offloaded(attempt, self._plans[graph], reads)
            elif node := resolve_node(self._plans[graph], attempt.spec):
                work = run_attempt(attempt, node, self._values(graph, attempt), self._runtime, finishing)
                perform = tracing.attempt(graph, claim.run_id, attempt.spec, work)
            else:
                yield from attempt.end(Outcome("unknown"))
                return None
            return (yield from self._supervisor(graph, attempt, perform) if self._supervisor else perform)
        finally:
            self._renewer.remove(claim)
            if attempt:
                attempt.close()

    def hand_back(self, dispatch: Dispatch) -> None:
        """Leave a task for another worker. This spends none of the task's attempts."""
        run_sync(self._handing_back(dispatch))

    def feed(self, run_id: str, chunks: Any, codec: Codec, finishing: Finishing | None = None) -> bool:
        """Send `chunks` to a run as its input. Returns False if the run is not yet ready to take them."""
        claim = self._claim(run_id, INPUT_TASK)
        try:
            if attempt := run_sync(self._attempt(claim)):
                node = ResolvedNode(Call(lambda _: chunks, gives_stream=True), "The input stream", codec)
                run_sync(run_attempt(attempt, node, self._values("", attempt), self._runtime, finishing))
            return attempt is not None
        finally:
            self._renewer.remove(claim)

    def release_if_idle(self) -> None:
        """Free timers and subscriptions until the next task, unless an attempt is running."""
        self._renewer.release_if_idle()

    def close(self) -> None:
        """Stop the attempts that are still running, leave their tasks to others, and close the resources."""
        for attempt in self._renewer.attempts():
            attempt.stop()
            run_sync(attempt.end(Outcome("evicted")))
        self._renewer.release_if_idle()
        self._runtime.resources.close()

    def _claim(self, run_id: str, task_id: str) -> Claim:
        return Claim(run_id, task_id, next(self._tokens))

    def _handing_back(self, dispatch: Dispatch) -> Routine[None]:
        claim = self._claim(dispatch.run_id, dispatch.task_id)
        try:
            if attempt := (yield from self._attempt(claim, log_start=False)):
                yield from attempt.end(Outcome("unknown"))
        finally:
            self._renewer.remove(claim)

    def _attempt(self, claim: Claim, log_start: bool = True) -> Routine[Attempt | None]:
        """Make a claim, and keep it renewed until the caller removes it from the renewer."""
        self._renewer.expect(claim)
        try:
            if self._claims and log_start:
                claimed = yield from self._claims.call(claim)
            else:
                claimed = self._store.claim(claim, self._worker, log_start=log_start)
        except (StoreUnavailable, UnreadableRecord):
            # Giving up here loses nothing. An unclaimed task is dispatched again, and so is a task whose
            # claim was applied but never answered, once its lease has run out.
            return None
        if not claimed:
            return None
        try:
            attempt = Attempt(self._store, claim, read(TaskSpec, claimed[0]), self._reports)
        except UnreadableRecord as error:
            outcome = Outcome("unknown") if error.newer else Outcome("failed", error=error_to_json(error))
            yield from Attempt(self._store, claim, TaskSpec()).end(outcome)
            return None
        attempt.log_start = claimed[1]
        self._renewer.add(attempt)
        return attempt

    def _values(self, graph: str, attempt: Attempt) -> StoredValues:
        return StoredValues(*self._sources(graph, attempt))

    def _sources(self, graph: str, attempt: Attempt) -> tuple[Fetch, ValueCache, Hashable, Blobs | None]:
        run_id, thread = attempt.claim.run_id, attempt.spec.thread

        def fetch(ids: Sequence[str], known: Collection[str]) -> dict[str, Value]:
            return attempt.retrying(lambda: self._store.values(run_id, ids, known))

        if self._locator:
            attempt.graph = graph
            writer = ("attempt", run_id, attempt.claim.task_id, attempt.spec.attempt_id or "")
            attempt.blobs = TenantBlobs(self._locator, prefix_of(run_id), attempt.waiting_for, writer)
        owner = owner_key(self._store.connection_epoch, run_id, graph, thread)
        return fetch, self._cache, owner, attempt.blobs
