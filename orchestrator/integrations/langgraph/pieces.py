"""Stores values as trees of *pieces*, each named by its hash, so that a part which repeats is stored once.

A growing conversation then takes linear space, however many checkpoints and stream parts hold it.
"""

from __future__ import annotations

import operator
import zlib
from base64 import urlsafe_b64encode
from collections.abc import Callable, Iterable, Iterator
from hashlib import blake2b
from itertools import chain
from typing import Any, TypeAlias

import ormsgpack
from langgraph.types import Send

from orchestrator import UnreadableRecord

from . import serde
from .cache import RecordCache

Ref: TypeAlias = bytes | str | list[Any]
"""A serialized value; or the name of a piece, whose record is a `Ref`; or a kind followed by `Ref`s.

The kinds are "list", "concat" (of lists), "dict" (of keys and values in turn), "merge" (of dicts) and "send".
"""

Memo = dict[int, tuple[list[Any], Ref]]
"""The lists that were stored lately, by `id`. Its owner clears it before a node can change their items."""

_LONGEST_INLINE = 96
_GROUP = 8
"""How many refs a piece of a long list or dict has, on average."""
_NUMBERS_IN_PIECE = 256
_DEEPEST = 6


class Pieces:
    def __init__(self, cache: RecordCache) -> None:
        self._cache = cache

    def put(self, value: Any, memo: Memo | None = None, dumps: Callable[[Any], bytes] = serde.dumps) -> Ref:
        return self._put(value, {} if memo is None else memo, dumps, _DEEPEST)

    def name(self, ref: Ref) -> str:
        """Make `ref` a piece, however short it is."""
        if isinstance(ref, str):
            return ref
        data = ref if isinstance(ref, bytes) else ormsgpack.packb(ref)
        name = urlsafe_b64encode(blake2b(data, digest_size=12).digest()).decode()
        if not self._cache.has_seen(name):
            self._cache.set(name, ref)
        return name

    def get(self, refs: Iterable[Ref], *, lenient: bool = False) -> list[Any]:
        """New copies of the values. It takes a round trip for each level of pieces."""
        level = refs = list(refs)
        while names := list(_names(level)):
            self._cache.fetch(names)
            level = list(map(self._piece, names))
        return [self._value(ref, lenient) for ref in refs]

    def _put(self, value: Any, memo: Memo, dumps: Callable[[Any], bytes], depth: int) -> Ref:
        kind = type(value)
        if kind is list and value and depth:
            items, ref = memo.get(id(value), ((), b""))
            if len(items) != len(value) or not all(map(operator.is_, items, value)):
                memo[id(value)] = list(value), (ref := self._list(value, memo, dumps, depth - 1))
            return ref
        if kind is dict and value and depth and all(type(key) is str for key in value):
            pairs = [[dumps(key), self._put(item, memo, dumps, depth - 1)] for key, item in value.items()]
            return self._grouped("dict", "merge", pairs)
        if kind is Send and depth:
            parts = value.node, value.arg, value.timeout
            return self._short(["send", *(self._put(part, memo, dumps, depth - 1) for part in parts)])
        return self._short(dumps(value))

    def _list(self, items: list[Any], memo: Memo, dumps: Callable[[Any], bytes], depth: int) -> Ref:
        if type(items[0]) in (int, float):
            starts = range(0, len(items), _NUMBERS_IN_PIECE)
            slices = [[self._short(dumps(items[at : at + _NUMBERS_IN_PIECE]))] for at in starts]
            return self._grouped("concat", "concat", slices)
        # An item is stored whole, except that a `Send` often carries the whole state.
        refs = [[self._put(item, memo, dumps, depth if type(item) is Send else 0)] for item in items]
        return self._grouped("list", "concat", refs)

    def _grouped(self, kind: str, joining: str, entries: list[list[Ref]]) -> Ref:
        """An entry's checksum says where a group ends, so a change leaves the other groups as they were."""
        groups: list[list[Any]] = [[kind]]
        for entry in entries if len(entries) > _GROUP else ():
            groups[-1] += entry
            size = (len(groups[-1]) - 1) // len(entry)
            if size >= 4 * _GROUP or (size > 1 and zlib.crc32(ormsgpack.packb(entry[0])) % _GROUP == 0):
                groups.append([kind])
        if len(groups) == 1:
            return self._short([kind, *chain.from_iterable(entries)])
        return self._grouped(joining, joining, [[self._short(group)] for group in groups if len(group) > 1])

    def _short(self, ref: Ref) -> Ref:
        size = len(ref if isinstance(ref, bytes) else ormsgpack.packb(ref))
        return ref if size <= _LONGEST_INLINE else self.name(ref)

    def _piece(self, name: str) -> Ref:
        if (ref := self._cache.get(name)) is None:
            raise UnreadableRecord(f"The piece {name!r:.40} of a LangGraph value is missing.")
        piece: Ref = ref
        return piece

    def _value(self, ref: Ref, lenient: bool) -> Any:
        if isinstance(ref, str):
            return self._value(self._piece(ref), lenient)
        if isinstance(ref, bytes):
            return serde.loads(ref, lenient=lenient)
        parts = [self._value(part, lenient) for part in ref[1:]]
        match ref[0]:
            case "list":
                return parts
            case "concat":
                return list(chain.from_iterable(parts))
            case "dict":
                return dict(zip(parts[::2], parts[1::2], strict=True))
            case "merge":
                return {key: item for part in parts for key, item in part.items()}
            case "send":
                return Send(parts[0], parts[1], timeout=parts[2])
        raise UnreadableRecord("A LangGraph value was stored by a newer release.", newer=True)


def _names(refs: Iterable[Ref]) -> Iterator[str]:
    for ref in refs:
        if isinstance(ref, str):
            yield ref
        elif isinstance(ref, list):
            yield from _names(ref[1:])
