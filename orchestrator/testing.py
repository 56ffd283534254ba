"""For unit tests of nodes: a `Context` with no run behind it."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, ExitStack
from typing import Any

from .errors import GraphError
from .execution.answers import Answers
from .execution.context import Asked, Context
from .execution.runtime import Runtime
from .protocol.events import EventRecord
from .protocol.expressions import Inline, ValueExpr
from .protocol.ids import ChildId, TaskId
from .protocol.messages import TaskSpec
from .values.codec import Codec, Tree

__all__ = ["Asked", "FakeContext", "context"]


class _FakeBackend:
    def __init__(self, spec: TaskSpec, state: Any, stopped: bool, codec: Codec) -> None:
        self.answers = Answers(spec, dict)
        self.stopped, self._state, self._codec = stopped, state, codec
        self.emitted: list[Any] = []
        self.exit_stack: ExitStack | AsyncExitStack = ExitStack()
        self._values: dict[str, Tree] = {}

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

    def load_value(self, value_id: str) -> Tree | None:
        return self._values.get(value_id)

    def store_value(self, value_id: str, tree: Tree) -> None:
        self._values[value_id] = tree


class FakeContext(Context):
    """The `Context` that `context` returns. It also keeps what the node emits."""

    emitted: list[Any]
    """What the node has passed to `emit`."""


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
) -> FakeContext:
    """Make a context with which a test can call a node directly.

    The node gets `state` itself and not a copy, so the test can look at it afterwards. Calls of
    `ctx.interrupt` get the `answers` in order. Once those are used up, the next call raises `Asked`, whose
    `info` is the question. `resources` gives objects to use in place of `@resource` functions. Each other
    argument sets the context's attribute of the same name.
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
    )
    backend = _FakeBackend(spec, state, cancelled, codec)
    ctx = FakeContext(run_id, spec, codec, Runtime(fakes=resources or {}), backend)
    ctx.emitted = backend.emitted
    return ctx
