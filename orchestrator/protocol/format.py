"""The stored form of records, and the rule by which it may change.

A record is a dataclass, stored as a JSON object that leaves out each field which has its default. So a field
with a default can be added at any time. Records from before it read as having the default, and a process from
before it meets the field only where it is in use, and then hands the work back. A field's key, its default
and its meaning never change once they are released.

A member of a union, such as a value expression or an action, has a `TAG`, and is stored as the array
`[TAG, *fields]`. Each field's annotation says how `conversion` converts it.
"""

from __future__ import annotations

from copy import deepcopy
from dataclasses import field
from functools import partial
from typing import Any, TypeVar, cast

from ..errors import UnreadableRecord
from ..values.codec import Tree, dumps, loads
from .conversion import MALFORMED, dumper, loader, newer

T = TypeVar("T")

FORMAT = 2
"""The version of the records, keys and files that this release writes.

The upgrade steps are in store/redis/lua/lib/upgrade.lua and store/file/formats.py.
"""

OLDEST_FORMAT = 1
"""The oldest version that this release reads."""


def stored_as(key: str, default: T) -> T:
    """Declare a field whose key in JSON differs from its name, as after a rename."""
    if isinstance(default, list | dict):
        return cast(
            T,
            field(
                default_factory=partial(deepcopy, default) if default else type(default),
                metadata={"key": key},
            ),
        )
    return field(default=default, metadata={"key": key})


def write(record: Any) -> str:
    return dumps({"v": FORMAT, **dumper(type(record))(record)})


def read(kind: type[T], text: str, *, skip_unknown: bool = False) -> T:
    """Raises `UnreadableRecord`, with `newer` set if a later release wrote something that this one lacks.

    A caller that acts on the record must then leave the work to another process. A caller that only shows
    the record passes `skip_unknown`, and gets the fields that this release knows.
    """
    try:
        data = loads(text)
        if (version := data.pop("v")) > FORMAT:
            raise newer(f"format {version}")
        record: T = loader(kind, skip_unknown)(data)
        return record
    except MALFORMED as error:
        raise UnreadableRecord(f"A stored {kind.__name__} of the run is damaged: {error!r}") from error


def to_json(hint: Any, value: Any) -> Tree:
    """The stored form of a value of this type, for use inside an event's data."""
    return dumper(hint)(value)


def from_json(hint: Any, data: Tree) -> Any:
    return loader(hint, False)(data)
