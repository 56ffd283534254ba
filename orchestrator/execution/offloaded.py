"""Makes a call that the planner has left to a worker, because it needs a blob. See `planner.offloading`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from ..errors import NodeFailed, OrchestratorError, RunFailed, UnreadableRecord, error_to_json
from ..graph.plan import NodePath, Plan, show_path
from ..planner import planner as planner  # Its modules declare the functions that can be offloaded.
from ..planner.offloading import OtherDeploy, make_call
from ..planner.workspace import Workspace, call_name, timed_out
from ..protocol.messages import OffloadedCall, Outcome
from ..protocol.records import Value
from ..store.cache import StoredValues
from ..streams import background
from ..streams.isolation import isolated
from ..streams.routines import Routine, run_detached
from .attempt import BATCH, Attempt, Stopped
from .runtime import Runtime
from .time_limit import TimeLimit

T = TypeVar("T")

BYTES_PER_EXTRA_SECOND = 10**6
"""A call's deadline grows with the blobs that it reads, since decoding them is a part of it."""

BATCH_BYTES = 4 * 2**20
"""A report is one Redis script, during which Redis serves nobody else."""


class OffloadedReads(StoredValues):
    def __init__(self, runtime: Runtime, *sources: Any) -> None:
        super().__init__(*sources)
        self._runtime = runtime

    def call(self, name: str, thunk: Callable[[], T]) -> T:
        return isolated(thunk)

    def resolve(self, result: Any) -> Any:
        return self._runtime.resolve(result)


class _WorkerSpace(Workspace):
    def __init__(self, attempt: Attempt, call: OffloadedCall, plan: Plan, reads: OffloadedReads) -> None:
        self.values: dict[str, Value] = {}
        super().__init__(plan, reads, self.values, attempt.spec.attempt_id or "", bool(attempt.spec.thread))
        self._attempt, self._call = attempt, call

    @property
    def stream(self) -> bool:
        return self._call.stream

    def call(self, label: str, path: NodePath, thunk: Callable[[], T]) -> T:
        attempt, seconds = self._attempt, self._call.seconds
        if seconds is None:
            return super().call(label, path, thunk)
        expire = partial(_time_out, attempt, seconds, label, path)
        extra = self._extra_seconds()
        attempt.time_limit = TimeLimit(seconds + extra, lambda: run_detached(expire()), self._excused)
        try:
            return super().call(label, path, thunk)
        finally:
            attempt.time_limit.cancel()

    def _extra_seconds(self) -> float:
        return self.reads.blobs.bytes_read / BYTES_PER_EXTRA_SECOND if self.reads.blobs else 0

    def _excused(self) -> float:
        return self._attempt.held_up() + self._extra_seconds()


def run_offloaded(attempt: Attempt, plan: Plan, reads: OffloadedReads) -> Routine[OrchestratorError | None]:
    """Reports an error as the call's outcome, and leaves it to the planner to raise."""
    assert attempt.spec.offloaded
    background.about_to_block()
    space, last = _WorkerSpace(attempt, attempt.spec.offloaded, plan, reads), None
    try:
        outcome = make_call(space, attempt.spec.offloaded)
        last = _store_in_batches(attempt, space.values)
    except Stopped:
        return None
    except Exception as error:
        outcome = _failed(error)
    if not attempt.stopped:
        yield from attempt.end(outcome, values=last)
    return None


def _store_in_batches(attempt: Attempt, values: dict[str, Value]) -> dict[str, Value]:
    """Gives the last batch, which goes with the outcome."""
    batch: dict[str, Value] = {}
    size = 0
    for value_id, value in values.items():
        if len(batch) == BATCH or size > BATCH_BYTES:
            attempt.store_now(batch)
            batch, size = {}, 0
        batch[value_id] = value
        size += len(value.text)
    return batch


def _failed(error: Exception) -> Outcome:
    if isinstance(error, OtherDeploy) or (isinstance(error, UnreadableRecord) and error.newer):
        return Outcome("unknown")
    if not isinstance(error, OrchestratorError):
        error = RunFailed(f"Orchestrator could not advance the run: {error!r}")
    return Outcome("failed", error=error_to_json(error))


def _time_out(attempt: Attempt, seconds: float, label: str, path: NodePath) -> Routine[None]:
    error = NodeFailed.wrap(timed_out(seconds), call_name(label, path), node=show_path(path) or None)
    yield from attempt.end(_failed(error))
    attempt.stop()
