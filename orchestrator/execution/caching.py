"""The results of nodes that have a `Cache`. Each is an entry whose key is `GRAPH/NODE//DIGEST`."""

from __future__ import annotations

import hashlib
import inspect
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ..errors import ClusterWarning, IncompatibleGraph, InvalidInput, UnknownGraph, UnreadableRecord
from ..graph.plan import Plan, show_path
from ..graph.policies import ttl_seconds
from ..protocol.tenants import prefix_of, scoped
from ..store.roles import Store
from ..values.blobs import without_suffixes
from ..values.codec import Codec, Tree, loads
from ..values.trees import to_bytes
from .answers import Answers
from .attempt import Attempt
from .context import Context
from .entries import put_entry
from .resolved_node import ResolvedNode

CACHE = "cache"
"""A tenant's table has this name after the tenant's prefix."""


class CacheUse:
    """What one call of a node has to do with the cache, which is nothing if the node has no `Cache`."""

    def __init__(self, attempt: Attempt, node: ResolvedNode, codec: Codec) -> None:
        self._attempt, self._node, self._codec = attempt, node, codec
        self._place: CachedResult | None = None
        self.hit: list[Any] | None = None
        self.note: dict[str, str] | None = None
        """The data of the `node_finished` event: whether the cache had the result, or why it gets none."""
        self.in_key = False
        """Whether the call ended while its key was being made, before the node began."""

    @property
    def wants_result(self) -> bool:
        return self._place is not None

    def look_up(self, input: Tree, ctx: Context) -> None:
        if self._codec.opaque:
            self.bypass("its graph has a cloner")
        elif self._node.cache:
            self.in_key = True
            place = CachedResult(self._attempt, self._node, self._codec, input, ctx)
            self.in_key = False
            if self.note is None:  # The key's function has not bypassed the cache.
                self._place, self.hit, self.note = place, place.load(), {"cache": "miss"}

    def take_hit(self) -> list[Any] | None:
        if (parts := self.hit) is not None:
            self._place, self.hit, self.note = None, None, {"cache": "hit"}
        return parts

    def bypass(self, reason: str) -> None:
        if self._node.cache:
            self._place, self.note = None, {"cache": "bypassed", "reason": reason}

    def may_save(self, answers: Answers, ctx: Context) -> bool:
        """For a call that has returned: whether its result depends on nothing but its key."""
        if any(point is None or point.kind != "sleep" for point in answers.points):
            self.bypass("it had an answer or a signal")
        elif others := [name for name in ctx._unkeyed if name != "options"]:
            self.bypass(f"it used ctx.{others[0]}")
        return self.wants_result

    def save(self, text: str, ctx: Context) -> None:
        if self._place:
            self._place.save(text, "options" in ctx._unkeyed)


class CachedResult:
    """The place in the cache of one call. A result is kept as a list: of its chunks, or of its one value."""

    def __init__(self, attempt: Attempt, node: ResolvedNode, codec: Codec, input: Tree, ctx: Context) -> None:
        """Calls the cache's `key` function, if it has one."""
        cache = node.cache
        assert node.plan and cache
        self._attempt, self._node, self._cache, self._codec = attempt, node, cache, codec
        given = input if cache.key is None else codec.encode_input(_call(cache.key, codec.decode(input), ctx))
        ctx._unkeyed.clear()  # The key covers what its function has read.
        call = [cache.version, node.call.gives_stream, cache.key is None, given]
        self._table = prefix_of(attempt.claim.run_id) + CACHE
        self._keys = [_key(node.plan, attempt, call)]
        """Where the result goes if the call does not read its options, and then where if it does."""
        if node.call.takes_ctx:
            options = codec.using(None).encode_input(dict(sorted(ctx._read_options().items())))
            self._keys.append(_key(node.plan, attempt, [*call, options]))

    def load(self) -> list[Any] | None:
        """None for a miss. A result that no longer fits the node's types, or has lost a blob, is one too."""
        return next((parts for parts in map(self._load, self._keys) if parts is not None), None)

    def _load(self, key: str) -> list[Any] | None:
        attempt, node = self._attempt, self._node
        entry = attempt.retrying(lambda: attempt.store.entry(self._table, key))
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

    def save(self, text: str, read_options: bool) -> None:
        ttl = None if self._cache.ttl is None else ttl_seconds(self._cache.ttl, ValueError)
        attempt, key = self._attempt, self._keys[-1 if read_options else 0]
        attempt.retrying(
            lambda: put_entry(attempt.store, self._table, key, text, ttl, attempt.blobs, attempt)
        )


def _key(plan: Plan, attempt: Attempt, call: Tree) -> str:
    digest = hashlib.sha256(without_suffixes(to_bytes(call).decode()).encode()).hexdigest()
    return f"{plan.name}/{show_path(attempt.spec.path)}//{digest}"


def _call(key: Callable[..., Any], input: Any, ctx: Context) -> Any:
    takes_ctx = False
    with suppress(ValueError):  # A built-in may have no signature.
        takes_ctx = "ctx" in inspect.signature(key).parameters
    return key(input, ctx=ctx) if takes_ctx else key(input)


def clear(store: Store, graph: str | None, plan: Plan | None, node: str | None, tenant: str | None) -> bool:
    """Whether there was a result to remove. A name that matches nothing raises or warns."""
    paths = list(dict.fromkeys(show_path(path) for path, _ in plan.walk())) if plan else []
    if plan and node is not None and node not in paths:
        raise InvalidInput(
            f"The graph has no node {node!r}. Its nodes are {', '.join(map(repr, paths[:30]))}."
        )
    prefix = "".join(f"{name}/" for name in (graph, node) if name is not None)
    tables = [table for table in store.tables() if table == prefix_of(table) + CACHE]
    found = False
    for table in tables if tenant is None else [scoped(tenant, CACHE)]:
        found = found or bool(store.entries(table, prefix, limit=1))
        store.clear_entries(table, prefix)
    if found or plan or graph is None:
        return found
    if graph not in store.graphs():
        raise UnknownGraph(f"There is no graph named {graph!r}. See `orchestrator graphs`.")
    if node is not None:  # Only the graph's code knows its nodes.
        message = f"The graph {graph!r} has no cached result of a node {node!r}. Check the node's name."
        warnings.warn(message, ClusterWarning, stacklevel=4)
    return False
