"""What coordinators tell clients about their graphs, so that a client needs none of the graphs' code."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from ..errors import LimitExceeded, StoreUnavailable
from ..graph.inner_graph import InnerGraph
from ..graph.plan import END, START, EachBody, Node, Plan, Work, show_path
from ..graph.policies import Limit
from ..logs import log
from ..protocol.format import read, write
from ..store.roles import Store
from ..values.codec import Tree, dumps, loads
from ..values.input_rules import rules_of
from ..values.json_schemas import Schema, schema_of
from ..values.jsonable import to_jsonable
from ..values.masking import secret_keys

GRAPHS = "graphs"
"""The table that has each graph's `Description` under the graph's name."""

_PAGE_ENTRIES, _PAGE_CHARACTERS = 200, 2**20
"""Redis serves nobody else during a write, so one ends once it has this much."""

_KINDS = {Work: "task", EachBody: "each", Plan: "graph", type(None): "passthrough"}


@dataclass
class Description:
    nodes: list[tuple[str, str]] = field(default_factory=list)
    """The path and the kind of each node, at any depth."""
    edges: list[tuple[str, str, str]] = field(default_factory=list)
    """The source, the target and the kind of each link."""
    input: Tree = None
    output: Tree = None
    state: Tree = None
    """These three are JSON schemas. Only `input` goes by fields' aliases."""
    secrets: list[str] | None = field(default_factory=list)
    """The `secret_keys` of the input and the state."""
    rules: Tree = None
    turn_rules: Tree = None
    """What an input is checked by, without a thread and on one. See `values.input_rules`."""
    details: Tree = None
    """By the path of its node, the `details` of each `InnerGraph`."""
    limits: list[Limit] = field(default_factory=list)
    """The limits that the graph's nodes name."""


def describe(plan: Plan) -> Description:
    if Description not in plan.memo:
        rules = _attempted(rules_of, plan.input_type)
        described = Description(
            nodes=[(show_path(path), _kind(node)) for path, node in plan.walk() if path[-1]],
            edges=list(_edges(plan)),
            input=_attempted(schema_of, plan.input_type, by_alias=True),
            secrets=secret_keys([plan.input_type, plan.state_type]),
            output=_attempted(schema_of, plan.output_type, by_alias=False),
            state=plan.state_type and _attempted(schema_of, plan.state_type, by_alias=False),
            rules=rules,
            limits=list(dict.fromkeys(limit for _, node in plan.walk() for limit in node.limits)),
            turn_rules=_attempted(rules_of, plan.input_type, partial=True) if plan.on_state else None,
        )
        for path, node in plan.walk():
            if isinstance(node.body, Work) and node.body.describe_inner_graph:
                _add_inner(described, show_path(path), node.body.describe_inner_graph)
        plan.memo[Description] = described
    description: Description = plan.memo[Description]
    return description


def _add_inner(described: Description, path: str, describe_inner: Callable[[], InnerGraph]) -> None:
    """A node that cannot describe its graph still runs, and is drawn as a plain task."""
    try:
        inner = describe_inner()
    except Exception as error:
        log.warning("a node's inner graph cannot be drawn", node=path, error=type(error).__name__)
        return
    graphs = {node.rpartition("/")[0] for node in inner.nodes}
    if inner.nodes:
        at = [name for name, _ in described.nodes].index(path)
        added = [(f"{path}/{node}", "graph" if node in graphs else "task") for node in inner.nodes]
        described.nodes[at : at + 1] = [(path, "graph"), *added]
    described.edges += [
        (f"{path}/{source}", f"{path}/{target}", kind) for source, target, kind in inner.edges
    ]
    described.details = {**(described.details or {}), path: to_jsonable(inner.details)}
    ends = {edge[:2] for edge in described.edges}
    if not described.input and (START, path) in ends:
        described.input = to_jsonable(inner.input_schema or {})
    if not described.output and (path, END) in ends:
        described.output = to_jsonable(inner.output_schema or {})


def stored_description(store: Store, graph: str) -> Description:
    """It is empty if only a coordinator of format 1 has had the graph."""
    entry = store.entry(GRAPHS, graph)
    return read(Description, entry.text, skip_unknown=True) if entry else Description()


def _attempted(write_schema: Any, hint: Any, **options: bool) -> Schema:
    """A type that pydantic cannot describe still runs, so its schema allows anything."""
    try:
        schema: Schema = loads(dumps(to_jsonable(write_schema(hint, **options))))
    except Exception as error:
        log.debug("type has no JSON schema", error=type(error).__name__)
        return {}
    return schema


def _kind(node: Node) -> str:
    return _KINDS[type(node.body)]


def _edges(top: Plan) -> Iterator[tuple[str, str, str]]:
    inner = [(path, node.body) for path, node in top.walk() if isinstance(node.body, Plan)]
    for path, plan in [((), top), *inner]:
        links = [(edge.source, edge.target, "edge" if edge.control else "data") for edge in plan.edges]
        links += [(each.source, key, "branch") for each in plan.branches for key in each.targets.values()]
        for each in plan.parallels:
            links += [(each.source, key, "parallel") for key in each.targets]
            links += [(key, each.then, "parallel") for key in each.targets]
        for source, target, kind in dict.fromkeys(links):
            yield show_path([*path, source]), show_path([*path, target]), kind


class Describer:
    """Publishes a coordinator's descriptions. Those of the coordinator that started last count.

    When a coordinator leaves, the others publish theirs again, so that a rollback leaves no stale one.
    """

    def __init__(self, store: Store, plans: Mapping[str, Plan]) -> None:
        self._store, self._plans = store, plans
        self._coordinators: set[str] = set()
        self._epoch: int | None = None

    def serve(self, stopping: threading.Event) -> None:
        while not stopping.wait(self._store.lease_seconds):
            self.refresh()

    def refresh(self) -> None:
        store = self._store
        with suppress(StoreUnavailable):
            alive = {member.id for member in store.members() if member.role == "coordinator"}
            if (epoch := store.connection_epoch) != self._epoch or not self._coordinators <= alive:
                publish(store, self._plans)
            self._coordinators, self._epoch = alive, epoch


def publish(store: Store, plans: Mapping[str, Plan]) -> None:
    """A description that is too large to store is left out."""
    page: dict[str, str] = {}
    for name, plan in plans.items():
        with suppress(LimitExceeded):
            page[name] = write(describe(plan))
        if len(page) >= _PAGE_ENTRIES or sum(map(len, page.values())) >= _PAGE_CHARACTERS:
            store.put_entries(GRAPHS, page)
            page = {}
    if page:
        store.put_entries(GRAPHS, page)
