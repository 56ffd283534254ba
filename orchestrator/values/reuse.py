"""Copies of a state that reuse the objects of earlier copies, so that a long list is not decoded each time.

A long list is cut into batches of consecutive items. A pool keeps each batch's objects beside their trees.
A copy gets those objects only if they are unchanged and nobody refers to any part of them any more, so that
they cannot be told from new ones. When the copy is encoded, each unchanged batch gives back its old trees.

Those checks still take time for each item. Our own code that needs only the end of a list can ask for a copy
without the batches before it. See `ListEnd`.
"""

from __future__ import annotations

import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from operator import is_
from typing import Any, Protocol

from .catalog import Catalog
from .codec import Codec
from .decoding import LONG_LIST
from .encoding import Encoded
from .snapshots import SUPPORTED, Snapshot, Unwatchable
from .trees import TAG, Tree

POOL_BYTES = 64 * 2**20
BATCH = LONG_LIST
COPIES = 3
"""The most copies of one batch that a pool keeps, for tasks that run at the same time."""

_NOTE_BYTES = 1000 * BATCH
"""What a batch without objects counts as. If the pool could not have kept them, it forgets the batch too."""


Measure = Callable[[list[Any]], int]


class ListEnd(Protocol):
    """Asks for a copy of a state in which the list `field` may lack all but its last `keep` items.

    The state's class gives one from its method `_list_end`. When that same copy is encoded, the items that it
    lacked are put back before its own. Users' code must never get such a copy.
    """

    field: str
    keep: int
    measure_rest: Callable[[Measure], int]
    """Set by the copier. Sums a function over the batches that were left out, calling it once for each."""


@dataclass(slots=True, eq=False)
class _Batch:
    """Consecutive items of a list. Most are seen only once, so at first the pool just notes their ids."""

    ids: list[int]
    """The ids of the items' trees. Other trees can get these ids only while `encoded` is None."""
    catalog: Catalog
    encoded: Encoded | None = None
    """The trees, once it is known that their objects encode back to them."""
    reusable: bool = True
    copies: list[Snapshot] = field(default_factory=list)
    weight: int = _NOTE_BYTES
    measures: dict[Measure, int] = field(default_factory=dict)


class ObjectPool:
    """The decoded items of the long lists that were read last. Safe to share between threads."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._batches: OrderedDict[int, _Batch] = OrderedDict()
        """By the id of the first tree."""
        self._bytes = 0

    def find(self, trees: list[Tree], start: int, catalog: Catalog) -> _Batch | None:
        """The batch that has exactly the trees from `start` on."""
        batch = self._batches.get(id(trees[start]))
        if batch is None or batch.catalog is not catalog:
            return None
        return batch if batch.ids == list(map(id, trees[start : start + len(batch.ids)])) else None

    def take(self, batch: _Batch, into: list[Any]) -> Snapshot | None:
        """Add a free copy's objects to `into`. That reference keeps everyone else from taking them."""
        with self._lock:
            if batch.ids[0] in self._batches:
                self._batches.move_to_end(batch.ids[0])
            for snapshot in batch.copies:
                if snapshot.as_new():
                    into += snapshot.objects
                    return snapshot
        return None

    def keep(self, batch: _Batch, snapshot: Snapshot | None = None) -> None:
        """Add a batch, or a new copy of it."""
        # What is dropped is freed outside the lock, since a node may have put anything in the objects.
        dropped: list[object] = [batch.copies]
        with self._lock:
            if old := self._batches.pop(batch.ids[0], None):
                self._bytes -= old.weight
            if snapshot and batch.encoded:
                batch.copies = [snapshot, *batch.copies[: COPIES - 1]]
                batch.weight = batch.encoded.size + snapshot.weight * len(batch.copies)
            self._batches[batch.ids[0]] = batch
            self._bytes += batch.weight
            while self._bytes > POOL_BYTES:
                dropped.append(oldest := self._batches.popitem(last=False)[1])
                self._bytes -= oldest.weight

    def drop(self, batch: _Batch) -> None:
        """Forget a batch whose objects were changed."""
        with self._lock:
            if self._batches.get(batch.ids[0]) is batch:
                self._bytes -= self._batches.pop(batch.ids[0]).weight


class Copier:
    """Decodes and encodes a state for one call of users' code. It behaves exactly as its codec does.

    Objects return to the pool by themselves, once the last reference to them is gone.
    """

    def __init__(self, codec: Codec, pool: ObjectPool) -> None:
        self._codec, self._pool = codec, pool
        self._lent: dict[int, tuple[_Batch, Snapshot]] = {}
        """By the id of the first object."""
        self._shortened: list[tuple[weakref.ref[Any], str, Encoded]] = []
        """Each copy that has only the end of a list, with the list's field and the rest of it."""

    def decode(self, tree: Tree) -> Any:
        """A deep copy of the value that nobody else can reach."""
        if self._codec.opaque or not SUPPORTED:
            return self._codec.decode(tree)
        cls: Any = self._codec.class_of(tree[TAG]) if type(tree) is dict and TAG in tree else None
        if hasattr(cls, "_list_end") and (end := cls._list_end()) and type(tree.get(end.field)) is list:
            return self._with_only(end, tree)
        return self._codec.decode_with(tree, self._long_list)

    def encode(self, value: Any, declared: Any = Any) -> Tree:
        """The tree of a value. It shares the unchanged batches with the trees that were decoded."""
        reuse = self._unchanged if self._lent else None
        for copy, name, rest in self._shortened:
            if copy() is value:
                tree = self._codec.encode(value, declared, reuse, rest.size)
                return {**tree, name: rest.trees + tree[name]}
        return self._codec.encode(value, declared, reuse)

    def _with_only(self, end: ListEnd, tree: dict[str, Tree]) -> Any:
        trees, catalog = tree[end.field], self._codec.catalog
        skipped: list[_Batch] = []
        start = 0
        while start < len(trees) and (batch := self._pool.find(trees, start, catalog)):
            if batch.encoded is None or (start := start + len(batch.ids)) > len(trees) - end.keep:
                break
            skipped.append(batch)
        del skipped[-1:]  # An edit may have ended the run, and the reader should see what precedes it.
        start = sum(len(batch.ids) for batch in skipped)
        size = 2 * start + sum(batch.encoded.size for batch in skipped if batch.encoded)
        value = self._codec.decode_with({**tree, end.field: trees[start:]}, self._long_list)
        self._shortened.append((weakref.ref(value), end.field, Encoded(trees[:start], size)))
        end.measure_rest = partial(self._measured, skipped)
        return value

    def _measured(self, batches: list[_Batch], measure: Measure) -> int:
        for batch in batches:
            if measure not in batch.measures:
                assert batch.encoded
                batch.measures[measure] = measure(self._codec.decode(batch.encoded.trees))
        return sum(batch.measures[measure] for batch in batches)

    def _long_list(self, trees: list[Tree], decode: Callable[[Tree], Any]) -> list[Any]:
        items: list[Any] = []
        catalog, loose = self._codec.catalog, 0
        while (start := len(items)) < len(trees):
            if batch := self._pool.find(trees, start, catalog):
                if loose:  # An edit has left a gap between batches, which becomes a short one.
                    self._pool.keep(_Batch(list(map(id, trees[start - loose : start])), catalog))
                snapshot, stop = self._pool.take(batch, items), start + len(batch.ids)
                if snapshot := snapshot or self._new_copy(batch, trees[start:stop], items):
                    self._lent[id(snapshot.objects[0])] = batch, snapshot
                loose = 0
                continue
            items.append(decode(trees[start]))
            if (loose := loose + 1) == BATCH:
                self._pool.keep(_Batch(list(map(id, trees[start + 1 - BATCH : start + 1])), catalog))
                loose = 0
        return items

    def _new_copy(self, batch: _Batch, trees: list[Tree], into: list[Any]) -> Snapshot | None:
        """Decode a batch into a list, and keep the objects in the pool if they can be reused."""
        objects, snapshot = self._codec.decode(trees), None
        if batch.reusable:
            with suppress(Unwatchable):
                snapshot = Snapshot(objects)
        into += objects
        if snapshot and batch.encoded is None:
            # A class that has gained or lost a field is not written as it was stored.
            batch.encoded = self._codec.encoded_as(objects, trees)
        if snapshot is None or batch.encoded is None:
            batch.reusable = False
            return None
        self._pool.keep(batch, snapshot)
        return snapshot

    def _unchanged(self, items: list[Any], start: int) -> Encoded | None:
        if (found := self._lent.get(id(items[start]))) is None:
            return None
        batch, snapshot = found
        stop = start + len(batch.ids)
        if stop > len(items) or not all(map(is_, snapshot.objects, items[start:stop])):
            return None
        if snapshot.unchanged():
            return batch.encoded
        self._pool.drop(batch)
        return None
