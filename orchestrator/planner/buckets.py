"""Keeps a large scope's tables of nodes in records of their own, so that its own record stays small.

When a table has grown past `INLINE_ENTRIES` at the end of a transition, its entries move to buckets, which
are chosen by a hash of the node's key. A transition then reads only the buckets of the nodes that it touches.
The tables of a domain with many open streams are kept in the same way.
"""

from __future__ import annotations

from collections.abc import Iterator, MutableMapping
from dataclasses import fields, replace
from typing import TYPE_CHECKING, Any, TypeVar
from zlib import crc32

from ..protocol.checkpoint import OpenStreams, StreamTables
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
_STREAM_TABLES = tuple(table.name for table in fields(StreamTables))

HOLDERS = (Scope, OpenStreams)
H = TypeVar("H", bound=Scope | OpenStreams)


def _tables(holder: Scope | OpenStreams) -> tuple[str, ...]:
    return _TABLES[holder.kind] if isinstance(holder, Scope) else _STREAM_TABLES


def _name(holder: Scope | OpenStreams, number: int) -> str:
    return f"{'bucket' if isinstance(holder, Scope) else 'pipes-bucket'}:{number}:{holder.id}"


def scope_of(name: str) -> str | None:
    """The id of the scope, if this is the name of a scope's record or of one of its buckets."""
    kind, _, rest = name.partition(":")
    return rest if kind == "scope" else rest.partition(":")[2] if kind == "bucket" else None


def names(holder: Scope | OpenStreams) -> list[str]:
    """The names of the records in which the buckets may be."""
    return [_name(holder, number) for number in range(holder.buckets)]


def attach(transition: Transition, holder: Scope | OpenStreams) -> None:
    """Make each table of a record that has buckets look like one mapping."""
    buckets = _Buckets(transition, holder)
    for name in _tables(holder):
        setattr(holder, name, _Table(buckets, name, getattr(holder, name)))


def detached(holder: H) -> H:
    """The part that is stored in the holder's own record."""
    return replace(holder, **{name: getattr(holder, name).inline for name in _tables(holder)})


def spread(transition: Transition, holder: Scope | OpenStreams, entries: int) -> None:
    """Give a record buckets, for tables of about this many entries."""
    holder.buckets = entries // NODES_PER_BUCKET + 1
    transition.assume_absent(names(holder))
    attach(transition, holder)


def gather(transition: Transition, holder: Scope | OpenStreams) -> None:
    """Take a record's buckets away, and put all their entries back in its own tables."""
    for name in _tables(holder):
        setattr(holder, name, dict(getattr(holder, name)))
    for name in names(holder):
        transition.set_record(name, None)
    holder.buckets, holder.spilled = 0, {}


def spill(transition: Transition, holder: Scope | OpenStreams) -> None:
    """Move the entries of each table that has grown too large to the buckets."""
    if isinstance(holder, Scope):
        _spill_nodes(transition, holder)
    elif holder.buckets:
        for name in _STREAM_TABLES:
            getattr(holder, name).spill(0, 0)


def _spill_nodes(transition: Transition, scope: Scope) -> None:
    tables = _TABLES[scope.kind]
    if not scope.buckets:
        if (size := max([0, *(len(getattr(scope, name)) for name in tables)])) <= INLINE_ENTRIES:
            return
        # A deploy may have removed the graph, so its size is only a hint.
        trail = transition.plan.trail(scope.path)
        nodes = getattr(trail[-1].body if trail else transition.plan, "nodes", ())
        spread(transition, scope, max(size, len(nodes)))
    merges_anew = len(scope.tips) > 1 and len(scope.done) <= SMALL_DAG
    for name in tables:
        table = getattr(scope, name)
        if merges_anew and name in ("done", "tips"):
            continue
        if name != "done":
            table.spill(INLINE_ENTRIES, 0)
        elif any(len(node.triggered) > INLINE_ENTRIES for node in table.inline.values()):
            table.spill(0, 0)  # The record of a node with many successors is large.
        else:
            table.spill(2 * RECENT_NODES, RECENT_NODES)


class _Buckets:
    def __init__(self, transition: Transition, holder: Scope | OpenStreams) -> None:
        self.holder, self._transition = holder, transition
        self._kind: type[Any] = Bucket if isinstance(holder, Scope) else StreamTables
        self._read: dict[str, object] = {}

    def name(self, key: str) -> str:
        return _name(self.holder, crc32(key.encode(errors="surrogatepass")) % self.holder.buckets)

    def of(self, key: str) -> object:
        if (name := self.name(key)) not in self._read:
            # A transition that is likely to need a good part of the buckets reads all in one round trip.
            many = 16 * (len(self._read) + len(self._transition.lease.messages)) >= self.holder.buckets + 64
            self.load(names(self.holder) if many else [name])
        return self._read[name]

    def load(self, wanted: list[str]) -> list[object]:
        self._transition.fetch(wanted)
        for name in wanted:
            self._read[name] = self._transition.record(self._kind, name) or self._kind()
            self._transition.set_record(name, self._read[name])
        return [self._read[name] for name in wanted]


class _Table(MutableMapping[str, Any]):
    """One table. A key is either in `inline` or in its bucket."""

    def __init__(self, buckets: _Buckets, name: str, inline: MutableMapping[str, Any]) -> None:
        self._buckets, self._name, self.inline = buckets, name, inline
        self._counts = buckets.holder.spilled

    def spill(self, most: int, left: int) -> None:
        """If more than `most` entries are inline, move all but the last `left`."""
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
        wanted = names(self._buckets.holder) if self._counts.get(self._name) else []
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
