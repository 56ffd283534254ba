"""Tells whether decoded objects have changed, and whether anyone else still refers to them.

Both answers are exact, and take no Python call for each object: the garbage collector lists what the objects
hold, and the interpreter counts the references to them.
"""

from __future__ import annotations

import struct
import sys
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from gc import get_referents
from itertools import chain
from pathlib import Path
from types import MemberDescriptorType
from typing import Any
from uuid import UUID
from weakref import getweakrefcount

from pydantic import BaseModel

from .hints import is_struct
from .structs import layout_of

try:
    import ctypes
except ImportError:  # Python can be built without it.
    ctypes = None  # type: ignore[assignment]

_IMMUTABLE = frozenset(
    {str, int, float, bool, type(None), bytes, date, datetime, time, timedelta, Decimal, UUID, type(Path())}
)
_BYTES_PER_PART = 300
_BYTES_PER_REFERENCE = 48
_SEPARATOR = (object(),)
"""Listed after each part, so that moving an item from the end of one part to the next one shows."""


def _addresses(objects: tuple[Any, ...]) -> bytes:
    """The `id` of each object, copied from the tuple's memory in one piece.

    Comparing two of these is ten times as fast as an `is` for each object.
    """
    return ctypes.string_at(id(objects) + tuple.__basicsize__, len(objects) * tuple.__itemsize__)


SUPPORTED = (
    sys.implementation.name == "cpython"
    and getattr(sys, "_is_gil_enabled", lambda: True)()
    and ctypes is not None
    and _addresses((int, str)) == struct.pack("2P", id(int), id(str))
)
"""Whether this interpreter's reference counts and addresses can be relied on."""


class Unwatchable(Exception):
    """The objects have a part, such as an array, that could change without a snapshot noticing."""


class Snapshot:
    """Newly decoded objects, with all that they held when they were new.

    The constructor raises `Unwatchable`. It takes over the list, and nobody else may refer to its objects.
    """

    __slots__ = ("_addresses", "_contents", "_counts", "_dicts", "_parts", "_separated", "_weak", "objects")

    def __init__(self, objects: list[Any]) -> None:
        self.objects = objects
        self._parts = _parts_of(objects)
        self._dicts = [part for part in self._parts if type(part) is dict and part]
        self._separated = tuple(each for part in self._parts for each in (part, _SEPARATOR))
        self._weak = [part for part in self._parts if type(part).__weakrefoffset__]
        self._contents = self._read_contents()  # Held, so that no other object can get one of the addresses.
        self._addresses = _addresses(self._contents)
        self._counts = list(map(sys.getrefcount, self._parts))

    @property
    def weight(self) -> int:
        """Roughly the bytes that the objects, their trees and this snapshot take, without their texts."""
        return _BYTES_PER_PART * len(self._parts) + _BYTES_PER_REFERENCE * len(self._contents)

    def unchanged(self) -> bool:
        """Whether every part holds the very same objects as at first. Equal ones, like 1 and True, differ."""
        return _addresses(self._read_contents()) == self._addresses

    def as_new(self) -> bool:
        """Whether the objects are unchanged, and no part of them can be reached except through `objects`."""
        # References are counted first. If there is none, nobody can make a change during the second check.
        return (
            list(map(sys.getrefcount, self._parts)) == self._counts
            and not any(map(getweakrefcount, self._weak))
            and self.unchanged()
        )

    def _read_contents(self) -> tuple[Any, ...]:
        contents = get_referents(*self._separated)
        contents += chain.from_iterable(self._dicts)  # The collector leaves out keys that are strings.
        return tuple(contents)


def _parts_of(objects: list[Any]) -> list[Any]:
    """Everything in the objects that can change or can lead to a change, each part before those inside it."""
    parts = []
    pending = list(objects)
    for value in pending:
        cls: Any = type(value)
        if cls in _IMMUTABLE:
            continue
        if cls is dict:
            pending += value
            pending += value.values()
        elif cls is list or cls is set:
            pending += value
        elif cls is tuple or cls is frozenset:
            if not value:  # The whole process may share one empty instance.
                continue
            pending += value
        elif Enum in cls.__mro__:  # Every copy of a value has the same members.
            continue
        elif not _is_plain_struct(cls):
            raise Unwatchable
        else:
            # An instance may get its dict only when asked for it, and the collector need not list that dict.
            attributes = getattr(value, "__dict__", None)
            pending.append(attributes)
            pending += [held for held in get_referents(value) if held is not cls and held is not attributes]
        parts.append(value)
    return parts


@lru_cache(maxsize=4096)
def _is_plain_struct(cls: Any) -> bool:
    """Whether the class is a struct whose instances are made, read and freed without any code of its own."""
    if not is_struct(cls) or cls.__new__ is not object.__new__ or hasattr(cls, "__del__"):
        return False
    if cls.__getattribute__ is not object.__getattribute__:
        return False
    if issubclass(cls, BaseModel):
        return not cls.__pydantic_post_init__
    attributes = [vars(base).get(name) for base in cls.__mro__ for name in layout_of(cls).names]
    return all(type(each) is MemberDescriptorType or not hasattr(each, "__set__") for each in attributes)
