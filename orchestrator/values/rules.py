"""What users say about combining values: markers on state fields, and functions registered by type."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, ClassVar, get_args, get_origin

from ..errors import MergeConflict
from .equality import equal
from .hints import class_of, fields_of, is_typed_dict, members, name_of, reachable, unwrap


@dataclass(frozen=True)
class Merge:
    """Says how changes to a state field combine: `Annotated[int, Merge(fn)]`.

    `fn(base, values)` gets the value that the nodes started from (`None` if there was none) and the value
    left by each node that changed it, in declared order, even if only one did. It returns the new value.
    """

    fn: Callable[[Any, list[Any]], Any]

    same: ClassVar[Merge]
    """Parallel nodes may all change the field, as long as they leave equal values."""
    sum: ClassVar[Merge]
    """The number grows by the sum of what the parallel nodes added to it."""

    def __post_init__(self) -> None:
        if not callable(self.fn):
            raise TypeError(f"Merge takes a function of (base, values), not {type(self.fn).__name__}.")

    def __call__(self, base: Any, values: list[Any]) -> Any:
        return self.fn(base, values)


def _same(base: Any, values: list[Any]) -> Any:
    if not all(equal(value, values[0]) for value in values[1:]):
        raise MergeConflict("Merge.same needs equal values, and they differ.")
    return values[0]


def _sum(base: Any, values: list[Any]) -> Any:
    total = values[0]
    for value in values[1:]:
        total = total + (value if base is None else value - base)
    return total


Merge.same = Merge(_same)
Merge.sum = Merge(_sum)


class Replace:
    """Marks a list that a thread's next turn replaces, not extends: `Annotated[list[str], Replace]`."""


class Shared:
    """Marks a state field that a subgraph has in common with the enclosing state: `Annotated[int, Shared]`.

    If both state classes mark the field, the subgraph starts with the enclosing state's value. When the
    subgraph ends, its own value replaces the enclosing one.
    """


@lru_cache(maxsize=1024)
def shared_fields(outer: Any, inner: Any) -> tuple[str, ...]:
    """The fields that both state types mark as `Shared`."""
    marked = [name for name, hint in fields_of(outer).items() if Shared in markers(hint)]
    return tuple(name for name in marked if Shared in markers(fields_of(inner).get(name, Any)))


def markers(hint: Any) -> list[Any]:
    """The `Annotated` metadata of a hint and of its alternatives, outermost last."""
    hint, metadata = unwrap(hint)
    return [*(marker for option in members(hint) for marker in markers(option)), *metadata]


def rule_of(hint: Any) -> Merge | None:
    """The outermost `Merge` marker of a hint, if it has one."""
    return next((marker for marker in reversed(markers(hint)) if isinstance(marker, Merge)), None)


@lru_cache(maxsize=1024)
def has_rules(state_type: Any) -> bool:
    """Whether merging changes to a state of this type may run user code."""
    return any(isinstance(marker, Merge) for _, metadata in reachable([state_type]) for marker in metadata)


Combine = Callable[[list[Any]], Any]


class Combiners:
    """Functions by the type that they combine: a class, which covers its subclasses, or `list[Class]`."""

    def __init__(self, registrar: str) -> None:
        self._registrar = registrar
        self._by_class: dict[type, Combine] = {}
        self._by_item: dict[type, Combine] = {}

    def register(self, hint: Any, fn: Combine) -> None:
        """Use `fn` for values of the type `hint`. Raises `TypeError` if values do not show that type."""
        table, cls = self._by_class, hint
        if get_origin(hint) is list and get_args(hint):
            items = [item for item in members(get_args(hint)[0]) or get_args(hint) if item is not type(None)]
            table, cls = self._by_item, items[0] if len(items) == 1 else None
        if not isinstance(cls, type) or cls is Any or is_typed_dict(cls):
            raise TypeError(
                f"{self._registrar} cannot tell a {name_of(hint)} from other values at run time. "
                "Give it a class, or list[Class]."
            )
        if not callable(fn):
            raise TypeError(
                f"{self._registrar} takes a function of a list of values, not {type(fn).__name__}."
            )
        table[cls] = fn

    def for_values(self, values: Sequence[Any]) -> Combine | None:
        """The function for the nearest class that all the values belong to."""
        if self._by_item and all(type(value) is list for value in values):
            items = [item for value in values for item in value if item is not None]
            if found := _nearest(self._by_item, items):
                return found
        return _nearest(self._by_class, values)

    def covers(self, hint: Any) -> bool:
        """Whether there is a function for values of this unwrapped type."""
        cls = class_of(hint)
        if cls is list and get_args(hint):
            item = unwrap(get_args(hint)[0])[0]
            kinds = [class_of(unwrap(option)[0]) for option in members(item) or [item]]
            if self._by_item and any(
                kind is None or issubclass(kind, tuple(self._by_item)) for kind in kinds
            ):
                return True
        return any(base in self._by_class for base in cls.__mro__)

    def may_cover(self, hint: Any) -> bool:
        """Whether there is a function for some values of this unwrapped type."""
        cls = class_of(hint)
        return any(cls in known.__mro__ for known in self._by_class) or (hint is list and bool(self._by_item))


def _nearest(table: dict[type, Combine], values: Sequence[Any]) -> Combine | None:
    for base in type(values[0]).__mro__ if values else ():
        if base in table and all(isinstance(value, base) for value in values):
            return table[base]
    return None
