"""The part of a transition that works on values. A worker has one too, for a call that is offloaded to it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol, TypeVar

from ..errors import (
    InvalidInput,
    NodeFailed,
    OrchestratorError,
    StoreUnavailable,
    UnreadableRecord,
    known_class,
    text_of,
)
from ..graph.plan import Node, NodePath, Plan, show_path
from ..protocol.evaluation import Evaluator, Values
from ..protocol.expressions import Chunks, Inline, Picked, Stored, ValueExpr, is_inline
from ..protocol.ids import ValueId
from ..protocol.messages import Outcome
from ..protocol.records import THREAD_VALUE, Value
from ..protocol.scopes import Scope
from ..values.blobs import BlobNeeded, pack
from ..values.codec import Tree

T = TypeVar("T")


class ValueReads(Values, Protocol):
    """A run's values, and the way to call users' code on them."""

    def packed(self, value_id: ValueId) -> Tree:
        """The value's tree, in which large parts stay packed in their blobs. It is only fit to be stored."""

    def add(self, value_id: ValueId, value: Value) -> None:
        """Make a value readable that has just been made, and that is not stored yet."""

    def call(self, name: str, thunk: Callable[[], T]) -> T:
        """Run the users' code that `name` describes. Raises `TimeoutError` if it overruns its deadline."""

    def resolve(self, result: Any) -> Any:
        """Inside `call`, await what a user's function returned, if that function was async."""


class NeedsCommit(Exception):
    """A preview cannot carry out this action, which needs a committed value, the state or users' code."""


@dataclass(slots=True)
class Calls:
    """What has come of one action's offloadable calls, by the key of each. See `offloading`."""

    earlier: dict[str, Outcome] = field(default_factory=dict)
    """From before the action was parked, and from workers."""
    made: dict[str, Callable[[], Outcome]] = field(default_factory=dict)


def call_name(label: str, path: NodePath) -> str:
    return f"{label} at {show_path(path)!r}" if path else label


def timed_out(seconds: float) -> TimeoutError:
    return TimeoutError(f"no result within {seconds:g} s. Move slow work into a node.")


class Workspace:
    """The values that it makes go into `new_values`, under ids that begin with `id_prefix`."""

    preview = False
    """Whether this is a `Preview`, which ignores the state and starts no task."""
    calls: Calls | None = None
    """Set while a call that needs a blob can be left to a worker."""

    def __init__(
        self, plan: Plan, reads: ValueReads, new_values: dict[str, Value], id_prefix: str, on_thread: bool
    ) -> None:
        self.plan, self.reads = plan.using(reads.blobs), reads
        self.evaluator = Evaluator(reads, self.plan)
        self._new_values, self._id_prefix, self.on_thread = new_values, id_prefix, on_thread
        self._ids = 0

    @property
    def stream(self) -> bool:
        """Whether the run streams."""
        raise NotImplementedError

    def new_id(self) -> str:
        self._ids += 1
        return f"{self._id_prefix}.{self._ids}"

    # The plan

    def node(self, path: NodePath) -> Node:
        trail = self.plan.trail(path)
        # `deploys` lets a plan advance a run only if it has every node that the run needs.
        assert trail, path
        return trail[-1]

    def graph(self, scope: Scope) -> Plan:
        return self.graph_at(scope.path)

    def graph_at(self, path: NodePath) -> Plan:
        body = self.node(path).body if path else self.plan
        assert isinstance(body, Plan), path
        return body

    # Values and users' code

    def put(self, tree: Tree) -> ValueExpr:
        """An expression for a value, which is stored unless it is small."""
        text = pack(tree, self.reads.blobs)
        return Inline(tree) if is_inline(text) else Stored(self._store("", Value(text)))

    def put_chunks(self, chunks: list[Tree]) -> ValueExpr:
        """An expression for a whole stream."""
        return Chunks(self._store("", Value(pack(chunks, self.reads.blobs))))

    def put_state(self, tree: Tree, base: ValueId | None = None) -> ValueId:
        """Store a version of the state: a whole tree, or a patch on `base`."""
        value = Value(pack(tree, self.reads.blobs), base)
        return self._store(THREAD_VALUE if self.on_thread else "", value)

    def _store(self, prefix: str, value: Value) -> ValueId:
        return self.store_value(ValueId(prefix + self.new_id()), value)

    def store_value(self, value_id: ValueId, value: Value) -> ValueId:
        self.reads.add(value_id, value)
        self._new_values[value_id] = value
        return value_id

    def whole(self, expr: ValueExpr, path: NodePath) -> Tree:
        """An expression as one value, for the node at `path`."""
        if isinstance(expr, (Inline, Stored)) or (
            isinstance(expr, Picked) and isinstance(expr.inner, Stored)
        ):
            return self.evaluator.whole(expr)
        return self.call("A merge or concat function", path, lambda: self.evaluator.whole(expr))

    def inspect(self, label: str, path: NodePath, thunk: Callable[[], T]) -> T:
        """Like `call`, for code that only looks at values. It fetches only if it uses bytes or arrays."""
        blobs = self.reads.blobs
        return self.call(label, path, partial(blobs.sparing, thunk) if blobs else thunk)

    def call(self, label: str, path: NodePath, thunk: Callable[[], T]) -> T:
        """Run code that is a user's, or may call a user's. `label` names that code in an error.

        The thunk must not change the transition, since it is left running if it overruns its deadline.
        """
        name, node = call_name(label, path), show_path(path) or None
        try:
            return self.reads.call(name, thunk)
        except (StoreUnavailable, UnreadableRecord, NeedsCommit, BlobNeeded):
            raise
        except BaseException as error:
            # An error that extends only the root, such as `ToolError`, would lose its name on its way to the
            # client. So it is wrapped, like any error that is not ours.
            ours = issubclass(type(error), OrchestratorError)  # `isinstance` could run the error's own code.
            if ours and isinstance(error, OrchestratorError) and known_class(error) is not OrchestratorError:
                if isinstance(error, InvalidInput) and node and not error.node:
                    error.args = (f"{name}: {text_of(error)}",)
                error.node = error.node or node
                raise
            raise NodeFailed.wrap(error, name, node=node) from error
