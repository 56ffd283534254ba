"""The difference between two trees, as JSON that replays without user code.

A patch is a list of operations. A path holds stored keys and list indexes.

    ["set", path, tree]
    ["del", path]
    ["add", path, tail]                     extends a list or a string
    ["splice", path, start, stop, items]    replaces a slice of a list
    ["order", path, keys]                   moves these keys of a dict to its front
"""

from __future__ import annotations

from itertools import compress, count
from operator import is_not, ne
from typing import Any, TypeAlias

from ..errors import UnreadableRecord
from .trees import TAG, Tree, has_keys, same

Patch: TypeAlias = list[Any]


def diff(old: Tree, new: Tree) -> Patch:
    """The patch that turns `old` into `new`: empty if they are the same, and about as large as the edit."""
    patch: Patch = []
    _diff(old, new, [], patch)
    return patch


def _diff(old: Tree, new: Tree, path: list[Any], patch: Patch) -> None:
    if old is new:
        return
    kind = type(old)
    if kind is type(new):
        if kind is list:
            return _diff_lists(old, new, path, patch)
        if kind is dict and old.get(TAG) == new.get(TAG) and has_keys(old):
            return _diff_dicts(old, new, path, patch)
        if same(old, new):
            return
        if kind is str and old and new.startswith(old):
            return patch.append(["add", path, new[len(old) :]])
    patch.append(["set", path, new])


def _diff_dicts(old: dict[str, Tree], new: dict[str, Tree], path: list[Any], patch: Patch) -> None:
    added = []
    for key, item in new.items():
        if key not in old:
            added.append(key)
            patch.append(["set", [*path, key], item])
        elif old[key] is not item:
            _diff(old[key], item, [*path, key], patch)
    kept = list(old)
    if len(old) + len(added) > len(new):
        patch.extend(["del", [*path, key]] for key in old if key not in new)
        kept = [key for key in old if key in new]
    if TAG not in new and kept + added != list(new):
        patch.append(["order", path, list(new)])


def _diff_lists(old: list[Tree], new: list[Tree], path: list[Any], patch: Patch) -> None:
    # Two versions of a list mostly share their items, and those are passed over without a Python loop.
    unshared = compress(count(), map(is_not, old, new))
    start = next((at for at in unshared if not same(old[at], new[at])), min(len(old), len(new)))
    if dropped := _dropped(old, new, start):
        patch.append(["splice", path, start, start + dropped, []])
        if tail := new[len(old) - dropped :]:
            patch.append(["add", path, tail])
        return
    old_end, new_end = len(old), len(new)
    while min(old_end, new_end) > start and same(old[old_end - 1], new[new_end - 1]):
        old_end -= 1
        new_end -= 1
    paired = min(old_end, new_end)
    for index in range(start, paired):
        _diff(old[index], new[index], [*path, index], patch)
    if paired == len(old) < new_end:
        patch.append(["add", path, new[paired:]])
    elif old_end != new_end:
        patch.append(["splice", path, paired, old_end, new[paired:new_end]])


def _dropped(old: list[Tree], new: list[Tree], start: int) -> int:
    """How many items a list lost at `start` while it grew at its end, as a trimmed chat does. Else zero."""
    if start >= min(len(old), len(new)):
        return 0
    try:
        resume = old.index(new[start], start + 1)
    except ValueError:
        return 0
    end = start + len(old) - resume
    if not same(old[resume:], new[start:end]):
        return 0
    edits_in_place = sum(map(ne, old[start:], new[start:])) + max(0, len(new) - len(old))
    return resume - start if len(new) - end < edits_in_place else 0


def apply(tree: Tree, patch: Patch) -> Tree:
    """The patched tree. It shares everything that the patch leaves alone with `tree`, which is unchanged."""
    if not patch:
        return tree
    top = [tree]
    # Each container is copied once, however many operations pass through it.
    copies: dict[int, Any] = {}

    def own(parent: Any, key: Any) -> Any:
        child = parent[key]
        if id(child) not in copies:
            child = parent[key] = child.copy()
            copies[id(child)] = child
        return child

    try:
        for verb, path, *arguments in patch:
            parent: Any = top
            key: Any = 0
            for step in path:
                parent, key = own(parent, key), step
            if verb == "set":
                parent[key] = arguments[0]
            elif verb == "del":
                del parent[key]
            elif verb == "add" and type(arguments[0]) is str:
                parent[key] = parent[key] + arguments[0]
            elif verb == "add":
                own(parent, key).extend(arguments[0])
            elif verb == "splice":
                start, stop, items = arguments
                own(parent, key)[start:stop] = items
            elif verb == "order":
                entries = parent[key]
                parent[key] = {name: entries[name] for name in arguments[0] if name in entries} | entries
            else:
                raise ValueError(f"unknown operation {verb!r}")
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        raise UnreadableRecord(
            f"A stored patch does not fit the value that it changes: {error!r}."
        ) from error
    return top[0]
