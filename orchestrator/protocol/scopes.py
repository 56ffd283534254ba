"""The records that say how far each graph and each `Each` of a run has come."""

from __future__ import annotations

from collections.abc import MutableMapping
from dataclasses import dataclass, field
from typing import Literal

from .conversion import LAZY
from .expressions import ValueExpr
from .format import stored_as
from .ids import TOP_SCOPE, ChildId, InterruptId, ScopeId, ValueId

Inputs = dict[str, ValueExpr | None]
"""What a node has been sent, by the key of each sender. None is a trigger without data."""


@dataclass
class Result:
    """What a finished node or item gave. An item's is stored as "item:ID" until its `Each` is over."""

    output: ValueExpr | None = None
    state_before: ValueId | None = stored_as("seen", None)
    """The version of the state that the node was given."""
    state_after: ValueId | None = stored_as("state", None)
    """The version of the state that the node left, or None if it changed nothing."""


@dataclass
class NodeRecord(Result):
    """What a scope knows about one of its nodes that is running, finished or skipped."""

    parallel_source: str | None = stored_as("fork", None)
    """Pregel: the node whose `add_parallel` edge started this one."""
    triggered: list[str] = stored_as("to", [])
    """DAG: the nodes that this one triggered."""
    depth: int = 0
    """DAG: the length of the longest path from START, which users see as the node's step."""
    follows: list[str] = stored_as("saw", [])
    """DAG: the nearest ancestors that changed or merged the state. It may name earlier ones as well."""
    epoch: int = 0
    """DAG: the `Scope.epoch` in which `state_before` was worked out."""
    base: ValueId | None = None
    """DAG: on START's record, a copy of `Scope.base`, so that the history has it."""


@dataclass
class FieldParts:
    """Which nodes changed which parts of a field that holds a dict or a struct."""

    writers: dict[str, str] = field(default_factory=dict)
    """By the keys that lead from the field to a part, as a JSON list, the nodes that changed that part."""
    adders: str = ""
    """The nodes that added a key."""


@dataclass
class EditIndex:
    """Which finished nodes of a DAG changed which fields. Each set of nodes is a bit mask, packed as text."""

    basis: str = ""
    """The epoch and the graph that the index was made for. It is made anew when either changes."""
    usable: bool = False
    kept: str = ""
    """The nodes that changed or merged the state. `edited` has those that changed it."""
    edited: str = ""
    fields: dict[str, dict[str, str]] = field(default_factory=dict)
    """By layer and field, the nodes that changed that field."""
    appends: dict[str, dict[str, list[str]]] = field(default_factory=dict)
    """By layer and field, the nodes that only appended to a list or a dict. Set N has those whose number of
    new items has bit N, so the items of any nodes can be counted without reading their edits."""
    parts: dict[str, dict[str, FieldParts]] = field(default_factory=dict)
    """By layer and field, for the fields that have only been changed in a few parts."""


@dataclass
class Scope:
    """One execution of a graph or of an `Each`. Stored as "scope:ID"."""

    id: ScopeId = TOP_SCOPE
    path: list[str] = field(default_factory=list)
    """Where the graph or the `Each` is in the plan."""
    kind: Literal["pregel", "dag", "each"] = "pregel"
    domain: ScopeId = TOP_SCOPE
    """The innermost item that the scope is inside, or else the top scope. No stream leaves its domain."""
    step: int = 0
    entry_state: ValueId | None = stored_as("entry", None)
    """The version of the state that the scope's parent gave it."""
    state: ValueId | None = None
    layer: str | None = None
    """The layer of the state that the scope's nodes see."""

    # For a graph

    ready: MutableMapping[str, Inputs] = field(default_factory=dict)
    """The nodes that are triggered and not yet started."""
    running: MutableMapping[str, NodeRecord] = field(default_factory=dict)
    done: MutableMapping[str, NodeRecord] = field(default_factory=dict, metadata=LAZY)
    """Pregel: the finished nodes of this step. DAG: every node that finished or was skipped."""
    awaited: MutableMapping[str, int] = field(default_factory=dict)
    """DAG: for a node with many predecessors, how many of the first ones are known to be done."""
    tips: MutableMapping[str, bool] = field(default_factory=dict)
    """DAG: as keys, the finished nodes that changed or merged the state, and that no other such follows."""
    buckets: int = 0
    """Among how many `Bucket` records the five tables above are spread, if they have grown large."""
    spilled: dict[str, int] = field(default_factory=dict)
    """How many entries of each table are in those buckets."""
    base: ValueId | None = None
    """DAG: the version of the state before any node ran."""
    epoch: int = 1
    """DAG: goes up when the state is rewritten, after which no earlier merge can be built upon."""
    edits: EditIndex | None = None
    """DAG: kept from the first join whose paths had parted long before."""
    rewritten: bool = False
    """DAG: the state was replaced, so the next history entry must repeat `done` with its new versions.

    In an `Each` that has `matches`: the state has changed since they were made."""
    counted_from: int = 0
    """`max_steps` counts the steps after this one."""
    interrupts_after: list[str] = stored_as("stops", [])
    """The finished nodes whose `interrupt_after` has yet to open."""
    interrupted_before: list[str] = stored_as("passed", [])
    """The ready nodes whose `interrupt_before` has been opened, and must not open again."""
    held_by: list[InterruptId] = stored_as("held", [])
    """The open interrupts of those two kinds. While there is one, the scope starts no node."""

    # For an `Each`

    items: ValueExpr | None = None
    pages: str | None = None
    """For a large list, the start of the ids of the values that each hold the inputs of some of its items."""
    size: int = 0
    started: int = 0
    finished: int = 0
    failures: int = 0
    output_bytes: int = 0
    """The size of the finished items' outputs. `edit_bytes` is the size of their changes to the state."""
    edit_bytes: int = 0
    counted: bool = False
    """The items are in `Summary.items`. Only an `Each` that format 1 began has items that are not."""
    matches: str | None = None
    """In a fork of failed items, the start of the ids of the values that pair items with saved results."""

    def child(self, key: str) -> ChildId:
        """The id of the node `key`, as it runs in the current step."""
        return ChildId(f"{self.id}/{0 if self.kind == 'dag' else self.step}:{key}")


@dataclass
class FailureRecord:
    """A failure that an `Each` has collected. Stored as "failure:NUMBER", where the first is 1."""

    item: ChildId
    path: list[str]
    """Where the `Each` is in the plan."""
    value: ValueExpr
    """The item or, if `in_list`, the list that the item is in."""
    in_list: bool = False
    type: str = ""
    message: str = ""
    traceback: str = ""
    node: str | None = None


def failure_name(number: int) -> str:
    return f"failure:{number}"


@dataclass
class SavedResult:
    """What an item gave in an earlier run, for a fork that does not run the item again."""

    output: ValueExpr | None = None
    edit: ValueId | None = None
    """The value that holds the item's change to the state, as a patch."""
    state_digest: str = ""
    """Of the state that the change was made to."""


@dataclass
class Bucket:
    """Some entries of a large scope's tables. Stored as "bucket:NUMBER:ID"."""

    ready: dict[str, Inputs] = field(default_factory=dict)
    running: MutableMapping[str, NodeRecord] = field(default_factory=dict, metadata=LAZY)
    done: MutableMapping[str, NodeRecord] = field(default_factory=dict, metadata=LAZY)
    awaited: dict[str, int] = field(default_factory=dict)
    tips: dict[str, bool] = field(default_factory=dict)


@dataclass
class HistoryEntry:
    """The top scope after one step, with enough to fork the run from there."""

    step: int = 0
    time: float = 0
    nodes: list[str] = field(default_factory=list)
    state: ValueId | None = None
    ready: dict[str, Inputs] = field(default_factory=dict)
    done: dict[str, NodeRecord] = field(default_factory=dict)
    """DAG: the records that this entry adds to those of the earlier entries."""
