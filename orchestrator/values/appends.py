"""The commonest edit of a state: appending items to a list, or new keys to a dict, that has no merge rule.

`changes` concatenates such edits, so they can be merged without comparing what the list or the dict holds.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from .codec import Codec
from .hints import alternatives, child_hint, fields_of
from .patches import Patch
from .rules import rule_of
from .trees import TAG, Tree

Field = tuple[str, str]
"""A layer of the state, and the name of a field in that layer."""


def appended(state: Tree, patch: Patch) -> Counter[Field]:
    """How many items or keys a patch adds to each field of the state that it changes in no other way."""
    counts, others = Counter[Field](), set()
    for verb, path, *arguments in patch:
        value = _value(state, field := tuple(path[:2])) if len(path) > 1 else None
        if type(value) is list and verb == "add" and len(path) == 2:
            counts[field] += len(arguments[0])
        elif type(value) is dict and verb == "set" and len(path) == 3 and path[2] not in value:
            counts[field] += 1
        else:
            others.add(tuple(path[:2]))
    return Counter({field: count for field, count in counts.items() if field not in others})


def concatenates(state: Tree, field: Field, types: Mapping[str, Any], codec: Codec) -> bool:
    """Whether the field holds a list or a plain dict in this state, and no merge rule applies to it."""
    (layer, name), value = field, _value(state, field)
    if type(value) is not list and (type(value) is not dict or TAG in value):
        return False
    declared = types.get(layer, Any)
    stored = codec.class_of(state[layer][TAG]) if TAG in state[layer] else None  # It may be a subclass.
    hints = [child_hint(declared, name), child_hint(stored or Any, name)]
    if any(fields_of(option) for hint in hints for option in alternatives(hint)):  # Each key may have a rule.
        return False
    return not any(map(rule_of, [declared, *hints, *(child_hint(hint, "") for hint in hints)]))


def entries(value: Tree) -> list[Any]:
    """A list's items, or a dict's keys with their values."""
    return list(value.items()) if type(value) is dict else value


def inserting(value: Tree, path: list[str], runs: Sequence[tuple[int, list[Any]]]) -> Patch | None:
    """The patch that puts each run of `entries` at its index of `value`. The last run is given first.

    None if a dict would get a key twice.
    """
    if type(value) is list:
        return [["splice", path, at, at, run] for at, run in runs]
    keys = list(value)
    for at, run in runs:
        keys[at:at] = [key for key, _ in run]
    if len(set(keys)) < len(keys):
        return None
    patch = [["set", [*path, key], item] for _, run in reversed(runs) for key, item in run]
    if runs and runs[-1][0] < len(value):
        patch.append(["order", path, keys[: runs[0][0] + len(patch)]])
    return patch


def _value(state: Tree, field: Field) -> Tree:
    fields = state.get(field[0])
    return fields.get(field[1]) if type(fields) is dict else None
