"""The graphs that a cluster serves."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic.json_schema import SkipJsonSchema

from ..engine.descriptions import Description, describe, stored_description
from ..graph.plan import Plan
from ..protocol.records import Member
from ..protocol.summaries import WEBHOOK_GRAPH
from ..values import input_rules
from .session import Session
from .submissions import name_of
from .submitting import check_registered


@dataclass(frozen=True, slots=True)
class NodeInfo:
    """A node of a graph."""

    path: str
    """Such as `sub/model`, as events name it."""
    kind: str
    """`task`, `each`, `graph` or `passthrough`."""


@dataclass(frozen=True, slots=True)
class EdgeInfo:
    """A link between two nodes. Each graph's own start and end are named as nodes are: `end`, `sub/start`."""

    source: str
    target: str
    kind: str
    """`edge`, `branch`, `parallel`, or `data` for a link that only carries a value."""


@dataclass(frozen=True)
class GraphInfo:
    """A graph, as the coordinator that started last has it. A type that has no JSON schema gets `{}`."""

    name: str
    coordinators: int
    """How many live coordinators have the graph."""
    workers: int
    """How many live workers have it."""
    nodes: list[NodeInfo]
    """The nodes at any depth, in declared order."""
    edges: list[EdgeInfo]
    input_schema: dict[str, Any]
    output_schema: dict[str, Any]
    state_schema: dict[str, Any] | None
    """None if the graph declares no state."""
    partial_turns: bool
    """Whether the input is the state, so that a turn of a thread may give only some of its fields."""
    _description: SkipJsonSchema[Description] = field(repr=False, compare=False, metadata={"shown": False})

    @property
    def details(self) -> dict[str, Any]:
        """By the path of its node, the `details` of each `InnerGraph`."""
        return dict(self._description.details or {})

    def check_input(self, input: Any, *, on_thread: bool = False) -> None:
        """Raise `InvalidInput` if a run would fail on this plain JSON input. The error's `path` says where.

        It checks types, required and forbidden fields, choices and bounds. Users' validators do not run, and
        whatever one of them could put right passes.
        """
        description = self._description
        if rules := description.turn_rules if on_thread and self.partial_turns else description.rules:
            input_rules.check(input, rules)


def graphs(session: Session) -> list[GraphInfo]:
    members = session.store.members()
    return [_info(session, name, members) for name in sorted(session.store.graphs()) if name != WEBHOOK_GRAPH]


def graph(session: Session, given: Any) -> GraphInfo:
    check_registered(session, name := name_of(given)[0])
    return _info(session, name, session.store.members())


def description_of(session: Session, name: str, given: Plan | None = None) -> Description:
    plan = session.plan(name, given)
    return describe(plan) if plan else stored_description(session.store, name)


def serving(members: Sequence[Member], name: str, role: str) -> int:
    return sum(member.role == role and name in member.graphs for member in members)


def _info(session: Session, name: str, members: Sequence[Member]) -> GraphInfo:
    found, own = description_of(session, name), int(name in (session.served or ()))
    return GraphInfo(
        name,
        coordinators=own or serving(members, name, "coordinator"),
        workers=own or serving(members, name, "worker"),
        nodes=[NodeInfo(*node) for node in found.nodes],
        edges=[EdgeInfo(*edge) for edge in found.edges],
        input_schema=found.input or {},
        output_schema=found.output or {},
        state_schema=found.state,
        partial_turns=found.turn_rules is not None,
        _description=found,
    )
