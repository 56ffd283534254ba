"""The eight ways to call a graph, wherever it runs."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import AsyncIterable, Iterable, Mapping, Sequence
from typing import Any, Generic, TypedDict, TypeVar, Unpack

from ..streams.stream import Stream

In = TypeVar("In")
Out = TypeVar("Out")


class CallOptions(TypedDict, total=False):
    """What one call can set."""

    options: Mapping[str, Any] | None
    """For every node, as `ctx.options`."""
    node_options: Mapping[str, Mapping[str, Any]] | None
    """The same by node path, such as `sub/model`."""
    max_steps: int | None
    timeout: float | None
    """Seconds for the whole run."""
    run_id: str | None
    handlers: Sequence[Any]
    resources: Mapping[Any, Any] | None
    """What to hand to nodes in place of each `@resource`."""


class Runnable(ABC, Generic[In, Out]):
    """Takes a value or chunks, and gives a value or chunks."""

    def invoke(self, input: In, **options: Unpack[CallOptions]) -> Out:
        """Run on a value, and return the result."""
        return self._result(input, False, _checked(options))

    def stream(self, input: In, **options: Unpack[CallOptions]) -> Stream[Out]:
        """Run on a value, and give the result's chunks as they are made."""
        return self._chunks(input, False, _checked(options), False)

    def collect(self, chunks: Iterable[In] | AsyncIterable[In], **options: Unpack[CallOptions]) -> Out:
        """Run on chunks, and return the result."""
        return self._result(chunks, True, _checked(options))

    def transform(
        self, chunks: Iterable[In] | AsyncIterable[In], **options: Unpack[CallOptions]
    ) -> Stream[Out]:
        """Run on chunks, and give the result's chunks as they are made."""
        return self._chunks(chunks, True, _checked(options), False)

    async def ainvoke(self, input: In, **options: Unpack[CallOptions]) -> Out:
        """`invoke` without blocking the event loop."""
        return await self._aresult(input, False, _checked(options))

    def astream(self, input: In, **options: Unpack[CallOptions]) -> Stream[Out]:
        """`stream` for `async for`."""
        return self._chunks(input, False, _checked(options), True)

    async def acollect(self, chunks: Iterable[In] | AsyncIterable[In], **options: Unpack[CallOptions]) -> Out:
        """`collect` without blocking the event loop."""
        return await self._aresult(chunks, True, _checked(options))

    def atransform(
        self, chunks: Iterable[In] | AsyncIterable[In], **options: Unpack[CallOptions]
    ) -> Stream[Out]:
        """`transform` for `async for`."""
        return self._chunks(chunks, True, _checked(options), True)

    @abstractmethod
    def _result(self, input: Any, feeds: bool, options: CallOptions) -> Out:
        """If `feeds`, the input is an iterable or an async iterable of chunks."""

    @abstractmethod
    async def _aresult(self, input: Any, feeds: bool, options: CallOptions) -> Out: ...

    @abstractmethod
    def _chunks(self, input: Any, feeds: bool, options: CallOptions, asynchronous: bool) -> Stream[Out]: ...


def _checked(options: CallOptions) -> CallOptions:
    if unknown := [name for name in options if name not in CallOptions.__annotations__]:
        raise TypeError(f"A call has no option {unknown[0]!r}. Use {', '.join(CallOptions.__annotations__)}.")
    return options
