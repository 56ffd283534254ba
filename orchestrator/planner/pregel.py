"""Pregel: a step ends when all its nodes have, and only then do results merge and travel."""

from __future__ import annotations

from typing import Any

from ..graph.plan import Parallel
from ..protocol.expressions import ValueExpr
from ..protocol.format import as_json
from . import edges, history, state
from .checkpoint import Result, Scope
from .transition import Transition

_COMPACT_EVERY = 64


def receive(transition: Transition, scope: Scope, key: str, result: Result) -> None:
    scope.done[key] = {**scope.running.pop(key), **as_json(result)}
    if not scope.running:
        transition.push("close", scope.id)


def close(transition: Transition, scope: Scope) -> None:
    """The move that ends a step: merge the state, run `after` handlers, then follow edges and branches."""
    graph = transition.graph(scope)
    keys = sorted(scope.done, key=graph.order.__getitem__)
    parallels = {parallel.source: parallel for parallel in graph.parallels}
    version = state.merged(transition, scope, scope.state, _edits(transition, scope, keys, parallels))
    outputs: dict[str, ValueExpr] = {}
    for key in keys:
        outputs[key], version = edges.leave(transition, scope, key, scope.done[key].get("output"), version)
    ready: dict[str, edges.Sent] = {}
    for key in keys:
        if fork := parallels.get(scope.done[key].get("fork", "")):
            sent: edges.Sent = {fork.then: None}
        elif key in parallels:
            sent = dict.fromkeys(parallels[key].targets)
        else:
            sent = edges.triggered(transition, scope, key, outputs[key], version)
        for target, flow in sent.items():
            # No key has a slash, so one marks a source that sent this along its parallel edge.
            forked = key in parallels and not fork
            ready.setdefault(target, {})[f"/{key}" if forked else key] = flow
    if scope.step % _COMPACT_EVERY == 0 and not scope.id and not transition.preview:
        version = state.compacted(transition, version)
    scope.state, scope.ready, scope.done = version, ready, {}
    scope.stops = [key for key in keys if key in graph.interrupt_after]
    history.mark(transition, scope, keys, ready=ready)
    transition.push("advance", scope.id)


def launch(transition: Transition, scope: Scope) -> None:
    """Begin a step: all `before` handlers run, and then every node gets the same state."""
    graph = transition.graph(scope)
    keys = sorted(scope.ready, key=graph.order.__getitem__)
    inputs = {key: edges.gather(transition, scope, key, scope.ready[key]) for key in keys}
    version = scope.state
    for key in keys:
        if transition.preview and graph.nodes[key].before:
            del inputs[key]
            continue
        flow = state.flow_of(scope, version) if graph.on_state else inputs[key]
        inputs[key], version = edges.arrive(transition, scope, key, flow, version)
    scope.step += 1
    scope.state = version
    for key in keys:
        forks = [source[1:] for source in scope.ready[key] if source.startswith("/")]
        scope.running[key] = {"fork": forks[0]} if forks else {}
        if key in inputs:
            flow = state.flow_of(scope, version) if graph.on_state else inputs[key]
            transition.push("start", scope.id, key, flow, version, scope.step)
    scope.ready = {}


def _edits(
    transition: Transition, scope: Scope, keys: list[str], parallels: dict[str, Parallel]
) -> list[state.Edit]:
    """What the step changed. A parallel edge's targets go in its order, and are one if it has `merge=`."""
    done = scope.done
    groups: dict[str, list[str]] = {}
    for key in keys:
        fork = parallels.get(done[key].get("fork", ""))
        if fork:
            groups.setdefault(f"/{fork.source}", [target for target in fork.targets if target in done])
        else:
            groups[key] = [key]
    edits = []
    for name, members in groups.items():
        fork = parallels[name[1:]] if name.startswith("/") else None
        if fork and fork.merge:
            joined = _joined(transition, scope, fork, members)
            if len(groups) == 1:
                return [state.Edit(fork.source, "", joined)]
            edits.append(state.Edit(fork.source, scope.state or "", joined))
        else:
            edits += [state.Edit(k, done[k]["seen"], done[k]["state"]) for k in members if "state" in done[k]]
    return edits


def _joined(transition: Transition, scope: Scope, fork: Parallel, members: list[str]) -> str:
    merge, codec = fork.merge, transition.plan.codec
    assert merge and scope.layer

    def run() -> Any:
        branches = [
            state.decoded(transition, scope, scope.done[key].get("state", scope.state)) for key in members
        ]
        parent = state.decoded(transition, scope, scope.state)
        result = transition.reads.settle(merge.fn(parent, branches))
        result = parent if result is None else result
        codec.check(result, transition.graph(scope).state_type)
        return codec.encode(result)

    tree = transition.call("The `merge` of the parallel edge", [*scope.path, fork.source], run)
    return state.with_layer(transition, scope.state, scope.layer, tree)
