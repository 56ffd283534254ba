"""Which classes a codec knows, and the tag under which each is stored."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import ByteSize
from pydantic_core import MultiHostUrl, Url

from .hints import class_of, generic_parts, is_typed_dict, reachable
from .namespaces import REGISTERED
from .serializers import (
    ALWAYS_KNOWN,
    Places,
    Serializer,
    decorated_fields,
    describes_itself,
    foreign_classes,
    is_serializer,
    shapes_schema,
)
from .text import brief_repr

C = TypeVar("C", bound=type)

_Unwrapped = Iterable[tuple[Any, tuple[Any, ...]]]
_PYDANTIC = "pydantic:"

BUILT_IN: list[type] = []
"""Orchestrator's own classes that any graph may be given. Their tags have a module, so no user's changes."""


def register_type(cls: C) -> C:
    """Let instances of `cls` be stored where no annotation names the class: as `Any`, or in place of a base.

    `cls` is a pydantic model, a dataclass, a NamedTuple, an enum, or a class with a
    `__get_pydantic_core_schema__` method. Any other class raises `TypeError`. The class is returned, so this
    function works as a decorator.

    Every process that handles the instances must make the same call, so make it when the module is imported.
    """
    if not isinstance(cls, type):
        raise TypeError(f"register_type takes a class, not {brief_repr(cls)}.")
    if not (describes_itself(cls) or is_typed_dict(cls) or cls in ALWAYS_KNOWN):
        raise TypeError(
            f"{cls.__qualname__} cannot be stored. Make it a pydantic model, a dataclass, a NamedTuple or "
            "an enum, or give it a __get_pydantic_core_schema__ method."
        )
    if cls not in REGISTERED:
        REGISTERED.append(cls)
        list(reachable([cls]))  # Postponed annotations resolve now, while a defining function still runs.
    return cls


class Catalog:
    """The classes reachable from some annotations, and from the classes registered so far."""

    def __init__(self, types: Sequence[Any]) -> None:
        self.registered = len(REGISTERED)
        self.tags: dict[type, str] = {}
        self.classes: dict[str, Any] = {}
        self._unnamed: dict[type, Serializer] = {}
        # Declared classes are named first, so that a later registration never changes their tags.
        declared, registered = list(reachable(types)), list(reachable(REGISTERED[: self.registered]))
        self._add(declared)
        self._add(registered)
        self._add(_built_in(*BUILT_IN), qualified=True)
        # Most graphs have no serializers, and looking for their places would triple the time of a compile.
        annotated = any(
            metadata and is_serializer(hint, metadata) for hint, metadata in declared + registered
        )
        self.places = (
            Places(types, self.tags) if annotated or any(map(decorated_fields, self.tags)) else Places((), {})
        )

    def class_of(self, tag: str) -> Any:
        """The class that has this tag, or `None`."""
        return self.classes.get(tag) or (_pydantic_classes().get(tag) if tag.startswith(_PYDANTIC) else None)

    def unnamed_serializer(self, cls: type) -> Serializer:
        """The serializer of a stored value that names no place.

        It is the class's own schema. For a class without one it is the first annotation that gives the class
        a serializer, because stored format 1 wrote every value of the class with that.
        """
        return self._unnamed.get(cls) or Serializer(cls)

    def _add(self, hints: _Unwrapped, *, qualified: bool = False) -> None:
        namesakes: dict[str, list[type]] = {}
        for cls, hint in _storable(hints):
            if cls not in self._unnamed:
                self._unnamed[cls] = Serializer(hint)
                namesakes.setdefault(short_tag(cls), []).append(cls)
        taken = set(map(short_tag, self.tags))
        for name, group in namesakes.items():
            collides = qualified or name in taken or len(set(map(_module_of, group))) > 1
            for cls in group:
                full = f"{_module_of(cls)}:{name}"
                tag = stem = full if collides else name
                count = 1
                while tag in self.classes:  # A function that is called twice makes two classes with one name.
                    count += 1
                    tag = f"{stem}#{count}"
                self.tags[cls] = tag
                self.classes[tag] = cls
                self.classes.setdefault(full, cls)


@cache
def _built_in(*classes: type) -> _Unwrapped:
    return list(reachable(classes))


def short_tag(cls: Any) -> str:
    """The tag of a class whose name no other class has."""
    name: str = cls.__qualname__
    if "[" in name:
        # Pydantic spells some type arguments with their module, which may be `__main__`.
        for hint, _ in reachable(generic_parts(cls)[1]):
            if inner := class_of(hint):
                name = name.replace(f"{inner.__module__}.{inner.__qualname__}", inner.__qualname__)
    return name


def _module_of(cls: type) -> str:
    if cls.__module__ not in ("__main__", "__mp_main__"):
        return cls.__module__
    main = sys.modules[cls.__module__]
    return main.__spec__.name if main.__spec__ else Path(getattr(main, "__file__", "__main__")).stem


def _storable(hints: _Unwrapped) -> Iterator[tuple[type, Any]]:
    """Each class that needs a tag, with an annotation that says how to store it."""
    for hint, metadata in hints:
        cls = class_of(hint)
        if cls and cls not in ALWAYS_KNOWN and describes_itself(cls):
            yield cls, cls
            for field in decorated_fields(cls).values():
                yield from ((foreign, field) for foreign in foreign_classes(field))
        elif any(map(shapes_schema, metadata)):
            yield from ((foreign, Annotated[hint, *metadata]) for foreign in foreign_classes(hint))


def pydantic_tag(cls: type) -> str | None:
    """The tag of one of pydantic's own value classes, such as `HttpUrl`, which need no annotation."""
    ours = cls.__module__.partition(".")[0] in ("pydantic", "pydantic_core")
    tag = _PYDANTIC + cls.__name__
    return tag if ours and _pydantic_classes().get(tag) is cls else None


@cache
def _pydantic_classes() -> dict[str, type]:
    from pydantic import networks  # It is slow to import, and few graphs need it.

    listed = [getattr(networks, name) for name in networks.__all__]
    urls = [cls for cls in listed if isinstance(cls, type) and hasattr(cls, "unicode_string")]
    return {_PYDANTIC + cls.__name__: cls for cls in (*urls, networks.NameEmail, ByteSize, Url, MultiHostUrl)}
