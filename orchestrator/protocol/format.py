"""The stored form of records, and the rule by which it may change.

A record is a dataclass, stored as a JSON object that leaves out each field which has its default. So a field
with a default can be added at any time. Records from before it read as having the default, and a process from
before it meets the field only where it is in use, and then hands the work back. A field's key, its default
and its meaning never change once they are released.

A member of a union, such as a value expression or an action, has a `TAG`, and is stored as the array
`[TAG, *fields]`. Each field's annotation says how it is converted.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence, Sized
from dataclasses import MISSING, field, fields, is_dataclass
from functools import cache, partial
from types import NoneType, UnionType
from typing import Any, Literal, NamedTuple, TypeVar, Union, cast, get_args, get_origin, get_type_hints

from ..errors import UnreadableRecord
from ..values.codec import Tree, dumps, loads

T = TypeVar("T")

_MALFORMED = (ValueError, TypeError, LookupError, AttributeError)

FORMAT = 2
"""The version of the records, keys and files that this release writes.

The upgrade steps are in store/redis/lua/lib/upgrade.lua and store/file/formats.py.
"""

OLDEST_FORMAT = 1
"""The oldest version that this release reads."""


def stored_as(key: str, default: T) -> T:
    """Declare a field whose key in JSON differs from its name, as after a rename."""
    if isinstance(default, list | dict):
        return cast(T, field(default_factory=type(default), metadata={"key": key}))
    return field(default=default, metadata={"key": key})


def write(record: Any) -> str:
    return dumps({"v": FORMAT, **_dump_object(record)})


def read(kind: type[T], text: str, *, skip_unknown: bool = False) -> T:
    """Raises `UnreadableRecord`, with `newer` set if a later release wrote something that this one lacks.

    A caller that acts on the record must then leave the work to another process. A caller that only shows
    the record passes `skip_unknown`, and gets the fields that this release knows.
    """
    try:
        data = loads(text)
        if (version := data.pop("v")) > FORMAT:
            raise _newer(f"format {version}")
        record: T = _load_object(kind, skip_unknown, data)
        return record
    except _MALFORMED as error:
        raise UnreadableRecord(f"A stored {kind.__name__} of the run is damaged: {error!r}") from error


def to_json(hint: Any, value: Any) -> Tree:
    """The stored form of a value of this type, for use inside an event's data."""
    return _converter(hint, False).dump(value)


def from_json(hint: Any, data: Tree) -> Any:
    return _converter(hint, False).load(data)


class _LazyRecords(MutableMapping[str, T]):
    """Records by name, each of which is converted from JSON only when it is first used.

    A field that is annotated as a `MutableMapping` is read into one of these. That is for a field with many
    records, of which a transition touches few. The others are written back just as they were read.
    """

    def __init__(self, load: Callable[[Tree], T], items: dict[str, Any]) -> None:
        self._load, self._items = load, items

    def __getitem__(self, name: str) -> T:
        if type(self._items[name]) is dict:
            try:
                self._items[name] = self._load(self._items[name])
            except _MALFORMED as error:
                raise UnreadableRecord(f"The stored record of {name!r} is damaged: {error!r}") from error
        return cast(T, self._items[name])

    def __setitem__(self, name: str, record: T) -> None:
        self._items[name] = record

    def __delitem__(self, name: str) -> None:
        del self._items[name]

    def __contains__(self, name: object) -> bool:
        return name in self._items

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sized) and len(other) == len(self) and super().__eq__(other)

    @staticmethod
    def dump(records: Mapping[str, Any]) -> Tree:
        items = records._items if isinstance(records, _LazyRecords) else records
        return {name: item if type(item) is dict else _dump_object(item) for name, item in items.items()}


def _newer(what: str) -> UnreadableRecord:
    return UnreadableRecord(
        f"A newer release of Orchestrator wrote {what}, which this release does not know. "
        "Upgrade Orchestrator.",
        newer=True,
    )


def _unchanged(value: Any) -> Any:
    return value


class _Converter(NamedTuple):
    dump: Callable[[Any], Tree] = _unchanged
    load: Callable[[Tree], Any] = _unchanged


_PLAIN = _Converter()
"""For a type whose values are JSON already."""


class _Field(NamedTuple):
    name: str
    key: str
    default: Any
    dump: Callable[[Any], Tree] | None
    """None if the value needs no conversion, which saves a call on most fields. Likewise `load`."""
    load: Callable[[Tree], Any] | None


@cache
def _fields(kind: Any, skip_unknown: bool) -> dict[str, _Field]:
    """A dataclass's fields in declared order, by their keys in JSON."""
    hints, found = get_type_hints(kind), {}
    for each in fields(kind):
        key = each.metadata.get("key", each.name)
        default = each.default if each.default_factory is MISSING else each.default_factory()
        dump, load = (None if f is _unchanged else f for f in _converter(hints[each.name], skip_unknown))
        found[key] = _Field(each.name, key, default, dump, load)
    return found


def _dump_object(record: Any) -> dict[str, Tree]:
    values = vars(record)
    return {
        key: dump(value) if dump else value
        for name, key, default, dump, _ in _fields(record.__class__, False).values()
        if (value := values[name]) is not default and value != default
    }


def _load_object(kind: Any, skip_unknown: bool, data: Tree) -> Any:
    known, values = _fields(kind, skip_unknown), {}
    for key, value in data.items():
        if key in known:
            name, _, _, _, load = known[key]
            values[name] = load(value) if load else value
        elif not skip_unknown:
            raise _newer(f"the field {key!r:.80} of a {kind.__name__}")
    return kind(**values)


def _dump_array(variant: Any) -> list[Tree]:
    items = [variant.TAG]
    for name, _, _, dump, _ in _fields(variant.__class__, False).values():
        items.append(dump(getattr(variant, name)) if dump else getattr(variant, name))
    return items


def _load_array(variants: dict[str, Any], data: Tree) -> Any:
    tag, *items = data
    if tag not in variants or len(items) > len(known := _fields(variants[tag], False)):
        raise _newer(f"an expression or an action of the kind {tag!r:.80}")
    pairs = zip(known.values(), items, strict=False)  # Fields at the end may be left to their defaults.
    return variants[tag](*[each.load(item) if each.load else item for each, item in pairs])


def _load_word(words: tuple[str, ...], word: Tree) -> Any:
    if word not in words:
        raise _newer(f"the kind {word!r:.80}")
    return word


@cache
def _converter(hint: Any, skip_unknown: bool) -> _Converter:
    origin, arguments = get_origin(hint), get_args(hint)
    if is_dataclass(hint):
        return _Converter(_dump_object, partial(_load_object, hint, skip_unknown))
    if origin is MutableMapping:
        return _Converter(
            _LazyRecords.dump, partial(_LazyRecords, _converter(arguments[1], skip_unknown).load)
        )
    if origin is Literal:
        return _PLAIN if skip_unknown else _Converter(load=partial(_load_word, arguments))
    if origin in (Union, UnionType) and hasattr(arguments[0], "TAG"):
        variants = {variant.TAG: variant for variant in arguments if variant is not NoneType}
        parts = [_Converter(_dump_array, partial(_load_array, variants))]
    else:
        parts = [_converter(argument, skip_unknown) for argument in arguments]
    if all(part is _PLAIN for part in parts):
        return _PLAIN
    dumps_of_parts, loads_of_parts = zip(*parts, strict=True)
    return _Converter(_applied_inside(origin, dumps_of_parts), _applied_inside(origin, loads_of_parts))


def _applied_inside(container: Any, convert: Sequence[Callable[[Any], Any]]) -> Callable[[Any], Any]:
    """Convert a container, given the function for each of its type's arguments."""
    first, last = convert[0], convert[-1]
    if container is dict:
        return lambda items: {key: last(item) for key, item in items.items()}
    if container is list:
        return lambda items: list(map(first, items))
    if container is tuple:
        return lambda items: tuple(each(item) for each, item in zip(convert, items, strict=True))
    return lambda optional: None if optional is None else first(optional)
