"""Run-time type checks, which convert nothing."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal, get_args, get_origin

from ..errors import InvalidInput
from .hints import (
    class_of,
    constrained_classes,
    fields_of,
    generic_parts,
    is_typed_dict,
    members,
    name_of,
    required_keys,
    unwrap,
)
from .text import brief_str
from .trees import spell

Path = tuple[Any, ...]

PROMOTIONS: Mapping[type, tuple[type, ...]] = {float: (int,), complex: (int, float)}
"""The other classes that an annotation of a number accepts."""


class Mismatch(Exception):
    """Something is wrong at `path`. The text names types and never values, which may be secret."""

    def __init__(self, path: Path, problem: str) -> None:
        self.path = path
        self.problem = problem

    @classmethod
    def of(cls, path: Path, hint: Any, found: type | str) -> Mismatch:
        """A value of the type `found` stands where a `hint` is declared."""
        return cls(
            path, f"expected {name_of(hint)}, got {found if isinstance(found, str) else name_of(found)}"
        )

    @classmethod
    def among(cls, failures: Sequence[Mismatch], fallback: Mismatch) -> Mismatch:
        """The failure of the union's member that came closest."""
        best = max(failures, key=lambda found: (len(found.path), not found.problem.startswith("expected")))
        return fallback if best.path == fallback.path and best.problem.startswith("expected") else best

    def explain(self, declared: Any) -> InvalidInput:
        """The error for users, about a whole value of the type `declared`."""
        where = f" at {spell(self.path)}" if self.path else ""
        field = brief_str(self.path[0]) if self.path else None
        return InvalidInput(f"Not a valid {name_of(declared)}{where}: {self.problem}.", field=field)


def check(value: Any, declared: Any, path: Path = (), chunk: bool = False) -> None:
    """Raise `Mismatch` unless the value has the type. Containers are searched; structs go by their class.

    A `chunk` of a dict may lack keys that other chunks bring.
    """
    if type(value) is declared:
        return
    hint, _ = unwrap(declared)
    if options := members(hint):
        failures = []
        for option in options:
            try:
                return check(value, option, path, chunk)
            except Mismatch as failure:
                failures.append(failure)
        raise Mismatch.among(failures, Mismatch.of(path, hint, type(value)))
    cls, arguments = class_of(hint), get_args(hint)
    if get_origin(hint) is Literal:
        if not any(type(value) is type(option) and value == option for option in arguments):
            raise Mismatch.of(path, hint, f"another {type(value).__name__}")
    elif cls is None:
        return
    elif not is_instance(value, cls):
        raise Mismatch.of(path, hint, type(value))
    elif is_typed_dict(cls):
        require(() if chunk else required_keys(cls), value, path)
        for name, field in fields_of(hint).items():
            if name in value:
                check(value[name], field, (*path, name), chunk)
    elif arguments and isinstance(value, Collection) and not fields_of(hint):
        if issubclass(cls, Mapping) and isinstance(value, Mapping):
            for key, item in value.items():
                check(key, arguments[0], (*path, key))
                check(item, arguments[1] if len(arguments) > 1 else Any, (*path, key), chunk)
        elif cls.__module__ in ("builtins", "collections", "collections.abc"):
            for index, (item, inner) in enumerate(
                zip(value, item_hints(hint, len(value), path), strict=True)
            ):
                check(item, inner, (*path, index))


def is_instance(value: Any, cls: Any) -> bool:
    """`isinstance` as annotations mean it: an int is a float, and a bool is no number."""
    if cls is int or cls in PROMOTIONS:
        return isinstance(value, (cls, *PROMOTIONS.get(cls, ()))) and not isinstance(value, bool)
    if is_typed_dict(cls):
        return isinstance(value, dict)
    if getattr(cls, "_is_protocol", False) and not getattr(cls, "_is_runtime_protocol", False):
        return True
    return isinstance(value, constrained_classes(cls) or cls) or type(value) is generic_parts(cls)[0]


def item_hints(hint: Any, count: int, path: Path) -> Sequence[Any]:
    """The hint of each of the `count` items of a collection."""
    arguments = get_args(hint)
    if class_of(hint) is not tuple or not arguments or arguments[-1] is ...:
        return [arguments[0] if arguments else Any] * count
    if len(arguments) != count:
        raise Mismatch(path, f"it needs {len(arguments)} items and has {count}")
    return arguments


def require(names: Collection[str], present: Collection[str], path: Path) -> None:
    """Raise `Mismatch` for the first of `names` that is not `present`."""
    for name in names:
        if name not in present:
            raise Mismatch((*path, name), "this field is required")
