"""Code that waits for models and hooks, written once for threads and event loops.

A routine is a generator that yields what it has to wait for, and is sent the result or thrown the error.
`items` and `run_sync` wait on the caller's thread. `aitems` and `run_async` wait on the event loop.

    a function          calls users' code, sync or async. On an event loop, sync code gets a thread.
    Either(...)         makes the one of two calls that suits the driver
    Relay(chunks)       passes these chunks to the routine's reader
    STARTER             gives a function that starts another routine, as a `Stream` that ends with this one
"""

from __future__ import annotations

import inspect
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Generator, Iterable
from contextlib import AsyncExitStack, ExitStack, closing
from functools import partial
from typing import Any, Final, Literal, NamedTuple, TypeVar

from orchestrator import Context, Stream

from .awaiting import as_async, await_if_needed, blocking

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])


class Either(NamedTuple):
    """One piece of work in two forms. What `on_loop` returns is awaited, if it can be."""

    on_thread: Callable[[], Any]
    on_loop: Callable[[], Any]


class Relay(NamedTuple):
    """Chunks for the routine's reader. They are closed afterwards, and each is added to `kept`."""

    chunks: Iterable[Any] | AsyncIterable[Any]
    kept: list[Any] | None = None


STARTER: Final = "starter"
Routine = Generator[Callable[[], Any] | Either | Relay | Literal["starter"], Any, T]


def items(routine: Routine[object], ctx: Context | None) -> Generator[Any, None, None]:
    """The chunks that a routine relays. Async code that it calls runs on the event loop of `ctx`."""
    started: list[Stream[Any]] = []

    def start(other: Routine[object]) -> Stream[Any]:
        started.append(stack.enter_context(Stream(items(other, ctx))))
        return started[-1]

    with ExitStack() as stack, closing(routine):
        step = next(routine, None)
        while step is not None:
            try:
                result: Any = start
                if isinstance(step, Relay):
                    chunks = step.chunks if step.chunks in started else blocking(step.chunks, ctx)
                    try:
                        for chunk in chunks:
                            if step.kept is not None:
                                step.kept.append(chunk)
                            yield chunk
                    finally:
                        if close := getattr(chunks, "close", None):
                            close()
                elif isinstance(step, Either):
                    result = step.on_thread()
                elif step != STARTER:
                    assert ctx
                    result = await_if_needed(step(), ctx)
            except GeneratorExit:
                raise
            except BaseException as error:
                step = _resume(routine.throw, error)
            else:
                step = _resume(routine.send, result)


async def aitems(routine: Routine[object]) -> AsyncGenerator[Any, None]:
    """`items` for an event loop."""

    def start(other: Routine[object]) -> Stream[Any]:
        return stack.push_async_exit(Stream(aitems(other)))

    async with AsyncExitStack() as stack:
        with closing(routine):
            step = next(routine, None)
            while step is not None:
                try:
                    result: Any = start
                    if isinstance(step, Relay):
                        chunks = _for_loop(step.chunks)
                        try:
                            async for chunk in chunks:
                                if step.kept is not None:
                                    step.kept.append(chunk)
                                yield chunk
                        finally:
                            if close := getattr(chunks, "aclose", None):
                                await close()
                    elif step != STARTER:
                        result = step.on_loop() if isinstance(step, Either) else as_async(step)()
                        result = await result if inspect.isawaitable(result) else result
                except GeneratorExit:
                    raise
                except BaseException as error:
                    step = _resume(routine.throw, error)
                else:
                    step = _resume(routine.send, result)


def _resume(how: Callable[[Any], Any], outcome: Any) -> Any:
    """The routine's next step, or None if it has ended."""
    try:
        return how(outcome)
    except StopIteration:
        return None


def _for_loop(chunks: Iterable[Any] | AsyncIterable[Any]) -> AsyncIterable[Any]:
    return chunks if isinstance(chunks, AsyncIterable) else Stream(chunks)


def run_sync(routine: Routine[T], ctx: Context | None) -> T:
    """The result of a routine that relays nothing."""
    results: list[T] = []
    list(items(_into(results, routine), ctx))
    return results[0]


async def run_async(routine: Routine[T]) -> T:
    """`run_sync` for an event loop."""
    results: list[T] = []
    await listed(aitems(_into(results, routine)))
    return results[0]


def _into(results: list[T], routine: Routine[T]) -> Routine[None]:
    results.append((yield from routine))


async def listed(chunks: AsyncIterable[T]) -> list[T]:
    return [chunk async for chunk in chunks]


def chunks_of(routine: Routine[object], ctx: Context | None) -> Either:
    """A step that gives another routine's chunks, to relay."""
    return Either(partial(items, routine, ctx), partial(aitems, routine))


def once(key: str, make: Callable[[], Routine[T]], ctx: Context) -> Routine[T]:
    """`ctx.once` for a routine."""
    result: T = yield Either(
        partial(ctx.once, key, lambda: run_sync(make(), ctx)),
        partial(ctx.aonce, key, lambda: run_async(make())),
    )
    return result


def mirrored(method: F) -> F:
    """Marks a blocking method of ours whose work can also be done on the event loop, without calling it."""
    vars(method)["_mirrored"] = method
    return method


def is_mirrored(method: object) -> bool:
    """Whether a bound method has that mark. An override, a patch or a decorator around it has not."""
    function = getattr(method, "__func__", None)
    return function is not None and getattr(function, "_mirrored", None) is function


def routine_of(hook: Any) -> Callable[..., Routine[Any]]:
    """The routine behind a `mirrored` hook of our middleware: its private method of the same name."""
    routine: Callable[..., Routine[Any]] = getattr(hook.__self__, f"_{hook.__name__}")
    return routine
