"""Every error that Orchestrator raises, and the form in which one crosses processes."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from .error_text import MAX_TRACEBACK_CHARS, message_of, shortened, traceback_of


class OrchestratorError(Exception):
    """The base class of Orchestrator's errors. A run raises the same class in-process and on a cluster."""

    run_id: str | None = None
    """The id of the run in which the error happened, if that is known."""
    step: int | None = None
    """The step in which the error happened, if that is known."""
    node: str | None = None
    """The path of the node at which the error happened, such as `sub/model`, if that is known."""

    def __init__(self, message: str = "", /, **details: Any) -> None:
        super().__init__(message)
        self.__dict__.update(details)


class GraphError(OrchestratorError):
    """A graph is built wrongly."""

    problems: Sequence[str] = ()
    """Every mistake that `compile` found."""


class UnknownGraph(OrchestratorError):
    """No coordinator has ever registered a graph of this name."""


class UnknownRun(OrchestratorError):
    """No run has this id: it was never submitted, was deleted or has expired."""


class UnknownSchedule(OrchestratorError):
    """No schedule has this name."""


class ScheduleConflict(OrchestratorError):
    """A live coordinator's code declares the schedule, so a client can neither replace nor delete it."""


class RunConflict(OrchestratorError):
    """A run id was reused with another graph, input or thread, or the run's status forbids the call."""


class InvalidId(OrchestratorError):
    """A run id, a thread id, a tenant or a cursor is malformed."""


class StreamClosed(OrchestratorError):
    """A stream was read after it was closed."""


class StoreUnavailable(OrchestratorError):
    """Redis cannot be reached, or refuses the connection."""


class StoreFull(StoreUnavailable):
    """Redis is out of memory. The refused write changed nothing."""


class UnreadableRecord(OrchestratorError):
    """A stored record is damaged, or was written in a newer format."""

    newer: bool = False
    """True if a newer release wrote the record, and False if the record is damaged."""


class Interrupted(OrchestratorError):
    """The run is paused, so it has no result yet."""

    interrupts: Sequence[Any] = ()
    """The run's open interrupts."""
    run: Any = None
    """The run's handle. Call its `resume` to go on."""


class NotPaused(OrchestratorError):
    """`resume` was called on a run that is not paused. The run is unchanged."""


class AlreadyFinished(OrchestratorError):
    """The call needs a run that is still going, and this run has ended. The run is unchanged."""


class UnknownInterrupt(OrchestratorError):
    """The run has no open interrupt with this id."""


class ThreadBusy(OrchestratorError):
    """Another turn holds the thread."""

    run: Any = None
    """The handle of the turn that holds the thread."""


class ThreadPruned(OrchestratorError):
    """The call needs a turn's state, which `Thread.prune` has freed. The run is unchanged."""


class IncompatibleGraph(OrchestratorError):
    """The deployed graph lacks something that the run still needs. The run is unchanged."""


class StreamRetracted(OrchestratorError):
    """Chunks that were already yielded are void, because the attempt that made them did not finish."""

    run: Any = None
    """The run's handle. Its `stream()` gives the valid chunks from the start."""


class RunCancelled(OrchestratorError):
    """The run was cancelled."""


class RunFailed(OrchestratorError):
    """The run ended without a result. Each subclass names a cause."""


class NodeFailed(RunFailed):
    """A node, a condition or other code of yours raised an exception.

    If the code ran in this process, the exception is also this error's `__cause__`.
    """

    type: str = ""
    """The name of the exception's class."""
    message: str = ""
    """The exception's text. Past 16,000 characters, its middle is left out."""
    traceback: str = ""
    """The exception's traceback, as Python prints it."""

    def __str__(self) -> str:
        summary = super().__str__()
        return f"{summary}\n\n{self.traceback.rstrip()}" if self.traceback else summary

    @classmethod
    def wrap(cls, error: BaseException, culprit: str, **where: Any) -> NodeFailed:
        """Describe `error`, which `culprit` (such as "Node 'rank'") raised."""
        name, message = type(error).__name__, message_of(error)
        failure = cls(
            f"{culprit} raised {name}: {message}",
            type=name,
            message=message,
            traceback=traceback_of(error),
            **where,
        )
        failure.__cause__ = error
        return failure


class InvalidInput(RunFailed):
    """An input, a state or an answer does not have the type that was declared for it."""


class InvalidBranch(RunFailed):
    """A condition or a route chose something that is not among its targets."""


class MergeConflict(RunFailed):
    """Parallel nodes produced values or state changes that cannot be combined."""

    nodes: Sequence[str] = ()
    """The nodes whose results conflict."""


class MaxStepsExceeded(RunFailed):
    """The graph needs more steps than its limit allows."""


class BudgetExceeded(RunFailed):
    """A model call or a tool call was refused, because a `Budget` is spent."""


class RunTimedOut(RunFailed):
    """The run did not finish within the `timeout` that it was submitted with."""


class LimitExceeded(RunFailed):
    """A value, a stream or a fan-out is larger than Orchestrator accepts."""


class UnencodableValue(RunFailed):
    """A value cannot be stored so that it comes back as itself."""


class ConcatError(RunFailed):
    """The chunks of a stream cannot be joined into one value."""


class ClusterWarning(UserWarning):
    """Warns a caller that its run is waiting for a coordinator or a worker that is not running."""


_MAX_DETAIL_BYTES = 2**20

_CLASSES = {
    name: cls
    for name, cls in list(globals().items())
    if isinstance(cls, type) and issubclass(cls, OrchestratorError)
}


def known_class(error: OrchestratorError) -> type:
    """The nearest of the error's classes that every process has."""
    return next(cls for cls in type(error).__mro__ if _CLASSES.get(cls.__name__) is cls)


def text_of(error: OrchestratorError) -> str:
    """The error's own text, without a traceback. Users' code may have raised it with any arguments."""
    text = error.args[0] if error.args else None
    return shortened(text, MAX_TRACEBACK_CHARS) if type(text) is str else message_of(error)


def error_to_json(error: OrchestratorError) -> dict[str, Any]:
    """The error as plain data. A detail that is not JSON, or is very large, is left out."""
    details = {key: value for key, value in vars(error).items() if not key.startswith("_") and _fits(value)}
    return {"error": known_class(error).__name__, "text": text_of(error), "details": details}


def _fits(detail: Any) -> bool:
    try:
        return len(json.dumps(detail, allow_nan=False)) <= _MAX_DETAIL_BYTES
    except Exception:
        return False


def error_from_json(data: dict[str, Any], **where: Any) -> OrchestratorError:
    """The same class with the same details. A class that this release lacks arrives as the root."""
    return _CLASSES.get(data["error"], OrchestratorError)(data["text"], **{**data["details"], **where})
