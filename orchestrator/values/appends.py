"""The commonest edit of a state: appending to a list that has no merge rule.

`changes` concatenates such edits, so they can be merged without comparing or copying what the list holds.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any

from .codec import Codec
from .hints import child_hint
from .patches import Patch
from .rules import rule_of
from .trees import TAG, Tree

Field = tuple[str, str]
"""A layer of the state, and the name of a field in that layer."""


def appended(patch: Patch) -> dict[Field, list[Tree]]:
    """The new items of each field that a patch of the state only appends to."""
    operations = Counter(tuple(path[:2]) for _, path, *_ in patch)
    return {
        (path[0], path[1]): rest[0]
        for verb, path, *rest in patch
        if verb == "add" and len(path) == 2 and operations[tuple(path)] == 1 and type(rest[0]) is list
    }


def is_plain_list(state: Tree, field: Field, types: Mapping[str, Any], codec: Codec) -> bool:
    """Whether the field holds a list in this state, and no merge rule applies to it."""
    layer, name = field
    fields, declared = state.get(layer), types.get(layer, Any)
    if type(fields) is not dict or type(fields.get(name)) is not list:
        return False
    stored = codec.class_of(fields[TAG]) if TAG in fields else None  # It may be a subclass.
    return not any(map(rule_of, [declared, child_hint(declared, name), child_hint(stored or Any, name)]))
