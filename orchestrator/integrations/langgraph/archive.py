"""`Archive`: the checkpoints of one LangGraph thread, laid out in records.

| Key | Record |
|---|---|
| `NS`, `NS/N` | The ids of a namespace's checkpoints, oldest first: a `_PagedList` |
| `CHECKPOINT` | A `Saved` checkpoint |
| `CHECKPOINT:N` | Its Nth `Addition` |
| `THREAD/namespaces`, `THREAD/namespaces/N` | Every namespace: a `_PagedList` |
| `THREAD/lasting` | The namespaces of subgraphs that have a memory of their own |
| `THREAD/void` | The tags that have been rolled back. Readers pass over whatever has one of them. |

THREAD is a digest of the thread's id, NS of that and the namespace, and CHECKPOINT of those and its own id.
Values are refs into `Pieces`.
"""

from __future__ import annotations

import json
from base64 import urlsafe_b64encode
from collections.abc import Iterable, Iterator
from functools import lru_cache
from hashlib import blake2b
from itertools import count, islice
from typing import Any, Literal, NamedTuple
from uuid import UUID

from langgraph.checkpoint.base import WRITES_IDX_MAP, writes_sort_key

from .cache import RecordCache
from .pieces import Ref

NO_TASK = str(UUID(int=0))
"""The task id of the writes that LangGraph applies to a checkpoint as it loads it."""

_PAGE = 16


class Saved(NamedTuple):
    """A checkpoint."""

    id: str
    parent: str | None
    tags: list[str]
    """What made it: the run, the leg, and the root checkpoint that began its step."""
    checkpoint: dict[str, Any]
    """LangGraph's own, without `id` and `channel_values`."""
    values: dict[str, Ref]
    metadata: bytes


class Addition(NamedTuple):
    """What is added to the checkpoint `id` after it is made.

    - "writes": a task's id and path, and the channel and the value of each of its writes.
    - "view": what the server cannot work out without the graph. That is the values, and for each task that
      comes next its id, its name, whether it has a subgraph, and its node's rank.
    - "live": the values with the writes of finished tasks applied, where a run has stopped in mid-step.
    """

    id: str
    kind: Literal["writes", "view", "live"]
    tags: list[str]
    data: list[Any]


class Write(NamedTuple):
    task_id: str
    channel: str
    value: Ref


class Archive:
    def __init__(self, cache: RecordCache, thread: str) -> None:
        self._cache, self._thread = cache, thread
        self._namespaces = _PagedList(cache, self.key("namespaces"))
        self._counts: dict[str, int] = {}
        """How many additions each checkpoint has, where that is known."""

    def key(self, name: str) -> str:
        return f"{_digest(self._thread)}/{name}"

    def prefetch(self, *names: str) -> None:
        """Read what every run needs, and these keys of the caller's own, in one round trip."""
        self._cache.fetch([*map(self.key, ("namespaces", "lasting", "void", *names)), self._index("").key])

    def add(self, ns: str, item: Saved | Addition) -> None:
        key = self._key(ns, item.id)
        if isinstance(item, Addition):
            if key not in self._counts:
                self.additions(ns, item.id)
            self._cache.set(f"{key}:{self._counts[key]}", list(item[1:]))
            self._counts[key] += 1
            self._cache.assume_absent(f"{key}:{self._counts[key]}")
            return
        if (index := self._index(ns)).is_empty():
            self._namespaces.append(ns)
            if ns and ":" not in ns:
                self._cache.set(self.key("lasting"), [*self.lasting_namespaces(), ns])
        if not self._cache.has_seen(key):
            index.append(item.id)
        if key not in self._counts:
            self._counts[key] = 0
            self._cache.assume_absent(f"{key}:0")
        self._cache.set(key, list(item[1:]))

    def checkpoint(self, ns: str, checkpoint_id: str | None = None) -> Saved | None:
        """The one that has this id, or else the latest."""
        return next(self._loaded(ns, [checkpoint_id]) if checkpoint_id else self.history(ns), None)

    def history(self, ns: str, before: str | None = None) -> Iterator[Saved]:
        """Newest first. The longer it is read, the further it reads ahead."""
        ids = self._index(ns).backwards()
        if before is not None:
            known = self._cache.get(self._key(ns, before)) is not None
            ids = _after(ids, before) if known else (each for each in ids if each < before)
        for size in count():
            if not (batch := list(islice(ids, min(4**size, 64)))):
                return
            yield from self._loaded(ns, batch)

    def additions(self, ns: str, checkpoint_id: str) -> list[Addition]:
        key, found = self._key(ns, checkpoint_id), list[Addition]()
        known = self._counts.get(key)
        while len(found) != known:
            if known is None and not self._cache.has_seen(f"{key}:{len(found)}") and len(found) > 2:
                self._cache.fetch(f"{key}:{n}" for n in range(len(found), 4 * len(found)))
            if (record := self._cache.get(f"{key}:{len(found)}")) is None:
                break
            found.append(Addition(checkpoint_id, *record))
        self._counts.setdefault(key, len(found))
        return [each for each in found if self._is_valid(each)]

    def namespaces(self) -> Iterator[str]:
        return self._namespaces.backwards()

    def lasting_namespaces(self) -> list[str]:
        return list(self._cache.get(self.key("lasting")) or ())

    def roll_back(self, ids: Iterable[str]) -> None:
        """Hide all that these runs have written, or all that the steps of these checkpoints have."""
        self._cache.set(self.key("void"), sorted({*self._void(), *map(tag_of, ids)}))

    def delete(self) -> None:
        for ns in list(self.namespaces()):
            for checkpoint_id in self._index(ns).backwards():
                self.additions(ns, checkpoint_id)
                key = self._key(ns, checkpoint_id)
                for name in [key, *(f"{key}:{n}" for n in range(self._counts.pop(key)))]:
                    self._cache.set(name, None)
            self._index(ns).clear()
        self._namespaces.clear()

    def _loaded(self, ns: str, ids: list[str]) -> Iterator[Saved]:
        keys = [self._key(ns, each) for each in ids]
        ahead = (f"{key}:{n}" for key in keys if key not in self._counts for n in range(3))
        self._cache.fetch([self.key("void"), *keys, *ahead])
        for checkpoint_id, key in zip(ids, keys, strict=True):
            record = self._cache.get(key)
            if record is not None and self._is_valid(saved := Saved(checkpoint_id, *record)):
                yield saved

    def _is_valid(self, item: Saved | Addition) -> bool:
        return not any(tag in self._void() for tag in item.tags)

    def _void(self) -> list[str]:
        return self._cache.get(self.key("void")) or []

    def _index(self, ns: str) -> _PagedList:
        return _PagedList(self._cache, _digest(self._thread, ns))

    def _key(self, ns: str, checkpoint_id: str) -> str:
        return _digest(self._thread, ns, checkpoint_id)


def writes_in(additions: Iterable[Addition]) -> list[Write]:
    """In LangGraph's order. A slot keeps its first write, unless it is that of an error or the like."""
    slots: dict[tuple[str, int], tuple[tuple[str, str, int], Write]] = {}
    for task_id, path, writes in (each.data for each in additions if each.kind == "writes"):
        for position, (channel, value) in enumerate(writes):
            slot = WRITES_IDX_MAP.get(channel, position)
            if slot < 0 or (task_id, slot) not in slots:
                slots[task_id, slot] = writes_sort_key(path, task_id, slot), Write(task_id, channel, value)
    return [write for _, write in sorted(slots.values(), key=lambda each: each[0])]


def finished_tasks(writes: Iterable[Write]) -> set[str]:
    """A task that has only failed, asked or been answered has no other writes."""
    return {task_id for task_id, channel, _ in writes if is_output(channel)}


def is_output(channel: str) -> bool:
    return channel not in WRITES_IDX_MAP and not channel.startswith("__error")


class _PagedList:
    """Its record has the number of full pages, and the texts after them. So an append is always short."""

    def __init__(self, cache: RecordCache, key: str) -> None:
        self._cache, self.key = cache, key

    def is_empty(self) -> bool:
        return self._cache.get(self.key) is None

    def append(self, text: str) -> None:
        pages, last = self._cache.get(self.key) or (0, [])
        if len(last) == _PAGE:
            self._cache.set(f"{self.key}/{pages}", last)
            pages, last = pages + 1, []
        self._cache.set(self.key, [pages, [*last, text]])

    def backwards(self) -> Iterator[str]:
        pages, last = self._cache.get(self.key) or (0, [])
        yield from reversed(last)
        for page in reversed(range(pages)):
            yield from reversed(self._cache.get(f"{self.key}/{page}"))

    def clear(self) -> None:
        self._cache.set(self.key, None)


def _after(ids: Iterator[str], last_skipped: str) -> Iterator[str]:
    next((each for each in ids if each == last_skipped), None)
    return ids


@lru_cache(maxsize=1024)
def _digest(*texts: str) -> str:
    return urlsafe_b64encode(blake2b(json.dumps(texts).encode(), digest_size=12).digest()).decode()


def tag_of(name: str) -> str:
    """Stands for the id of a run, a leg or a checkpoint in the many records that name it."""
    return _digest(name)[:10]
