"""Runs an attempt to its end, and reports its outcome: a result, a failure, a timeout or a pause."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import cast

from .. import errors
from ..error_text import message_of
from ..errors import (
    Interrupted,
    NodeFailed,
    OrchestratorError,
    UnreadableRecord,
    error_to_json,
    known_class,
    text_of,
)
from ..graph.plan import show_path
from ..protocol.events import attempt_event
from ..protocol.format import write
from ..protocol.messages import Outcome
from ..store.cache import StoredValues
from ..streams import django_orm
from ..streams.routines import Routine, run_detached
from .attempt import Attempt, Stopped
from .context import RetryTask
from .invocation import Deferred, NodeInvocation
from .resolved_node import ResolvedNode
from .runtime import Runtime
from .time_limit import TimeLimit
from .waits import Asked

_VALUE_ERRORS = (
    errors.BudgetExceeded,
    errors.ConcatError,
    errors.IncompatibleGraph,
    errors.InvalidBranch,
    errors.InvalidInput,
    errors.LimitExceeded,
    errors.MergeConflict,
    errors.UnencodableValue,
    errors.UnreadableRecord,
)
"""Errors about a node's values or budget. No retry would mend them, and `NodeFailed` does not wrap them."""


def run_attempt(
    attempt: Attempt,
    node: ResolvedNode,
    values: StoredValues,
    runtime: Runtime,
    finishing: Callable[[OrchestratorError | None], None] | None = None,
) -> Routine[OrchestratorError | None]:
    """Run the node and report its outcome. Returns the attempt's error, or None if it did not fail.

    `finishing` is called with the same error or None, just before the outcome is written.
    """
    invocation = NodeInvocation(attempt, node, values, runtime)
    timed_out: list[OrchestratorError] = []
    if node.policy.timeout is not None:
        expire = partial(_time_out, attempt, invocation, node, timed_out)
        attempt.time_limit = TimeLimit(node.policy.timeout, lambda: run_detached(expire()), attempt.held_up)
    yield from invocation.call()
    outcome, failure = _outcome_and_failure(attempt, invocation, node)
    if attempt.time_limit:
        attempt.time_limit.cancel()
    if invocation.starved:
        outcome, failure = Outcome("starved"), None
    if attempt.stopped or timed_out:
        failure = timed_out[0] if timed_out else None
    if handlers := invocation.handlers:
        if failure:
            handlers.error(failure)
        elif attempt.stopped:
            handlers.error(errors.RunCancelled("The attempt was stopped, and its result does not count."))
        elif outcome.kind != "done":
            handlers.error(Interrupted(f"{node.label} stopped before its end, and will run again."))
        yield from handlers.closing()
    if finishing:
        finishing(failure)
    try:
        if attempt.stopped or timed_out:
            return failure
        entries = invocation.unread_answers()
        if outcome.kind == "done":
            yield from attempt.end(outcome, entries + invocation.entries, invocation.stored)
        else:
            outcome.recorded = invocation.recorded()
            yield from attempt.end(outcome, entries + _failure_events(attempt, failure))
        return failure
    finally:
        invocation.close()
        del failure  # Its traceback refers to this frame.


def _outcome_and_failure(
    attempt: Attempt, invocation: NodeInvocation, node: ResolvedNode
) -> tuple[Outcome, OrchestratorError | None]:
    try:
        return _outcome(invocation, node), None
    except BaseException as error:
        if invocation.cache.in_key:
            node = replace(node, label=f"The cache key of {show_path(attempt.spec.path)!r}")
        try:
            return _failed(attempt, node, error)
        except BaseException as fault:
            # Every attribute of an exception is users' code. An attempt with no outcome would run again.
            plain = RuntimeError(f"{type(error).__name__} could not be described: {message_of(fault)}")
            return _failed(attempt, node, plain)


def _outcome(invocation: NodeInvocation, node: ResolvedNode) -> Outcome:
    """The exceptions by which a node asks to run again later become outcomes."""
    try:
        try:
            return invocation.outcome()
        except BaseExceptionGroup as group:  # From an `asyncio.TaskGroup`.
            signal: BaseException | None = group.subgroup((Asked, RetryTask, Deferred, Stopped))
            while isinstance(signal, BaseExceptionGroup):
                signal = signal.exceptions[0]
            raise signal or group from None
    except Asked as asked:
        outcome = Outcome("asked", interrupt=asked.question)
    except RetryTask as again:
        outcome = Outcome("again", delay=again.delay, carry=node.codec.encode(again.carry))
    except Deferred:
        outcome = Outcome("deferred")
    except UnreadableRecord as error:
        if not error.newer or error.run_id is not None:
            raise
        outcome = Outcome("unknown")  # A worker of a newer release can run it.
    write(outcome)  # Raises if the outcome is too large, which then counts as the node's failure.
    return outcome


def _failed(attempt: Attempt, node: ResolvedNode, error: BaseException) -> tuple[Outcome, OrchestratorError]:
    where = {"node": show_path(attempt.spec.path), "step": attempt.spec.step}
    if type(error) is errors.BudgetExceeded and error.run_id:  # A graph in the node spends its budget.
        error = errors.BudgetExceeded(text_of(error)).with_traceback(error.__traceback__)
    # An error that names a run came out of another graph, which the node itself called.
    if issubclass(type(error), _VALUE_ERRORS) and (own := cast(OrchestratorError, error)).run_id is None:
        text = text_of(own) if own.node else f"{node.label}: {text_of(own)}"
        failure: OrchestratorError = known_class(own)(text, **{**where, **vars(own)})
        failure.__traceback__ = error.__traceback__
        return Outcome("failed", error=error_to_json(failure)), failure
    failure = NodeFailed.wrap(_without_our_frames(error), node.label, **where)
    retry = node.policy.retry
    retryable = retry is not None and issubclass(type(error), retry.on)
    return Outcome("failed", error=error_to_json(failure), retryable=retryable), failure


def _without_our_frames(error: BaseException) -> BaseException:
    trace, ours = error.__traceback__, (f"{__package__}.", django_orm.__name__)
    while trace and trace.tb_next and str(trace.tb_frame.f_globals.get("__name__")).startswith(ours):
        trace = trace.tb_next
    return BaseException.with_traceback(error, trace)


def _time_out(
    attempt: Attempt, invocation: NodeInvocation, node: ResolvedNode, timed_out: list[OrchestratorError]
) -> Routine[None]:
    """Report a timeout without waiting for the node to end, since a thread cannot be killed."""
    outcome, failure = _failed(attempt, node, TimeoutError(f"no result within {node.policy.timeout:g} s"))
    timed_out.append(failure)
    yield from attempt.end(outcome, [*invocation.unread_answers(), *_failure_events(attempt, failure)])
    attempt.stop()


def _failure_events(attempt: Attempt, failure: OrchestratorError | None) -> list[str]:
    if failure is None or attempt.spec.branch is not None:
        return []
    raised = isinstance(failure, NodeFailed) and vars(failure)
    data = {
        "type": raised["type"] if raised else type(failure).__name__,
        "message": raised["message"] if raised else failure.args[0],
    }
    return [attempt_event("node_failed", attempt.spec, data, raised.get("traceback") if raised else None)]
