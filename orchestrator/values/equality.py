"""Whether two values are equal, also where `==` cannot say: for arrays, and for classes without `__eq__`."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

_Seen = dict[tuple[int, int], tuple[Any, Any]]
"""The pairs already compared, by id. Holding them keeps their ids from being used again."""


def equal(a: Any, b: Any) -> bool | None:
    """True or False, or None if the values give no way to tell."""
    try:
        return _equal(a, b, {})
    except RecursionError:
        return None


def _equal(a: Any, b: Any, seen: _Seen) -> bool | None:
    if a is b or (id(a), id(b)) in seen:
        return True
    try:
        answer = a == b
    except Exception:  # As for a list or a dataclass that holds arrays.
        answer = None
    if answer is True:
        return True
    if answer is not None and answer is not False:
        return _all_equal(a, b, answer)
    cls = type(a)
    if cls is not type(b):
        return False
    seen[id(a), id(b)] = a, b
    if cls in (list, tuple):
        return len(a) == len(b) and _every(_equal(x, y, seen) for x, y in zip(a, b, strict=True))
    if cls is dict:
        return a.keys() == b.keys() and _every(_equal(item, b[key], seen) for key, item in a.items())
    if cls is float:
        return bool(a != a and b != b)
    return False if answer is False and _defines_equality(cls) else _same_contents(a, b, seen)


def _defines_equality(cls: Any) -> bool:
    """Whether `==` compares more than the identity of the class's instances."""
    return cls.__eq__ is not object.__eq__


def _all_equal(a: Any, b: Any, itemwise: Any) -> bool | None:
    """For arrays and tables, whose `==` compares item by item. NaN counts as equal to NaN."""
    try:
        if getattr(a, "shape", ()) != getattr(b, "shape", ()):
            return False
        with contextlib.suppress(Exception):
            itemwise = itemwise | ((a != a) & (b != b))
        for _ in range(2):  # A table's `all()` gives one answer for each column.
            itemwise = itemwise.all() if hasattr(itemwise, "all") else itemwise
        return bool(itemwise)
    except Exception:
        return None


def _same_contents(a: Any, b: Any, seen: _Seen) -> bool | None:
    """Compare what `copy` would copy. A private attribute may be a cache, so a difference there is None."""
    try:
        first, second = dict(_contents(a)), dict(_contents(b))
    except Exception:
        return None
    verdicts = [True if first.keys() == second.keys() else None]
    for name in first.keys() & second.keys():
        verdict = _equal(first[name], second[name], seen)
        verdicts.append(verdict or (None if str(name).startswith("_") else verdict))
    return _every(verdicts)


def _contents(value: Any) -> Iterator[tuple[Any, Any]]:
    _, arguments, state, items, entries = (*value.__reduce_ex__(4), None, None, None)[:5]
    yield "made from", (arguments, list(items or ()), list(entries or ()))
    for part in state if type(state) is tuple and len(state) == 2 and type(state[1]) is dict else [state]:
        if type(part) is dict:
            yield from part.items()
        elif part is not None:
            yield "own state", part


def _every(verdicts: Iterable[bool | None]) -> bool | None:
    result: bool | None = True
    for verdict in verdicts:
        if verdict is False:
            return False
        result = result and verdict
    return result
