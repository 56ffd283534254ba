"""What differs between two versions of a state, for a person to read."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True, slots=True)
class FieldChange:
    """One thing that an attempt changed in the state. Its values are plain JSON, with secrets masked."""

    path: list[str | int]
    """The fields, keys and indexes that lead to it. A removed item has the index that it had before."""
    kind: Literal["added", "removed", "changed"]
    """What happened to it."""
    before: Any = None
    """The old value, unless it was added."""
    after: Any = None
    """The new value, unless it was removed."""


def differences(old: Any, new: Any, path: tuple[str | int, ...] = ()) -> Iterator[FieldChange]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            if key not in new:
                yield FieldChange([*path, key], "removed", before=old[key])
            elif key not in old:
                yield FieldChange([*path, key], "added", after=new[key])
            else:
                yield from differences(old[key], new[key], (*path, key))
    elif isinstance(old, list) and isinstance(new, list):
        yield from _of_lists(old, new, path)
    elif not _same(old, new):
        yield FieldChange(list(path), "changed", old, new)


def _of_lists(old: list[Any], new: list[Any], path: tuple[str | int, ...]) -> Iterator[FieldChange]:
    """The items at both ends that are still there are set aside, so one insertion is one change."""
    shorter, start, end = min(len(old), len(new)), 0, 0
    while start < shorter and _same(old[start], new[start]):
        start += 1
    while start + end < shorter and _same(old[-1 - end], new[-1 - end]):
        end += 1
    for index in range(start, shorter - end):
        yield from differences(old[index], new[index], (*path, index))
    for index in range(shorter - end, len(old) - end):
        yield FieldChange([*path, index], "removed", before=old[index])
    for index in range(shorter - end, len(new) - end):
        yield FieldChange([*path, index], "added", after=new[index])


def _same(old: Any, new: Any) -> bool:
    """To `==`, 1 is the same as True."""
    if isinstance(old, dict | list) and type(old) is type(new):
        return len(old) == len(new) and not any(differences(old, new))
    return type(old) is type(new) and (old == new or (old != old and new != new))
