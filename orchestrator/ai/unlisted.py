"""Stand-ins for tools that cannot be listed yet, which keep a graph from running without those tools.

A *marker* is a `Tool` whose `then` is a `MissingPart`, so a graph that has one is not served. A stand-in
turns into its marker in any list of tools. Code that looks at a stand-in may be choosing among the real
tools, and may drop it. From then on the marker joins every new list of tools.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Self

from orchestrator import Context, MissingPart, RetryTask

if TYPE_CHECKING:
    from .tools import Tool

_WAIT_SECONDS = 5
_looked_at: set[Tool] = set()


class _StandIn:
    def __init__(self, marker: Tool, name: str | None) -> None:
        self._marker = marker
        if name is not None:
            self.name = name

    @property
    def spec(self) -> Self:
        return self

    def with_options(self, **_options: Any) -> Self:
        return self

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("_") or not hasattr(self._marker, attribute):
            raise AttributeError(attribute)
        _looked_at.add(self._marker)
        hints = ("readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint")
        return dict.fromkeys(hints, False) if attribute == "annotations" else getattr(self._marker, attribute)


class UnlistedTools(list[Any]):
    """A stand-in for each of `names`, or a single one if not even the names are known."""

    def __init__(self, marker: Tool, names: Sequence[str] | None) -> None:
        super().__init__([_StandIn(marker, None)] if names is None else [_StandIn(marker, n) for n in names])
        self._marker, self._named = marker, names is not None

    def __getitem__(self, index: Any) -> Any:
        if self._named:
            return super().__getitem__(index)
        _looked_at.add(self._marker)
        return list(self) if isinstance(index, slice) else super().__getitem__(0)


class _Marked(list[Any]):
    """A list that has its markers. What code looks at later cannot have changed it."""


def with_markers(given: Iterable[Any]) -> list[Any]:
    """`given`, with a marker in place of the stand-ins that it has or may have lost."""
    if isinstance(given, _Marked):
        return _Marked(given)
    tools = [each._marker if isinstance(each, _StandIn) else each for each in given]
    markers = {each for each in tools if is_marker(each)} | _looked_at
    return _Marked([*(each for each in tools if not is_marker(each)), *markers])


def is_marker(tool: Any) -> bool:
    return isinstance(getattr(tool, "then", None), MissingPart)


def wait_if_unlisted(tools: Iterable[Any], ctx: Context | None) -> None:
    """Keep a plain node from calling a model with fewer tools. Its task runs again after the restart."""
    for marker in filter(is_marker, tools):
        raise RetryTask(_WAIT_SECONDS, ctx.carry) if ctx else ConnectionError(marker.then.reason)
