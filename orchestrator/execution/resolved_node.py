"""What a task runner needs to know about the place in a plan where a task runs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..graph.lookups import Policy, layer_name, policy_of
from ..graph.plan import Branch, Call, Plan, Work, show_path
from ..graph.policies import Budget, Cache
from ..protocol.messages import TaskSpec
from ..values.codec import Codec
from .handlers import declared_handlers


@dataclass
class ResolvedNode:
    call: Call
    label: str
    """How an error names what raised it."""
    codec: Codec
    plan: Plan | None = None
    """None where a client feeds a run its input."""
    type_name: str = ""
    checked_type: Any = Any
    """What each input must be, where compile could not prove it."""
    policy: Policy = field(default_factory=Policy)
    handlers: Sequence[Any] = ()
    state_type: Any = None
    cloner: Callable[[Any], Any] | None = None
    branch: Branch | None = None
    """Set if the task evaluates a stream condition."""
    output_type: Any = Any
    """The declared type of the output, or of one chunk of it, whose serializers store it."""
    budgets: Sequence[tuple[int, Budget]] = ()
    """The budgets of the graphs around the node, each with the length of its graph's path."""
    cache: Cache | None = None
    reads_state_on_loop: bool = False
    """Whether an attempt in this process has read the state from async code."""


def resolve_node(plan: Plan, spec: TaskSpec) -> ResolvedNode | None:
    """None if the plan has nothing there for a worker to run."""
    key = (ResolvedNode, spec.branch, spec.stream, spec.layer, *spec.path)
    if key not in plan.memo:
        plan.memo[key] = _find(plan, spec)
    node: ResolvedNode | None = plan.memo[key]
    return node


def _budgets(bodies: Sequence[object]) -> list[tuple[int, Budget]]:
    return [
        (depth, body.budget) for depth, body in enumerate(bodies) if isinstance(body, Plan) and body.budget
    ]


def _find(plan: Plan, spec: TaskSpec) -> ResolvedNode | None:
    trail, name = plan.trail(spec.path[:-1]), show_path(spec.path)
    if trail is None:
        return None
    if spec.branch is not None:
        graph = trail[-1].body if trail else plan
        branches = graph.branches_from.get(spec.path[-1], ()) if isinstance(graph, Plan) else ()
        if spec.branch >= len(branches):
            return None
        branch = branches[spec.branch]
        call, label = branch.condition, f"The branch condition at {name!r}"
        return ResolvedNode(
            call,
            label,
            plan.codec,
            plan,
            checked_type=call.expects,
            branch=branch,
            budgets=_budgets([plan, *(node.body for node in trail)]),
        )
    trail = plan.trail(spec.path)
    if not trail or not isinstance(work := trail[-1].body, Work):
        return None
    bodies = [plan, *(node.body for node in trail)]
    layers = {layer_name(spec.path[:depth]): body for depth, body in enumerate(bodies)}
    owner = layers.get(spec.layer or "")
    return ResolvedNode(
        work.forms[work.form_for(spec.stream)],
        f"Node {name!r}",
        plan.codec,
        plan,
        work.type_name,
        trail[-1].input_type if trail[-1].check_input else Any,
        policy_of(plan, spec.path),
        declared_handlers(plan, spec.path),
        owner.state_type if isinstance(owner, Plan) else None,
        owner.cloner if isinstance(owner, Plan) and plan.codec.opaque else None,
        output_type=trail[-1].output_type,
        budgets=_budgets(bodies),
        cache=trail[-1].cache,
    )
