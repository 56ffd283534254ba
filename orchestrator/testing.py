"""For users' tests: a `Context` with no run behind it, and a clock that skips time."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, ExitStack
from datetime import datetime, timedelta
from typing import Any

from .engine.clock import Clock
from .errors import GraphError
from .execution.answers import Answers
from .execution.context import Context
from .execution.memory import Memory, MemoryAccess
from .execution.records import NodeRecords, reading
from .execution.runtime import Runtime
from .execution.waits import Asked
from .protocol.durations import deadline_of
from .protocol.events import EventRecord
from .protocol.expressions import Inline, ValueExpr
from .protocol.ids import ChildId, TaskId
from .protocol.messages import TaskSpec, WaitPoint
from .protocol.records import Value
from .store.memory import MemoryStore
from .streams.routines import at_once
from .values.codec import Codec, Tree

__all__ = ["Asked", "Clock", "FakeContext", "context"]


class _FakeBackend:
    def __init__(self, spec: TaskSpec, state: Any, stopped: bool, codec: Codec) -> None:
        self.answers = Answers(spec, lambda _: {})
        self.stopped, self._state, self._codec = stopped, state, codec
        self.emitted: list[Any] = []
        self.exit_stack: ExitStack | AsyncExitStack = ExitStack()
        self._values: dict[str, Tree] = {}
        self._records: dict[str, Value] = {}
        self._spec = spec
        self._memory = Memory(MemoryStore(), "", lambda: MemoryAccess(codec))

    def wait_until_confirmed(self) -> None:
        """No task comes before this one, so there is nothing to wait for."""

    async def await_confirmed(self) -> None:
        """Likewise."""

    def own_objects(self) -> Sequence[object]:
        return [self._state]

    def evaluate(self, expr: ValueExpr) -> Tree:
        assert isinstance(expr, Inline)
        return expr.tree

    def get_state(self) -> Any:
        if self._state is None:
            raise GraphError("The node uses ctx.state. Pass state= to testing.context.")
        return self._state

    def set_state(self, state: Any) -> None:
        self.get_state()
        self._state = state

    def copy_state(self) -> Any:
        return copy.deepcopy(self.get_state())

    def emit(self, tree: Tree) -> None:
        self.emitted.append(self._codec.decode(tree))

    def turn_log(self, run_id: str) -> Iterator[EventRecord]:
        return iter(())

    def memory(self) -> Memory:
        return self._memory

    def records(self, of_thread: bool) -> NodeRecords:
        stored = self._records
        read = reading(lambda ids: {name: stored[name] for name in ids if name in stored})
        return NodeRecords(
            of_thread,
            read,
            lambda encode: at_once(lambda: stored.update(encode()[1])),
            self._codec,
            self._spec,
        )

    def load_value(self, value_id: str) -> Tree | None:
        return self._values.get(value_id)

    def store_value(self, value_id: str, tree: Tree) -> None:
        self._values[value_id] = tree


class FakeContext(Context):
    """The `Context` that `context` returns. It also keeps what the node emits."""

    emitted: list[Any]
    """What the node has passed to `emit`."""
    slept: list[Any]
    """What the node has passed to `sleep`, which returns at once."""

    def sleep(self, duration: float | timedelta | datetime) -> None:
        deadline_of(duration, "ctx.sleep")
        self.slept.append(duration)


def context(
    *,
    state: Any = None,
    options: Mapping[str, Any] | None = None,
    answers: Sequence[Any] = (),
    resources: Mapping[Any, Any] | None = None,
    carry: Any = None,
    saved: Any = None,
    cancelled: bool = False,
    run_id: str = "test",
    thread: str | None = None,
    node: str = "node",
    step: int = 1,
    attempt: int = 1,
    signals: Mapping[str, Sequence[Any]] | None = None,
    tenant: str | None = None,
    labels: Mapping[str, str] | None = None,
    memory: Mapping[str, Any] | None = None,
) -> FakeContext:
    """Make a context with which a test can call a node directly.

    The node gets `state` itself and not a copy, so the test can look at it afterwards. Calls of
    `ctx.interrupt` get the `answers` in order. Once those are used up, the next call raises `Asked`, whose
    `info` is the question. `signals` does the same for `ctx.receive`, by name. `resources` gives objects to
    use in place of `@resource` functions. Each other argument sets the context's attribute of the same name.
    """
    codec = Codec(opaque=True)
    spec = TaskSpec(
        task=TaskId(ChildId(f"/{step}:{node}")),
        uid=run_id,
        thread=thread,
        path=node.split("/"),
        step=step,
        attempt=attempt,
        options=codec.encode(dict(options or {})),
        answers=[Codec().encode_input(answer) for answer in answers],
        carry=codec.encode(carry),
        saved=codec.encode(saved),
        tenant=tenant,
        labels=dict(labels or {}),
    )
    sent = [
        WaitPoint(name, kind="signal", signal=Inline(Codec().encode_input(value)))
        for name, values in (signals or {}).items()
        for value in values
    ]
    spec.points = [*[None] * len(answers), *sent]
    spec.answers += [None] * len(sent)
    backend = _FakeBackend(spec, state, cancelled, codec)
    ctx = FakeContext(run_id, spec, codec, Runtime(fakes=resources or {}), backend)
    ctx.emitted, ctx.slept = backend.emitted, []
    for key, value in (memory or {}).items():
        ctx.memory.put(key, value)
    return ctx
