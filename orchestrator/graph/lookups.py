"""What both the planner and a task runner work out from a plan: policies, state layers and branch targets."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any, NamedTuple, TypeVar, cast

from ..errors import InvalidBranch
from ..values.text import brief_repr
from .plan import DEFAULT_QUEUE, Branch, NodePath, Plan
from .policies import Limit, Retry

T = TypeVar("T")

ROOT_LAYER = "/"
"""A run's state is one tree, with a layer for each graph that declares state. This is the top graph's."""


def is_set(option: object) -> bool:
    """An option that is None or an empty tuple is left to the enclosing node."""
    return option is not None and not (isinstance(option, tuple) and not option)


class Policy(NamedTuple):
    """How the tasks of one node are run. Each field is also a field of `Node`."""

    queue: str = DEFAULT_QUEUE
    retry: Retry | None = None
    timeout: float | None = None
    limits: tuple[Limit, ...] = ()


def _per_plan(lookup: Callable[[Plan, NodePath], T]) -> Callable[[Plan, NodePath], T]:
    """Work the answer out once for each path of each plan. Callers must not change it."""

    @wraps(lookup)
    def remembered(plan: Plan, path: NodePath) -> T:
        if (key := (lookup, *path)) not in plan.memo:
            plan.memo[key] = lookup(plan, path)
        return cast(T, plan.memo[key])

    return remembered


@_per_plan
def policy_of(plan: Plan, path: NodePath) -> Policy:
    """A node's own settings. What the node leaves unset comes from the nodes that enclose it."""
    policy = Policy()
    for node in plan.trail(path) or ():
        own = {name: getattr(node, name) for name in Policy._fields}
        policy = policy._replace(**{name: value for name, value in own.items() if is_set(value)})
    return policy


def layer_name(path: NodePath) -> str:
    """The name of the state layer that the graph at `path` declares."""
    return ROOT_LAYER + "/".join(path)


@_per_plan
def layer_types(plan: Plan, path: NodePath) -> dict[str, Any]:
    """The state class of each graph along a path, outermost first, by the name of its layer."""
    bodies = [plan, *(node.body for node in plan.trail(path) or ())]
    return {
        layer_name(path[:depth]): body.state_type
        for depth, body in enumerate(bodies)
        if isinstance(body, Plan) and body.state_type is not None
    }


def chosen(branch: Branch, choice: Any, source: str) -> list[str]:
    """The nodes that a condition's return value stands for."""
    picks = list(choice) if isinstance(choice, list | tuple | set | frozenset) else [choice]
    for pick in picks:
        if not isinstance(pick, str) or pick not in branch.targets:
            raise InvalidBranch(
                f"The branch after {source!r} chose {brief_repr(pick)}, but its targets are "
                f"{', '.join(map(repr, branch.targets))}. Return one of them, or add it to targets=.",
                node=source,
            )
    return [target for label, target in branch.targets.items() if label in picks]
