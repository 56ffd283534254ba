"""Merging the state patches of tasks that ran in parallel, or in any partial order.

The merge descends the state. At each place it takes the edits that touch that place, and splits them into
consecutive groups, in which every edit saw all edits of the earlier groups. A group of one edit is applied.
In a larger group the field's `Merge` rule decides if there is one. Otherwise edits of a dict or a struct are
merged key by key, appends to a list are concatenated, and anything else is a conflict.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ..errors import MergeConflict, NodeFailed
from .codec import Codec
from .hints import child_hint, class_of, is_struct, unwrap
from .patches import Patch, apply, diff
from .rules import Merge, has_rules, rule_of
from .structs import ABSENT, layout_of
from .text import brief_str
from .trees import TAG, Tree, has_keys, plain_key, same, spell

_Path = tuple[str, ...]


class Change(NamedTuple):
    """What one node did to the state.

    `after` holds the index of every earlier change that the node saw, directly or not: its patch was made
    against the merge of those. Two changes are parallel when neither is in the other's `after`.
    """

    name: str
    patch: Patch
    after: frozenset[int] = frozenset()


class _Edit(NamedTuple):
    """The part of a change that touches one place, with paths that start there."""

    number: int
    name: str
    after: frozenset[int]
    patch: Patch


def merge_changes(base: Tree, changes: Sequence[Change], types: Mapping[str, Any], codec: Codec) -> Patch:
    """One patch on `base`, a tree of states by layer name, that has the effect of all the changes.

    Raises `MergeConflict`, or `NodeFailed` if a rule raises.
    """
    edits = [
        _Edit(i, change.name, change.after, change.patch) for i, change in enumerate(changes) if change.patch
    ]
    if not edits:
        return []
    ruled = {name: state for name, state in types.items() if has_rules(state)}
    if len(edits) == 1 and not ruled:
        return edits[0].patch
    start, edits = _normalized(base, edits, types, codec)
    return diff(base, _Merger(ruled, codec).merge(start, edits, Any, ()))


def _normalized(
    base: Tree, edits: list[_Edit], types: Mapping[str, Any], codec: Codec
) -> tuple[Tree, list[_Edit]]:
    """The base and the edits, restated so that writing a value back with another serializer is no change."""
    for layer in dict.fromkeys(operation[1][0] for edit in edits for operation in edit.patch if operation[1]):
        declared, stored = types.get(layer, Any), base.get(layer)
        if same(start := codec.normalized(stored, declared), stored):
            continue
        touching = {edit.number for edit in edits if any(op[1][:1] == [layer] for op in edit.patch)}
        for index, edit in enumerate(edits):
            if edit.number in touching and touching.isdisjoint(edit.after):
                left = apply(base, [op for op in edit.patch if op[1][:1] == [layer]])[layer]
                restated = diff({layer: start}, {layer: codec.normalized(left, declared)})
                edits[index] = edit._replace(
                    patch=[op for op in edit.patch if op[1][:1] != [layer]] + restated
                )
        base = {**base, layer: start}
    return base, [edit for edit in edits if edit.patch]


class _Merger:
    def __init__(self, ruled: Mapping[str, Any], codec: Codec) -> None:
        self._ruled = ruled
        self._codec = codec

    def merge(self, tree: Tree, edits: list[_Edit], hint: Any, path: _Path) -> Tree:
        """The tree at `path` after the edits. `ABSENT` stands for a key that is not there."""
        ruled = path[0] in self._ruled if path else bool(self._ruled)
        rule = rule_of(hint) if ruled else None
        for group in _in_series(edits):
            if rule:
                tree = self._by_rule(rule, tree, group, path)
            elif len(group) == 1 and not ruled:
                tree = _patched(tree, group[0].patch)
            elif has_keys(tree) and not any(map(_replaces, group)):
                tree = self._by_key(tree, group, hint, path)
            elif len(group) == 1:
                tree = _patched(tree, group[0].patch)
            elif type(tree) is list and all(map(_appends, group)):
                tree = [*tree, *(item for edit in group for _, _, tail in edit.patch for item in tail)]
            else:
                blamed = next(e for e in group if (_replaces(e) if has_keys(tree) else not _appends(e)))
                remedy = "Give the field a Merge rule, or in a StateGraph pass merge= to add_parallel."
                if tree is ABSENT:
                    remedy = (
                        f"Each created it: for a list or a dict that both add to, create it first. {remedy}"
                    )
                raise _conflict(blamed, group, path, remedy)
        return tree

    def _by_key(self, tree: dict[str, Tree], group: list[_Edit], hint: Any, path: _Path) -> Tree:
        below: dict[str, list[_Edit]] = {}
        orders: Patch = []
        for edit in group:
            for operation in edit.patch:
                verb, steps, *arguments = operation
                if not steps:
                    orders.append(operation)
                    continue
                edits = below.setdefault(steps[0], [])
                if not edits or edits[-1].number != edit.number:
                    edits.append(edit._replace(patch=[]))
                edits[-1].patch.append([verb, steps[1:], *arguments])
        cls = self._codec.class_of(tree[TAG]) if TAG in tree else None
        if cls is not None and cls is not class_of(unwrap(hint)[0]):
            hint = cls
        merged = dict(tree)
        for key, edits in below.items():
            child = tree.get(key, ABSENT)
            if child is ABSENT and is_struct(cls) and key in layout_of(cls).names:
                child, edits = self._from_default(cls, tree, key, edits)
            if not path:
                inner = self._ruled.get(key, Any)
            else:
                inner = child_hint(hint, key) if path[0] in self._ruled else Any
            merged[key] = self.merge(child, edits, inner, (*path, key))
            if merged[key] is ABSENT:
                del merged[key]
        return apply(merged, orders)

    def _from_default(self, cls: Any, tree: Tree, name: str, edits: list[_Edit]) -> tuple[Tree, list[_Edit]]:
        """The base and the edits for a field that the stored struct lacks, because the class gained it later.

        Each task decoded the field's default, so each patch seems to set the field. The edits are restated as
        changes to the default.
        """
        if layout_of(cls).is_required(name):
            return ABSENT, edits
        start = self._codec.encode(self._codec.decode(tree)).get(name, ABSENT)
        if start is ABSENT:
            return ABSENT, edits
        numbers = {edit.number for edit in edits}
        restated = [
            edit._replace(patch=diff(start, _patched(start, edit.patch)))
            if numbers.isdisjoint(edit.after)
            else edit
            for edit in edits
        ]
        return start, [edit for edit in restated if edit.patch]

    def _by_rule(self, rule: Merge, tree: Tree, group: list[_Edit], path: _Path) -> Tree:
        def combine(base: Tree, trees: list[Tree], edits: list[_Edit]) -> Tree:
            if any(found is ABSENT for found in trees):
                if len(trees) == 1:
                    return ABSENT
                blamed = edits[trees.index(ABSENT) if len(trees) == len(edits) else -1]
                raise _conflict(
                    blamed, edits, path, "One of them deleted it, which no Merge rule can combine."
                )
            start = None if base is ABSENT else self._codec.decode(base)
            values = [self._codec.decode(found) for found in trees]
            try:
                value = rule.fn(start, values)
            except MergeConflict as error:
                raise _conflict(edits[0], edits, path, brief_str(error), trees) from None
            except Exception as error:
                raise NodeFailed.wrap(error, f"The Merge rule of {_field(path)!r}") from error
            return self._codec.encode(value)

        numbers = {edit.number for edit in group}
        if all(numbers.isdisjoint(edit.after) for edit in group):
            return combine(tree, [_patched(tree, edit.patch) for edit in group], group)
        return _History(tree, group, combine).result()


class _History:
    """A rule applied over a partial order, each time from the common ancestors, as version control does.

    A set of edits is an integer with one bit for each.
    """

    def __init__(self, base: Tree, edits: list[_Edit], combine: Any) -> None:
        self._edits = edits
        self._combine = combine
        bits = {edit.number: 1 << index for index, edit in enumerate(edits)}
        self._ancestors = [sum(bits.get(number, 0) for number in edit.after) for edit in edits]
        self._merged: dict[int, Tree] = {0: base}
        self._left: list[Tree] = []
        """The value that each edit left."""

    def result(self) -> Tree:
        """The value after all the edits."""
        for edit, ancestors in zip(self._edits, self._ancestors, strict=True):
            self._left.append(_patched(self._value(ancestors), edit.patch))
        return self._value((1 << len(self._edits)) - 1)

    def _value(self, wanted: int) -> Tree:
        stack = [wanted]
        while stack:
            if stack[-1] in self._merged:
                stack.pop()
                continue
            heads = self._heads(stack[-1])
            common, rest = self._split(heads)
            if missing := [part for part in (common, rest) if part not in self._merged]:
                stack.extend(missing)
                continue
            trees = [self._merged[rest], self._left[heads[-1]]] if rest else [self._left[h] for h in heads]
            edits = [self._edits[head] for head in heads]
            self._merged[stack.pop()] = self._combine(self._merged[common], trees, edits)
        return self._merged[wanted]

    def _heads(self, edits: int) -> list[int]:
        """The edits of the set that no other follows, in declared order."""
        heads = []
        while edits:
            heads.append(edits.bit_length() - 1)
            edits &= ~(self._ancestors[heads[-1]] | 1 << heads[-1])
        return heads[::-1]

    def _split(self, heads: list[int]) -> tuple[int, int]:
        """The common ancestors of `heads`, and the edits to merge before the last head (0 if none)."""
        common = -1
        for head in heads:
            common &= self._ancestors[head]
        seen = shared = 0
        for head in heads:
            shared |= seen & self._ancestors[head]
            seen |= self._ancestors[head]
        if not shared & ~common:
            return common, 0
        # Some heads share an ancestor that others lack, and one call would count it twice.
        rest = 0
        for head in heads[:-1]:
            rest |= self._ancestors[head] | 1 << head
        return rest & self._ancestors[heads[-1]], rest


def _in_series(edits: list[_Edit]) -> Iterator[list[_Edit]]:
    """The smallest groups such that each edit follows all edits of all earlier groups."""
    starts = []
    reach = len(edits)
    for index in reversed(range(len(edits))):
        after, followed = edits[index].after, 0
        while followed < min(index, reach) and edits[followed].number in after:
            followed += 1
        reach = followed
        if reach == index:
            starts.append(index)
    starts.reverse()
    for start, stop in zip(starts, [*starts[1:], len(edits)], strict=False):
        yield edits[start:stop]


def _patched(tree: Tree, patch: Patch) -> Tree:
    holder = apply({} if tree is ABSENT else {"": tree}, [[op[0], ["", *op[1]], *op[2:]] for op in patch])
    return holder.get("", ABSENT)


def _replaces(edit: _Edit) -> bool:
    return any(not operation[1] and operation[0] != "order" for operation in edit.patch)


def _appends(edit: _Edit) -> bool:
    return all(op[0] == "add" and not op[1] and type(op[2]) is list for op in edit.patch)


def _field(path: _Path) -> str:
    return spell([plain_key(key) for key in path[1:]]) or "the whole state"


def _conflict(
    blamed: _Edit, group: list[_Edit], path: _Path, remedy: str, left: Sequence[Tree] = ()
) -> Exception:
    """The error that names `blamed` and an edit parallel to it.

    `left` holds the values that the edits left. An edit that left a different value is named by preference.
    """
    # Pair from the end: when there are fewer values than edits, the last value is still the last edit's.
    dissenters = [edit for edit, tree in zip(group[::-1], left[::-1], strict=False) if tree != left[0]]
    rivals = [
        edit
        for edit in (*dissenters, *group)
        if edit is not blamed and edit.number not in blamed.after and blamed.number not in edit.after
    ]
    if not rivals:
        return MergeConflict(f"Node {blamed.name!r} changed {_field(path)!r}. {remedy}", nodes=[blamed.name])
    first, second = (edit.name for edit in sorted([blamed, rivals[0]], key=lambda edit: edit.number))
    return MergeConflict(
        f"Nodes {first!r} and {second!r} both changed {_field(path)!r}. {remedy}", nodes=[first, second]
    )
