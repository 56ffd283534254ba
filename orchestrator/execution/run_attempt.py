"""Sees an attempt through, and reports how it ended, however that was."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from .. import errors
from ..errors import Interrupted, NodeFailed, OrchestratorError, error_to_json
from ..graph.plan import show_path
from ..protocol.format import write
from ..protocol.messages import Outcome, record_of
from ..store.cache import StoredValues
from ..streams import background
from .attempt import Attempt, Stopped
from .context import Asked, RetryTask
from .invocation import Deferred, Performance
from .resolved_node import Site
from .runtime import Host

_OURS = (
    errors.ConcatError,
    errors.IncompatibleGraph,
    errors.InvalidBranch,
    errors.InvalidInput,
    errors.LimitExceeded,
    errors.MergeConflict,
    errors.UnencodableValue,
    errors.UnreadableRecord,
)
"""Raised about a node's values. They reach the client as themselves, and no retry would mend them."""


def see_through(
    attempt: Attempt,
    site: Site,
    values: StoredValues,
    host: Host,
    finishing: Callable[[OrchestratorError | None], None] | None = None,
) -> OrchestratorError | None:
    """Gives the error of an attempt that failed. `finishing` gets it just before the last write."""
    performance = Performance(attempt, site, values, host)
    timed_out: list[OrchestratorError] = []
    alarm = None
    if site.policy.timeout is not None:
        alarm = background.after(site.policy.timeout, partial(_time_out, attempt, site, timed_out))
    failure: OrchestratorError | None = None
    try:
        outcome = _unless_set_aside(performance, site)
    except BaseException as error:
        outcome, failure = _failed(attempt, site, error)
    if alarm:
        alarm.cancel()
    if performance.starved:
        outcome, failure = Outcome("starved"), None
    if attempt.stopped or timed_out:
        failure = timed_out[0] if timed_out else None
    if audience := performance.audience:
        if failure:
            audience.error(failure)
        elif attempt.stopped:
            audience.error(errors.RunCancelled("The attempt was stopped, and its result does not count."))
        elif outcome.kind != "done":
            audience.error(Interrupted(f"{site.culprit} was set aside, and will run again."))
        audience.close()
    if finishing:
        finishing(failure)
    if attempt.stopped or timed_out:
        return failure
    if outcome.kind == "done":
        attempt.end(outcome, performance.entries, performance.stored)
    else:
        attempt.end(outcome, _entries(attempt, failure))
    return failure


def _unless_set_aside(performance: Performance, site: Site) -> Outcome:
    try:
        try:
            return performance.run()
        except BaseExceptionGroup as group:  # From an `asyncio.TaskGroup`.
            signal: BaseException | None = group.subgroup((Asked, RetryTask, Deferred, Stopped))
            while isinstance(signal, BaseExceptionGroup):
                signal = signal.exceptions[0]
            raise signal or group from None
    except Asked as asked:
        outcome = Outcome("asked", question=asked.question)
    except RetryTask as again:
        outcome = Outcome("again", delay=again.delay, carry=site.codec.encode(again.carry))
    except Deferred:
        outcome = Outcome("deferred")
    write(outcome)  # One that is too large is the node's failure.
    return outcome


def _failed(attempt: Attempt, site: Site, error: BaseException) -> tuple[Outcome, OrchestratorError]:
    where = {"node": show_path(attempt.spec.path), "step": attempt.spec.step}
    # One that names a run came out of a graph that the node itself called.
    if isinstance(error, _OURS) and error.run_id is None:
        text = error.args[0] if error.node else f"{site.culprit}: {error.args[0]}"
        failure: OrchestratorError = type(error)(text, **{**where, **vars(error)})
        failure.__traceback__ = error.__traceback__
        return Outcome("failed", error=error_to_json(failure)), failure
    failure = NodeFailed.wrap(_without_our_frames(error), site.culprit, **where)
    retry = site.policy.retry
    retryable = retry is not None and isinstance(error, retry.on)
    return Outcome("failed", error=error_to_json(failure), retryable=retryable), failure


def _without_our_frames(error: BaseException) -> BaseException:
    trace = error.__traceback__
    while trace and trace.tb_next and trace.tb_frame.f_globals.get("__package__") == __package__:
        trace = trace.tb_next
    return error.with_traceback(trace)


def _time_out(attempt: Attempt, site: Site, timed_out: list[OrchestratorError]) -> None:
    """A thread cannot be killed, so the failure is reported without waiting for the node."""
    outcome, failure = _failed(attempt, site, TimeoutError(f"no result within {site.policy.timeout:g} s"))
    timed_out.append(failure)
    attempt.end(outcome, _entries(attempt, failure))
    attempt.stop()


def _entries(attempt: Attempt, failure: OrchestratorError | None) -> list[str]:
    if failure is None or attempt.spec.branch is not None:
        return []
    raised = isinstance(failure, NodeFailed) and vars(failure)
    data = {
        "type": raised["type"] if raised else type(failure).__name__,
        "message": raised["message"] if raised else failure.args[0],
    }
    return [record_of("node_failed", attempt.spec, data)]
