"""The task runner, which workers, in-process runs and clients that feed a stream all use."""

from __future__ import annotations

import itertools
import secrets
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, Protocol

from ..errors import OrchestratorError, StoreUnavailable, UnreadableRecord, error_to_json
from ..graph.plan import START, Call, Plan
from ..protocol.format import read
from ..protocol.ids import INPUT_TASK
from ..protocol.messages import Outcome, TaskSpec
from ..protocol.records import Claim, Dispatch, Value
from ..store.cache import StoredValues, ValueCache, owner_key
from ..store.roles import Store
from ..streams.isolation import isolated
from ..values.codec import Codec
from . import tracing
from .attempt import Attempt
from .lease_renewer import LeaseRenewer
from .resolved_node import ResolvedNode, resolve_node
from .run_attempt import run_attempt
from .runtime import Runtime

Finishing = Callable[[OrchestratorError | None], None]
Perform = Callable[[], OrchestratorError | None]


class Supervisor(Protocol):
    def __call__(self, graph: str, attempt: Attempt, perform: Perform) -> OrchestratorError | None:
        """Call `perform`, which runs the attempt, or run the attempt elsewhere. Returns its error."""


class TaskRunner:
    """Claims tasks and runs them on the calling thread. Any number of threads may share one runner."""

    def __init__(
        self,
        store: Store,
        plans: Mapping[str, Plan],
        *,
        worker: str,
        runtime: Runtime | None = None,
        cache: ValueCache | None = None,
        supervisor: Supervisor | None = None,
    ) -> None:
        self._store, self._plans, self._worker = store, plans, worker
        self._runtime, self._cache, self._supervisor = runtime or Runtime(), cache or ValueCache(), supervisor
        self._renewer = LeaseRenewer(store, worker)
        self._tokens = map(f"{secrets.token_hex(6)}.{{}}".format, itertools.count())

    def run(self, dispatch: Dispatch, finishing: Finishing | None = None) -> OrchestratorError | None:
        """Claim a task and run it. Gives the error of an attempt that failed.

        A task that cannot be claimed is left alone. A task whose node this process lacks is handed back.
        """
        plan, path = self._plans.get(dispatch.graph), dispatch.node
        if plan is None or plan.trail(path[:-1] if path[-1] == START else path) is None:
            self.hand_back(dispatch)
            return None
        return self.run_claim(dispatch.graph, self._claim(dispatch.run_id, dispatch.task_id), finishing)

    def run_claim(
        self, graph: str, claim: Claim, finishing: Finishing | None = None
    ) -> OrchestratorError | None:
        """Like `run`, with a given claim. A worker uses this to pass its claim on to a subprocess."""
        with self._attempt(claim) as attempt:
            if attempt is None:
                return None
            spec = attempt.spec
            if (node := resolve_node(self._plans[graph], spec)) is None:
                attempt.end(Outcome("unknown"))
                return None

            def work() -> OrchestratorError | None:
                return run_attempt(attempt, node, self._values(graph, attempt), self._runtime, finishing)

            perform = partial(tracing.attempt, graph, claim.run_id, spec, work)
            supervisor = self._supervisor
            return isolated(partial(supervisor, graph, attempt, perform) if supervisor else perform)

    def hand_back(self, dispatch: Dispatch) -> None:
        """Leave a task for another worker. This spends none of the task's attempts."""
        with self._attempt(self._claim(dispatch.run_id, dispatch.task_id), log_start=False) as attempt:
            if attempt:
                attempt.end(Outcome("unknown"))

    def feed(self, run_id: str, chunks: Any, codec: Codec, finishing: Finishing | None = None) -> bool:
        """Send `chunks` to a run as its input. Returns False if the run is not yet ready to take them."""
        with self._attempt(self._claim(run_id, INPUT_TASK)) as attempt:
            if attempt:
                node = ResolvedNode(Call(lambda _: chunks, gives_stream=True), "The input stream", codec)
                run_attempt(attempt, node, self._values("", attempt), self._runtime, finishing)
            return attempt is not None

    def release_if_idle(self) -> None:
        """Free timers and subscriptions until the next task, unless an attempt is running."""
        self._renewer.release_if_idle()

    def close(self) -> None:
        """Stop the attempts that are still running, leave their tasks to others, and close the resources."""
        for attempt in self._renewer.attempts():
            attempt.stop()
            attempt.end(Outcome("evicted"))
        self._renewer.release_if_idle()
        self._runtime.resources.close()

    def _claim(self, run_id: str, task_id: str) -> Claim:
        return Claim(run_id, task_id, next(self._tokens))

    @contextmanager
    def _attempt(self, claim: Claim, log_start: bool = True) -> Iterator[Attempt | None]:
        self._renewer.expect(claim)
        try:
            claimed = attempt = None
            # Giving up here loses nothing. An unclaimed task is dispatched again, and so is a task whose
            # claim was applied but never answered, once its lease has run out.
            with suppress(StoreUnavailable, UnreadableRecord):
                claimed = self._store.claim(claim, self._worker, log_start=log_start)
            if claimed:
                try:
                    self._renewer.add(attempt := Attempt(self._store, claim, read(TaskSpec, claimed[0])))
                except UnreadableRecord as error:
                    outcome = (
                        Outcome("unknown") if error.newer else Outcome("failed", error=error_to_json(error))
                    )
                    Attempt(self._store, claim, TaskSpec()).end(outcome)
            yield attempt
        finally:
            self._renewer.remove(claim)

    def _values(self, graph: str, attempt: Attempt) -> StoredValues:
        run_id, thread = attempt.claim.run_id, attempt.spec.thread

        def fetch(ids: Sequence[str], known: Collection[str]) -> dict[str, Value]:
            return attempt.retrying(lambda: self._store.values(run_id, ids, known))

        return StoredValues(
            fetch, self._cache, owner_key(self._store.connection_epoch, run_id, graph, thread)
        )
