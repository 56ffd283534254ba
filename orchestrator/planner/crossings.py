"""Merges the state field by field, at a join whose paths parted long ago and have kept crossing.

`lineage` would merge every edit since the paths parted, and do so again at the next join. But a field's value
depends only on the last edits of that field, and on its value at their common ancestors. The finished nodes'
states hold both, and the scope's `EditIndex` says where to look. The result is that of the long merge, which
is still made wherever this module cannot be sure of that.

A list or a dict that is only appended to has its items in the order of the long merge. So the join takes it
from the predecessor that has most of them, and inserts the few that are missing. Any other dict or
struct is merged part by part, as if each of its keys were a field.
"""

from __future__ import annotations

import json
import zlib
from base64 import b64decode, b64encode
from collections.abc import Collection, Iterable, Sequence
from copy import deepcopy
from functools import partial, reduce
from operator import and_, or_
from typing import Any

from ..errors import MergeConflict
from ..graph.lookups import layer_types
from ..protocol.ids import ValueId
from ..protocol.scopes import EditIndex, FieldParts, NodeRecord, Scope
from ..values.appends import appended, concatenates, entries, inserting
from ..values.codec import Tree
from ..values.merge import Change, merge_changes
from ..values.parts import Path, changed_parts, up_to_rule, value_at
from ..values.patches import Patch, apply, diff
from ..values.structs import ABSENT
from ..values.trees import same
from . import state
from .ancestry import Ancestry
from .transition import Transition

MAX_HEADS = 32
"""The most edits that are looked at for one field."""

MAX_PARTS = 32
"""The most parts of one field that the index tells apart. Every transition reads and writes the index."""


class _NeedsLongMerge(Exception):
    pass


def state_after(transition: Transition, scope: Scope, follows: Collection[str]) -> ValueId | None:
    """Like `lineage.state_after`, or None if only the long merge can tell."""
    ancestry = Ancestry.of(transition.graph(scope))
    if scope.edits is None or scope.edits.basis != _basis(scope, ancestry):
        scope.edits = _indexed(transition, scope, ancestry)
    if not scope.edits.usable:
        return None
    try:
        return _merged(transition, scope, scope.edits, ancestry, follows)
    except (_NeedsLongMerge, MergeConflict):  # The long merge names the nodes that conflict.
        return None


def nodes_apart(transition: Transition, scope: Scope, keys: Collection[str]) -> int:
    """At least how many nodes the long merge of these would go back over. It reads no node's record."""
    index = scope.edits
    if not index or index.basis != _basis(scope, ancestry := Ancestry.of(transition.graph(scope))):
        return 0
    known = ancestry.bit.keys() & keys
    common = reduce(and_, (ancestry.ancestors[key] for key in known), -1)
    return (ancestry.through(known) & ~common & _unpacked(index.kept)).bit_count()


def add(transition: Transition, scope: Scope, key: str, node: NodeRecord) -> None:
    """Keep the scope's index up to date, if it has one, with a finished node that has kept its state."""
    if scope.edits:
        ancestry = Ancestry.of(transition.graph(scope))
        if scope.edits.basis != _basis(scope, ancestry):
            scope.edits = None
        elif scope.edits.usable:
            scope.edits = _with_nodes(transition, scope, scope.edits, ancestry, [(key, node)])


def _basis(scope: Scope, ancestry: Ancestry) -> str:
    return f"{scope.epoch}:{ancestry.digest}"


def _indexed(transition: Transition, scope: Scope, ancestry: Ancestry) -> EditIndex:
    kept = [(key, node) for key, node in scope.done.items() if node.state_before]
    kept.sort(key=lambda entry: entry[1].depth)
    transition.reads.load([node.state_after for _, node in kept if node.state_after])
    return _with_nodes(transition, scope, EditIndex(_basis(scope, ancestry), True), ancestry, kept)


def _with_nodes(
    transition: Transition,
    scope: Scope,
    index: EditIndex,
    ancestry: Ancestry,
    nodes: list[tuple[str, NodeRecord]],
) -> EditIndex:
    """The index with more nodes, each of which comes after those that it follows."""
    kept, edited = _unpacked(index.kept), _unpacked(index.edited)
    touched: dict[tuple[str, str], int] = {}
    appends, parts = deepcopy(index.appends), {layer: dict(each) for layer, each in index.parts.items()}
    for key, node in nodes:
        # After a deploy, or behind a skipped node, a node's ancestors may not be those in the plan.
        if (
            not ancestry.bit.keys() >= {key, *node.follows}
            or ancestry.through(node.follows) & kept != ancestry.ancestors[key] & kept
            or ancestry.descendants[key] & kept
        ):
            return EditIndex(index.basis)
        kept |= ancestry.bit[key]
        edited |= ancestry.bit[key] if node.state_after else 0
        by_field: dict[tuple[str, str], Patch] = {}
        for operation in (patch := _patch(transition, node)):
            verb, path, *_ = operation
            if len(path) < (3 if verb == "del" else 2):  # It changes which fields there are, or their order.
                return EditIndex(index.basis)
            by_field.setdefault((path[0], path[1]), []).append(operation)
        for (layer, name), edit in by_field.items():
            is_first = (layer, name) not in touched and name not in index.fields.get(layer, ())
            known = FieldParts() if is_first else parts.get(layer, {}).pop(name, None)
            if known and (known := _with_edit(transition, scope, known, node, ancestry.bit[key], edit)):
                parts.setdefault(layer, {})[name] = known
            touched[layer, name] = touched.get((layer, name), 0) | ancestry.bit[key]
        assert node.state_before
        for (layer, name), count in appended(transition.reads.tree(node.state_before), patch).items():
            sets = appends.setdefault(layer, {}).setdefault(name, [])
            sets += [""] * (count.bit_length() - len(sets))
            for place, others in enumerate(sets):
                if count >> place & 1:
                    sets[place] = _packed(_unpacked(others) | ancestry.bit[key])
    fields = {layer: dict(packed) for layer, packed in index.fields.items()}
    for (layer, name), added in touched.items():
        packed = fields.setdefault(layer, {})
        packed[name] = _packed(_unpacked(packed.get(name, "")) | added)
    return EditIndex(index.basis, True, _packed(kept), _packed(edited), fields, appends, parts)


def _with_edit(
    transition: Transition, scope: Scope, known: FieldParts, node: NodeRecord, bit: int, edit: Patch
) -> FieldParts | None:
    """A field's parts after one more node's edit of it. None if it must be merged whole from now on."""
    assert scope.base and node.state_before
    if (changed := changed_parts(transition.reads.tree(scope.base), edit)) is None:
        return None
    writers, adders, before = dict(known.writers), known.adders, transition.reads.tree(node.state_before)
    for part in sorted(changed):
        keys = json.dumps(part[2:])
        writers[keys] = _packed(_unpacked(writers.get(keys, "")) | bit)
        if len(writers) > MAX_PARTS:
            return None
        if value_at(before, part) is ABSENT:
            adders = _packed(_unpacked(adders) | bit)
    return FieldParts(writers, adders)


def _patch(transition: Transition, node: NodeRecord) -> Patch:
    assert node.state_before
    return transition.reads.patch(node.state_before, node.state_after) if node.state_after else []


def _left_by(node: NodeRecord) -> ValueId:
    version = node.state_after or node.state_before
    assert version
    return version


def _packed(nodes: int) -> str:
    return b64encode(zlib.compress(nodes.to_bytes(nodes.bit_length() // 8 + 1), wbits=-9)).decode()


def _unpacked(text: str) -> int:
    return int.from_bytes(zlib.decompress(b64decode(text), wbits=-9)) if text else 0


def _merged(
    transition: Transition, scope: Scope, index: EditIndex, ancestry: Ancestry, follows: Collection[str]
) -> ValueId:
    assert scope.base
    base, codec = transition.reads.tree(scope.base), transition.plan.codec
    types = layer_types(transition.plan, scope.path)

    def is_normalized() -> bool:
        """If not, then the first edits seem to touch fields that they only wrote in another way."""
        return all(same(codec.normalized(tree, types.get(layer, Any)), tree) for layer, tree in base.items())

    if not transition.call("A merge rule", scope.path, is_normalized):
        raise _NeedsLongMerge
    ancestors, edited = ancestry.through(follows), _unpacked(index.edited)
    follows = sorted(follows, key=lambda key: -(ancestry.through([key]) & edited).bit_count())
    similar = _left_by(scope.done[follows[0]])
    values: Patch = []
    insertions: Patch = []
    for layer, fields in index.fields.items():
        for name, packed in fields.items():
            if ancestors & (writers := _unpacked(packed)):
                if name not in base.get(layer, ()):  # The order of the edits decides where a new key goes.
                    raise _NeedsLongMerge
                field = _Field(transition, scope, [layer, name], writers, edited)
                field.learn(follows)
                counts = [_unpacked(each) for each in index.appends.get(layer, {}).get(name, ())]
                missing = field.insertions(follows, counts)
                if missing is not None:
                    values.append(["set", [layer, name], field.value(similar)])
                    insertions += missing
                elif (parts := index.parts.get(layer, {}).get(name)) and (
                    by_part := field.by_part(follows, parts)
                ):
                    values += by_part
                else:
                    values.append(["set", [layer, name], field.after(ancestors & writers)])
    tree = apply(base, values)
    if not insertions:
        return state.version_of(transition, scope, tree, similar)
    return transition.put_state(diff(transition.reads.tree(similar), tree) + insertions, similar)


class _Field:
    """The value of a field, or of a part of one, after a set of its edits.

    It takes the same steps as `values.changes`, backwards.
    """

    def __init__(
        self, transition: Transition, scope: Scope, path: list[str], writers: int, edited: int
    ) -> None:
        assert scope.base
        self._transition, self._scope, self._path = transition, scope, path
        self._writers, self._edited, self._budget = writers, edited, MAX_HEADS
        self._ancestry, self._base = Ancestry.of(transition.graph(scope)), scope.base
        self._types = layer_types(transition.plan, scope.path)
        self._versions = {0: scope.base}
        """By a set of the field's edits, a version that is the merge of these and no others."""

    def learn(self, keys: Iterable[str]) -> None:
        """Note the states that these finished nodes were given."""
        for key in keys:
            node = self._scope.done[key]
            if node.epoch != self._scope.epoch or not node.state_before:
                raise _NeedsLongMerge
            self._versions.setdefault(self._ancestry.ancestors[key] & self._writers, node.state_before)

    def after(self, edits: int) -> Tree:
        if edits in self._versions:
            return self.value(self._versions[edits])
        ancestry = self._ancestry
        heads = sorted(ancestry.heads(edits), key=lambda key: ancestry.merge_order(key, self._edited))
        self._budget -= len(heads)
        if self._budget < 0:
            raise _NeedsLongMerge
        self.learn(heads)
        nodes = [self._scope.done[key] for key in heads]
        if len(nodes) == 1:
            patch = [
                op for op in _patch(self._transition, nodes[0]) if op[1][: len(self._path)] == self._path
            ]
            return self._combined(self.value(nodes[0].state_before), [patch])
        common, seen, shared = self._writers, 0, 0
        for key in heads:
            common &= ancestry.ancestors[key]
            shared |= seen & ancestry.ancestors[key]
            seen |= ancestry.ancestors[key] & self._writers
        values = [self.value(node.state_after) for node in nodes]
        if shared & ~common:  # Some heads share an edit that others lack, and one call would count it twice.
            rest = ancestry.through(heads[:-1]) & self._writers
            common, values = rest & ancestry.ancestors[heads[-1]], [self.after(rest), values[-1]]
        # These conflict unless the field has a rule, and are then left to the long merge.
        return self._combined(self.after(common), [[["set", self._path, value]] for value in values])

    def by_part(self, follows: Sequence[str], parts: FieldParts) -> Patch | None:
        """The patch that sets the field to its value after these nodes.

        None unless one of the nodes has seen every key added, and so has the keys in their merged order.
        """
        ancestry, transition, done = self._ancestry, self._transition, self._scope.done
        ancestors, base = ancestry.through(follows), transition.reads.tree(self._base)
        adders = ancestors & _unpacked(parts.adders)
        if (holder := next((key for key in follows if not adders & ~ancestry.through([key])), None)) is None:
            return None
        by_path: dict[Path, int] = {}
        for keys, packed in parts.writers.items():
            path = up_to_rule(base, (*self._path, *json.loads(keys)), self._types, transition.plan.codec)
            by_path[path] = by_path.get(path, 0) | _unpacked(packed)
        patch = [["set", self._path, self.value(_left_by(done[holder]))]]
        for path, writers in by_path.items():
            if ancestors & writers:
                part = _Field(transition, self._scope, list(path), writers, self._edited)
                part.learn(follows)
                patch.append(["set", list(path), part.after(ancestors & writers)])
        return patch

    def insertions(self, follows: Sequence[str], counts: list[int]) -> Patch | None:
        """The patch that gives the first node's list or dict the items of the other nodes' too.

        None unless all that it lacks was appended. `counts` is the field's entry in `EditIndex.appends`.
        """
        ancestry, reads, (layer, name) = self._ancestry, self._transition.reads, self._path
        edits = {key: ancestry.through([key]) & self._writers for key in follows}
        missing = ancestry.through(follows) & self._writers & ~edits[follows[0]]
        others = ancestry.through(follows) & self._writers & ~reduce(or_, counts, 0)
        if not counts or missing & others or missing.bit_count() > MAX_HEADS:
            return None
        lacking = sorted(ancestry.names(missing), key=lambda key: ancestry.merge_order(key, self._edited))
        tree = reads.tree(_left_by(self._scope.done[follows[0]]))
        if not concatenates(tree, (layer, name), self._types, self._transition.plan.codec):
            return None
        # Another kind of edit conflicts in a list, unless it comes first. In a dict, it may move a key.
        first = tree[layer][name]
        if others and any(type(first) is dict or others & ~ancestry.ancestors[key] for key in lacking):
            return None

        def count(nodes: int) -> int:
            return sum((nodes & each).bit_count() << place for place, each in enumerate(counts))

        runs = []
        for key in reversed(lacking):
            later = ancestry.merged_after(key, self._edited)
            holder = next(each for each in follows if edits[each] & ancestry.bit[key])
            items = entries(self.value(_left_by(self._scope.done[holder])))
            end = len(items) - count(later & edits[holder])
            at = len(first) - count(later & edits[follows[0]])
            runs.append((at, items[end - count(ancestry.bit[key]) : end]))
        return inserting(first, self._path, runs)

    def value(self, version: ValueId | None) -> Tree:
        assert version
        return value_at(self._transition.reads.tree(version), self._path)

    def _combined(self, start: Tree, patches: list[Patch]) -> Tree:
        """The field's value once these parallel patches are merged into `start`."""
        transition, tree = self._transition, self._transition.reads.tree(self._base)
        tree = tree if start is ABSENT else apply(tree, [["set", self._path, start]])
        changes = [Change(self._path[1], patch) for patch in patches]
        merge = partial(merge_changes, tree, changes, self._types, transition.plan.codec)
        return value_at(apply(tree, transition.call("A merge rule", self._scope.path, merge)), self._path)
