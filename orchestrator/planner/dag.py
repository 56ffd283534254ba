"""DAG: a node runs once, when its predecessors are done or skipped, and sees only its ancestors' edits.

A skipped node has a record in `Scope.done` too, which has no output and triggers nothing.
"""

from __future__ import annotations

import heapq
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress

from ..errors import MergeConflict
from ..graph.plan import START, Plan
from ..protocol.actions import Advance, StartNode
from ..protocol.ids import ValueId
from ..protocol.scopes import Inputs, NodeRecord, Result, Scope
from . import edges, history, state
from .transition import NeedsCommit, Transition


def launch(transition: Transition, scope: Scope) -> None:
    """Start every ready node."""
    graph = transition.graph(scope)
    launched = []
    for key in sorted(scope.ready, key=graph.order.__getitem__):
        with suppress(NeedsCommit):  # A preview goes on with the other nodes.
            node = record_at_start(transition, scope, key)
            input = edges.gather(transition, scope, key, scope.ready[key])
            launched.append((key, node, *edges.arrive(transition, scope, key, input, node.state_before)))
    for key, node, input, version in launched:
        scope.running[key] = node
        del scope.ready[key]
        transition.push(StartNode(scope.id, key, input, version, node.depth))


def receive(transition: Transition, scope: Scope, key: str, result: Result) -> None:
    graph, started = transition.graph(scope), scope.running[key]
    before = started.state_before or scope.base
    output, version = edges.leave(
        transition, scope, key, result.output, result.state_after or result.state_before
    )
    triggered = list(edges.triggered(transition, scope, key, output, version))
    node = NodeRecord(
        output, triggered=triggered, depth=started.depth, editors=started.editors, base=started.base
    )
    latest = scope.state
    if key != START and version != before and not transition.preview:
        node.state_before, node.state_after = before, version
        done = {**scope.done, key: node}
        # Edits that conflict are an error only for a node that has both among its ancestors.
        with suppress(MergeConflict):
            latest = _state_after(transition, scope, done, [name for name in done if done[name].state_after])
    del scope.running[key]
    scope.done[key], scope.state = node, latest
    scope.step += key != START
    scope.interrupts_after += [key] if key in graph.interrupt_after else []
    history.add_entry(transition, scope, [key], {}, scope.done if scope.rewritten else {key: node})
    scope.rewritten = False
    mark_ready_or_skipped(graph, scope, graph.successors[key])
    transition.push(Advance(scope.id))


def mark_ready_or_skipped(graph: Plan, scope: Scope, candidates: Iterable[str]) -> None:
    """Decide each candidate whose predecessors are all done. A skip may decide further nodes."""
    pending, done = list(candidates), scope.done
    while pending:
        key = pending.pop()
        if key in done or key in scope.running or key in scope.ready:
            continue
        data_only = {edge.source for edge in graph.edges_into[key] if not edge.control}
        data_only -= {branch.source for branch in graph.branches if key in branch.targets.values()}
        controlling = [source for source in graph.predecessors[key] if source not in data_only]
        if not all(source in done for source in controlling):
            continue
        if controlling and not any(key in done[source].triggered for source in controlling):
            done[key] = _inherited(scope, controlling)
            pending += graph.successors[key]
        elif all(source in done for source in data_only):
            scope.ready[key] = _inputs(graph, scope, key)


def record_at_start(transition: Transition, scope: Scope, key: str) -> NodeRecord:
    """A ready node's depth, its ancestors that changed the state, and the state that they made."""
    # A deploy may have changed the edges since the node became ready. The node keeps its earlier ancestors.
    sources = {*transition.graph(scope).predecessors[key], *scope.ready[key]} & scope.done.keys()
    if scope.base is not None:
        sources.update(source for source, done in scope.done.items() if key in done.triggered)
    node = _inherited(scope, sources)
    node.depth += 1
    node.state_before = _state_after(transition, scope, scope.done, node.editors)
    return node


def _inherited(scope: Scope, sources: Collection[str]) -> NodeRecord:
    """A record with the greatest depth of these finished nodes, and all their editors."""
    editors: set[str] = set()
    depth = 0
    for source in sources:
        node = scope.done[source]
        editors.update(node.editors, [source] if node.state_after else [])
        depth = max(depth, node.depth)
    return NodeRecord(depth=depth, editors=sorted(editors))


def _inputs(graph: Plan, scope: Scope, key: str) -> Inputs:
    sources = {edge.source for edge in graph.edges_into[key] if edge.data}
    sources |= {
        branch.source
        for branch in graph.branches
        if branch.data and key in branch.targets.values() and key in scope.done[branch.source].triggered
    }
    return {source: scope.done[source].output for source in sorted(sources)}


def _state_after(
    transition: Transition, scope: Scope, done: Mapping[str, NodeRecord], editors: Collection[str]
) -> ValueId | None:
    """The state with these nodes' edits. Ancestors' edits go first, and others in declared order."""
    order = transition.graph(scope).order
    waiting = {key: set(done[key].editors) for key in editors}
    free = sorted((order.get(key, 0), key) for key in editors if not waiting[key])
    places: dict[str, int] = {}
    edits: list[state.Edit] = []
    while free:
        _, key = heapq.heappop(free)
        node = done[key]
        assert node.state_after
        follows = frozenset(places[ancestor] for ancestor in node.editors)
        places[key] = len(edits)
        edits.append(state.Edit(key, node.state_before, node.state_after, follows))
        for other, ancestors in waiting.items():
            if key in ancestors:
                ancestors.remove(key)
                if not ancestors:
                    heapq.heappush(free, (order.get(other, 0), other))
    return state.merged(transition, scope, scope.base, edits)
