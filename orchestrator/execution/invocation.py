"""Runs a node once: hands it its input and state, takes its chunks, and gathers what it made."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import AsyncIterable, Iterable, Iterator
from contextlib import AbstractContextManager, AsyncExitStack, ExitStack, closing
from functools import partial
from typing import Any, NamedTuple, TypeVar

from .. import limits
from ..errors import LimitExceeded
from ..graph.lookups import chosen
from ..graph.plan import show_path
from ..protocol.evaluation import Evaluator
from ..protocol.events import EventRecord, attempt_event, made_references
from ..protocol.expressions import Chunks, Inline, Stored, ValueExpr, is_inline, value_ids
from ..protocol.ids import ValueId, ancestor_of, interrupt_id
from ..protocol.messages import Outcome
from ..protocol.records import Value
from ..protocol.tenants import prefix_of
from ..store.cache import StoredValues
from ..streams import background
from ..streams.iterators import running_loop
from ..streams.routines import Routine, run_async, run_sync, stream_of
from ..streams.stream import Stream
from ..values.blobs import has_packed, off_loop_for_blobs, pack, pack_json, refers
from ..values.codec import Tree, loads
from ..values.concat import concat
from . import meter
from .answers import Answers
from .attempt import Attempt, Stopped
from .caching import CacheUse
from .context import Context
from .handlers import HandlerGroup, RunInfo, all_handlers
from .inputs import chunks_of, logged_questions, turn_log
from .memory import Memory, MemoryAccess
from .node_state import NodeState, has_blob_store
from .records import NodeRecords, records_of
from .resolved_node import ResolvedNode
from .runtime import LoopCall, Runtime

T = TypeVar("T")

_LAST_READ_SECONDS = 0.5
"""How long a stopped async node that reads a live stream has, before it is cancelled wherever it is."""


class Deferred(BaseException):
    """Ends a provisional node that cannot wait to be confirmed, or a lookup that missed. It runs again."""


class _Decoded(NamedTuple):
    """A chunk of the input that was decoded before it reached the event loop."""

    value: Any


class _ExitStack(ExitStack):
    used = False

    def enter_context(self, cm: AbstractContextManager[T, Any]) -> T:
        self.used = True
        return super().enter_context(cm)


class NodeInvocation:
    """One call of a node.

    Once `call` is over, `outcome` gives what came of it. The log entries and values that must be written with
    that outcome are then in `entries` and `stored`.
    """

    def __init__(self, attempt: Attempt, node: ResolvedNode, values: StoredValues, runtime: Runtime) -> None:
        self._attempt, self._node, self._values, self._runtime = attempt, node, values, runtime
        spec, run_id = attempt.spec, attempt.claim.run_id
        self._plan = node.plan and node.plan.using(values.blobs)
        self._codec = self._plan.codec if self._plan else node.codec.using(values.blobs)
        self._ctx = Context(run_id, spec, self._codec, runtime, self)
        self._ctx.graph = node.plan.name if node.plan else None
        if node.plan:
            budgets = [(ancestor_of(spec.task, depth), budget) for depth, budget in node.budgets]
            self._ctx._meter = meter.enter(spec.uid + spec.task, meter.Account(attempt.charge, budgets))
        self.entries: list[str] = []
        self.stored: dict[str, Value] = {}
        self.starved = False
        """Whether the producer of the node's input failed, so that the node's own outcome does not count."""
        self.cache = CacheUse(attempt, node, self._codec)
        self._thread_stack = _ExitStack()
        self.exit_stack: ExitStack | AsyncExitStack = self._thread_stack
        self._state = NodeState(attempt, node, values, self._codec)
        self._given: Any = None
        self.answers = Answers(spec, partial(logged_questions, attempt))
        self._result: Any = None
        self._error: BaseException | None = None
        self._on_loop: LoopCall[Any] | None = None
        self._deferred = False
        self._is_async = False
        """Whether the node is on an event loop. Behind a plain decorator, only its result shows that."""
        self._input: Stream[Any] | None = None
        self._texts: list[str] = []
        self._trees: list[Tree] = []
        self._chunk_head = ""
        self._bytes = 0
        self.handlers: HandlerGroup | None = None
        if node.plan and not node.branch and (handlers := all_handlers(node.handlers, runtime.handlers)):
            name = spec.path[-1] or spec.path[-2]
            info = RunInfo(name, self._ctx.node, "node", node.type_name, run_id, spec.step, spec.attempt)
            self.handlers = HandlerGroup(handlers, info, self._codec.decode, runtime.resolve)

    def call(self) -> Routine[None]:
        """Call the node. A sync node runs on this thread, and an async node is waited for."""
        try:
            self._result = self._begin()
        except BaseException as error:  # Kept for `outcome`, since a generator cannot raise `StopIteration`.
            self._error = error
        if self._on_loop:
            yield from self._on_loop.wait()

    def outcome(self) -> Outcome:
        """The outcome of a node that returned. Raises what the node raised."""
        try:
            result = self._on_loop.result() if self._on_loop else self._result
            if self._error is not None:
                raise self._error
        finally:
            self._result = self._error = self._on_loop = None
            if self._input is not None:
                self._input.close()
            if self._deferred:  # The node may have caught it, as `gather(return_exceptions=True)` does.
                raise Deferred
        return self._finish(result)

    def close(self) -> None:
        """Let go of the context and the input stream, which refer back to this object.

        In a reference cycle, the node's values would stay in memory until the garbage collector ran.
        """
        self._ctx._answered.clear()
        del self._ctx
        self._input = None

    def recorded(self) -> list[ValueId]:
        """See `TaskSpec.recorded`."""
        return list(self._ctx._recorded.values())

    def unread_answers(self) -> list[str]:
        """An `answer_unread` event for each of the task's answers that the node has not read."""
        if not self.answers.points:
            return []
        spec = self._attempt.spec
        ids = [interrupt_id(spec.uid, spec.task, ordinal) for ordinal in self.answers.unread()]
        return [attempt_event("answer_unread", spec, {"id": each}) for each in ids]

    # Calling

    def _begin(self) -> Any:
        """Gives the node's result, unless the node goes on in `_on_loop`."""
        attempt, call = self._attempt, self._node.call
        if not call.is_async:
            background.about_to_block()
        if attempt.spec.stored_answers:
            self.answers.load(attempt.spec, self._values)
        argument = self._given = self._argument()
        attempt.check()
        if attempt.spec.reports_open:
            attempt.post(outcome=Outcome("opened", log_start=attempt.log_start))
        if self.handlers and call.gives_stream:
            self.handlers.open("on_end_stream")
        if (parts := self.cache.take_hit()) is not None:
            return self._on_thread(lambda: iter(parts) if call.gives_stream else parts[0])
        start = partial(call.fn, argument, ctx=self._ctx) if call.takes_ctx else partial(call.fn, argument)
        if not call.is_async:
            return self._on_thread(start)
        self._state.fetch_ahead()
        self._on_loop = self._start_on_loop(start)
        return None

    def _on_thread(self, start: Any) -> Any:
        with self._thread_stack as stack:
            try:
                result = start()
                gives_stream = self._node.call.gives_stream
                if inspect.isawaitable(result) or (gives_stream and _only_async(result)):
                    rest = self._start_on_loop(lambda: result)
                    if stack.used:  # A decorator has opened a resource, which must close on this thread.
                        run_sync(rest.wait())
                        return rest.result()
                    self._on_loop = rest
                    return None
                if gives_stream:
                    self._take(self._chunks_in(result))
                return result
            except BaseException as error:
                self._error = error  # A local variable would make a reference cycle with the traceback.
                raise
        raise self._error  # A resource caught the node's exception as it closed. The node still failed.

    def _start_on_loop(self, start: Any) -> LoopCall[Any]:
        self._is_async = True

        async def perform() -> Any:
            async with AsyncExitStack() as self.exit_stack:
                try:
                    result = start()
                    result = await result if inspect.isawaitable(result) else result
                    if self._node.call.gives_stream:
                        await self._atake(self._chunks_in(result))
                    return result
                except BaseException as error:
                    self._error = error
                    raise
            raise self._error

        call = self._runtime.start(perform)
        # A node that reads a live stream is cancelled a little later, so that it can first see its
        # producer's error.
        live = self._input is not None and self._attempt.spec.provisional
        cancel = partial(background.after, _LAST_READ_SECONDS, call.cancel) if live else call.cancel
        self._attempt.on_stop(cancel)
        return call

    def _chunks_in(self, result: Any) -> Any:
        whole = self._node.call.may_give_value and not isinstance(result, Iterator | AsyncIterable)
        return [result] if whole else result

    def _take(self, chunks: Iterable[Any]) -> None:
        try:
            for chunk in chunks:
                self._chunk(chunk, *self._encoded(chunk))
        finally:
            if close := getattr(chunks, "close", None):
                close()

    async def _atake(self, chunks: Any) -> None:
        if not isinstance(chunks, AsyncIterable):
            chunks = Stream(chunks)
        try:
            async for chunk in chunks:
                tree, text = await off_loop_for_blobs(partial(self._encoded, chunk))
                self._chunk(chunk, tree, text)
        finally:
            if close := getattr(chunks, "aclose", None):
                await close()

    # Input

    def _argument(self) -> Any:
        spec, node, handlers = self._attempt.spec, self._node, self.handlers
        if node.plan is None:
            return None
        assert spec.input
        if node.call.takes_stream and handlers:
            handlers.open("on_start_stream")
        if node.call.takes_stream and spec.stream and not spec.on_state:
            self.cache.bypass("its input is a stream")
            self._defer_if_missed()  # A deploy has changed the node since the task was planned.
            self._input = stream_of(self._input_chunks(spec.input), background.soon).map(self._admit)
            return self._input
        # `ctx.state` cannot be awaited, so a fetch there would hold up the event loop for a round trip.
        needs_state = spec.on_state or (node.reads_state_on_loop and not spec.provisional)
        self._values.load([*value_ids(spec.input), *([spec.state] if needs_state and spec.state else [])])
        if spec.on_state:
            tree, value = self._state.tree(), self._ctx.state
        else:
            tree = Evaluator(self._values, self._plan).whole(spec.input)
            value = self._checked(tree)
        self.cache.look_up(tree, self._ctx)
        self._defer_if_missed()
        if handlers and node.call.takes_stream:
            handlers.chunk("on_start_stream", tree)
            handlers.end("on_start_stream")
        elif handlers:
            handlers.value("on_start", tree)
        return Stream([value]) if node.call.takes_stream else value

    def _defer_if_missed(self) -> None:
        if self._attempt.spec.only_looks_up and self.cache.hit is None:
            self.handlers = None  # The node has not begun.
            raise Deferred

    def _input_chunks(self, expr: ValueExpr) -> Routine[None]:
        attempt, node = self._attempt, self._node
        assert self._plan
        starve = partial(setattr, self, "starved", True)
        try:
            chunks = chunks_of(expr, attempt, self._values, self._plan, starve)
            yield from (
                self._decoding_ahead(chunks) if self._is_async and has_blob_store(self._codec) else chunks
            )
            if self.handlers:
                self.handlers.end("on_start_stream")
            # An async node cannot wait inside `ctx.state` and the like, so it waits here in case.
            if self._is_async and node.call.takes_ctx:
                yield from attempt.confirmation()
                self._state.fetch_ahead()
        except Stopped:
            if self._is_async:
                raise asyncio.CancelledError from None
            raise

    def _decoding_ahead(self, chunks: Routine[None]) -> Routine[None]:
        """Decode each chunk that has a blob as the node asks for it. A routine runs off the event loop."""
        with closing(chunks):
            for step in chunks:
                if isinstance(step, list) and refers(step):
                    yield from ([_Decoded(self._admit(tree))] for tree in step)
                else:
                    yield step

    def _admit(self, tree: Tree) -> Any:
        if type(tree) is _Decoded:
            return tree.value
        if self.handlers:
            self.handlers.chunk("on_start_stream", tree)
        return self._checked(tree)

    def _checked(self, tree: Tree) -> Any:
        value = self._codec.decode(tree)
        if self._node.checked_type is not Any:
            self._codec.check(value, self._node.checked_type, chunk=self._input is not None)
        return value

    # Output

    def _encoded(self, chunk: Any) -> tuple[Tree, str]:
        self._attempt.check()
        node, codec = self._node, self._codec
        tree = codec.encode(chunk, node.output_type) if node.plan else codec.encode_input(chunk)
        return tree, pack(tree, codec.blobs)

    def _chunk(self, chunk: Any, tree: Tree, text: str) -> None:
        spec, text = self._attempt.spec, self._counted(text)
        if spec.on_state:
            self._ctx.state = chunk
        elif not spec.logs_chunks:
            self._trees.append(tree)
        if self.cache.wants_result or (spec.logs_chunks and not spec.on_state):
            self._texts.append(text)
        if spec.logs_chunks:
            self._chunk_head = self._chunk_head or attempt_event("chunk", spec, 0).removesuffix("0]")
            self._attempt.post(f"{self._chunk_head}{text}]")
        if self.handlers:
            self.handlers.chunk("on_end_stream", tree)

    def _counted(self, text: str) -> str:
        self._bytes += (len(text) if text.isascii() else len(text.encode())) + limits.CHUNK_OVERHEAD_BYTES
        if self._bytes > limits.MAX_STREAM_BYTES:
            raise LimitExceeded(
                f"Its chunks and progress events passed the limit of {limits.MAX_STREAM_BYTES:,} bytes. "
                "Keep large data in a file or an object store, and stream less."
            )
        return text

    def _finish(self, result: Any) -> Outcome:
        spec, node, codec = self._attempt.spec, self._node, self._codec
        if node.branch:
            return Outcome("done", Inline(chosen(node.branch, result, show_path(spec.path))))
        output: ValueExpr | None = None
        tree: Tree = None
        if spec.on_state:
            if result is not None and not node.call.gives_stream:
                self._ctx.state = result
        elif spec.logs_chunks:
            output = Chunks(self._keep(Value(self._chunks_text())))
        else:
            if node.call.gives_stream:
                result = concat([codec.decode(chunk) for chunk in self._trees])
            output = self._output(tree := codec.encode(result, node.output_type))
        self.stored |= self._state.finish()
        version = self._state.version
        if self.handlers and not node.call.gives_stream:
            self.handlers.value("on_end", self._state.tree(version) if spec.on_state else tree)
        if self.cache.wants_result:
            self._save_result(self._state.tree(version) if spec.on_state else tree)
        made = made_references(spec, output, version)
        self.entries.append(attempt_event("node_finished", spec, self.cache.note, made))
        return Outcome("done", output, version, unread_signals=self.answers.unread("signal"))

    def _chunks_text(self) -> str:
        return pack_json(f"[{','.join(self._texts)}]".encode(), self._codec.blobs)

    def _save_result(self, tree: Tree) -> None:
        # A node that saw `ctx.cancelled` may have given up halfway.
        if self.cache.may_save(self.answers, self._ctx) and not self.stopped:
            # A generator of a StateGraph may also change the state after its last chunk.
            whole = not self._node.call.gives_stream or self._attempt.spec.on_state
            self.cache.save(f"[{pack(tree, self._codec.blobs)}]" if whole else self._chunks_text(), self._ctx)

    def _output(self, tree: Tree) -> ValueExpr:
        spec, text = self._attempt.spec, pack(tree, self._codec.blobs)
        if spec.stream:
            self.entries.append(attempt_event("chunk", spec, loads(text) if has_packed(text) else tree))
        # A provisional output is stored under the attempt's id, by which a retraction finds its readers.
        if is_inline(text) and not spec.provisional:
            return Inline(tree)
        return Stored(self._keep(Value(text)))

    def _keep(self, output: Value) -> ValueId:
        """Have the output stored with the outcome, under the attempt's id."""
        attempt_id = self._attempt.spec.attempt_id
        assert attempt_id
        self.stored[attempt_id] = output
        return attempt_id

    # What the context asks for

    @property
    def stopped(self) -> bool:
        return self._attempt.stopped

    def wait_until_confirmed(self) -> None:
        if self._attempt.spec.provisional:
            run_sync(self._confirmation())

    async def await_confirmed(self) -> None:
        if self._attempt.spec.provisional:
            await run_async(self._confirmation(), background.soon)

    def _confirmation(self) -> Routine[None]:
        attempt = self._attempt
        # A wait would block the event loop, so an async node goes on only if it is confirmed already.
        if not (attempt.is_confirmed() if running_loop() else (yield from attempt.confirmation())):
            self._deferred = True
            raise Deferred

    def own_objects(self) -> list[object]:
        return [self._given, self._state.value]

    def evaluate(self, expr: ValueExpr) -> Tree:
        return Evaluator(self._values, self._plan).whole(expr)

    def get_state(self) -> Any:
        if not self._state.is_read:
            self._note_state_use()
        return self._state.get()

    def set_state(self, state: Any) -> None:
        self.get_state()  # Replacing the state has the same conditions as reading it.
        self._state.value = state

    def copy_state(self) -> Any:
        self._note_state_use()
        return self._state.copy()

    def _note_state_use(self) -> None:
        if (spec := self._attempt.spec).layer is not None:
            self._node.reads_state_on_loop |= self._is_async
            if not spec.on_state:
                self.cache.bypass("it used ctx.state")

    def emit(self, tree: Tree) -> None:
        if not self.stopped:
            self._attempt.post(self._counted(attempt_event("progress", self._attempt.spec, tree)))

    def turn_log(self, run_id: str) -> Iterator[EventRecord]:
        self.cache.bypass("it read another turn")
        plan = self._node.plan
        return turn_log(self._attempt, plan.name if plan else None, run_id)

    def memory(self) -> Memory:
        attempt = self._attempt

        def access() -> MemoryAccess:
            self.cache.bypass("it used ctx.memory")
            return MemoryAccess(self._codec, attempt.blobs, attempt, self._confirmation)

        return Memory(attempt.store, prefix_of(attempt.claim.run_id), access)

    def records(self, of_thread: bool) -> NodeRecords:
        return records_of(self._attempt, of_thread, self._codec, self._confirmation, self._counted)

    def load_value(self, value_id: str) -> Tree | None:
        self._attempt.check()
        return self._values.tree(value_id) if self._values.exists(value_id) else None

    def store_value(self, value_id: str, tree: Tree) -> None:
        self._attempt.store_now({value_id: Value(pack(tree, self._codec.blobs))})


def _only_async(chunks: Any) -> bool:
    return isinstance(chunks, AsyncIterable) and not isinstance(chunks, Iterable)
