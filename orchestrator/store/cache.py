"""Reads stored values, rebuilding each from its chain of patches. Values never change, so they are cached."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import NamedTuple

from ..errors import UnreadableRecord
from ..protocol.records import Value
from ..protocol.tenants import space_of
from ..values.blobs import Blobs, has_packed, unpacked
from ..values.codec import Codec, Tree, loads
from ..values.patches import Patch, apply, diff
from ..values.reuse import Copier, ObjectPool
from ..values.trees import BLOB, to_bytes

Fetch = Callable[[Sequence[str], Collection[str]], Mapping[str, Value]]
"""Like `RunReader.values`, for one run or thread."""

CACHE_BYTES = 16 * 2**20
OVERHEAD_BYTES = 2000
VALUES_PER_OWNER = 8
"""Patched and whole values each have this many places, so a step's many outputs do not push out the state."""
MAX_VALUES_PER_OWNER = 64
"""An owner whose parallel paths push out each other's states gets more places, up to this many."""


class _Known(NamedTuple):
    tree: Tree
    weight: int
    base: str | None
    patch: Patch
    family: object
    """The same object for all the trees that were patched from one tree, and so share most of their parts."""
    own_bytes: int
    """The part of `weight` that the tree does not share with the one that it was patched from."""
    packed: Tree = None
    """The tree as it is stored, if parts of it are packed in blobs."""
    refers: bool = False
    """Whether decoding the tree may fetch a blob."""


def _bytes_of(values: Collection[_Known]) -> int:
    """Roughly the memory of these values, in which a family's common part counts once."""
    shared: dict[object, int] = {}
    total = 0
    for known in values:
        total += known.own_bytes + OVERHEAD_BYTES
        shared[known.family] = max(shared.get(known.family, 0), known.weight - known.own_bytes)
    return total + sum(shared.values())


def owner_key(connection_epoch: int, run_id: str, graph: str, thread: str | None) -> Hashable:
    """The key of a run's or a thread's values in the cache.

    It includes the epoch, because after a failover a lost attempt may run again and reuse its values' ids.
    """
    return (
        (connection_epoch, run_id) if thread is None else (connection_epoch, space_of(run_id, graph), thread)
    )


class ValueCache:
    """The latest few values of the runs and threads that were used last. Safe to share between threads."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._owners: OrderedDict[Hashable, dict[str, _Known]] = OrderedDict()
        self._sizes: dict[Hashable, int] = {}
        self._places: dict[Hashable, int] = {}
        self._bytes = 0
        self.objects = ObjectPool()

    def recall(self, owner: Hashable) -> dict[str, _Known]:
        with self._lock:
            return dict(self._owners.get(owner, ()))

    def keep(self, owner: Hashable, value_id: str, known: _Known) -> None:
        with self._lock:
            kept = self._owners.setdefault(owner, {})
            self._owners.move_to_end(owner)
            before = kept.pop(value_id, None)
            kept[value_id] = known
            if before is known:
                return
            alike = [name for name, other in kept.items() if (other.base is None) == (known.base is None)]
            if len(alike) > self._places.get(owner, VALUES_PER_OWNER):
                del kept[alike[0]]
            if known.weight > CACHE_BYTES:  # One value that is larger than the whole cache is enough.
                for name, other in list(kept.items()):
                    if other.weight > CACHE_BYTES and other.family is not known.family:
                        del kept[name]
            size = _bytes_of(kept.values())
            self._bytes += size - self._sizes.get(owner, 0)
            self._sizes[owner] = size
            while self._bytes > CACHE_BYTES and len(self._owners) > 1:
                self._drop(next(iter(self._owners)))

    def widen(self, owner: Hashable) -> None:
        """Double the owner's places."""
        with self._lock:
            if owner in self._owners:
                self._places[owner] = min(2 * self._places.get(owner, VALUES_PER_OWNER), MAX_VALUES_PER_OWNER)

    def forget(self, owner: Hashable) -> None:
        with self._lock:
            self._drop(owner)

    def _drop(self, owner: Hashable) -> None:
        self._owners.pop(owner, None)
        self._places.pop(owner, None)
        self._bytes -= self._sizes.pop(owner, 0)


class StoredValues:
    """One reader's view of an owner's values. The trees that it gives are shared, and must not be changed."""

    def __init__(
        self,
        fetch: Fetch,
        cache: ValueCache | None = None,
        owner: Hashable = None,
        blobs: Blobs | None = None,
    ) -> None:
        self._fetch, self._cache, self._owner, self.blobs = fetch, cache, owner, blobs
        self._packed: dict[str, Tree] = {}
        self._known = cache.recall(owner) if cache else {}
        self._bases = list(self._known)
        self._raw: dict[str, Value] = {}

    def add(self, value_id: str, value: Value) -> None:
        """Make a value readable that may not be stored yet."""
        self._raw[value_id] = value

    def made(self, value_id: str, value: Value, patch: Patch) -> None:
        """Like `add`, for a patch that is at hand, on a value that was read here."""
        base = self._get(value.base or "")
        size = len(to_bytes(patch)) if has_packed(value.text) else len(value.text)
        tree = apply(base.tree, patch)
        refers = base.refers or BLOB in value.text
        self._remember(
            value_id, _Known(tree, base.weight + size, value.base, patch, base.family, size, None, refers)
        )

    def copier(self, codec: Codec) -> Copier:
        """What decodes a state for one call of users' code, and encodes what the call leaves."""
        return Copier(codec, self._cache.objects if self._cache else ObjectPool())

    def load(self, value_ids: Sequence[str]) -> None:
        wanted = [name for name in value_ids if name not in self._known and name not in self._raw]
        if wanted:
            self._raw.update(self._fetch(list(dict.fromkeys(wanted)), self._bases))

    def exists(self, value_id: str) -> bool:
        self.load([value_id])
        return value_id in self._known or value_id in self._raw

    def tree(self, value_id: str) -> Tree:
        return self._get(value_id).tree

    def packed(self, value_id: str) -> Tree:
        """Like `tree`, but fetches no blob unless the value is a patch. It is only fit to be stored."""
        value = self._raw[value_id] if value_id not in self._known and self.exists(value_id) else None
        if value and value.base is None and has_packed(value.text):
            return self._packed.get(value_id) or self._packed.setdefault(value_id, loads(value.text))
        return (known := self._get(value_id)).packed or known.tree

    def chain(self, value_id: str) -> list[tuple[str, Value]]:
        """The value as it is stored, and then each base under it."""
        chain: list[tuple[str, Value]] = []
        name: str | None = value_id
        while name is not None:
            if name not in self._raw:
                self._raw.update(self._fetch([name], ()))
            if name not in self._raw or len(chain) > len(self._raw):
                raise _missing(name)
            chain.append((name, self._raw[name]))
            name = self._raw[name].base
        return chain

    def refers(self, value_id: str) -> bool:
        return self._get(value_id).refers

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
                raise _missing(name)
            chain.append(self._raw[name])
            name = chain[-1].base
        base = None if name is None else self._known[name]
        if len(chain) > VALUES_PER_OWNER and self._cache and not (base and base.base):
            self._cache.widen(self._owner)  # No cached patch was on this long chain. In a row, one would be.
        try:
            parts = [loads(value.text) for value in reversed(chain)]
            size, packed = sum(len(value.text) for value in chain), None
            for at, value in enumerate(reversed(chain)):
                if has_packed(value.text):
                    packed = parts[at] if chain[0].base is None else None
                    parts[at] = unpacked(parts[at], self.blobs)
                    size += len(to_bytes(parts[at]))
            tree = base.tree if base else parts.pop(0)
            tree = apply(tree, [operation for patch in parts for operation in patch])
        except (ValueError, TypeError) as error:
            raise UnreadableRecord(f"The stored value {value_id!r} is damaged: {error}") from error
        weight, family = (base.weight + size, base.family) if base else (size, object())
        patch = parts[-1] if parts else []
        refers = bool(base and base.refers) or any(BLOB in value.text for value in chain)
        return self._remember(
            value_id, _Known(tree, weight, chain[0].base, patch, family, size, packed, refers)
        )

    def _remember(self, value_id: str, known: _Known) -> _Known:
        self._known[value_id] = known
        if self._cache:
            self._cache.keep(self._owner, value_id, known)
        return known


def _missing(value_id: str) -> UnreadableRecord:
    return UnreadableRecord(f"The stored value {value_id!r} is missing. The run is damaged, or gone.")
