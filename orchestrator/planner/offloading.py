"""Leaves to a worker the planner's work on values, whenever that work would fetch a blob.

The planner first tries an `offloadable` function with blobs refused. If it needs one, `NeedsWorker` ends the
action, which has then changed nothing, and `parking` sends a task that makes the same call on a worker. When
that task ends, the action is repeated. Each call that it has made before then gives its earlier result, or
raises its error.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from functools import cache, partial, wraps
from types import NoneType
from typing import Any, TypeVar, cast, get_type_hints

from ..errors import error_from_json
from ..graph.plan import END
from ..protocol.expressions import Inline
from ..protocol.format import from_json, to_json
from ..protocol.messages import OffloadedCall, Outcome
from ..values.blobs import BlobNeeded, Blobs
from ..values.trees import digest
from .workspace import Workspace

F = TypeVar("F", bound=Callable[..., Any])

_FUNCTIONS: dict[str, Callable[..., Any]] = {}


class NeedsWorker(Exception):
    """The action cannot go on until a worker has made this call."""

    def __init__(self, key: str, call: OffloadedCall) -> None:
        self.key, self.call = key, call


class OtherDeploy(Exception):
    """The worker's code is not the one that the call is meant for, so the worker hands the task back."""


def offloadable(function: F) -> F:
    """For a function of a `Workspace` and a node's path. Its name and its parameters are stored.

    The positional arguments must tell the call from the others of its action. Values and versions go by
    keyword, because a repeated action makes them anew, under other ids.
    """
    name = function.__name__.lstrip("_")
    assert name not in _FUNCTIONS, name
    _FUNCTIONS[name] = function

    @wraps(function)
    def call(space: Workspace, *place: Any, **values: Any) -> Any:
        if (calls := space.calls) is None:
            return function(space, *place, **values)
        if earlier := calls.earlier.get(key := digest(name, *place)):
            return _result_of(function, earlier)
        space.calls = None  # A call within this one goes to the worker as a part of it.
        try:
            result = Blobs.refusing(partial(function, space, *place, **values), writes=False)
        except BlobNeeded:
            given, hints = inspect.signature(function).bind(space, *place, **values), _hints(function)
            _, *arguments = given.arguments.items()
            stored = {each: to_json(hints[each], value) for each, value in arguments}
            raise NeedsWorker(key, OffloadedCall(name, stored, space.stream)) from None
        finally:
            space.calls = calls
        calls.made[key] = partial(_outcome_of, function, result)
        return result

    return cast(F, call)


def make_call(space: Workspace, call: OffloadedCall) -> Outcome:
    """The worker's side. Raises what the function raises."""
    function, path = _FUNCTIONS.get(call.function), call.arguments["path"]
    if function is None or call.arguments.keys() - (hints := _hints(function)).keys():
        raise OtherDeploy
    if space.plan.trail(path[:-1] if path[-1:] == [END] else path) is None:
        raise OtherDeploy
    arguments = {name: from_json(hints[name], value) for name, value in call.arguments.items()}
    return _outcome_of(function, function(space, **arguments))


def _outcome_of(function: Callable[..., Any], result: Any) -> Outcome:
    return Outcome("done", Inline(to_json(_hints(function)["return"], result)))


def _result_of(function: Callable[..., Any], outcome: Outcome) -> Any:
    if outcome.error:
        raise error_from_json(outcome.error)
    assert isinstance(outcome.output, Inline)
    return from_json(_hints(function)["return"], outcome.output.tree)


@cache
def _hints(function: Callable[..., Any]) -> Mapping[str, Any]:
    return {name: Any if hint is NoneType else hint for name, hint in get_type_hints(function).items()}
