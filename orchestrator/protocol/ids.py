"""The ids inside a run. Each is a string with a type of its own, so that mypy refuses one in another's place.

A child is one execution of a node, or of an item of an `Each`. It is either a task or a scope, and its id is
a path. The top scope's id is "". A node's id is the id of its scope followed by "/STEP:KEY", where STEP is 0
in a DAG. An item's id is the id of its `Each` followed by "/INDEX".
"""

from __future__ import annotations

from typing import Literal, NewType

from ..values.trees import digest
from .records import THREAD_VALUE

ChildId = NewType("ChildId", str)
ScopeId = NewType("ScopeId", ChildId)
TaskId = NewType("TaskId", ChildId)

ValueId = NewType("ValueId", str)
"""Names a stored value. A version of the state is a stored value too."""

AttemptId = NewType("AttemptId", ValueId)
"""Names one attempt of a task, and so also the attempt's stream and its stored output."""

InterruptId = NewType("InterruptId", str)

TOP_SCOPE = ScopeId(ChildId(""))

INPUT_TASK = TaskId(ChildId("/0:start"))
"""The task that a client performs by feeding the run's input stream."""

ADOPTION_TASK = TaskId(ChildId("/!adoption"))
"""See `planner.adoption`."""


def offloaded_task(owner: ChildId) -> TaskId:
    """The task that a parked action of this node, item or scope waits for."""
    return TaskId(ChildId(f"{owner}/!"))


def item_id(each: ScopeId, index: int | str) -> ChildId:
    return ChildId(f"{each}/{index}")


def call_id(node: ChildId, call: int | Literal["after"]) -> TaskId:
    """Names the call of a node's `after` function, or of the condition of its branch with this index."""
    return TaskId(ChildId(f"{node}/?{call}"))


def is_call(child: ChildId) -> bool:
    return child.rpartition("/")[2].startswith("?")


def parent_of(child: ChildId) -> ScopeId:
    return ScopeId(ChildId(child.rpartition("/")[0]))


def ancestor_of(child: ChildId, depth: int) -> ScopeId:
    """The scope around a child whose path has this length."""
    return ScopeId(ChildId("/".join(child.split("/")[: depth + 1])))


def name_in_parent(child: ChildId) -> str:
    """A node's key, or an item's index."""
    tail = child.rpartition("/")[2]
    return tail.partition(":")[2] or tail


def indexes_of(child: ChildId) -> list[int]:
    """The index of each item that the child is or is inside, the outermost first."""
    return [int(part) for part in child.split("/") if part.isdecimal()]


def interrupt_id(uid: str, task: TaskId, ordinal: int) -> InterruptId:
    """The id of a task's interrupt, from the run's `uid` and the interrupt's `ordinal`."""
    return InterruptId(digest(uid, task, ordinal))


def new_attempt_id(unique: str, log_length: int | None) -> AttemptId:
    """If the attempt will log chunks, its id says how long the run's log was before the first."""
    return AttemptId(ValueId(unique if log_length is None else f"{unique}@{log_length}"))


def stream_start(stream: ValueId) -> int | None:
    """A position in the log before all of a stream's chunks. None if the chunks were never logged."""
    _, logged, seq = stream.partition("@")
    return int(seq) if logged else None


def state_id(attempt_id: AttemptId, on_thread: bool) -> ValueId:
    """The id of the version of the state that an attempt leaves."""
    return ValueId(f"{THREAD_VALUE if on_thread else ''}{attempt_id}s")


def record_id(key: str, of_thread: bool) -> ValueId:
    """The id of the value that holds one of a run's or a thread's `Records`. No other id begins so."""
    return ValueId(f"{THREAD_VALUE if of_thread else ''}={key}")


def inner_task_id(task: TaskId, inner: str) -> str:
    """Names, in events, a call of a node of the `InnerGraph` that a task runs."""
    return f"{task}/#{inner}"


def outer_task_of(task: str) -> str:
    """The task that logged this `inner_task_id`. Any other id is returned as it is."""
    return task.partition("/#")[0]
