"""Reads stored values, rebuilding each from its chain of patches. Values never change, so they are cached."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import NamedTuple

from ..errors import UnreadableRecord
from ..protocol.records import Value
from ..values.codec import Tree, loads
from ..values.patches import Patch, apply, diff

Fetch = Callable[[Sequence[str], Collection[str]], Mapping[str, Value]]
"""Like `RunReader.values`, for one run or thread."""

CACHE_BYTES = 16 * 2**20
OVERHEAD_BYTES = 2000
VALUES_PER_OWNER = 8


class _Known(NamedTuple):
    tree: Tree
    weight: int
    base: str | None
    patch: Patch


def owner_key(connection_epoch: int, run_id: str, graph: str, thread: str | None) -> Hashable:
    """The key of a run's or a thread's values in the cache.

    It includes the epoch, because after a failover a lost attempt may run again and reuse its values' ids.
    """
    return (connection_epoch, run_id) if thread is None else (connection_epoch, graph, thread)


class ValueCache:
    """The latest few values of the runs and threads that were used last. Safe to share between threads."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._owners: OrderedDict[Hashable, dict[str, _Known]] = OrderedDict()
        self._bytes = 0

    def recall(self, owner: Hashable) -> dict[str, _Known]:
        with self._lock:
            return dict(self._owners.get(owner, ()))

    def keep(self, owner: Hashable, value_id: str, known: _Known) -> None:
        with self._lock:
            kept = self._owners.setdefault(owner, {})
            self._owners.move_to_end(owner)
            if kept.pop(value_id, None) is None:
                self._bytes += known.weight + OVERHEAD_BYTES
            kept[value_id] = known
            if len(kept) > VALUES_PER_OWNER:
                self._bytes -= kept.pop(next(iter(kept))).weight + OVERHEAD_BYTES
            while self._bytes > CACHE_BYTES and len(self._owners) > 1:
                self._drop(next(iter(self._owners)))

    def forget(self, owner: Hashable) -> None:
        with self._lock:
            self._drop(owner)

    def _drop(self, owner: Hashable) -> None:
        self._bytes -= sum(known.weight + OVERHEAD_BYTES for known in self._owners.pop(owner, {}).values())


class StoredValues:
    """One reader's view of an owner's values. The trees that it gives are shared, and must not be changed."""

    def __init__(self, fetch: Fetch, cache: ValueCache | None = None, owner: Hashable = None) -> None:
        self._fetch, self._cache, self._owner = fetch, cache, owner
        self._known = cache.recall(owner) if cache else {}
        self._bases = list(self._known)
        self._raw: dict[str, Value] = {}

    def add(self, value_id: str, value: Value) -> None:
        """Make a value readable that may not be stored yet."""
        self._raw[value_id] = value

    def made(self, value_id: str, tree: Tree, value: Value, patch: Patch) -> None:
        """Like `add`, for a patch on a value that was read here, whose outcome is at hand."""
        weight = self.weight(value.base or "") + len(value.text)
        self._remember(value_id, _Known(tree, weight, value.base, patch))

    def load(self, value_ids: Sequence[str]) -> None:
        wanted = [name for name in value_ids if name not in self._known and name not in self._raw]
        if wanted:
            self._raw.update(self._fetch(list(dict.fromkeys(wanted)), self._bases))

    def exists(self, value_id: str) -> bool:
        self.load([value_id])
        return value_id in self._known or value_id in self._raw

    def tree(self, value_id: str) -> Tree:
        return self._get(value_id).tree

    def weight(self, value_id: str) -> int:
        return self._get(value_id).weight

    def patch(self, base_id: str, value_id: str) -> Patch:
        known = self._get(value_id)
        return known.patch if known.base == base_id else diff(self.tree(base_id), known.tree)

    def _get(self, value_id: str) -> _Known:
        if known := self._known.get(value_id):
            if self._cache:
                self._cache.keep(self._owner, value_id, known)
            return known
        chain: list[Value] = []
        name: str | None = value_id
        while name is not None and name not in self._known:
            if not self.exists(name) or len(chain) > len(self._raw):
                raise UnreadableRecord(f"The stored value {name!r} is missing. The run is damaged, or gone.")
            chain.append(self._raw[name])
            name = chain[-1].base
        try:
            parts = [loads(value.text) for value in reversed(chain)]
            tree, weight = (parts.pop(0), 0) if name is None else self._known[name][:2]
            tree = apply(tree, [operation for patch in parts for operation in patch])
        except (ValueError, TypeError) as error:
            raise UnreadableRecord(f"The stored value {value_id!r} is damaged: {error}") from error
        weight += sum(len(value.text) for value in chain)
        return self._remember(value_id, _Known(tree, weight, chain[0].base, parts[-1] if parts else []))

    def _remember(self, value_id: str, known: _Known) -> _Known:
        self._known[value_id] = known
        if self._cache:
            self._cache.keep(self._owner, value_id, known)
        return known
