"""Whether a run that other code began can go on under this plan."""

from __future__ import annotations

from ..errors import IncompatibleGraph, InvalidInput, NodeFailed, UnencodableValue
from ..graph.plan import END, START, Fanout, Plan, Work, show_path
from ..values.codec import Tree
from . import dag, rewrite, state
from .checkpoint import Scope
from .messages import INPUT_TASK
from .turn import Turn


def adopt(turn: Turn) -> None:
    """Fit the run to a plan of another shape, or raise `IncompatibleGraph` and change nothing."""
    scopes = turn.scopes()
    missing = [name for scope in scopes for name in _missing(turn.plan, scope)]
    for spec in turn.tasks():
        trail = turn.plan.trail(spec.path)
        if (
            spec.task != INPUT_TASK
            and spec.branch is None
            and not (trail and isinstance(trail[-1].body, Work))
        ):
            missing.append(f"the node {show_path(spec.path)!r}")
    if missing:
        raise _incompatible(turn, f"it lacks {', '.join(dict.fromkeys(missing))}")
    codec = turn.plan.codec
    types = {
        layer: kind for scope in scopes for layer, kind in state.layer_types(turn.plan, scope.path).items()
    }

    def upgrade(layer: str, tree: Tree) -> Tree:
        fitted = codec.coerce(tree, types[layer])
        if lost := sorted(name for name in tree if name not in fitted):
            raise InvalidInput(f"The fields {', '.join(map(repr, lost))} are gone, and hold data")
        return {**fitted, **{name: value for name, value in tree.items() if name != "$"}}

    def with_new_fields(tree: Tree) -> Tree:
        return turn.call("The state's class", (), lambda: {name: upgrade(name, tree[name]) for name in tree})

    try:
        rewrite.rewrite_run(turn, with_new_fields, collapse=False)
    except (InvalidInput, IncompatibleGraph, UnencodableValue, NodeFailed) as error:
        raise _incompatible(turn, f"its state class does not fit. {error.args[0].rstrip('.')}") from error
    for scope in scopes:
        if scope.kind == "dag":
            graph = turn.graph(scope)
            dag.survey(graph, scope, graph.order.keys() - {START})
    turn.head.shape = turn.plan.shape


def _missing(plan: Plan, scope: Scope) -> list[str]:
    trail = plan.trail(scope.path)
    body = None if trail is None else trail[-1].body if trail else plan
    name = repr(show_path(scope.path) or plan.name)
    if scope.kind == "each":
        return [] if isinstance(body, Fanout) else [f"the Each {name}"]
    if not isinstance(body, Plan) or body.dag != (scope.kind == "dag"):
        return [f"the {'DAG' if scope.kind == 'dag' else 'Pregel'} graph {name}"]
    if (scope.layer in state.layer_types(plan, scope.path)) != bool(state.layer_types(plan, scope.path)):
        return [f"the state that {name} had"]
    needed = [*scope.ready, *scope.running, *(() if body.dag else scope.done)]
    gone = [key for key in needed if key not in body.nodes and key not in (START, END)]
    return [f"the node {show_path([*scope.path, key])!r}" for key in gone]


def _incompatible(turn: Turn, why: str) -> IncompatibleGraph:
    run = turn.lease.run
    return IncompatibleGraph(
        f"Run {run.id!r} cannot go on under the deployed graph {run.graph!r}: {why}. "
        "The run is unchanged. Deploy the earlier code to finish it, or cancel it."
    )
