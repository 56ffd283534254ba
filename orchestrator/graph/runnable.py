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
    """Options for single nodes, by a path such as `sub/model`."""
    max_steps: int | None
    timeout: float | None
    """Seconds for the whole run."""
    run_id: str | None
    tenant: str | None
    labels: Mapping[str, str] | None
    priority: int | None
    handlers: Sequence[Any]
    resources: Mapping[Any, Any] | None
    """What to hand to nodes in place of each `@resource`."""


class Runnable(ABC, Generic[In, Out]):
    """Something that can be run: a compiled graph in this process, or a graph on a client.

    The four calls differ in whether they take a whole value or chunks, and give a whole value or chunks. Each
    has an async twin.
    """

    def invoke(self, input: In, **options: Unpack[CallOptions]) -> Out:
        """Run on the value `input`, wait for the run to end, and return its result.

        Every call takes the same keyword arguments. `options` is a dict that every node reads as
        `ctx.options`, and `node_options` holds such dicts by node path, such as `sub/model`. `max_steps`
        replaces the graph's own maximum, and `timeout` is the seconds that the whole run may take. `run_id`
        names the run, and `tenant`, `labels` and `priority` are as for `client.submit`. `handlers` observe
        this call alone, and `resources` gives objects to use in place of `@resource` functions.
        """
        return self._result(input, False, _checked(options))

    def stream(self, input: In, **options: Unpack[CallOptions]) -> Stream[Out]:
        """Run on the value `input`, and give the result's chunks as they come. Options as for `invoke`."""
        return self._chunks(input, False, _checked(options), False)

    def collect(self, chunks: Iterable[In] | AsyncIterable[In], **options: Unpack[CallOptions]) -> Out:
        """Run on an input that arrives as `chunks`, and return the result. Options as for `invoke`."""
        return self._result(chunks, True, _checked(options))

    def transform(
        self, chunks: Iterable[In] | AsyncIterable[In], **options: Unpack[CallOptions]
    ) -> Stream[Out]:
        """Run on an input that arrives as `chunks`, and give the result's chunks. Options as for `invoke`."""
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
