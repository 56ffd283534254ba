"""The results of nodes that have a `Cache`. Each is an entry whose key is `GRAPH/NODE//DIGEST`."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from typing import Any

from ..errors import IncompatibleGraph, InvalidInput, UnreadableRecord
from ..graph.plan import show_path
from ..graph.policies import Cache, ttl_seconds
from ..protocol.tenants import prefix_of, scoped
from ..store.roles import Store
from ..values.blobs import without_suffixes
from ..values.codec import Codec, Tree, loads
from ..values.trees import to_bytes
from .attempt import Attempt
from .entries import put_entry
from .resolved_node import ResolvedNode

CACHE = "cache"
"""A tenant's table has this name after the tenant's prefix."""


class CachedResult:
    """The place in the cache of one call. A result is kept as a list: of its chunks, or of its one value."""

    def __init__(
        self,
        attempt: Attempt,
        node: ResolvedNode,
        cache: Cache,
        codec: Codec,
        input: Tree,
        options: Mapping[str, Any],
    ) -> None:
        assert node.plan
        self._attempt, self._node, self._cache, self._codec = attempt, node, cache, codec
        given = input if cache.key is None else codec.encode_input(cache.key(codec.decode(input)))
        settings = codec.using(None).encode_input(dict(sorted(options.items())))
        text = to_bytes([cache.version, node.call.gives_stream, cache.key is None, given, settings]).decode()
        digest = hashlib.sha256(without_suffixes(text).encode()).hexdigest()
        self._table = prefix_of(attempt.claim.run_id) + CACHE
        self._key = f"{node.plan.name}/{show_path(attempt.spec.path)}//{digest}"

    def load(self) -> list[Any] | None:
        """None for a miss. A result that no longer fits the node's types, or has lost a blob, is one too."""
        attempt, node = self._attempt, self._node
        entry = attempt.retrying(lambda: attempt.store.entry(self._table, self._key))
        if entry is None:
            return None
        try:
            parts: list[Any] = self._codec.decode(loads(entry.text))
            for part in parts:
                declared = node.state_type if attempt.spec.on_state else node.output_type
                self._codec.check(part, declared, chunk=node.call.gives_stream)
        except (IncompatibleGraph, InvalidInput, UnreadableRecord):
            return None
        return parts

    def save(self, text: str) -> None:
        ttl = None if self._cache.ttl is None else ttl_seconds(self._cache.ttl, ValueError)
        attempt = self._attempt
        put_entry(attempt.store, self._table, self._key, text, ttl, attempt.blobs, attempt)


def clear(store: Store, graph: str | None, node: str | None, tenant: str | None) -> None:
    prefix = "".join(f"{name}/" for name in (graph, node) if name is not None)
    tables = [table for table in store.tables() if table == prefix_of(table) + CACHE]
    for table in tables if tenant is None else [scoped(tenant, CACHE)]:
        store.clear_entries(table, prefix)
