"""The standard types that every codec stores, each as `{"$": tag, "v": content}`."""

from __future__ import annotations

import ipaddress
import re
from base64 import b64decode, b64encode
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

from pydantic import Secret, SecretBytes, SecretStr

from .trees import Tree, to_text


class BuiltinType(NamedTuple):
    """How one standard type is stored.

    `write(value, encode)` gives the keys of the value's tree besides the tag, or raises `ValueError`.
    `read(tree, decode)` gives the value back.
    """

    tag: str
    write: Callable[[Any, Callable[[Any], Tree]], dict[str, Tree]]
    read: Callable[[dict[str, Tree], Callable[[Tree], Any]], Any]


def _via(tag: str, simplify: Callable[[Any], Any], restore: Callable[[Any], Any]) -> BuiltinType:
    """A type that is stored as a simpler value."""
    return BuiltinType(
        tag,
        lambda value, encode: {"v": encode(simplify(value))},
        lambda tree, decode: restore(decode(tree["v"])),
    )


def _set(cls: Any) -> BuiltinType:
    # Sorted, so that equal sets have equal trees in every process.
    return BuiltinType(
        f":{cls.__name__}",
        lambda value, encode: {"v": sorted(encode(list(value)), key=to_text)},
        lambda tree, decode: cls(decode(tree["v"])),
    )


def _binary(cls: Any) -> BuiltinType:
    return _via(
        f":{cls.__name__}", lambda value: b64encode(value).decode(), lambda text: cls(b64decode(text))
    )


def _clock(cls: Any) -> BuiltinType:
    def write(value: Any, _: Any) -> dict[str, Tree]:
        tree = {"v": value.isoformat()}
        zone = value.tzinfo
        if isinstance(zone, ZoneInfo) and zone.key:
            tree["zone"] = zone.key
        elif zone is not None and zone.utcoffset(None) is None:
            raise ValueError(
                f"its time zone is a {type(zone).__name__}. Use zoneinfo.ZoneInfo or a fixed offset"
            )
        if value.fold:
            tree["fold"] = 1
        return tree

    def read(tree: dict[str, Tree], _: Any) -> Any:
        value = cls.fromisoformat(tree["v"])
        if "zone" in tree:
            value = value.replace(tzinfo=ZoneInfo(tree["zone"]))
        return value.replace(fold=1) if "fold" in tree else value

    return BuiltinType(f":{cls.__name__}", write, read)


def _zone_key(zone: ZoneInfo) -> str:
    if not zone.key:
        raise ValueError("it was read from a file, so it has no key. Use ZoneInfo(key)")
    return zone.key


_FACTORIES: dict[str, Any] = {cls.__name__: cls for cls in (list, dict, set, int, float, str, bool, tuple)}
_FACTORIES["None"] = None


def _write_defaultdict(value: Any, encode: Callable[[Any], Tree]) -> dict[str, Tree]:
    for name, factory in _FACTORIES.items():
        if value.default_factory is factory:
            return {"v": encode(dict(value)), "factory": name}
    raise ValueError(
        "its factory is not a built-in type such as list or int. Use one of those, or a plain dict"
    )


_AS_TEXT = (
    *(Decimal, UUID, Fraction, complex, PurePosixPath, PureWindowsPath),
    *(ipaddress.IPv4Address, ipaddress.IPv4Network, ipaddress.IPv4Interface),
    *(ipaddress.IPv6Address, ipaddress.IPv6Network, ipaddress.IPv6Interface),
)

BUILTIN_TYPES: dict[type, BuiltinType] = {
    **{cls: _via(f":{cls.__name__.lower()}", str, cls) for cls in _AS_TEXT},
    # Only the numbers that JSON parsers would mangle are stored with a tag.
    int: _via(":int", hex, lambda text: int(text, 16)),
    float: _via(":float", repr, float),
    tuple: _via(":tuple", list, tuple),
    set: _set(set),
    frozenset: _set(frozenset),
    bytes: _binary(bytes),
    bytearray: _binary(bytearray),
    datetime: _clock(datetime),
    time: _clock(time),
    date: _via(":date", date.isoformat, date.fromisoformat),
    timedelta: _via(":timedelta", lambda t: [t.days, t.seconds, t.microseconds], lambda v: timedelta(*v)),
    range: _via(":range", lambda r: [r.start, r.stop, r.step], lambda v: range(*v)),
    type(Path()): _via(":path", str, Path),
    ZoneInfo: _via(":zoneinfo", _zone_key, ZoneInfo),
    Secret: _via(":secret", Secret.get_secret_value, Secret),
    SecretStr: _via(":secretstr", SecretStr.get_secret_value, SecretStr),
    SecretBytes: _via(":secretbytes", SecretBytes.get_secret_value, SecretBytes),
    OrderedDict: _via(":ordereddict", dict, OrderedDict),
    Counter: _via(":counter", dict, Counter),
    defaultdict: BuiltinType(
        ":defaultdict",
        _write_defaultdict,
        lambda tree, decode: defaultdict(_FACTORIES[tree["factory"]], decode(tree["v"])),
    ),
    deque: BuiltinType(
        ":deque",
        lambda value, encode: {"v": encode(list(value)), "maxlen": value.maxlen},
        lambda tree, decode: deque(decode(tree["v"]), tree["maxlen"]),
    ),
    re.Pattern: BuiltinType(
        ":pattern",
        lambda value, encode: {"v": encode(value.pattern), "flags": value.flags},
        lambda tree, decode: re.compile(decode(tree["v"]), tree["flags"]),
    ),
}
BUILTIN_TYPES_BY_TAG = {tree.tag: tree for tree in BUILTIN_TYPES.values()}
