"""DAG: a node runs once, when its predecessors are done or skipped, and sees only its ancestors' edits.

`Scope.done` holds, for each settled node: `output`, `to` (the nodes that it triggered), `depth`, `saw` (the
ancestors that edited the state), and `seen` and `state` if it edited the state. A skipped one has no output.
"""

from __future__ import annotations

import heapq
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import Any

from ..errors import MergeConflict
from ..graph.plan import START, Plan
from ..protocol.expressions import ValueExpr
from . import edges, history, state
from .checkpoint import Result, Scope
from .transition import NeedsCommit, Transition


def receive(transition: Transition, scope: Scope, key: str, result: Result) -> None:
    graph, entry = transition.graph(scope), dict(scope.running[key])
    seen = entry.pop("seen", scope.base)
    output, version = edges.leave(transition, scope, key, result.output, result.state or result.seen)
    entry |= {"output": output, "to": list(edges.triggered(transition, scope, key, output, version))}
    latest = scope.state
    if key != START and version != seen and not transition.preview:
        entry |= {"seen": seen, "state": version}
        done = {**scope.done, key: entry}
        # Edits that conflict are an error only for a node that has both among its ancestors.
        with suppress(MergeConflict):
            latest = _view(transition, scope, done, [name for name in done if "state" in done[name]])
    del scope.running[key]
    scope.done[key], scope.state = entry, latest
    scope.step += key != START
    scope.stops += [key] if key in graph.interrupt_after else []
    history.mark(transition, scope, [key], done=scope.done if scope.rewritten else {key: entry})
    scope.rewritten = False
    survey(graph, scope, graph.successors[key])
    transition.push("advance", scope.id)


def survey(graph: Plan, scope: Scope, candidates: Iterable[str]) -> None:
    """Mark as ready or as skipped each candidate that can now be decided, and pass skips on."""
    pending, done = list(candidates), scope.done
    while pending:
        key = pending.pop()
        if key in done or key in scope.running or key in scope.ready:
            continue
        data_only = {edge.source for edge in graph.edges_into[key] if not edge.control}
        data_only -= {branch.source for branch in graph.branches if key in branch.targets.values()}
        voters = [source for source in graph.predecessors[key] if source not in data_only]
        if not all(source in done for source in voters):
            continue
        if voters and not any(key in done[source].get("to", ()) for source in voters):
            done[key] = _inherited(scope, voters)
            pending += graph.successors[key]
        elif all(source in done for source in data_only):
            scope.ready[key] = _received(graph, scope, key)


def launch(transition: Transition, scope: Scope) -> None:
    graph = transition.graph(scope)
    launched = []
    for key in sorted(scope.ready, key=graph.order.__getitem__):
        with suppress(NeedsCommit):
            entry, seen = lineage(transition, scope, key)
            flow = edges.gather(transition, scope, key, scope.ready[key])
            launched.append((key, {**entry, "seen": seen}, *edges.arrive(transition, scope, key, flow, seen)))
    for key, entry, flow, version in launched:
        scope.running[key] = entry
        del scope.ready[key]
        transition.push("start", scope.id, key, flow, version, entry["depth"])


def lineage(transition: Transition, scope: Scope, key: str) -> tuple[dict[str, Any], str | None]:
    """A ready node's depth and ancestors, and the state that they made."""
    # A deploy may have changed its edges since it became ready. It keeps the ancestors that it had then.
    sources = {*transition.graph(scope).predecessors[key], *scope.ready[key]} & scope.done.keys()
    if scope.base is not None:
        sources.update(source for source, done in scope.done.items() if key in done.get("to", ()))
    entry = _inherited(scope, sources)
    entry["depth"] += 1
    return entry, _view(transition, scope, scope.done, entry.get("saw", ()))


def _inherited(scope: Scope, sources: Collection[str]) -> dict[str, Any]:
    saw = {source for source in sources if "state" in scope.done[source]}
    saw.update(*(scope.done[source].get("saw", ()) for source in sources))
    depth = max((scope.done[source].get("depth", 0) for source in sources), default=0)
    return {"depth": depth, "saw": sorted(saw)} if saw else {"depth": depth}


def _received(graph: Plan, scope: Scope, key: str) -> dict[str, ValueExpr | None]:
    sources = {edge.source for edge in graph.edges_into[key] if edge.data}
    sources |= {
        branch.source
        for branch in graph.branches
        if branch.data and key in branch.targets.values() and key in scope.done[branch.source].get("to", ())
    }
    return {source: scope.done[source].get("output") for source in sorted(sources)}


def _view(
    transition: Transition, scope: Scope, done: dict[str, dict[str, Any]], editors: Collection[str]
) -> str | None:
    """The state with these nodes' edits: each after its ancestors', and otherwise in declared order."""
    order = transition.graph(scope).order
    waiting = {key: set(done[key].get("saw", ())) for key in editors}
    free = sorted((order.get(key, 0), key) for key in editors if not waiting[key])
    places: dict[str, int] = {}
    edits: list[state.Edit] = []
    while free:
        _, key = heapq.heappop(free)
        after = frozenset(places[ancestor] for ancestor in done[key].get("saw", ()))
        places[key] = len(edits)
        edits.append(state.Edit(key, done[key]["seen"], done[key]["state"], after))
        for other, ancestors in waiting.items():
            if key in ancestors:
                ancestors.remove(key)
                if not ancestors:
                    heapq.heappush(free, (order.get(other, 0), other))
    return state.merged(transition, scope, scope.base, edits)
