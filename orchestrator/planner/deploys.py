"""Whether a run that was begun by earlier code can go on under the deployed plan."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from textwrap import shorten
from typing import Any

from ..errors import IncompatibleGraph, InvalidInput, NodeFailed, UnencodableValue
from ..graph.lookups import layer_types
from ..graph.plan import END, START, EachBody, Plan, Work, show_path
from ..protocol.expressions import Chunks, Stored, ValueExpr, sources
from ..protocol.ids import ENTRY_TASK, INPUT_TASK
from ..protocol.messages import TaskSpec
from ..protocol.records import RunRecord
from ..protocol.scopes import Scope
from ..values.codec import Codec, Tree
from ..values.hints import fields_of, is_struct
from ..values.patches import diff
from ..values.trees import TAG, has_keys, plain_key, spell
from . import dag, interrupts, rewrite
from .transition import Transition

_LONGEST_REASON = 500


class Misfit(IncompatibleGraph):
    """The deployed plan cannot advance a run. Clients get this as an `IncompatibleGraph`."""

    def __init__(self, run: RunRecord, why: str, safe_why: str | None = None) -> None:
        """`safe_why` stands in for a `why` that may quote users' data."""
        super().__init__(
            f"Run {run.id!r} cannot go on under the deployed graph {run.graph!r}. {why}. "
            "The run is unchanged. Deploy the earlier code to finish it, or cancel it."
        )
        self._why = shorten(safe_why or why, _LONGEST_REASON)

    @property
    def reason(self) -> str:
        """For the log and for `RunRecord.stranded`."""
        return f"The graph's code does not fit the run. {self._why}."


def adopt(transition: Transition) -> None:
    """Adapt the run to a plan of another shape, or raise `Misfit` and change nothing."""
    scopes, codec = transition.scopes(), transition.plan.codec
    _check(transition, scopes, transition.tasks(), field_types=True)
    types = {
        layer: kind for scope in scopes for layer, kind in layer_types(transition.plan, scope.path).items()
    }

    def upgraded(layer: str, tree: Tree) -> Tree:
        # No validator runs, because nodes are free to leave what one would refuse.
        codec.check(value := codec.decode(tree), types.get(layer, object))
        _check_fields(codec, tree)
        rewritten = codec.encode(value)
        lost = [path for verb, path, *_ in diff(tree, rewritten) if verb == "del"]
        if lost:
            name = spell([plain_key(key) if isinstance(key, str) else key for key in lost[0]])
            raise IncompatibleGraph(f"The state's field {name!r} is gone")
        return rewritten

    def with_new_fields(tree: Tree) -> Tree:
        return _or_incompatible(transition, lambda: {layer: upgraded(layer, tree[layer]) for layer in tree})

    rewrite.rewrite_run(transition, with_new_fields, by_user=False)
    for scope in scopes:
        if scope.kind == "dag":
            dag.adapt(transition.graph(scope), scope)
    transition.head.shape = transition.plan.shape


def check_fork(transition: Transition, scope: Scope, *, keeps_state: bool) -> None:
    """Raise `IncompatibleGraph` unless this plan can go on from a past top scope."""
    _check(transition, [scope], [])
    if keeps_state and scope.state:
        tree = transition.reads.tree(scope.state)
        _or_incompatible(transition, lambda: transition.plan.codec.decode(tree))


def check_classes(transition: Transition) -> None:
    """For a plan of the run's own shape. A shape leaves out the classes that only `register_type` names."""
    _check(transition, scopes := transition.scopes(), transition.tasks())
    trees = [transition.reads.tree(version) for version in {scope.state for scope in scopes} if version]
    _or_incompatible(transition, lambda: transition.plan.codec.decode(trees))


def check_nodes(transition: Transition) -> None:
    """The part of `adopt`'s checks that reads no value and runs none of the users' code."""
    _check_nodes(transition, transition.scopes(), transition.tasks())


def _check_nodes(transition: Transition, scopes: Sequence[Scope], specs: Sequence[TaskSpec]) -> None:
    missing = [name for scope in scopes for name in _missing(transition.plan, scope)]
    for spec in specs:
        trail = transition.plan.trail(spec.path)
        if (
            spec.task not in (INPUT_TASK, ENTRY_TASK)
            and spec.branch is None
            and not (trail and isinstance(trail[-1].body, Work))
        ):
            missing.append(f"the node {show_path(spec.path)!r}")
    if missing:
        raise Misfit(transition.lease.run, f"It lacks {', '.join(dict.fromkeys(missing))}")


def _check(
    transition: Transition, scopes: Sequence[Scope], specs: Sequence[TaskSpec], field_types: bool = False
) -> None:
    """The plan must have the nodes that these scopes and tasks need, and the classes of their values."""
    _check_nodes(transition, scopes, specs)
    pending = [spec.input for spec in specs if not spec.on_state and not spec.entry]
    pending += [Stored(record) for spec in specs for record in spec.recorded]
    pending += [expr for scope in scopes for expr in _pending(transition, scope)]
    # A stream may still be open, and then has no stored value.
    values = [each for expr in pending if expr for each in sources(expr) if not isinstance(each, Chunks)]
    transition.reads.load([each.id for each in values if isinstance(each, Stored)])
    trees = [transition.evaluator.whole(each) for each in values]
    trees += [tree for spec in specs for tree in (spec.carry, spec.saved) if tree]
    if specs:
        trees += [each.saved for each in interrupts.all_open(transition).values() if each.saved]
    if trees:
        _or_incompatible(transition, lambda: transition.plan.codec.decode(trees))
    if trees and field_types:
        _or_incompatible(transition, lambda: _check_fields(transition.plan.codec, trees))


def _pending(transition: Transition, scope: Scope) -> Iterator[ValueExpr | None]:
    """The values that a scope has yet to pass on."""
    if scope.kind == "each":
        yield scope.items
    elif not (graph := transition.graph(scope)).on_state:
        for received in scope.ready.values():
            yield from received.values()
        for key, entry in scope.done.items():
            if not graph.dag or any(target not in scope.done for target in graph.successors.get(key, ())):
                yield entry.output


def _check_fields(codec: Codec, tree: Tree) -> None:
    """Each field of each model or dataclass in a tree must hold the type that its class now declares."""
    if has_keys(tree) and is_struct(cls := codec.class_of(tree.get(TAG, ""))):
        for name, hint in fields_of(cls).items():
            try:
                if name in tree and not (tree[name] is None and _defaults_to_none(cls, name)):
                    codec.check(codec.decode(tree[name]), hint)
            except InvalidInput as error:
                raise IncompatibleGraph(f"{cls.__name__}.{name} holds another type. {error}") from None
    for item in tree.values() if has_keys(tree) else tree if type(tree) is list else ():
        _check_fields(codec, item)


def _defaults_to_none(cls: Any, name: str) -> bool:
    """As in `note: str = None`, which neither pydantic nor a dataclass objects to."""
    fields = getattr(cls, "model_fields", None) or cls.__dataclass_fields__
    return name in fields and fields[name].default is None


def _or_incompatible(transition: Transition, thunk: Callable[[], Tree]) -> Tree:
    """Run code that decodes stored values. If it fails, the deployed classes do not match them."""
    try:
        return transition.inspect("A class of the graph", (), thunk)
    except (InvalidInput, IncompatibleGraph, UnencodableValue, NodeFailed) as error:
        safe = f"One of its classes raised {error.type}" if isinstance(error, NodeFailed) else None
        raise Misfit(transition.lease.run, error.args[0].rstrip("."), safe) from error


def _missing(plan: Plan, scope: Scope) -> list[str]:
    """What the scope needs and the plan lacks, in words."""
    trail = plan.trail(scope.path)
    body = None if trail is None else trail[-1].body if trail else plan
    name = repr(show_path(scope.path) or plan.name)
    if scope.kind == "each":
        return [] if isinstance(body, EachBody) else [f"the Each {name}"]
    if not isinstance(body, Plan) or body.dag != (scope.kind == "dag"):
        return [f"the {'DAG' if scope.kind == 'dag' else 'Pregel'} graph {name}"]
    if (scope.layer in layer_types(plan, scope.path)) != bool(layer_types(plan, scope.path)):
        return [f"the state that {name} had"]
    needed = [*scope.ready, *scope.running, *(() if body.dag else scope.done)]
    gone = [key for key in needed if key not in body.nodes and key not in (START, END)]
    # In a DAG, a finished node's result has yet to reach each target that has not become ready.
    cut = [
        (show_path([*scope.path, source]), show_path([*scope.path, target]))
        for source, entry in scope.done.items()
        for target in entry.triggered
        if not any(target in nodes for nodes in (scope.ready, scope.running, scope.done))
        and target not in body.successors.get(source, ())
    ]
    return [
        *(f"the node {show_path([*scope.path, key])!r}" for key in gone),
        *(f"the edge from {source!r} to {target!r}" for source, target in cut),
    ]
