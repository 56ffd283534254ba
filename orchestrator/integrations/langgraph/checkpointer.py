"""LangGraph's checkpointer, on a run's or a thread's records."""

from __future__ import annotations

import asyncio
import builtins
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any, cast

import ormsgpack
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
    get_checkpoint_id,
    get_checkpoint_metadata,
)

from . import answers, serde
from .archive import Addition, Archive, Saved, Write, tag_of, writes_in
from .cache import RecordCache
from .pieces import Memo, Pieces

Item = Saved | Addition


class Checkpointer(BaseCheckpointSaver[int]):
    """What LangGraph puts is *held* in memory, where reads find it, until `release` adds it to the archive.

    So the caller decides which states a crash can leave. See `saver`.

    `makers` are the ids of the run and the leg.
    """

    def __init__(self, cache: RecordCache, makers: Sequence[str]) -> None:
        super().__init__()
        self.pieces, self._cache, self.tags = Pieces(cache), cache, [*map(tag_of, makers)]
        self.memo: Memo = {}
        """For the root graph's values."""
        self.on_put: Callable[[str, Exception | None], None] = lambda ns, error: None
        """Called, on any thread, with the namespace of each put and with what it raised."""
        self.extra_writes: dict[str, builtins.list[Write]] = {}
        """By namespace, writes to add to those of the first checkpoint that is read."""
        self.hides_stale_answers = False
        """Whether reads leave out the stored answers that would misdirect a new one."""
        self.unsaved: Collection[str] = ()
        """The configurable values that stay out of checkpoints' metadata."""
        self._archives: dict[str, Archive] = {}
        self._loaded: set[tuple[str, str]] = set()
        self._put: set[str] = set()
        self._held: defaultdict[tuple[str, str], builtins.list[Item]] = defaultdict(builtins.list)

    def archive(self, thread: str) -> Archive:
        return self._archives.get(thread) or self._archives.setdefault(thread, Archive(self._cache, thread))

    def held(self, thread: str, ns: str) -> builtins.list[Item]:
        return builtins.list(self._held.get((thread, ns), ()))

    def hold(self, thread: str, ns: str, item: Item) -> None:
        self._held[thread, ns].append(item)

    def release(self, thread: str, ns: str, wanted: Callable[[Item], bool] = bool) -> None:
        items = [item for item in self.held(thread, ns) if wanted(item)]
        for item in sorted(items, key=lambda item: isinstance(item, Addition)):
            # With durability="exit", most checkpoints that have a view are never put.
            if item.id in self._put or (ns, item.id) in self._loaded or not _is_view(item):
                self.archive(thread).add(ns, item)
        held, chosen = self._held.get((thread, ns), []), set(map(id, items))
        # Another thread may append meanwhile, so the list is changed in place.
        for at in reversed([at for at, item in enumerate(held) if id(item) in chosen]):
            del held[at]

    def discard(self, thread: str, ns: str, checkpoint_id: str) -> None:
        self._held[thread, ns] = [item for item in self.held(thread, ns) if item.id != checkpoint_id]

    def release_all(self, tag: str | None = None) -> None:
        """With a `tag`, the archive can roll all of it back."""
        for (thread, ns), held in builtins.list(self._held.items()):
            if tag:
                held[:] = [item._replace(tags=[*item.tags, tag_of(tag)]) for item in held]
            self.release(thread, ns)

    def has_loaded(self, ns: str, checkpoint_id: str) -> bool:
        """Whether LangGraph has read this checkpoint, and it was not put through this object."""
        return (ns, checkpoint_id) in self._loaded and checkpoint_id not in self._put

    def saved(self, thread: str, ns: str, checkpoint_id: str | None = None) -> Saved | None:
        """The checkpoint that has this id, or else the latest."""
        held = [item for item in self.held(thread, ns) if isinstance(item, Saved)]
        found = next((item for item in reversed(held) if checkpoint_id in (None, item.id)), None)
        return found or self.archive(thread).checkpoint(ns, checkpoint_id)

    def writes(self, thread: str, ns: str, checkpoint_id: str) -> builtins.list[Write]:
        held = [item for item in self.held(thread, ns) if item.id == checkpoint_id]
        stored = [] if Saved in map(type, held) else self.archive(thread).additions(ns, checkpoint_id)
        if self.hides_stale_answers:
            stored = [answers.without_stale(each) if each.kind == "writes" else each for each in stored]
        return writes_in([*stored, *(item for item in held if isinstance(item, Addition))])

    # LangGraph's interface

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        (thread, ns), parent_id = _place(config), get_checkpoint_id(config)
        with self._putting(ns):
            rest: dict[str, Any] = dict(checkpoint)
            checkpoint_id, values = rest.pop("id"), rest.pop("channel_values")
            parent = self.saved(thread, ns, parent_id) if parent_id else None
            had = parent.checkpoint["channel_versions"] if parent else {}
            refs = {}
            for channel, version in checkpoint["channel_versions"].items():
                if parent and channel not in new_versions and had.get(channel) == version:
                    if channel in parent.values:
                        refs[channel] = parent.values[channel]
                elif channel in values:
                    refs[channel] = self.pieces.put(values[channel], None if ns else dict(self.memo))
            tags = [*self.tags, tag_of(metadata.get("parents", {}).get("", "") if ns else checkpoint_id)]
            found = get_checkpoint_metadata(config, metadata).items()
            described = serde.dumps(
                {key: item for key, item in found if key in metadata or key not in self.unsaved}
            )
            self._put.add(checkpoint_id)
            self.hold(thread, ns, Saved(checkpoint_id, parent_id, tags, _copied(rest), refs, described))
        return _config(thread, ns, checkpoint_id)

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        thread, ns = _place(config)
        with self._putting(ns):
            data = [task_id, task_path, [[channel, self.pieces.put(value)] for channel, value in writes]]
            self.hold(
                thread, ns, Addition(config["configurable"]["checkpoint_id"], "writes", self.tags, data)
            )

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        thread, ns = _place(config)
        saved = self.saved(thread, ns, get_checkpoint_id(config) or None)
        return saved and self._tuple(thread, ns, saved, self.extra_writes.pop(ns, []))

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        if config is None:
            raise NotImplementedError("A run sees only its own thread's checkpoints. Name the thread.")
        thread, only = _place(config)[0], config["configurable"].get("checkpoint_ns")
        held = [ns for its, ns in builtins.list(self._held) if its == thread]
        found = (
            self._tuple(thread, ns, saved, [])
            for ns in (dict.fromkeys([*held, *self.archive(thread).namespaces()]) if only is None else [only])
            for saved in self._history(thread, ns, get_checkpoint_id(before) if before else None)
            if (get_checkpoint_id(config) or saved.id) == saved.id and has_metadata(saved, filter)
        )
        return islice(found, None if limit is None else max(limit, 0))

    def get_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        """LangGraph's own walk would decode every channel of every ancestor, a round trip at a time."""
        thread, ns = _place(config)
        found = {channel: DeltaChannelHistory(writes=[]) for channel in channels}
        target = self.saved(thread, ns, get_checkpoint_id(config) or None) if channels else None
        wanted, unseeded, writes = target and target.parent, set(channels), builtins.list[Write]()
        for saved in self._history(thread, ns, None) if wanted else ():
            if saved.id == wanted:
                writes += [
                    each for each in self.writes(thread, ns, saved.id)[::-1] if each.channel in unseeded
                ]
                for channel in unseeded & saved.values.keys():
                    [found[channel]["seed"]] = self.pieces.get([saved.values[channel]])
                wanted, unseeded = saved.parent, unseeded - saved.values.keys()
            if not (wanted and unseeded):
                break
        for task_id, channel, value in self._decoded(writes[::-1]):
            found[channel]["writes"].append((task_id, channel, value))
        return found

    def delete_thread(self, thread_id: str) -> None:
        for place in [place for place in self._held if place[0] == thread_id]:
            del self._held[place]
        self.archive(thread_id).delete()

    def with_allowlist(self, extra_allowlist: Collection[tuple[str, ...]]) -> Checkpointer:
        """`serde` already allows the classes of the graph's schemas."""
        return self

    async def aput(self, *args: Any, **named: Any) -> RunnableConfig:
        return self.put(*args, **named)

    async def aput_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        self.put_writes(config, writes, task_id, task_path)

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return await asyncio.to_thread(self.get_tuple, config)

    async def alist(self, config: RunnableConfig | None, **filters: Any) -> AsyncIterator[CheckpointTuple]:
        found = await asyncio.to_thread(self.list, config, **filters)
        while (each := await asyncio.to_thread(next, found, None)) is not None:
            yield each

    async def aget_delta_channel_history(self, **named: Any) -> Mapping[str, DeltaChannelHistory]:
        return await asyncio.to_thread(self.get_delta_channel_history, **named)

    async def adelete_thread(self, thread_id: str) -> None:
        await asyncio.to_thread(self.delete_thread, thread_id)

    @contextmanager
    def _putting(self, ns: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.on_put(ns, error)
            raise
        self.on_put(ns, None)

    def _history(self, thread: str, ns: str, before: str | None) -> Iterator[Saved]:
        held = {item.id: item for item in reversed(self.held(thread, ns)) if isinstance(item, Saved)}
        yield from (item for item in held.values() if before is None or item.id < before)
        yield from (item for item in self.archive(thread).history(ns, before) if item.id not in held)

    def _tuple(self, thread: str, ns: str, saved: Saved, extra: builtins.list[Write]) -> CheckpointTuple:
        self._loaded.add((ns, saved.id))
        values = dict(zip(saved.values, self.pieces.get(saved.values.values()), strict=True))
        return CheckpointTuple(
            _config(thread, ns, saved.id),
            cast(Checkpoint, {**_copied(saved.checkpoint), "id": saved.id, "channel_values": values}),
            serde.loads(saved.metadata),
            _config(thread, ns, saved.parent) if saved.parent else None,
            self._decoded([*self.writes(thread, ns, saved.id), *extra]),
        )

    def _decoded(self, writes: builtins.list[Write]) -> builtins.list[tuple[str, str, Any]]:
        values = self.pieces.get(write.value for write in writes)
        return [(write.task_id, write.channel, value) for write, value in zip(writes, values, strict=True)]


def has_metadata(saved: Saved, wanted: Mapping[str, Any] | None) -> bool:
    metadata = serde.loads(saved.metadata, lenient=True) if wanted else {}
    return all(metadata.get(key) == value for key, value in (wanted or {}).items())


def _is_view(item: Item) -> bool:
    return isinstance(item, Addition) and item.kind != "writes"


def _place(config: RunnableConfig) -> tuple[str, str]:
    return str(config["configurable"]["thread_id"]), config["configurable"].get("checkpoint_ns") or ""


def _config(thread: str, ns: str, checkpoint_id: str) -> RunnableConfig:
    return {"configurable": {"thread_id": thread, "checkpoint_ns": ns, "checkpoint_id": checkpoint_id}}


def _copied(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """LangGraph changes the versions of a checkpoint in place."""
    copy: dict[str, Any] = ormsgpack.unpackb(ormsgpack.packb(checkpoint))
    return copy
