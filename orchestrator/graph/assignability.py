"""Decides whether the values of one annotation fit another.

A verdict is True if all of them do, False if none does, and None if only a run can tell. Containers
are covariant, since every node gets its own copy of a value.
"""

from __future__ import annotations

import collections.abc
import enum
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from types import NoneType
from typing import Any, Literal, Never, NewType, NoReturn, get_args, get_origin

from typing_extensions import is_protocol

from ..values.checking import PROMOTIONS
from ..values.hints import (
    alternatives,
    class_of,
    constrained_classes,
    fields_of,
    generic_parts,
    is_struct,
    is_typed_dict,
    required_keys,
    show_type,
    substitute,
    union,
    unwrap,
)

Verdict = bool | None
_Seen = tuple[tuple[Any, Any], ...]


@dataclass(frozen=True)
class KeyedType:
    """The type of `{key: value}`, which is what `output_key` makes."""

    key: str
    value: Any


def show(hint: Any) -> str:
    """`show_type` for a type that may be `KeyedType`."""
    return f"{{{hint.key!r}: {show(hint.value)}}}" if isinstance(hint, KeyedType) else show_type(hint)


def annotation(hint: Any) -> Any:
    """An ordinary annotation for a type that may be `KeyedType`."""
    return dict[str, annotation(hint.value)] if isinstance(hint, KeyedType) else hint  # type: ignore[misc]


def every(verdicts: Iterable[Verdict]) -> Verdict:
    """The verdict on a value whose parts must all fit."""
    found = set(verdicts)
    return False if False in found else None if None in found else True


def either(verdicts: Iterable[Verdict]) -> Verdict:
    """The verdict on a value that may be any one of several."""
    found = set(verdicts) or {True}
    return found.pop() if len(found) == 1 else None


def cases(hint: Any) -> list[Any]:
    """The types to judge one by one: each member of a union, and each value of a `Literal`."""
    found: list[Any] = []
    for option in alternatives(hint, keep_new_type=True, keep_none=True):
        if get_origin(option) is Literal:
            found += [NoneType if value is None else Literal[value] for value in get_args(option)]
        else:
            found += constrained_classes(option) or [option]
    return found


def keys_of(hint: Any) -> Mapping[str, Any] | None:
    """The type under each key of a dict type that lists its keys, or None for any other type."""
    hint, _ = unwrap(hint, keep_new_type=True)
    if isinstance(hint, KeyedType):
        return {hint.key: hint.value}
    return fields_of(hint) if is_typed_dict(class_of(hint)) else None


def named_fields(hint: Any) -> Mapping[str, Any] | None:
    """The fields that a path can step into. A NamedTuple has none, because it is stored as one value."""
    return fields_of(hint) if is_struct(class_of(hint)) else keys_of(hint)


def certain_keys(hint: Any) -> set[str]:
    """The keys that every value of a dict type has."""
    hint, _ = unwrap(hint, keep_new_type=True)
    if isinstance(hint, KeyedType):
        return {hint.key}
    return set(required_keys(class_of(hint))) if is_typed_dict(class_of(hint)) else set()


def fits(given: Any, wanted: Any, seen: _Seen = ()) -> Verdict:
    """Whether a value of type `given` is one of type `wanted`."""
    if given is wanted or wanted is Any or (given, wanted) in seen:
        return True
    if len(seen) > 40:
        return None
    seen = (*seen, (given, wanted))
    choices = cases(wanted)

    def fits_a_choice(member: Any) -> Verdict:
        verdicts = {_fits(member, choice, seen) for choice in choices}
        return True if True in verdicts else None if None in verdicts else False

    return either(map(fits_a_choice, cases(given)))


def fits_as_part(given: Any, wanted: Any) -> Verdict:
    """Like `fits`, for a dict that other dicts will be merged with, and that may therefore lack keys."""

    def verdict(member: Any, choice: Any) -> Verdict:
        has, needs = keys_of(member), keys_of(choice)
        if has is None or needs is None:
            return fits(member, choice)
        return every(fits(has[key], needs[key]) for key in has if key in needs)

    found = [{verdict(member, choice) for choice in cases(wanted)} for member in cases(given)]
    return either(True if True in each else None if None in each else False for each in found)


def field_type(hint: Any, key: str) -> Any | None:
    """The type under a key of a dict or a field of a model, or None if no value of this type has it."""
    found = [each for member in cases(hint) if (each := _field_type(member, key)) is not None]
    return None if not found else found[0] if len(found) == 1 else union(map(annotation, found))


def _field_type(hint: Any, key: str) -> Any | None:
    if isinstance(hint, NewType):
        return field_type(hint.__supertype__, key)
    fields = named_fields(hint)
    if fields is not None:
        is_open = getattr(hint, "model_config", {}).get("extra") == "allow"
        return fields.get(key, Any if is_open else None)
    cls, _ = generic_parts(hint)
    if isinstance(cls, type) and issubclass(cls, Mapping):
        keys, values = _arguments_as(hint, Mapping) or (Any, Any)
        return None if fits(Literal[key], keys) is False else values
    return Any if hint is Any or not isinstance(cls, type) or is_protocol(cls) else None


def _fits(given: Any, wanted: Any, seen: _Seen) -> Verdict:
    if wanted is Any or given in (NoReturn, Never) or given == wanted:
        return True
    if given is Any:
        return None
    if isinstance(given, NewType):
        if isinstance(wanted, NewType) and not isinstance(given.__supertype__, NewType):
            return None if _derives(wanted, given) else False
        return fits(given.__supertype__, wanted, seen)
    if isinstance(wanted, NewType):
        return fits(given, wanted.__supertype__, seen)
    if get_origin(given) is Literal:
        (value,) = get_args(given)
        if get_origin(wanted) is Literal:
            return None if isinstance(value, enum.Enum) and value == get_args(wanted)[0] else False
        return fits(type(value), wanted, seen)
    if get_origin(wanted) is Literal:
        return False if fits(given, type(get_args(wanted)[0]), seen) is False else None
    has, needs = keys_of(given), keys_of(wanted)
    if needs is not None:
        return _fits_keys(given, has, wanted, needs, seen)
    if has is not None:
        entries: list[Any] = [dict[Literal[key], annotation(value)] for key, value in has.items()]  # type: ignore[misc,valid-type]
        return every(fits(entry, wanted, seen) for entry in entries or [dict])
    return _fits_class(given, wanted, seen)


def _derives(child: Any, parent: NewType) -> bool:
    return child is parent or (isinstance(child, NewType) and _derives(child.__supertype__, parent))


def _fits_keys(
    given: Any, has: Mapping[str, Any] | None, wanted: Any, needs: Mapping[str, Any], seen: _Seen
) -> Verdict:
    required = certain_keys(wanted)
    if has is None:
        entries: list[Any] = [dict[Literal[key], needs[key]] for key in required]  # type: ignore[valid-type]
        return every([None, *(fits(given, entry, seen) for entry in entries or [dict])])
    if not required <= has.keys():
        return False
    present = True if required <= certain_keys(given) else None
    return every([present, *(fits(has[key], needs[key], seen) for key in needs if key in has)])


def _fits_class(given: Any, wanted: Any, seen: _Seen) -> Verdict:
    (have, have_args), (want, want_args) = generic_parts(given), generic_parts(wanted)
    if not isinstance(have, type) or not isinstance(want, type):
        return None
    if issubclass(have, PROMOTIONS.get(want, ())):
        return True
    if want in have.__mro__ or (not is_protocol(want) and issubclass(have, want)):
        if not want_args:
            return True
        if have is tuple or want is tuple:
            return _fits_tuple(have_args if have is tuple else (), want, want_args, seen)
        return _fits_arguments(_arguments_as(given, want), want_args, want, seen)
    if is_protocol(want) or is_protocol(have):
        return None
    if issubclass(want, have):
        narrowed = _arguments_as(wanted, have)
        return every([None, _fits_arguments(have_args, narrowed, have, seen)])
    # Some third class, such as list, can be both of two abstract ones.
    return None if have.__module__ == want.__module__ == "collections.abc" else False


def _fits_arguments(have: tuple[Any, ...], want: tuple[Any, ...], cls: type, seen: _Seen) -> Verdict:
    if all(arg is Any for arg in want) and want:
        return True
    if len(have) != len(want) or cls is collections.abc.Callable:  # type: ignore[comparison-overlap]
        return None
    return every(fits(a, b, seen) for a, b in zip(have, want, strict=True))


def _fits_tuple(have: tuple[Any, ...], cls: type, want: tuple[Any, ...], seen: _Seen) -> Verdict:
    if not have:
        return None
    if cls is not tuple or want[-1] is ...:
        return every(fits(item, want[0], seen) for item in have if item is not ...)
    if have[-1] is ...:
        return every([None, *(fits(have[0], item, seen) for item in want)])
    return len(have) == len(want) and _fits_arguments(have, want, tuple, seen)


def _arguments_as(hint: Any, base: type) -> tuple[Any, ...]:
    """The type arguments that `hint` has when seen as its base class. Empty if they are not known."""
    cls, args = generic_parts(hint)
    if cls is base:
        return args
    if cls is str:
        return (str,)
    if cls.__module__ in ("builtins", "collections", "collections.abc"):
        if cls is tuple:
            return (union(arg for arg in args if arg is not ...),)
        return args if issubclass(base, Mapping) else args[:1]
    bound = dict(zip(getattr(cls, "__parameters__", ()), args, strict=False))
    for parent in vars(cls).get("__orig_bases__", cls.__bases__):
        origin, _ = generic_parts(parent)
        if isinstance(origin, type) and (base in origin.__mro__ or _registered(origin, base)):
            return _arguments_as(substitute(parent, bound), base)
    return ()


def _registered(cls: type, base: type) -> bool:
    return not is_protocol(base) and issubclass(cls, base)
