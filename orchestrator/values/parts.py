"""The parts of a state's field: the places in its nested dicts and structs that `changes` merges apart."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from .codec import Codec
from .hints import child_hint
from .patches import Patch
from .rules import rule_of
from .structs import ABSENT
from .trees import TAG, Tree, has_keys

Path = tuple[str, ...]
"""A layer of the state, the name of a field, and any keys below it."""


def value_at(state: Tree, path: Sequence[str]) -> Tree:
    """`ABSENT` if a key on the way is missing."""
    for key in path:
        state = state.get(key, ABSENT) if type(state) is dict else ABSENT
    return state


def changed_parts(base: Tree, patch: Patch) -> set[Path] | None:
    """The places that a patch changes, each as deep as the dicts and structs of `base` go.

    None if it replaces or reorders one of those, removes a key from it, or gives a struct a new field.
    """
    parts = set()
    for verb, path, *_ in patch:
        holder, tree, depth = base, base, 0
        while has_keys(tree) and depth < len(path):
            holder, tree, depth = tree, tree.get(path[depth], ABSENT), depth + 1
        removed = verb == "del" and depth == len(path)
        if depth < 3 or has_keys(tree) or removed or (tree is ABSENT and TAG in holder):
            return None
        parts.add(tuple(path[:depth]))
    return parts


def up_to_rule(base: Tree, part: Path, types: Mapping[str, Any], codec: Codec) -> Path:
    """The path as far as the first place that may have a merge rule, which merges all below it as one."""
    hints = [types.get(part[0], Any)]
    for depth in range(1, len(part)):
        if any(map(rule_of, hints)):
            return part[: max(depth, 2)]
        if TAG in (tree := value_at(base, part[:depth])):
            hints.append(codec.class_of(tree[TAG]) or Any)  # It may be a subclass.
        hints = [child_hint(hint, part[depth]) for hint in hints]
    return part
