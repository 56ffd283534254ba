"""`Context`: what a node knows about its task, and what it can ask of the run."""

from __future__ import annotations

import asyncio
import inspect
import math
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, ExitStack
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, cast

from ..errors import GraphError, InvalidInput
from ..graph.plan import show_path
from ..protocol.messages import InterruptRecord, TaskSpec
from ..streams.iterators import running_loop
from ..values.codec import Codec, Tree
from ..values.trees import digest, same
from .resources import Resource

if TYPE_CHECKING:
    from .runtime import Runtime

T = TypeVar("T")

MAX_WAIT_SECONDS = 100 * 366 * 24 * 3600
"""The longest timeout of an interrupt. A much later deadline could not be shown as a date."""


class RetryTask(BaseException):
    """Raise it to run this task again after `delay` seconds, with `carry` as its `ctx.carry`.

    Waiting holds no worker slot and spends none of a `Retry`'s attempts. The attempt's chunks and state
    changes are dropped. `except Exception` does not catch it.
    """

    def __init__(self, delay: float = 0, carry: Any = None) -> None:
        if not 0 <= delay < math.inf:
            raise ValueError(f"RetryTask needs a delay of 0 seconds or more, not {delay!r}.")
        super().__init__(delay)
        self.delay, self.carry = delay, carry


class Asked(BaseException):
    """What `ctx.interrupt` raises while its question has no answer. `info` is the question."""

    def __init__(self, info: Any, question: InterruptRecord) -> None:
        super().__init__(info)
        self.info, self.question = info, question


class ContextBackend(Protocol):
    """What does the work behind a context: a `NodeInvocation`, or a stand-in for one in a unit test."""

    exit_stack: ExitStack | AsyncExitStack
    """Closes the task's own resources when the node ends. It is async while the node runs on a loop."""

    @property
    def stopped(self) -> bool:
        """Whether the attempt's result is no longer wanted."""

    def get_state(self) -> Any:
        """The task's copy of the state, which is the same object at every call."""

    def set_state(self, state: Any) -> None:
        """Replace the task's copy of the state."""

    def emit(self, tree: Tree) -> None:
        """Add a `progress` event to the run's log."""

    def load_value(self, value_id: str) -> Tree | None:
        """The value that an attempt stored under this id, or None if there is none."""

    def store_value(self, value_id: str, tree: Tree) -> None:
        """Store a value with the run at once, so that it outlasts this attempt."""


class Context:
    """What a node knows about its task, and what it can ask of the run.

    A node gets a context by having a parameter named `ctx`. Each attempt has its own, so do not keep one.
    """

    graph: str | None = None
    """The name of the run's top graph, to which its thread belongs."""

    def __init__(
        self, run_id: str, spec: TaskSpec, codec: Codec, runtime: Runtime, backend: ContextBackend
    ) -> None:
        self.run_id = run_id
        """The id of the run."""
        self.thread = spec.thread
        """The id of the run's thread, or None if the run is not a turn of a thread."""
        self.node = show_path(spec.path)
        """The node's path, such as `sub/model`."""
        self.step = spec.step
        """The number of the step, in the node's own graph."""
        self.attempt = spec.attempt
        """The number of this attempt, from 1. A retry, a crash or an answered interrupt begins another."""
        self._spec, self._codec, self._runtime, self._backend = spec, codec, runtime, backend
        self._asked = 0
        self._resources: dict[Resource[Any], Any] = {}

    @property
    def state(self) -> Any:
        """This task's own copy of the state. What it changes is merged once the node has succeeded."""
        return self._backend.get_state()

    @state.setter
    def state(self, state: Any) -> None:
        self._backend.set_state(state)

    @cached_property
    def options(self) -> dict[str, Any]:
        """The run's options, overlaid with the `node_options` of this node and of those that enclose it."""
        return dict(self._codec.decode(self._spec.options, lenient=True) or {})

    @cached_property
    def carry(self) -> Any:
        """What the latest `RetryTask` of this task carried, or None."""
        return self._codec.decode(self._spec.carry)

    @cached_property
    def saved(self) -> Any:
        """What this task passed as `save=` to the interrupt that was last answered, or None."""
        return self._codec.decode(self._spec.saved)

    @cached_property
    def idempotency_key(self) -> str:
        """A key by which another service can recognize a repeated request.

        It is the same for every attempt of this task, and different for each loop pass, item and fork.
        """
        return digest(self._spec.uid, self._spec.task)

    @cached_property
    def log(self) -> Any:
        """A structlog logger with the run, step, node and attempt bound."""
        import structlog  # Slow to import, and an in-process run may never need it.

        return structlog.get_logger().bind(
            run=self.run_id, step=self.step, node=self.node, attempt=self.attempt
        )

    @property
    def cancelled(self) -> bool:
        """True once this attempt's result is no longer wanted. A long sync node should check it."""
        return self._backend.stopped

    def emit(self, data: Any) -> None:
        """Add a `progress` event with this data to the run's log, without waiting for the write."""
        self._backend.emit(self._codec.encode(data))

    def interrupt(
        self,
        info: Any = None,
        *,
        type: Any = Any,
        timeout: float | None = None,
        default: Any = None,
        save: Any = None,
    ) -> Any:
        """Ask a person the question `info`, and return the answer, which is validated as a `type`.

        While there is no answer, the call ends the attempt, and the task holds no worker. After the answer
        the node runs again from its top, with `save` as `ctx.saved`. If nobody answers within `timeout`
        seconds, the answer is `default`. An async node calls this method without `await`.
        """
        if timeout is not None and not (
            isinstance(timeout, int | float) and 0 <= timeout <= MAX_WAIT_SECONDS
        ):
            raise ValueError(
                f"An interrupt needs a timeout of 0 seconds or more, up to 100 years, not {timeout!r}. "
                "Leave it out to wait for ever."
            )
        codec, ordinal, answers = self._codec, self._asked, self._spec.answers
        self._asked += 1
        typed = codec if type is Any else Codec([*codec.types, type])
        fallback = typed.encode(default)
        if ordinal < len(answers):
            if timeout is not None and same(answers[ordinal], fallback):
                return default
            try:
                return typed.decode(typed.coerce(answers[ordinal], type))
            except InvalidInput as error:  # A validator refused what the schema let through: ask again.
                refusal = str(error)
        else:
            refusal = None
        question = InterruptRecord(
            info=codec.encode(info),
            ordinal=ordinal,
            schema=_schema(type),
            timeout=timeout,
            default=fallback,
            saved=codec.encode(save),
            refusal=refusal,
        )
        raise Asked(info, question)

    def once(self, key: str, fn: Callable[[], T]) -> T:
        """Call `fn` and record its result, which later attempts of this task get without the call.

        A crash between the call and the record repeats the call. Pass `idempotency_key` on to close that gap.
        """
        if (record := self._backend.load_value(self._once_id(key))) is None:
            result = fn()
            if inspect.iscoroutine(result):
                result.close()
                raise TypeError("ctx.once takes a plain function. Use `await ctx.aonce(key, fn)`.")
            self._backend.store_value(self._once_id(key), record := self._once_record(result))
        return cast(T, self._replay(record))

    async def aonce(self, key: str, fn: Callable[[], Awaitable[T]]) -> T:
        """Like `once`, for an async function."""
        if (record := await asyncio.to_thread(self._backend.load_value, self._once_id(key))) is None:
            record = self._once_record(await fn())
            await asyncio.to_thread(self._backend.store_value, self._once_id(key), record)
        return cast(T, self._replay(record))

    def _once_id(self, key: str) -> str:
        return digest(self._spec.uid, self._spec.task, "once", key)

    def _once_record(self, result: Any) -> Tree:
        return [self._codec.encode(result), self._asked]

    def _replay(self, record: Tree) -> Any:
        self._asked = max(self._asked, record[1])  # The function that is skipped may have asked questions.
        return self._codec.decode(record[0])

    def wait(self, awaitable: Awaitable[T]) -> T:
        """Let a sync node await something, on the event loop that async nodes and resources use."""
        if running_loop():
            raise GraphError("ctx.wait would block the event loop. In an async node, use await.")
        return self._runtime.run(lambda: awaitable)

    def resource(self, wanted: Resource[T]) -> T:
        """The open value of a `@resource`. In an async node, an async resource must be awaited."""
        if not isinstance(wanted, Resource):
            raise GraphError(f"{wanted!r} is not a resource. Mark its generator with @resource.")
        if wanted.is_async and running_loop():
            return cast(T, self.aresource(wanted))
        if wanted in self._runtime.fakes:
            return cast(T, self._runtime.fakes[wanted])
        if wanted.is_async:
            if wanted.scope == "task":
                raise GraphError(f"{wanted!r} is async and opens for one task, so its node must be async.")
            return self._runtime.run(partial(self.aresource, wanted))
        if wanted.scope == "process":
            return self._runtime.resources.get(wanted)
        if wanted not in self._resources:
            self._resources[wanted] = self._backend.exit_stack.enter_context(wanted.manager())
        return cast(T, self._resources[wanted])

    async def aresource(self, wanted: Resource[T]) -> T:
        """Like `resource`, for an async node. The resource may be sync or async."""
        if not getattr(wanted, "is_async", False):
            return self.resource(wanted)
        if wanted in self._runtime.fakes:
            return cast(T, self._runtime.fakes[wanted])
        if wanted.scope == "process":
            return await self._runtime.resources.aget(wanted)
        if wanted not in self._resources:
            if not isinstance(stack := self._backend.exit_stack, AsyncExitStack):
                raise GraphError(f"{wanted!r} is async and opens for one task, so its node must be async.")
            self._resources[wanted] = await stack.enter_async_context(wanted.manager())
        return cast(T, self._resources[wanted])


def _schema(answer_type: Any) -> dict[str, Any] | None:
    """The JSON schema against which a coordinator checks an answer, without running the node."""
    if answer_type is Any:
        return None
    from pydantic import TypeAdapter

    return TypeAdapter(answer_type).json_schema()
