"""Pregel: a step ends when all its nodes have, and only then do results merge and travel."""

from __future__ import annotations

from typing import Any

from ..graph.plan import Parallel
from ..protocol.actions import Advance, EndStep, StartNode
from ..protocol.expressions import ValueExpr
from ..protocol.ids import TOP_SCOPE, ValueId
from ..protocol.scopes import Inputs, NodeRecord, Result, Scope
from . import edges, history, kept_preview, state
from .preview import try_all
from .transition import Transition

_COMPACT_EVERY_STEPS = 64

_PARALLEL = "/"
"""Put before a sender's key in `Scope.ready` if it sent along an `add_parallel` edge. No key has a slash."""


def launch(transition: Transition, scope: Scope) -> None:
    """Begin a step: all `before` functions run, and then every node gets the same state."""
    graph = transition.graph(scope)
    keys = sorted(scope.ready, key=graph.order.__getitem__)
    inputs = {key: edges.gather(transition, scope, key, scope.ready[key]) for key in keys}
    version = scope.state
    for key in keys:
        if transition.preview and graph.nodes[key].before:
            del inputs[key]  # This node cannot start early, but its siblings can.
            continue
        input = state.as_expr(scope, version) if graph.on_state else inputs[key]
        inputs[key], version = edges.arrive(transition, scope, key, input, version)
    scope.step += 1
    scope.state = version
    for key in keys:
        sources = [sender[1:] for sender in scope.ready[key] if sender.startswith(_PARALLEL)]
        scope.running[key] = NodeRecord(parallel_source=sources[0] if sources else None)
        if key in inputs:
            input = state.as_expr(scope, version) if graph.on_state else inputs[key]
            transition.push(StartNode(scope.id, key, input, version, scope.step))
    scope.ready = {}


def receive(transition: Transition, scope: Scope, key: str, result: Result) -> None:
    kept_preview.note(transition, scope.domain, scope.child(key), result)
    node = scope.done[key] = scope.running.pop(key)
    node.output, node.state_before, node.state_after = result.output, result.state_before, result.state_after
    if not scope.running:
        transition.push(EndStep(scope.id))


def end_step(transition: Transition, scope: Scope) -> None:
    """Merge the state, run the `after` functions, and then follow edges and branches."""
    graph = transition.graph(scope)
    keys = sorted(scope.done, key=graph.order.__getitem__)
    parallels: dict[str | None, Parallel] = {parallel.source: parallel for parallel in graph.parallels}
    version = state.merged(transition, scope, scope.state, _edits(transition, scope, keys, parallels))
    outputs: dict[str, ValueExpr] = {}
    for key in keys:
        outputs[key], version = edges.leave(transition, scope, key, scope.done[key].output, version)
    if scope.step % _COMPACT_EVERY_STEPS == 0 and scope.id == TOP_SCOPE and not transition.preview:
        version = state.compacted(transition, [], version=version)

    def follow(key: str) -> tuple[str, edges.Sent]:
        if parallel := parallels.get(scope.done[key].parallel_source):
            return key, {parallel.then: None}
        if key in parallels:
            return _PARALLEL + key, dict.fromkeys(parallels[key].targets)
        return key, edges.triggered(transition, scope, key, outputs[key], version)

    ready: dict[str, Inputs] = {}
    for sender, sent in try_all(follow, keys):
        for target, value in sent.items():
            ready.setdefault(target, {})[sender] = value
    scope.state, scope.ready = version, ready
    scope.done.clear()
    scope.interrupts_after = [key for key in keys if key in graph.interrupt_after]
    history.add_entry(transition, scope, keys, ready, {})
    transition.push(Advance(scope.id))


def _edits(
    transition: Transition, scope: Scope, keys: list[str], parallels: dict[str | None, Parallel]
) -> list[state.Edit]:
    """The step's changes to the state, in the order in which they merge.

    The targets of an `add_parallel` edge go in that edge's order. With `merge=`, they make one edit together.
    """
    done = scope.done
    groups: dict[str, list[str]] = {}
    for key in keys:
        if parallel := parallels.get(done[key].parallel_source):
            groups.setdefault(
                _PARALLEL + parallel.source, [each for each in parallel.targets if each in done]
            )
        else:
            groups[key] = [key]
    edits = []
    for name, members in groups.items():
        parallel = parallels[name[1:]] if name.startswith(_PARALLEL) else None
        if parallel and parallel.merge:
            joined = _joined(transition, scope, parallel, members)
            if len(groups) == 1:
                return [state.Edit(parallel.source, None, joined)]
            edits.append(state.Edit(parallel.source, scope.state, joined))
        else:
            edits += [
                state.Edit(key, done[key].state_before, after)
                for key in members
                if (after := done[key].state_after)
            ]
    return edits


def _joined(transition: Transition, scope: Scope, parallel: Parallel, members: list[str]) -> ValueId:
    """The version of the state that the edge's `merge=` function makes of its targets' states."""
    merge, codec = parallel.merge, transition.plan.codec
    assert merge and scope.layer

    def run() -> Any:
        branches = [
            state.decoded(transition, scope, scope.done[key].state_after or scope.state) for key in members
        ]
        parent = state.decoded(transition, scope, scope.state)
        result = transition.reads.resolve(merge.fn(parent, branches))
        result = parent if result is None else result
        codec.check(result, transition.graph(scope).state_type)
        return codec.encode(result)

    tree = transition.call("The `merge` of the parallel edge", [*scope.path, parallel.source], run)
    return state.with_layer(transition, scope.state, scope.layer, tree)
