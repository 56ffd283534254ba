"""`Context`: what a node knows about its task, and what it can ask of the run."""

from __future__ import annotations

import asyncio
import inspect
import math
from collections.abc import Awaitable, Callable, Collection, Iterator, Sequence
from contextlib import AsyncExitStack, ExitStack, suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, cast

from ..errors import GraphError
from ..graph.plan import show_path
from ..lazy import cached_property
from ..protocol.events import EventRecord
from ..protocol.expressions import Stored, ValueExpr
from ..protocol.ids import ValueId
from ..protocol.messages import TaskSpec
from ..protocol.options import options_at
from ..streams.iterators import running_loop
from ..values.blobs import off_loop_for_blobs
from ..values.codec import Codec, Tree
from ..values.trees import classes_in, digest
from .answers import Answers
from .memory import Memory
from .meter import Meter
from .records import NodeRecords
from .resources import Resource
from .waits import Asked, Memo, Waits

if TYPE_CHECKING:
    from .runtime import Runtime

T = TypeVar("T")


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


class ContextBackend(Protocol):
    """What does the work behind a context: a `NodeInvocation`, or a stand-in for one in a unit test."""

    exit_stack: ExitStack | AsyncExitStack
    """Closes the task's own resources when the node ends. It is async while the node runs on a loop."""

    answers: Answers
    """The answers that the task has been given."""

    @property
    def stopped(self) -> bool:
        """Whether the attempt's result is no longer wanted."""

    def wait_until_confirmed(self) -> None:
        """Return once the task's input can no longer be retracted, or else end the attempt.

        A provisional task may have read chunks that will be void. So whatever outlasts its attempt, or
        depends on the tasks before it, must call this first.
        """

    async def await_confirmed(self) -> None:
        """Like `wait_until_confirmed`, without blocking the event loop."""

    def own_objects(self) -> Sequence[object]:
        """The objects that the node has been given, and may change: its input and its state."""

    def evaluate(self, expr: ValueExpr) -> Tree:
        """The value of an expression in the task's spec."""

    def get_state(self) -> Any:
        """The task's copy of the state, which is the same object at every call."""

    def set_state(self, state: Any) -> None:
        """Replace the task's copy of the state."""

    def copy_state(self) -> Any:
        """A new copy of the state that the task started with."""

    def emit(self, tree: Tree) -> None:
        """Add a `progress` event to the run's log."""

    def turn_log(self, run_id: str) -> Iterator[EventRecord]:
        """The log of a run, if that is a turn of the task's own thread."""

    def memory(self) -> Memory:
        """The memory of the run's tenant."""

    def records(self, of_thread: bool) -> NodeRecords:
        """The records of the run, or of its thread."""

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

    _meter: Meter | None = None

    def __init__(
        self, run_id: str, spec: TaskSpec, codec: Codec, runtime: Runtime, backend: ContextBackend
    ) -> None:
        self.tenant = spec.tenant
        """The run's tenant, or None."""
        self.node = show_path(spec.path)
        """The node's path, such as `sub/model`."""
        self._run_id = run_id
        self._unkeyed: list[str] = []
        """What has been read that can differ between calls with one input, such as "labels"."""
        self._spec, self._codec, self._runtime, self._backend = spec, codec, runtime, backend
        self._answered: dict[int, Callable[..., Asked]] = {}
        self._resources: dict[Resource[Any], Any] = {}
        self._recorded: dict[frozenset[str], ValueId] = {}
        """For `TaskSpec.recorded`, the id of one record of `once` for each set of classes."""

    def _noted(self, name: str, value: T) -> T:
        """Every member that gives something about this run or task alone must pass it through here."""
        self._unkeyed.append(name)
        return value

    @cached_property
    def run_id(self) -> str:
        """The id of the run."""
        return self._noted("run_id", self._run_id)

    @cached_property
    def thread(self) -> str | None:
        """The id of the run's thread, or None if the run is not a turn of a thread."""
        return self._noted("thread", self._spec.thread)

    @cached_property
    def labels(self) -> dict[str, str]:
        """The run's labels."""
        return self._noted("labels", dict(self._spec.labels))

    @cached_property
    def tick(self) -> datetime | None:
        """If a schedule started the run, the time for which it did, however late the run is."""
        tick = self._spec.tick
        return self._noted("tick", None if tick is None else datetime.fromtimestamp(tick, UTC))

    @cached_property
    def step(self) -> int:
        """The number of the step, in the node's own graph."""
        return self._noted("step", self._spec.step)

    @cached_property
    def attempt(self) -> int:
        """The number of this attempt, from 1. A retry, a crash or the end of a wait begins another.

        A start that only pipelining or the cache brought about counts in the run's events, but not here.
        """
        return self._noted("attempt", self._spec.attempt - self._spec.extra_starts)

    @property
    def state(self) -> Any:
        """This task's own copy of the state. What it changes is merged once the node has succeeded."""
        self._backend.wait_until_confirmed()
        return self._backend.get_state()

    @state.setter
    def state(self, state: Any) -> None:
        self._backend.wait_until_confirmed()
        self._backend.set_state(state)

    def copy_state(self) -> Any:
        """A scratch copy of the state as the task got it. Changes to this copy never reach the run.

        For a state with long lists it costs much less than `copy.deepcopy(ctx.state)`.
        """
        self._backend.wait_until_confirmed()
        return self._backend.copy_state()

    @property
    def memory(self) -> Memory:
        """Values by key that outlive runs and threads. Each tenant has its own."""
        return self._backend.memory()

    @property
    def records(self) -> NodeRecords:
        """Values by key that all tasks of this run share, and that go when the run does."""
        return self._noted("records", self._backend.records(False))

    @property
    def thread_records(self) -> NodeRecords:
        """Like `records`, for all turns of the run's thread. They stay until the thread is deleted."""
        if self._spec.thread is None:
            raise GraphError("ctx.thread_records was used in a run that has no thread.")
        return self._noted("thread_records", self._backend.records(True))

    @cached_property
    def options(self) -> dict[str, Any]:
        """The run's options, overlaid with the `node_options` of this node and of those that enclose it."""
        return self._noted("options", self._read_options())

    def _read_options(self) -> dict[str, Any]:
        spec, tree = self._spec, self._spec.options
        if spec.stored_options:
            tree = options_at(spec.path, *self._backend.evaluate(Stored(spec.stored_options)))
        return dict(self._codec.decode(tree, lenient=True) or {})

    @cached_property
    def carry(self) -> Any:
        """What the latest `RetryTask` of this task carried, or None."""
        carry = self._spec.carry  # The attempt that made it may have read anything.
        return None if carry is None else self._noted("carry", self._codec.decode(carry))

    @cached_property
    def saved(self) -> Any:
        """What this task passed as `save=` to the interrupt that was last answered, or None."""
        return self._codec.decode(self._spec.saved)

    @cached_property
    def idempotency_key(self) -> str:
        """A key by which another service can recognize a repeated request.

        It is the same for every attempt of this task, and different for each loop pass, item and fork. In a
        provisional task, reading it waits until the task's input can no longer be retracted.
        """
        self._backend.wait_until_confirmed()
        return self._noted("idempotency_key", digest(self._spec.uid, self._spec.task))

    @cached_property
    def log(self) -> Any:
        """A structlog logger with the run, step, node and attempt bound."""
        import structlog  # Slow to import, and an in-process run may never need it.

        return structlog.get_logger().bind(
            run=self._run_id, step=self._spec.step, node=self.node, attempt=self._spec.attempt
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
        key: str | None = None,
    ) -> Any:
        """Ask a person the question `info`, and return the answer, which is validated as a `type`.

        While there is no answer, the call ends the attempt, and the task holds no worker. After the answer
        the node runs again from its top, with `save` as `ctx.saved`. If nobody answers within `timeout`
        seconds, the answer is `default`. An async node calls this method without `await`.

        With a `key`, the answer goes to the call that has that key, whatever its `info` is by then. Without
        one, it goes to a call with an equal `info`, or else to the same call of unchanged code.
        """
        return self._waits.interrupt(info, type, timeout, default, save, key)

    def sleep(self, duration: float | timedelta | datetime) -> None:
        """Wait for some seconds or a timedelta, or until an aware datetime, without holding a worker.

        As at an interrupt, the call ends the attempt, and the node later runs again from its top. The call
        then returns at once, so its first call fixes the deadline. An async node calls it without `await`.
        """
        self._waits.sleep(duration)

    def receive(
        self,
        name: str,
        *,
        type: Any = Any,
        timeout: float | timedelta | datetime | None = None,
        default: Any = None,
    ) -> Any:
        """Wait for the next signal of this name from `run.signal`, and return it validated as a `type`.

        The wait works as `sleep` does, and the call gets the same signal in every later attempt. After
        `timeout` it returns `default`. A signal that is not a valid `type` is passed over.
        """
        return self._waits.receive(name, type, timeout, default)

    @cached_property
    def _memo(self) -> Memo:
        return Memo()

    @property
    def _waits(self) -> Waits:
        """Questions are kept in the checkpoint, which holds no blobs."""
        return Waits(self, self._codec.using(None), self._backend, self._answered, self._memo)

    def unread_questions(self, key: str) -> list[Any]:
        """The `info` of each question with this key whose answer this attempt has not read, oldest first.

        Code that decides from live data whether to ask can use this to follow an answer all the same. A
        question that was asked before interrupts had keys is listed under every key.
        """
        answers, trees = self._backend.answers, []
        for ordinal in answers.unread():
            if (point := answers.points[ordinal]) is None and ordinal in answers.old_questions:
                trees.append(answers.old_questions[ordinal])
            elif point and point.key == key and point.question:
                trees.append(self._backend.evaluate(point.question))
        return [self._codec.decode(tree, lenient=True) for tree in trees]

    def turn_events(self, run_id: str, kinds: Collection[str]) -> Iterator[dict[str, Any]]:
        """The events of these `kinds` that the turn `run_id` of this run's thread has logged, oldest first.

        Each has the `kind`, `node`, `task` and `data` of an `Event`. They tell how far a turn got that was
        cancelled or failed. A run that has expired, or is no turn of this thread, gives none.
        """
        for record in self._backend.turn_log(run_id):
            if record.kind in kinds:
                data = self._codec.decode(record.data, lenient=True)
                yield {"kind": record.kind, "node": record.node, "task": record.task, "data": data}

    def once(self, key: str, fn: Callable[[], T]) -> T:
        """Call `fn` and record its result, which later attempts of this task get without the call.

        A crash between the call and the record repeats the call. Pass `idempotency_key` on to close that gap.
        A provisional task first waits until its input can no longer be retracted.
        """
        self._backend.wait_until_confirmed()
        if (record := self._find_once(key)) is None:
            with self._backend.answers.watch() as read:
                result = fn()
            if inspect.iscoroutine(result):
                result.close()
                raise TypeError("ctx.once takes a plain function. Use `await ctx.aonce(key, fn)`.")
            self._backend.store_value(self._once_id(key), record := self._once_record(fn, result, read))
        return cast(T, self._replay(key, record))

    async def aonce(self, key: str, fn: Callable[[], Awaitable[T]]) -> T:
        """Like `once`, for an async function."""
        await self._backend.await_confirmed()
        if (record := await asyncio.to_thread(self._find_once, key)) is None:
            with self._backend.answers.watch() as read:
                encode = partial(self._once_record, fn, await fn(), read)
                record = await off_loop_for_blobs(encode)
            await asyncio.to_thread(self._backend.store_value, self._once_id(key), record)
        return cast(T, await off_loop_for_blobs(partial(self._replay, key, record)))

    def _once_id(self, key: str) -> str:
        return digest(self._spec.uid, self._spec.task, "once", key)

    def _find_once(self, key: str) -> Tree | None:
        record = self._backend.load_value(self._once_id(key))
        # An earlier attempt may have read anything to make it.
        return self._noted("once", record) if record is not None and self._spec.attempt > 1 else record

    def _once_record(self, fn: Callable[[], Any], result: Any, answers_read: list[int]) -> Tree:
        return [self._codec.encode(result, _return_type(fn)), self._backend.answers.calls, answers_read]

    def _replay(self, key: str, record: Tree) -> Any:
        result, *questions = record
        if classes := classes_in(result):
            self._recorded.setdefault(classes, ValueId(self._once_id(key)))
        value = self._codec.decode(result)
        self._backend.answers.skip(*questions)  # The function that is skipped may have asked some.
        return value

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
            stack = self._backend.exit_stack
            self._resources[wanted] = stack.enter_context(wanted.manager())
            self._confirm_before_closing(stack)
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
            self._confirm_before_closing(stack)
        return cast(T, self._resources[wanted])

    def _confirm_before_closing(self, stack: ExitStack | AsyncExitStack) -> None:
        """A resource that closes without an error may commit a transaction, so that waits as `once` does."""

        def wait(failure: object, *_: object) -> None:
            if failure is None:
                self._backend.wait_until_confirmed()

        async def await_(failure: object, *_: object) -> None:
            if failure is None:
                await self._backend.await_confirmed()

        if isinstance(stack, AsyncExitStack):
            stack.push_async_exit(await_)
        else:
            stack.push(wait)


def _return_type(fn: Callable[[], Any]) -> Any:
    """The function's return annotation, whose serializers store its result if the graph declares it too."""
    with suppress(Exception):  # It may have no signature, or an annotation that cannot be evaluated.
        return inspect.signature(fn, eval_str=True).return_annotation
    return Any
