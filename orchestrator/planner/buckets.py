"""Keeps a large scope's tables of nodes in records of their own, so that its own record stays small.

When a table has grown past `INLINE_ENTRIES` at the end of a transition, its entries move to buckets, which
are chosen by a hash of the node's key. A transition then reads only the buckets of the nodes that it touches.
"""

from __future__ import annotations

from collections.abc import Iterator, MutableMapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any
from zlib import crc32

from ..protocol.scopes import Bucket, Scope

if TYPE_CHECKING:
    from .transition import Transition

INLINE_ENTRIES = 32
NODES_PER_BUCKET = 4
RECENT_NODES = 4
"""Once a scope has buckets, its own record keeps from this many of the last finished nodes to twice as many.

Every transition reads and writes that record, and older nodes are seldom needed.
"""

SMALL_DAG = 64
"""Up to this many finished nodes, each result in a DAG merges the edits on all its parallel paths anew."""

_TABLES = {"pregel": ("running", "done"), "dag": ("ready", "running", "done", "awaited", "tips"), "each": ()}


def names(scope: Scope) -> list[str]:
    """The names of the records in which a scope's buckets may be."""
    return [f"bucket:{number}:{scope.id}" for number in range(scope.buckets)]


def attach(transition: Transition, scope: Scope) -> None:
    """Make each table of a scope that has buckets look like one mapping."""
    buckets = _Buckets(transition, scope)
    for name in _TABLES[scope.kind]:
        setattr(scope, name, _Table(buckets, name, getattr(scope, name)))


def detached(scope: Scope) -> Scope:
    """The part of a scope that is stored in its own record."""
    return replace(scope, **{name: getattr(scope, name).inline for name in _TABLES[scope.kind]})


def spill(transition: Transition, scope: Scope) -> None:
    """Move the entries of each table that has grown too large to the buckets."""
    tables = [getattr(scope, name) for name in _TABLES[scope.kind]]
    if scope.buckets:
        needed = ("done", "tips") if len(scope.tips) > 1 and len(scope.done) <= SMALL_DAG else ()
        for name, table in zip(_TABLES[scope.kind], tables, strict=True):
            if name not in needed:
                table.spill()
    elif tables and (size := max(map(len, tables))) > INLINE_ENTRIES:
        # A deploy may have removed the graph, so its size is only a hint.
        trail = transition.plan.trail(scope.path)
        nodes = getattr(trail[-1].body if trail else transition.plan, "nodes", ())
        scope.buckets = max(size, len(nodes)) // NODES_PER_BUCKET + 1
        transition.assume_absent(names(scope))
        attach(transition, scope)
        spill(transition, scope)


class _Buckets:
    def __init__(self, transition: Transition, scope: Scope) -> None:
        self.scope, self._transition = scope, transition
        self._read: dict[str, Bucket] = {}

    def name(self, key: str) -> str:
        return f"bucket:{crc32(key.encode(errors='surrogatepass')) % self.scope.buckets}:{self.scope.id}"

    def of(self, key: str) -> Bucket:
        if (name := self.name(key)) not in self._read:
            # A transition that is likely to need a good part of the buckets reads all in one round trip.
            many = 16 * (len(self._read) + len(self._transition.lease.messages)) >= self.scope.buckets + 64
            self.load(names(self.scope) if many else [name])
        return self._read[name]

    def load(self, wanted: list[str]) -> list[Bucket]:
        self._transition.fetch(wanted)
        for name in wanted:
            self._read[name] = self._transition.record(Bucket, name) or Bucket()
            self._transition.set_record(name, self._read[name])
        return [self._read[name] for name in wanted]


class _Table(MutableMapping[str, Any]):
    """One table of a scope. A key is either in `inline` or in its bucket."""

    def __init__(self, buckets: _Buckets, name: str, inline: MutableMapping[str, Any]) -> None:
        self._buckets, self._name, self.inline = buckets, name, inline
        self._counts = buckets.scope.spilled

    def spill(self) -> None:
        most, left = (2 * RECENT_NODES, RECENT_NODES) if self._name == "done" else (INLINE_ENTRIES, 0)
        if len(self.inline) > most:
            moved = list(self.inline)[: len(self.inline) - left]
            self._buckets.load(sorted(set(map(self._buckets.name, moved))))
            for key in moved:
                getattr(self._buckets.of(key), self._name)[key] = self.inline.pop(key)
            self._counts[self._name] = self._counts.get(self._name, 0) + len(moved)

    def _holder(self, key: str) -> MutableMapping[str, Any]:
        if self._counts.get(self._name) and key not in self.inline:
            spilled: MutableMapping[str, Any] = getattr(self._buckets.of(key), self._name)
            if key in spilled:
                return spilled
        return self.inline

    def _spilled(self) -> list[MutableMapping[str, Any]]:
        wanted = names(self._buckets.scope) if self._counts.get(self._name) else []
        return [getattr(bucket, self._name) for bucket in self._buckets.load(wanted)]

    def __contains__(self, key: object) -> bool:
        return isinstance(key, str) and key in self._holder(key)

    def __getitem__(self, key: str) -> Any:
        return self._holder(key)[key]

    def __setitem__(self, key: str, entry: Any) -> None:
        self._holder(key)[key] = entry

    def __delitem__(self, key: str) -> None:
        del (holder := self._holder(key))[key]
        if holder is not self.inline:
            self._counts[self._name] -= 1

    def __iter__(self) -> Iterator[str]:
        return iter([key for table in (*self._spilled(), self.inline) for key in table])

    def __len__(self) -> int:
        return len(self.inline) + self._counts.get(self._name, 0)

    def clear(self) -> None:
        for table in (*self._spilled(), self.inline):
            table.clear()
        self._counts.pop(self._name, None)
