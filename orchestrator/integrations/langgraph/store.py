"""LangGraph's store, kept in a tenant's `Memory`. Each item is one entry."""

from __future__ import annotations

import hashlib
import math
import operator
import time
from array import array
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple
from urllib.parse import quote

from langgraph.store.base import (
    BaseStore,
    GetOp,
    IndexConfig,
    Item,
    ListNamespacesOp,
    MatchCondition,
    Op,
    PutOp,
    Result,
    SearchItem,
    SearchOp,
    TTLConfig,
    ensure_embeddings,
    get_text_at_path,
)

from orchestrator import Memory

PREFIX = "langgraph/items/"
PAGE = 100

Record = dict[str, Any]
"""A stored item: namespace, key, value, created, updated, ttl, expires, index, and later perhaps vectors."""

_COMPARISONS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}


class _Calls(NamedTuple):
    """What a batch waits for. Those of a sync batch block, and so never suspend their caller."""

    get: Callable[..., Awaitable[Any]]
    update: Callable[..., Awaitable[Any]]
    delete: Callable[..., Awaitable[None]]
    entries: Callable[..., Awaitable[dict[str, Any]]]
    embed_query: Callable[..., Awaitable[list[float]]]
    embed_texts: Callable[..., Awaitable[list[list[float]]]]


class MemoryBackedStore(BaseStore):
    """A search reads the items under its prefix, and gives them oldest first, namespace by namespace.

    An item is embedded by the first search that needs its vectors, so a writer needs no embedding model.
    """

    supports_ttl = True

    def __init__(
        self, memory: Memory, ttl: TTLConfig | None = None, index: IndexConfig | None = None
    ) -> None:
        self._memory, self.ttl_config, self.index_config = memory, ttl, index
        self.embeddings = ensure_embeddings(index.get("embed")) if index else None

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        memory, model = self._memory, self.embeddings
        embed = (model.embed_query, model.embed_documents) if model else (None, None)
        calls = _Calls(*map(_awaitable, (memory.get, memory.update, memory.delete, memory.list, *embed)))
        try:
            self._batch(calls, ops).send(None)
        except StopIteration as finished:
            return list(finished.value)
        raise AssertionError("A sync batch never suspends.")

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        memory, model = self._memory, self.embeddings
        embed: Any = (model.aembed_query, model.aembed_documents) if model else (None, None)
        return await self._batch(
            _Calls(memory.aget, memory.aupdate, memory.adelete, memory.alist, *embed), ops
        )

    async def _batch(self, calls: _Calls, ops: Iterable[Op]) -> list[Result]:
        """As in LangGraph's own stores, a batch's reads do not see its writes."""
        results: list[Result] = []
        puts = {}
        for op in ops:
            if isinstance(op, GetOp):
                results.append(await _get(calls, op))
            elif isinstance(op, SearchOp):
                results.append(await self._search(calls, op))
            elif isinstance(op, ListNamespacesOp):
                results.append(await _namespaces(calls, op))
            else:
                puts[op.namespace, op.key] = op
                results.append(None)
        for put in puts.values():
            await _put(calls, put)
        return results

    async def _search(self, calls: _Calls, op: SearchOp) -> list[SearchItem]:
        found, begun = [], dict[tuple[str, ...], float]()
        async for record in _records(calls, _prefix(op.namespace_prefix)):
            namespace = tuple(record["namespace"])
            begun[namespace] = min(record["created"], begun.get(namespace, math.inf))
            if all(_fits(record["value"].get(name), rule) for name, rule in (op.filter or {}).items()):
                found.append(record)
        found.sort(key=lambda record: (begun[tuple(record["namespace"])], record["created"]))
        scored: list[tuple[Record, float | None]] = [(record, None) for record in found]
        if op.query and self.embeddings and found:
            query = await calls.embed_query(op.query)
            for start in range(0, len(found), PAGE):
                await self._embed(calls, found[start : start + PAGE], len(query))
            scored = [(record, _score(query, record["vectors"])) for record in found]
            scored.sort(key=lambda pair: math.inf if pair[1] is None else -pair[1])
        page = scored[op.offset : op.offset + op.limit]
        for record, _ in page if op.refresh_ttl else ():
            await _refresh(calls, record)
        return [SearchItem(**_fields(record), score=score) for record, score in page]

    async def _embed(self, calls: _Calls, records: list[Record], dims: int) -> None:
        """Give the records their vectors, and store those that are new."""
        fields = (self.index_config or {}).get("fields") or ["$"]
        kind = [dims, *fields]
        missing = [(record, _texts(record, fields)) for record in records if record.get("embedded") != kind]
        texts = list(dict.fromkeys(text for _, own in missing for text in own))
        vectors = dict(zip(texts, await calls.embed_texts(texts), strict=True)) if texts else {}
        for record, own in missing:
            added = {"embedded": kind, "vectors": [array("f", vectors[text]).tobytes() for text in own]}
            record.update(added)
            await _amend(calls, record, added, record["expires"])


async def _get(calls: _Calls, op: GetOp) -> Item | None:
    if (record := await calls.get(_key(op.namespace, op.key))) is None:
        return None
    if op.refresh_ttl:
        await _refresh(calls, record)
    return Item(**_fields(record))


async def _put(calls: _Calls, op: PutOp) -> None:
    key, now, ttl = _key(op.namespace, op.key), time.time(), None if op.ttl is None else op.ttl * 60
    if op.value is None:
        return await calls.delete(key)
    record: Record = {"namespace": list(op.namespace), "key": op.key, "value": dict(op.value)}
    record |= {"index": op.index, "updated": now, "ttl": ttl, "expires": ttl and now + ttl}
    await calls.update(key, lambda old: record | {"created": old["created"] if old else now}, ttl)


async def _refresh(calls: _Calls, record: Record) -> None:
    if record["ttl"]:
        await _amend(calls, record, {}, time.time() + record["ttl"])


async def _amend(calls: _Calls, record: Record, added: Record, expires: float | None) -> None:
    """Change what a reader has read, unless somebody has since replaced or deleted it."""

    def change(old: Record | None) -> Record | None:
        return old | added | {"expires": expires} if old and old["updated"] == record["updated"] else None

    ttl = expires and max(expires - time.time(), 0.001)
    await calls.update(_key(record["namespace"], record["key"]), change, ttl)


async def _namespaces(calls: _Calls, op: ListNamespacesOp) -> list[tuple[str, ...]]:
    conditions = op.match_conditions or ()
    path = next((each.path for each in conditions if each.match_type == "prefix"), ())
    fixed = path[: path.index("*")] if "*" in path else path
    found = {tuple(record["namespace"]) async for record in _records(calls, _prefix(fixed), skip=True)}
    fitting = {each[: op.max_depth] for each in found if all(_matches(each, rule) for rule in conditions)}
    return sorted(fitting)[op.offset : op.offset + op.limit]


async def _records(calls: _Calls, prefix: str, skip: bool = False) -> AsyncIterator[Record]:
    """With `skip`, a page begins after all items of the namespace in which the last page ended."""
    after = None
    while True:
        page = await calls.entries(prefix, after=after, limit=PAGE)
        for record in page.values():
            yield record
        if len(page) < PAGE:
            return
        after = next(reversed(page))
        after = after.rpartition("=")[0] + "=\x7f" if skip else after


def _prefix(namespace: Sequence[str]) -> str:
    return PREFIX + "".join(key_part(label) + "/" for label in namespace)


def _key(namespace: Sequence[str], key: str) -> str:
    return f"{_prefix(namespace)}={key_part(key)}"


def key_part(text: str) -> str:
    """Any text as a short part of a key in memory, with no "/" or "=". No two texts share one."""
    quoted = quote(text, safe="", errors="surrogatepass")
    return quoted if len(quoted) <= 48 else "#" + hashlib.sha256(quoted.encode()).hexdigest()[:40]


def _fields(record: Record) -> dict[str, Any]:
    times = {f"{name}_at": datetime.fromtimestamp(record[name], UTC) for name in ("created", "updated")}
    return {"namespace": tuple(record["namespace"]), "key": record["key"], "value": record["value"], **times}


def _matches(namespace: tuple[str, ...], rule: MatchCondition) -> bool:
    if (spare := len(namespace) - len(rule.path)) < 0:
        return False
    labels = namespace[spare:] if rule.match_type == "suffix" else namespace
    return all(wanted in ("*", label) for wanted, label in zip(rule.path, labels, strict=False))


def _fits(value: Any, rule: Any) -> bool:
    """Whether a value passes one field of a search's filter."""
    if isinstance(rule, Mapping) and any(name.startswith("$") for name in rule):
        return all(_passes(value, name, operand) for name, operand in rule.items())
    if isinstance(rule, Mapping):
        return isinstance(value, Mapping) and all(_fits(value.get(name), part) for name, part in rule.items())
    if isinstance(rule, list | tuple):
        return isinstance(value, list | tuple) and len(value) == len(rule) and all(map(_fits, value, rule))
    return bool(value == rule)


def _passes(value: Any, name: str, operand: Any) -> bool:
    if name in ("$eq", "$ne"):
        return bool(value == operand) == (name == "$eq")
    if name not in _COMPARISONS:
        raise ValueError(f"A filter has no operator {name!r}. Use $eq, $ne, {', '.join(_COMPARISONS)}.")
    if not isinstance(operand, int | float | str):
        raise ValueError(f"A filter's {name} takes a number, not {operand!r:.80}.")
    bound = float(operand) if isinstance(operand, str) else operand
    try:
        return bool(_COMPARISONS[name](float(value), bound))
    except (TypeError, ValueError, OverflowError):  # The item has no number there.
        return False


def _texts(record: Record, fields: list[str]) -> list[str]:
    paths = fields if record["index"] is None else record["index"] or []
    return [text for path in paths for text in get_text_at_path(record["value"], path)]


def _score(query: list[float], vectors: list[bytes]) -> float | None:
    """The cosine of the query and the item's nearest vector."""

    def cosine(vector: Sequence[float]) -> float:
        lengths = math.hypot(*query) * math.hypot(*vector)
        return float(sum(map(operator.mul, query, vector)) / lengths) if lengths else 0.0

    return max((cosine(array("f", packed)) for packed in vectors), default=None)


def _awaitable(function: Any) -> Any:
    async def call(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    return call
