"""The empty value of a type: what a node gets when nothing, or only some fields, are mapped to it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from types import NoneType
from typing import Any, Literal, get_args, get_origin
from uuid import UUID

from .catalog import Catalog, short_tag
from .hints import (
    alternatives,
    child_hint,
    class_of,
    fields_of,
    is_named_tuple,
    is_struct,
    is_typed_dict,
    members,
    required_keys,
    unwrap,
)
from .structs import ABSENT, layout_of
from .trees import ROOT, TAG, Tree, escape, has_keys

_EMPTY_VALUES: tuple[Any, ...] = (
    *("", 0, 0.0, False, b"", [], {}, (), set(), frozenset()),
    *(Decimal(0), timedelta(0), datetime.min, date.min, time.min, UUID(int=0)),
)
_BY_CLASS = {type(value): value for value in _EMPTY_VALUES}
_FOR_ABSTRACT: tuple[type, ...] = (list, dict, set)


def skeleton(
    declared: Any, paths: Sequence[Sequence[str]], catalog: Catalog, encode: Callable[[Any], Tree]
) -> Tree:
    """See `Codec.skeleton`."""

    def default_of(
        declared: Any, paths: Sequence[Sequence[str]], inside: tuple[Any, ...], start: Tree = None
    ) -> Tree:
        below: dict[str, list[Sequence[str]]] = {}
        for path in filter(None, paths):
            below.setdefault(path[0], []).append(path[1:])
        hint, _ = unwrap(declared)
        if options := members(hint):
            if not below and any(unwrap(option)[0] is NoneType for option in options):
                return None
            choices = alternatives(hint)
            hint = next(
                (choice for choice in choices if below.keys() <= fields_of(choice).keys()), choices[0]
            )
        cls = class_of(hint)
        if cls in inside and not below:  # A class that requires itself has no finite empty value.
            return None
        tree = start if has_keys(start) else empty_of(hint, (*inside, cls))
        if below and not has_keys(tree):
            tree = {}
        for name, rest in below.items():
            if any(rest):
                key, held = escape(name), tree.get(escape(name))
                if held is None and is_struct(cls) and name in fields_of(hint):
                    default = layout_of(cls).default(name, {})
                    held = None if default is ABSENT else encode(default)
                tree = {**tree, key: default_of(child_hint(hint, name), rest, (*inside, cls), held)}
        return tree

    def empty_of(hint: Any, inside: tuple[Any, ...]) -> Tree:
        cls, arguments, fields = class_of(hint), get_args(hint), fields_of(hint)
        if get_origin(hint) is Literal:
            return encode(arguments[0])
        if cls is None:
            return None
        tag = catalog.tags.get(cls) or short_tag(cls)
        if is_struct(cls):
            layout = layout_of(cls)
            head: dict[str, Tree] = {TAG: tag, ROOT: True} if layout.root else {TAG: tag}
            return head | {
                name: default_of(fields[name], (), inside) for name in fields if name in layout.required
            }
        if is_typed_dict(cls):
            return {escape(name): default_of(fields[name], (), inside) for name in required_keys(cls)}
        if is_named_tuple(cls):
            names = [name for name in fields if name not in cls._field_defaults]
            items = [default_of(fields[name], (), inside) for name in names]
            return {TAG: ":namedtuple", "t": tag, "fields": names, "v": items}
        if cls is tuple and arguments and arguments[-1] is not ...:
            return {TAG: ":tuple", "v": [default_of(item, (), inside[:-1]) for item in arguments]}
        if issubclass(cls, Enum):
            return encode(next(iter(cls), None))
        if cls.__module__ == "collections":
            return encode(cls())
        if cls.__module__ == "collections.abc":
            cls = next((kind for kind in _FOR_ABSTRACT if issubclass(kind, cls)), None)
        return encode(_BY_CLASS.get(cls))

    return default_of(declared, paths, ())
