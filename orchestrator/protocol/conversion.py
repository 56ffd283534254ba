"""Converts records to JSON and back, as their annotations say. `format` describes the stored form.

The planner converts about ten records in every step. So, as `dataclasses` does for `__init__`, this module
writes the source of one function for each class, and compiles it when the class is first used.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping, Sized
from dataclasses import MISSING, Field, fields, is_dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, NoReturn, TypeVar, Union, cast, get_args, get_origin, get_type_hints

from ..errors import UnreadableRecord
from ..values.codec import Tree

T = TypeVar("T")

MALFORMED = (ValueError, TypeError, LookupError, AttributeError)
"""What a loader raises for JSON of the wrong shape."""

LAZY = {"lazy": True}
"""The metadata of a field that maps names to many records, of which a transition touches few."""

dumper: Callable[[Any], Callable[[Any], Tree]] = cache(lambda hint: _DumperSource().compile(hint))
"""Gives the function that turns a value of a type into JSON."""

loader: Callable[[Any, bool], Callable[[Tree], Any]] = cache(
    lambda hint, skip: _LoaderSource(skip).compile(hint)
)
"""Gives the reverse function. Unless it is to skip what it does not know, that function raises `newer`."""


def newer(what: str) -> UnreadableRecord:
    return UnreadableRecord(
        f"A newer release of Orchestrator wrote {what}, which this release does not know. "
        "Upgrade Orchestrator.",
        newer=True,
    )


def _refuse(what: str, found: object) -> NoReturn:
    raise newer(what.format(f"{found!r:.80}"))


def _unsupported(hint: Any) -> TypeError:
    return TypeError(
        f"A stored record cannot hold a {hint}. Use a JSON type, a Literal, a record, a union of classes "
        "with a TAG, or an optional, a list, a dict by str or a fixed tuple of those."
    )


def _plain(hint: Any) -> Any:
    """The type behind a `NewType`."""
    return _plain(hint.__supertype__) if hasattr(hint, "__supertype__") else hint


def _key(field: Field[Any]) -> str:
    return str(field.metadata.get("key", field.name))


class _FunctionSource:
    """The source of a function whose one parameter is `x`. Each direction has a subclass."""

    def __init__(self) -> None:
        self._globals: dict[str, Any] = {"refuse": _refuse, "dumper": dumper}

    def compile(self, hint: Any) -> Callable[[Any], Any]:
        if is_dataclass(hint):
            hints = get_type_hints(hint)
            for field in fields(hint):
                if field.metadata.get("lazy"):
                    hints[field.name] = _LazyRecords[get_args(hints[field.name])[1]]  # type: ignore[misc]
            body = self.array(hint, hints) if hasattr(hint, "TAG") else self.object(hint, hints)
        else:
            body = [f"return {self.convert(hint, 'x')}"]
        exec("\n    ".join(["def convert(x):", *body]), self._globals)
        return cast(Callable[[Any], Any], self._globals["convert"])

    def name(self, value: Any) -> str:
        """A global name by which the source can refer to a value."""
        self._globals[name := f"g{len(self._globals)}"] = value
        return name

    def default(self, field: Field[Any]) -> str:
        """An expression for a field's default."""
        if field.default_factory is MISSING:
            return "None" if field.default is None else self.name(field.default)
        factory: Any = field.default_factory
        return repr(factory()) if factory in (list, dict) else f"{self.name(factory)}()"

    def convert(self, hint: Any, source: str) -> str:
        """An expression that converts `source`, which is an expression of this type."""
        origin, arguments = get_origin(hint), get_args(hint)
        if origin in (Union, UnionType):
            members = [member for member in arguments if member is not NoneType]
            if all(hasattr(member, "TAG") for member in members):
                inner = self.variant(members, source)
            elif len(members) == 1:
                inner = self.convert(members[0], source)
            else:
                raise _unsupported(hint)
            optional = inner != source and NoneType in arguments
            return f"(None if {source} is None else {inner})" if optional else inner
        if origin is tuple and ... not in arguments:
            parts = [self.convert(part, f"{source}[{index}]") for index, part in enumerate(arguments)]
            return f"({', '.join(parts)},)"
        if origin is list or (origin in (dict, MutableMapping) and _plain(arguments[0]) is str):
            if (item := self.convert(arguments[-1], "v")) == "v":
                return source
            if origin is list:
                return f"[{item} for v in {source}]"
            return f"{{k: {item} for k, v in {source}.items()}}"
        if _plain(hint) in (str, int, float, bool, Any):
            return source
        if origin in (Literal, _LazyRecords) or is_dataclass(hint):
            return self.leaf(hint, source)
        raise _unsupported(hint)

    def object(self, kind: Any, hints: dict[str, Any]) -> Iterable[str]:
        """The lines that convert a record."""
        raise NotImplementedError

    def array(self, kind: Any, hints: dict[str, Any]) -> Iterable[str]:
        """The lines that convert a member of a union."""
        raise NotImplementedError

    def variant(self, members: list[Any], source: str) -> str:
        """An expression that converts any member of a union."""
        raise NotImplementedError

    def leaf(self, hint: Any, source: str) -> str:
        """An expression that converts a `Literal`, a `LAZY` field or a record."""
        raise NotImplementedError


class _DumperSource(_FunctionSource):
    def object(self, kind: Any, hints: dict[str, Any]) -> Iterable[str]:
        yield "out = {}"
        for field in fields(kind):
            default = self.default(field)
            differs = "is not None" if default == "None" else f"!= {default}"
            if default in ("[]", "{}") and get_origin(hints[field.name]) in _COLLECTIONS:
                differs = ""  # Quicker, and wrong only for a field that can also be None.
            value = self.convert(hints[field.name], "value")
            yield f"if (value := x.{field.name}) {differs}: out[{_key(field)!r}] = {value}"
        yield "return out"

    def array(self, kind: Any, hints: dict[str, Any]) -> Iterable[str]:
        items = [self.convert(hints[field.name], f"x.{field.name}") for field in fields(kind)]
        yield f"return [{kind.TAG!r}, {', '.join(items)}]"

    def variant(self, members: list[Any], source: str) -> str:
        return f"dumper(type({source}))({source})"

    def leaf(self, hint: Any, source: str) -> str:
        if get_origin(hint) is _LazyRecords:
            return f"{self.name(_LazyRecords.dump)}({source})"
        return f"{self.name(dumper(hint))}({source})" if is_dataclass(hint) else source


class _LoaderSource(_FunctionSource):
    def __init__(self, skip_unknown: bool) -> None:
        super().__init__()
        self._skip_unknown = skip_unknown

    def object(self, kind: Any, hints: dict[str, Any]) -> Iterable[str]:
        keys, what = self.name(set(map(_key, fields(kind)))), f"the field {{}} of a {kind.__name__}"
        unknown = "pass" if self._skip_unknown else f"refuse({what!r}, min(x.keys() - {keys}))"
        yield f"if not {keys}.issuperset(x.keys()): {unknown}"
        arguments = [
            self._argument(field, hints, f"x[{_key(field)!r}]", f"{_key(field)!r} in x")
            for field in fields(kind)
        ]
        yield f"return {self.name(kind)}({', '.join(arguments)})"

    def array(self, kind: Any, hints: dict[str, Any]) -> Iterable[str]:
        yield f"if len(x) > {len(fields(kind)) + 1}: refuse({_UNKNOWN_VARIANT!r}, x[0])"
        arguments = [
            self._argument(field, hints, f"x[{index}]", f"len(x) > {index}")
            for index, field in enumerate(fields(kind), 1)
        ]
        yield f"return {self.name(kind)}({', '.join(arguments)})"

    def _argument(self, field: Field[Any], hints: dict[str, Any], source: str, present: str) -> str:
        value = self.convert(hints[field.name], source)
        required = field.default is MISSING and field.default_factory is MISSING
        return value if required else f"{value} if {present} else {self.default(field)}"

    def variant(self, members: list[Any], source: str) -> str:
        return f"{self.name(_LoadersByTag(members))}[{source}[0]]({source})"

    def leaf(self, hint: Any, source: str) -> str:
        origin, arguments = get_origin(hint), get_args(hint)
        if origin is _LazyRecords:
            load = self.name(loader(arguments[0], self._skip_unknown))
            return f"{self.name(_LazyRecords)}({load}, {source})"
        if origin is Literal and not self._skip_unknown:
            return f"({source} if {source} in {arguments!r} else refuse('the kind {{}}', {source}))"
        return f"{self.name(loader(hint, self._skip_unknown))}({source})" if is_dataclass(hint) else source


_UNKNOWN_VARIANT = "an expression or an action of the kind {}"


class _LoadersByTag(dict[str, Callable[[Tree], Any]]):
    """Filled on demand, because a member of a union can hold that union."""

    def __init__(self, members: list[Any]) -> None:
        self._members = {member.TAG: member for member in members}

    def __missing__(self, tag: str) -> Callable[[Tree], Any]:
        if tag not in self._members:
            _refuse(_UNKNOWN_VARIANT, tag)
        self[tag] = loader(self._members[tag], False)
        return self[tag]


class _LazyRecords(MutableMapping[str, T]):
    """Records by name, each of which is converted from JSON only when it is first used.

    A `LAZY` field is read into one of these. A record that is not used is written back just as it was read.
    """

    def __init__(self, load: Callable[[Tree], T], items: dict[str, Any]) -> None:
        self._load, self._items = load, items

    def __getitem__(self, name: str) -> T:
        if type(self._items[name]) is dict:
            try:
                self._items[name] = self._load(self._items[name])
            except MALFORMED as error:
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

    def clear(self) -> None:
        self._items.clear()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sized) and len(other) == len(self) and super().__eq__(other)

    @staticmethod
    def dump(records: Mapping[str, Any]) -> Tree:
        items = records._items if isinstance(records, _LazyRecords) else records
        return {
            name: item if type(item) is dict else dumper(type(item))(item) for name, item in items.items()
        }


_COLLECTIONS = (list, dict, MutableMapping, _LazyRecords)
