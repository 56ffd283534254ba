"""Whether a run that was begun by earlier code can go on under the deployed plan."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from textwrap import shorten
from typing import Any

from ..errors import IncompatibleGraph, InvalidInput, NodeFailed, OrchestratorError, UnencodableValue
from ..graph.lookups import layer_types
from ..graph.plan import END, START, EachBody, Plan, Work, show_path
from ..protocol.expressions import Chunks, Inline, Stored, ValueExpr, sources
from ..protocol.format import to_json
from ..protocol.ids import INPUT_TASK, ValueId
from ..protocol.messages import TaskSpec
from ..protocol.records import RunRecord
from ..protocol.scopes import Scope
from ..values.blobs import BlobNeeded, Blobs
from ..values.codec import Codec, Tree
from ..values.hints import fields_of, is_struct
from ..values.patches import diff
from ..values.trees import TAG, digest, has_keys, plain_key, spell
from . import dag, interrupts, rewrite
from .offloading import OtherDeploy, offloadable
from .transition import Transition
from .workspace import Workspace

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


class _Unfit(Exception):
    """Stored values do not match the deployed classes. Its arguments are those of a `Misfit`."""


@dataclass
class _Verdict:
    renamed: dict[ValueId, ValueId] = field(default_factory=dict)
    """The upgraded versions of the state."""
    misfit: list[str] = field(default_factory=list)


def adopt(transition: Transition) -> None:
    """Adapt the run to a plan of another shape, or raise `Misfit` and change nothing."""
    scopes, shape = transition.scopes(), transition.plan.shape
    _check_nodes(transition, scopes, specs := transition.tasks())
    values, versions = _values(transition, scopes, specs), rewrite.versions_in_use(transition, by_user=False)
    # Code that still fits may advance the run while a worker looks at it, and the verdict is then void.
    basis = digest(shape, versions, to_json(list[ValueExpr], values))
    paths = [list(path) for path in dict.fromkeys(tuple(scope.path) for scope in scopes)]
    try:
        verdict = _upgrade(transition, [], basis, shape=shape, values=values, versions=versions, scopes=paths)
    except NodeFailed as error:  # A class has hung or crashed on the worker.
        verdict = _Verdict(misfit=_why(error))
    if verdict.misfit:
        raise Misfit(transition.lease.run, *verdict.misfit)
    if verdict.renamed:
        rewrite.rename_run(transition, verdict.renamed, by_user=False)
    for scope in scopes:
        if scope.kind == "dag":
            dag.adapt(transition.graph(scope), scope)
    transition.head.shape = shape


@offloadable
def _upgrade(
    space: Workspace,
    path: list[str],
    basis: str,
    *,
    shape: str,
    values: list[ValueExpr],
    versions: list[ValueId],
    scopes: list[list[str]],
) -> _Verdict:
    """Check the values against the plan of that shape, and give the state the fields that it has gained."""
    if shape != space.plan.shape:
        raise OtherDeploy
    codec = space.plan.codec
    types = {layer: kind for scope in scopes for layer, kind in layer_types(space.plan, scope).items()}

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
        return _or_unfit(space, lambda: {layer: upgraded(layer, tree[layer]) for layer in tree})

    try:
        if trees := _check_classes(space, values):
            _or_unfit(space, lambda: _check_fields(codec, trees))
        return _Verdict(rewrite.put_patches(space, rewrite.patches_of(space, versions, with_new_fields)))
    except _Unfit as unfit:
        return _Verdict(misfit=list(unfit.args))


def check_fork(transition: Transition, scope: Scope, *, keeps_state: bool) -> None:
    """Raise `IncompatibleGraph` unless this plan can go on from a past top scope.

    What is in a blob is left to the fork's workers, which raise the same error as they decode it.
    """
    _check_nodes(transition, [scope], [])
    for values in (
        _values(transition, [scope], []),
        [Stored(scope.state)] if keeps_state and scope.state else [],
    ):
        with suppress(BlobNeeded):
            Blobs.refusing(partial(_check_or_misfit, transition, values))


def check_classes(transition: Transition) -> None:
    """For a plan of the run's own shape. A shape leaves out the classes that only `register_type` names."""
    _check_nodes(transition, scopes := transition.scopes(), specs := transition.tasks())
    states = [Stored(version) for version in {scope.state for scope in scopes} if version]
    _check_or_misfit(transition, [*_values(transition, scopes, specs), *states])


def check_nodes(transition: Transition) -> None:
    """The part of `adopt`'s checks that reads no value and runs none of the users' code."""
    _check_nodes(transition, transition.scopes(), transition.tasks())


def _check_nodes(transition: Transition, scopes: Sequence[Scope], specs: Sequence[TaskSpec]) -> None:
    missing = [name for scope in scopes for name in _missing(transition.plan, scope)]
    for spec in specs:
        trail = transition.plan.trail(spec.path)
        if (
            spec.task != INPUT_TASK
            and not spec.offloaded
            and spec.branch is None
            and not (trail and isinstance(trail[-1].body, Work))
        ):
            missing.append(f"the node {show_path(spec.path)!r}")
    if missing:
        raise Misfit(transition.lease.run, f"It lacks {', '.join(dict.fromkeys(missing))}")


def _values(transition: Transition, scopes: Sequence[Scope], specs: Sequence[TaskSpec]) -> list[ValueExpr]:
    """The values, apart from the state, whose classes these scopes and tasks need."""
    pending = [spec.input for spec in specs if not spec.on_state]
    pending += [Stored(record) for spec in specs for record in spec.recorded]
    pending += [expr for scope in scopes for expr in _pending(transition, scope)]
    pending += [Inline(tree) for spec in specs for tree in (spec.carry, spec.saved) if tree]
    if specs:
        pending += [Inline(each.saved) for each in interrupts.all_open(transition).values() if each.saved]
    # A stream may still be open, and then has no stored value.
    return [each for expr in pending if expr for each in sources(expr) if not isinstance(each, Chunks)]


def _check_classes(space: Workspace, values: Sequence[ValueExpr]) -> list[Tree]:
    """Gives the values' trees."""
    space.reads.load([each.id for each in values if isinstance(each, Stored)])
    if trees := [space.evaluator.whole(each) for each in values]:
        _or_unfit(space, lambda: space.plan.codec.decode(trees))
    return trees


def _check_or_misfit(transition: Transition, values: Sequence[ValueExpr]) -> None:
    try:
        _check_classes(transition, values)
    except _Unfit as unfit:
        raise Misfit(transition.lease.run, *unfit.args) from unfit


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


def _or_unfit(space: Workspace, thunk: Callable[[], Tree]) -> Tree:
    """Run code that decodes stored values. If it fails, the deployed classes do not match them."""
    try:
        return space.inspect("A class of the graph", (), thunk)
    except (InvalidInput, IncompatibleGraph, UnencodableValue, NodeFailed) as error:
        raise _Unfit(*_why(error)) from error


def _why(error: OrchestratorError) -> list[str]:
    safe = [f"One of its classes raised {error.type}"] if isinstance(error, NodeFailed) else []
    return [error.args[0].rstrip("."), *safe]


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
