"""Every error that Orchestrator raises, and the form in which one crosses processes."""

from __future__ import annotations

import traceback as tracebacks
from collections.abc import Sequence
from typing import Any


class OrchestratorError(Exception):
    """The root of all errors. `run_id`, `step` and `node` say where, when that is known."""

    run_id: str | None = None
    step: int | None = None
    node: str | None = None

    def __init__(self, message: str = "", /, **details: Any) -> None:
        super().__init__(message)
        self.__dict__.update(details)


class GraphError(OrchestratorError):
    """A graph is built wrongly. `problems` lists every mistake found."""

    problems: Sequence[str] = ()


class UnknownGraph(OrchestratorError):
    """No coordinator has ever registered a graph of this name."""


class UnknownRun(OrchestratorError):
    """No run has this id: it was never submitted, was deleted or has expired."""


class RunConflict(OrchestratorError):
    """A run id was reused with another graph, input or thread, or a run cannot do this in its status."""


class InvalidId(OrchestratorError):
    """A run id or a cursor is malformed."""


class StreamClosed(OrchestratorError):
    """A stream was read after it was closed."""


class StoreUnavailable(OrchestratorError):
    """Redis cannot be reached, or refuses the connection."""


class StoreFull(StoreUnavailable):
    """Redis is out of memory. The refused write changed nothing."""


class UnreadableRecord(OrchestratorError):
    """A stored record is damaged, or was written in a newer format."""

    newer: bool = False


class Interrupted(OrchestratorError):
    """The run is paused. `interrupts` are its open questions, and `run` resumes it."""

    interrupts: Sequence[Any] = ()
    run: Any = None


class NotPaused(OrchestratorError):
    """The run is not waiting for an answer."""


class AlreadyFinished(OrchestratorError):
    """The run is over."""


class UnknownInterrupt(OrchestratorError):
    """The run has no open interrupt with this id."""


class ThreadBusy(OrchestratorError):
    """Another turn holds the thread. `run` is that turn."""

    run: Any = None


class IncompatibleGraph(OrchestratorError):
    """The deployed graph lacks something that the run still needs. The run is unchanged."""


class StreamRetracted(OrchestratorError):
    """Chunks that were already yielded are void. `run.stream()` gives the valid ones."""

    run: Any = None


class RunCancelled(OrchestratorError):
    """The run was cancelled."""


class RunFailed(OrchestratorError):
    """The run ended without a result."""


class NodeFailed(RunFailed):
    """User code raised. `type`, `message` and `traceback` describe the original exception."""

    type: str = ""
    message: str = ""
    traceback: str = ""

    def __str__(self) -> str:
        summary = super().__str__()
        return f"{summary}\n\n{self.traceback.rstrip()}" if self.traceback else summary

    @classmethod
    def wrap(cls, error: BaseException, culprit: str, **where: Any) -> NodeFailed:
        """Describe `error`, which `culprit` (such as "Node 'rank'") raised."""
        name = error.__class__.__name__
        failure = cls(
            f"{culprit} raised {name}: {error}",
            type=name,
            message=str(error),
            traceback="".join(tracebacks.format_exception(error)),
            **where,
        )
        failure.__cause__ = error
        return failure


class InvalidInput(RunFailed):
    """An input, a state or an answer does not have the type that was declared for it."""


class InvalidBranch(RunFailed):
    """A condition or a route chose something that is not among its targets."""


class MergeConflict(RunFailed):
    """Parallel nodes produced values or state changes that cannot be combined. `nodes` names them."""

    nodes: Sequence[str] = ()


class MaxStepsExceeded(RunFailed):
    """The graph needs more steps than its limit allows."""


class RunTimedOut(RunFailed):
    """The run did not finish within the `timeout` that it was submitted with."""


class LimitExceeded(RunFailed):
    """A value, a stream or a fan-out is larger than Orchestrator accepts."""


class UnencodableValue(RunFailed):
    """A value cannot be stored so that it comes back as itself."""


class ConcatError(RunFailed):
    """The chunks of a stream cannot be joined into one value."""


class ClusterWarning(UserWarning):
    """A run is waiting for a coordinator or a worker that is not there."""


_CLASSES = {
    name: cls
    for name, cls in list(globals().items())
    if isinstance(cls, type) and issubclass(cls, OrchestratorError)
}


def known_class(error: OrchestratorError) -> type:
    """The nearest of the error's classes that every process has."""
    return next(cls for cls in type(error).__mro__ if _CLASSES.get(cls.__name__) is cls)


def error_to_json(error: OrchestratorError) -> dict[str, Any]:
    """The error as plain data. Its details must be JSON."""
    name = known_class(error).__name__
    details = {key: value for key, value in vars(error).items() if not key.startswith("_")}
    return {"error": name, "text": error.args[0], "details": details}


def error_from_json(data: dict[str, Any], **where: Any) -> OrchestratorError:
    """The same class with the same details. A class that this release lacks arrives as the root."""
    return _CLASSES.get(data["error"], OrchestratorError)(data["text"], **{**data["details"], **where})
