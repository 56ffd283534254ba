"""DAG: a node runs once, when its predecessors are done or skipped, and sees only its ancestors' edits.

A skipped node has a record in `Scope.done` too, which has no output and triggers nothing.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from ..graph.plan import START, Plan
from ..protocol.actions import Advance, StartNode
from ..protocol.scopes import Inputs, NodeRecord, Result, Scope
from . import edges, history, kept_preview, lineage
from .transition import NeedsCommit, Transition

_FEW_PREDECESSORS = 8


def launch(transition: Transition, scope: Scope) -> None:
    """Start every ready node."""
    graph = transition.graph(scope)
    launched: list[tuple[str, NodeRecord, StartNode | None]] = []
    for key in sorted(scope.ready, key=graph.order.__getitem__):
        try:
            node = record_at_start(transition, scope, key)
            if transition.preview and graph.nodes[key].before:
                launched.append((key, node, None))  # It cannot start early, so the preview awaits its result.
                continue
            input = edges.gather(transition, scope, key, scope.ready[key])
            input, version = edges.arrive(transition, scope, key, input, node.state_before)
            launched.append((key, node, StartNode(scope.id, key, input, version, node.depth)))
        except NeedsCommit:  # A preview goes on with the other nodes.
            transition.stopped_short = True
    for key, node, start in launched:
        scope.running[key] = node
        del scope.ready[key]
        if start:
            transition.push(start)


def receive(transition: Transition, scope: Scope, key: str, result: Result) -> None:
    graph, started = transition.graph(scope), scope.running[key]
    before = started.state_before or scope.base
    output, version = edges.leave(
        transition, scope, key, result.output, result.state_after or result.state_before
    )
    triggered = list(edges.triggered(transition, scope, key, output, version))
    node = NodeRecord(
        output, triggered=triggered, depth=started.depth, follows=started.follows, base=started.base
    )
    edited = key != START and version != before
    if (edited or len(node.follows) > 1) and not transition.preview:
        node.state_before, node.state_after, node.epoch = before, version if edited else None, started.epoch
        scope.state = lineage.latest(transition, scope, key, node)
        lineage.add(transition, scope, key, node)
    kept_preview.note(transition, scope.domain, scope.child(key), result)
    del scope.running[key]
    scope.done[key] = node
    scope.step += key != START
    scope.interrupts_after += [key] if key in graph.interrupt_after else []
    history.add_entry(transition, scope, [key], {}, scope.done if scope.rewritten else {key: node})
    scope.rewritten = False
    _mark_ready_or_skipped(graph, scope, graph.successors[key])
    transition.push(Advance(scope.id))


def adapt(graph: Plan, scope: Scope) -> None:
    """Work out which nodes are ready under a plan whose edges may differ from those that the scope knew."""
    for source, node in scope.done.items():
        for target in node.triggered:
            if target in scope.ready:  # A node that is ready keeps the ancestors that it had.
                scope.ready[target].setdefault(source, None)
    scope.awaited.clear()
    _mark_ready_or_skipped(graph, scope, graph.order.keys() - {START})


def record_at_start(transition: Transition, scope: Scope, key: str) -> NodeRecord:
    """A ready node's depth, its ancestors that changed the state, and the state that they made."""
    sources = {*transition.graph(scope).predecessors[key], *scope.ready[key]}
    node = lineage.inherited(scope, [source for source in sources if source in scope.done])
    node.depth += 1
    if scope.base is not None:
        node.state_before, node.epoch = lineage.state_after(transition, scope, node.follows), scope.epoch
    return node


class _Predecessors(NamedTuple):
    controlling: list[str]
    """Those that have a say in whether the node runs."""
    all: list[str]
    """The controlling ones, and then those that only bring data."""
    data_edges: list[str]
    data_branches: list[str]


def _predecessors(graph: Plan) -> dict[str, _Predecessors]:
    if _Predecessors not in graph.memo:
        branches = [(target, branch) for branch in graph.branches for target in branch.targets.values()]
        found = {key: _Predecessors([], [], [], []) for key in graph.order}
        branching = {(branch.source, target) for target, branch in branches}
        for key, each in found.items():
            into = graph.edges_into[key]
            data_only = {e.source for e in into if not e.control and (e.source, key) not in branching}
            each.controlling.extend(name for name in graph.predecessors[key] if name not in data_only)
            each.all.extend([*each.controlling, *sorted(data_only)])
            each.data_edges.extend(edge.source for edge in into if edge.data)
        for target, branch in branches:
            found[target].data_branches.extend([branch.source] if branch.data else [])
        graph.memo[_Predecessors] = found
    known: dict[str, _Predecessors] = graph.memo[_Predecessors]
    return known


def _mark_ready_or_skipped(graph: Plan, scope: Scope, candidates: Iterable[str]) -> None:
    """Decide each candidate whose predecessors are all done. A skip may decide further nodes."""
    pending, done, predecessors = list(candidates), scope.done, _predecessors(graph)
    while pending:
        key = pending.pop()
        if key in done or key in scope.running or key in scope.ready:
            continue
        sources = predecessors[key]
        count = scope.awaited.pop(key, 0)
        while count < len(sources.all) and sources.all[count] in done:
            count += 1
        controlling = sources.controlling
        if 0 < len(controlling) <= count and not any(key in done[name].triggered for name in controlling):
            done[key] = lineage.inherited(scope, controlling)
            pending += graph.successors[key]
        elif count == len(sources.all):
            scope.ready[key] = _inputs(scope, key, sources)
        elif count and len(sources.all) > _FEW_PREDECESSORS:
            scope.awaited[key] = count


def _inputs(scope: Scope, key: str, sources: _Predecessors) -> Inputs:
    chosen = [source for source in sources.data_branches if key in scope.done[source].triggered]
    return {source: scope.done[source].output for source in sorted({*sources.data_edges, *chosen})}
