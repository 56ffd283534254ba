"""The immutable plan that every builder compiles to, and the only thing the planner and runner read."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import EnumMeta
from typing import Any, Final, Literal

from pydantic import BaseModel

from ..errors import GraphError
from ..lazy import cached_property
from ..values.blobs import Blobs
from ..values.codec import Codec, Tree
from ..values.hints import class_of, is_named_tuple, reachable, show_type, with_arguments, written_fields
from ..values.namespaces import Namespace
from .inner_graph import InnerGraph
from .policies import Budget, Cache, Limit, Retry

START: Final = "start"
"""The source of the edges that carry a graph's input."""
END: Final = "end"
"""The target of the edges that carry a graph's output."""
DEFAULT_QUEUE: Final = "default"

Form = Literal["invoke", "stream", "collect", "transform"]
FieldPath = tuple[str, ...]
NodePath = Sequence[str]
"""Keys from the top graph down. Under an `Each` comes the key of its route, or "" if it has one node."""


def show_path(path: NodePath) -> str:
    """A path as users write it: `sub/model`."""
    return "/".join(key for key in path if key)


@dataclass(frozen=True)
class Call:
    """A user's function and how to call it: `fn(value)`, plus `ctx=` or a positional state if it asks."""

    fn: Callable[..., Any]
    is_async: bool = False
    """A coroutine function or an async generator function."""
    takes_stream: bool = False
    gives_stream: bool = False
    may_give_value: bool = False
    """A generator whose decorator may return a whole value instead. That value is then the only chunk."""
    takes_ctx: bool = False
    takes_state: bool = False
    expects: Any = Any
    """The type to check each argument against, if compile could not prove it. Nodes use `check_input`."""


@dataclass(frozen=True)
class Work:
    """A node body that runs on a worker. `forms` holds the call forms that the user's node implements."""

    forms: Mapping[Form, Call]
    type_name: str
    """The function's or the object's class name, for handlers."""
    describe_inner_graph: Callable[[], InnerGraph] | None = None

    def form_for(self, streaming: bool) -> Form:
        """The best of the node's forms for a run that streams, or for a run that does not."""
        order: tuple[Form, ...] = (
            ("transform", "stream", "collect", "invoke")
            if streaming
            else ("invoke", "stream", "collect", "transform")
        )
        return next(form for form in order if form in self.forms)


@dataclass(frozen=True)
class EachBody:
    """The body of an `Each`. Its routes carry the queue, retry, timeout and limits of one item."""

    routes: Mapping[str, Node]
    route: Call | None = None
    max_concurrency: int | None = None
    collect_errors: bool = False
    max_failures: int | None = None


@dataclass(frozen=True)
class Node:
    """One node. A body of None passes its input on, and needs no task."""

    key: str
    body: Work | EachBody | Plan | None
    input_type: Any = Any
    """What the body takes (one chunk of it, for a stream), after `input_key`."""
    output_type: Any = Any
    check_input: bool = False
    """Compile could not prove the input's type, so each value is checked."""
    queue: str | None = None
    """This and the other fields of `lookups.Policy` are inherited from the enclosing node if unset."""
    retry: Retry | None = None
    timeout: float | None = None
    limits: tuple[Limit, ...] = ()
    input_key: str | None = None
    output_key: str | None = None
    before: Call | None = None
    before_type: Any = Any
    """What `before` takes."""
    after: Call | None = None
    handlers: tuple[Any, ...] = ()
    cache: Cache | None = None
    """Set only where the body is `Work`. An `Each` hands its own to its routes."""


@dataclass(frozen=True)
class FieldMap:
    """Copies `source` of an output to `target` of an input. An empty path is the whole value."""

    source: FieldPath
    target: FieldPath
    extract: Call | None = None
    """Applied to what `source` selects."""


@dataclass(frozen=True)
class Edge:
    """A link that lets `target` run after `source` (`control`), brings it the output (`data`), or both."""

    source: str
    target: str
    control: bool = True
    data: bool = True
    fields: tuple[FieldMap, ...] = ()
    """Empty passes the whole output."""


@dataclass(frozen=True)
class Branch:
    """After `source`, `condition` chooses which targets run. With `data`, they get the source's output."""

    source: str
    condition: Call
    targets: Mapping[str, str]
    """From what the condition may return to a node's key or END, in declared order."""
    data: bool = True


@dataclass(frozen=True)
class Parallel:
    """After `source`, `targets` run side by side and lead to `then`, whatever their own exits are."""

    source: str
    targets: tuple[str, ...]
    then: str = END
    merge: Call | None = None


@dataclass(frozen=True)
class Assembly:
    """How an input is put together from mapped fields."""

    skeleton: Tree
    """The input's empty value, with a container at every mapped path."""
    statics: tuple[tuple[FieldPath, Tree], ...] = ()
    expects: Mapping[FieldPath, Any] = field(default_factory=dict)
    """The type of each mapped field that compile could not prove."""


@dataclass(frozen=True)
class StateUse:
    """A state function, a condition or a route that takes the state, and the type that it expects."""

    user: str
    type: Any


@dataclass(frozen=True, eq=False)
class Plan:
    """A checked graph. `nodes` is in declared order, which is the order of every merge."""

    name: str | None
    nodes: Mapping[str, Node]
    edges: tuple[Edge, ...]
    branches: tuple[Branch, ...]
    codec: Codec
    """Knows every type that this graph and its subgraphs declare."""
    input_type: Any = Any
    output_type: Any = Any
    check_output: bool = False
    state_type: Any = None
    """The class of the graph's own state, if any. A run calls it for a fresh state, unless `on_state`."""
    on_state: bool = False
    """A StateGraph: the input, every edge and the output are the state."""
    parallels: tuple[Parallel, ...] = ()
    assemblies: Mapping[str, Assembly] = field(default_factory=dict)
    """By node key or END, for each input that has mapped fields or static values."""
    dag: bool = False
    eager: bool = True
    max_steps: int | None = None
    """None for a DAG."""
    interrupt_before: frozenset[str] = frozenset()
    interrupt_after: frozenset[str] = frozenset()
    handlers: tuple[Any, ...] = ()
    budget: Budget | None = None
    cloner: Callable[[Any], Any] | None = None
    state_uses: tuple[StateUse, ...] = ()
    """What needs the state of an enclosing graph, since this one has none."""

    @cached_property
    def order(self) -> Mapping[str, int]:
        """Each key's place in declared order, START first and END last."""
        return {key: place for place, key in enumerate((START, *self.nodes, END))}

    @cached_property
    def edges_from(self) -> Mapping[str, Sequence[Edge]]:
        """The edges that leave each key."""
        return self._grouped((edge.source, edge) for edge in self.edges)

    @cached_property
    def edges_into(self) -> Mapping[str, Sequence[Edge]]:
        """The edges that enter each key."""
        return self._grouped((edge.target, edge) for edge in self.edges)

    @cached_property
    def branches_from(self) -> Mapping[str, Sequence[Branch]]:
        """The branches that leave each key."""
        return self._grouped((branch.source, branch) for branch in self.branches)

    @cached_property
    def predecessors(self) -> Mapping[str, Sequence[str]]:
        """Every node that has an edge or a branch into each key."""
        return self._grouped((target, source) for source, target in self._links)

    @cached_property
    def successors(self) -> Mapping[str, Sequence[str]]:
        """Every node that an edge or a branch leads to from each key."""
        return self._grouped(iter(self._links))

    @cached_property
    def shape(self) -> str:
        """A digest that changes when nodes, links or stored classes do, and not when bodies do."""
        nodes = [(path, _BODY_KINDS[type(node.body)]) for path, node in self.walk()]
        plans = [self, *(node.body for _, node in self.walk() if isinstance(node.body, Plan))]
        outlines = [
            (
                plan._links,
                [(parallel.source, parallel.targets, parallel.then) for parallel in plan.parallels],
                plan.dag,
                show_type(plan.state_type),
            )
            for plan in plans
        ]
        classes = {
            json.dumps([show_type(cls), members])
            for cls, _ in reachable(self.codec.types, indirect=False)
            if (members := _members(cls))
        }
        return hashlib.sha256(json.dumps([nodes, outlines, sorted(classes)]).encode()).hexdigest()[:12]

    @cached_property
    def has_cloner(self) -> bool:
        """Whether this graph or any inside it was compiled with `cloner=`."""
        inner = (node.body for _, node in self.walk() if isinstance(node.body, Plan))
        return any(plan.cloner for plan in (self, *inner))

    @cached_property
    def memo(self) -> dict[Any, Any]:
        """A cache for what other layers work out from this plan alone. It lasts as long as the plan."""
        return {}

    def using(self, blobs: Blobs | None) -> Plan:
        """This plan, with a codec that reaches these blobs. The two share all that is worked out lazily."""
        if blobs is None or blobs is self.codec.blobs:
            return self
        if "using" not in self.memo:
            self.memo["using"] = [getattr(self, name) for name in _LAZY]
        other = object.__new__(Plan)
        other.__dict__.update(self.__dict__, codec=self.codec.using(blobs))
        return other

    def check_runs_alone(self) -> None:
        """Raise `GraphError` if this plan can only be a subgraph, because it needs its parent's state."""
        problems = [
            f"{use.user} takes the state, but the graph has none. "
            "Pass state= to its builder, or make it a node of a graph that has one."
            for use in self.state_uses
        ]
        if problems:
            raise GraphError("\n".join(problems), problems=problems)

    def walk(self) -> Iterator[tuple[tuple[str, ...], Node]]:
        """Every node at any depth, with its path."""
        pending: list[tuple[tuple[str, ...], Node]]
        pending = [((key,), node) for key, node in reversed(list(self.nodes.items()))]
        while pending:
            path, node = pending.pop()
            yield path, node
            pending += [((*path, key), child) for key, child in reversed(list(_children(node).items()))]

    def trail(self, path: NodePath) -> list[Node] | None:
        """The nodes along a path, outermost first, or None if this plan has no such path."""
        nodes: list[Node] = []
        children = self.nodes
        for key in path:
            if key not in children:
                return None
            nodes.append(children[key])
            children = _children(nodes[-1])
        return nodes

    @cached_property
    def _links(self) -> Sequence[tuple[str, str]]:
        links = [(edge.source, edge.target) for edge in self.edges]
        links += [(branch.source, key) for branch in self.branches for key in branch.targets.values()]
        return list(dict.fromkeys(links))

    def _grouped(self, pairs: Iterator[tuple[str, Any]]) -> Mapping[str, Sequence[Any]]:
        groups: dict[str, list[Any]] = {key: [] for key in self.order}
        for key, member in pairs:
            groups[key].append(member)
        return groups


_BODY_KINDS = {Work: "Work", EachBody: "Fanout", Plan: "Plan", type(None): "NoneType"}
"""These words go into `Plan.shape`, which stored runs hold, so they must not follow a class's new name."""


def _children(node: Node) -> Mapping[str, Node]:
    if isinstance(node.body, Plan):
        return node.body.nodes
    return node.body.routes if isinstance(node.body, EachBody) else {}


def _members(hint: Any) -> list[tuple[str, str]]:
    """The fields of a struct or a TypedDict, or the members of an enum, as they go into `Plan.shape`."""
    if isinstance(hint, EnumMeta):
        return [(name, "") for name in sorted(hint.__members__)]
    cls = class_of(hint)
    if cls is None or is_named_tuple(cls):
        return []
    # Not `fields_of`, which finds more names: in stored shapes those names read "Any".
    resolved = getattr(cls, "__pydantic_complete__", False) and issubclass(cls, BaseModel)
    fields = {
        name: field if resolved else Namespace(owner).resolve(field)
        for name, (owner, field) in written_fields(cls).items()
    }
    return sorted((name, show_type(field)) for name, field in with_arguments(fields, hint).items())


_LAZY = [name for name, member in vars(Plan).items() if isinstance(member, cached_property)]
