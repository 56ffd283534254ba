"""The state in a DAG, where a node sees the edits of its ancestors and no others.

The finished nodes that changed the state, or whose start merged several lines of edits, form a smaller graph:
each names the nearest such ancestors in `follows`, and keeps the state that it was given. So a merge goes
back only to the last point that all its edits follow, and in a row of nodes that is the node before.
Where that point is far back, `crossings` takes over.
"""

from __future__ import annotations

import heapq
import math
from collections import ChainMap
from collections.abc import Collection, Mapping
from contextlib import suppress

from ..errors import MergeConflict
from ..protocol.ids import ValueId
from ..protocol.scopes import NodeRecord, Scope
from ..values.patches import apply
from . import crossings, state
from .buckets import SMALL_DAG
from .transition import Transition

SHORT_MERGE = 32
"""A join that has more edits to merge than this tries `crossings` first, and so do all later joins."""

MAX_MERGED_AGAIN = 8
"""Past `SMALL_DAG` finished nodes, the most edits that are merged anew just to show the run's state."""

Records = Mapping[str, NodeRecord]


def inherited(scope: Scope, sources: Collection[str]) -> NodeRecord:
    """A record with the greatest depth of these finished nodes, which follows all their edits."""
    follows: set[str] = set()
    depth = 0
    for source in sources:
        node = scope.done[source]
        follows.update([source] if node.state_before else node.follows)
        depth = max(depth, node.depth)
    return NodeRecord(depth=depth, follows=sorted(follows))


def state_after(transition: Transition, scope: Scope, follows: Collection[str]) -> ValueId | None:
    """The state with the edits of these finished nodes and of their ancestors."""
    if transition.preview or not follows:
        return scope.base
    found = None
    if 1 < len(follows) <= crossings.MAX_HEADS:
        found = None if scope.edits else _since_common_state(scope, scope.done, follows, SHORT_MERGE)
        if not found and (version := crossings.state_after(transition, scope, follows)):
            return version
    found = found or _since_common_state(scope, scope.done, follows, math.inf)
    assert found
    return _merged(transition, scope, *found)


def latest(transition: Transition, scope: Scope, key: str, node: NodeRecord) -> ValueId | None:
    """The state with the edits of all finished nodes, once `node` is among them. No node is given it.

    Edits that conflict are an error only for a node that has both among its ancestors.
    """
    if not scope.tips:  # This is the first edit, or the scope is a fork's or of format 1.
        kept = {name: each for name, each in scope.done.items() if each.state_before}
        followed = {name for each in kept.values() for name in each.follows}
        scope.tips.update(dict.fromkeys(sorted(kept.keys() - followed), True))
    replaced = {name for name in node.follows if name in scope.tips}
    most = math.inf if len(scope.done) <= SMALL_DAG else MAX_MERGED_AGAIN
    if not node.state_after:
        return node.state_before if len(replaced) == len(scope.tips) else scope.state
    with suppress(MergeConflict):
        if len(scope.tips) - len(replaced) < most:
            tips = [key, *(name for name in scope.tips if name not in replaced)]
            if crossings.nodes_apart(transition, scope, tips) <= most and (
                found := _since_common_state(scope, ChainMap({key: node}, scope.done), tips, most)
            ):
                return _merged(transition, scope, *found)
        return _on_top(transition, scope, key, node)
    return scope.state


def add(transition: Transition, scope: Scope, key: str, node: NodeRecord) -> None:
    """Note a finished node that has kept its state."""
    crossings.add(transition, scope, key, node)
    for name in node.follows:
        scope.tips.pop(name, None)
    scope.tips[key] = True


def _since_common_state(
    scope: Scope, done: Records, start: Collection[str], most: float
) -> tuple[ValueId | None, dict[str, NodeRecord]] | None:
    """A version of the state, and the nodes whose edits it lacks, all of which follow every edit that it has.

    Walks back from `start`, the deepest node first. None if that takes more than `most` nodes.
    """
    found: dict[str, NodeRecord] = {}
    frontier = set(start)
    deepest = sorted((-done[key].depth, key) for key in frontier)
    while deepest:
        if len(found) >= most:
            return None
        _, key = heapq.heappop(deepest)
        frontier.remove(key)
        node = found[key] = done[key]
        given = set(node.follows)
        for name in given - frontier - found.keys():
            frontier.add(name)
            heapq.heappush(deepest, (-done[name].depth, name))
        if (
            node.epoch == scope.epoch
            and frontier == given
            and all(
                given.issubset(each.follows) or not found.keys().isdisjoint(each.follows)
                for each in reversed(found.values())
            )
        ):
            return node.state_before, found
    return scope.base, found


def _merged(transition: Transition, scope: Scope, base: ValueId | None, nodes: Records) -> ValueId | None:
    """`base` with these nodes' edits. Ancestors' edits go first, and others in declared order."""
    order = transition.graph(scope).order
    parents = {key: nodes.keys() & node.follows for key, node in nodes.items()}
    children: dict[str, list[str]] = {key: [] for key in nodes}
    for key in nodes:
        for parent in parents[key]:
            children[parent].append(key)

    def rank(key: str) -> tuple[int, str]:
        return order.get(key, 0) if nodes[key].state_after else -1, key

    waiting = {key: len(parents[key]) for key in nodes}
    free = sorted(rank(key) for key in nodes if not waiting[key])
    through: dict[str, frozenset[int]] = {}  # The indexes of each node's own edit and of its ancestors'.
    edits: list[state.Edit] = []
    while free:
        _, key = heapq.heappop(free)
        node = nodes[key]
        through[key] = frozenset[int]().union(*(through[parent] for parent in parents[key]))
        if node.state_after:
            edits.append(state.Edit(key, node.state_before, node.state_after, through[key]))
            through[key] |= {len(edits) - 1}
        for child in children[key]:
            waiting[child] -= 1
            if not waiting[child]:
                heapq.heappush(free, rank(child))
    return state.merged(transition, scope, base, edits)


def _on_top(transition: Transition, scope: Scope, key: str, node: NodeRecord) -> ValueId | None:
    """The scope's state with one more edit, as if that edit had come last."""
    assert scope.state and node.state_before and node.state_after
    edit = state.Edit(key, node.state_before, node.state_after)
    patch = state.rebased(transition, scope, edit, tree := transition.reads.tree(scope.state))
    return state.version_of(transition, scope, apply(tree, patch), scope.state) if patch else scope.state
