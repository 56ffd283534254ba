"""`MissingPart`: lets an app's other graphs be served while a part of one cannot be built."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from ..errors import GraphError
from .plan import Plan, Work

_made: ContextVar[list[MissingPart]] = ContextVar("missing_parts")


class MissingPart:
    """A node that stands for something that cannot be built yet, such as the tools of a server that is down.

    A coordinator or a worker logs the `reason`, and does not serve a graph that has one, so that
    graph's runs wait. Once `ready()` is true, the process restarts, and imports the app again.

    Anywhere else, nothing could take its place, so making one raises `GraphError(reason)`.
    """

    def __init__(self, reason: str, ready: Callable[[], bool]) -> None:
        if (made := _made.get(None)) is None:
            raise GraphError(reason) from None
        self.reason = reason
        """Why the real node cannot be built."""
        self.ready = ready
        """Tells whether the real node could be built now."""
        made.append(self)

    def invoke(self, value: Any) -> Any:
        """Raises `GraphError`, since a missing part cannot run."""
        raise GraphError(self.reason)


@contextmanager
def allowing_missing_parts() -> Iterator[list[MissingPart]]:
    """Let the block make missing parts. Gives the list that collects them."""
    made: list[MissingPart] = []
    token = _made.set(made)
    try:
        yield made
    finally:
        _made.reset(token)


def missing_parts_in(plan: Plan) -> list[MissingPart]:
    works = (node.body for _, node in plan.walk() if isinstance(node.body, Work))
    owners = (getattr(call.fn, "__self__", None) for work in works for call in work.forms.values())
    return [owner for owner in owners if isinstance(owner, MissingPart)]
