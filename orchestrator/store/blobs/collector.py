"""Deletes the blobs that nothing needs. Any number of processes may do so at once.

A pass lists the blob store, so it also finds what a lost attempt wrote and never referred to. A blob that has
no live holder gets a *mark*, an entry under its bare path, and a later pass deletes it once the mark and all
of its holds are older than the grace period. Until then a failover or a backup can bring a holder back.
Nothing is deleted while a copy of the store uses the same blobs. See `copies`.
"""

from __future__ import annotations

import json
import re
import threading
from collections.abc import Callable, Iterator
from itertools import groupby

from ...errors import OrchestratorError, StoreUnavailable, UnreadableRecord
from ...logs import log
from ...values.blobs import NAME_PATTERN
from ..roles import Store
from . import copies
from .access import HOLDS, PAGE
from .backends import BlobStoreUnavailable
from .location import SETTINGS, Location, Locator, folder_of, publish

PASSES_PER_GRACE = 4

_SHARED = (
    "Another Redis, of which this one is a copy or the original, has just used the same blobs in {}. "
    "Stop the copy, or give it a blob URL of its own."
)

_BLOB_PATH = re.compile(f"[^/]+/{NAME_PATTERN}")
"""Other programs leave things among the blobs too, such as the empty object that stands for a folder."""


class Collector:
    """One process's care for the blob store. `wanted` is where its settings say that blobs go, if they do."""

    def __init__(self, locator: Locator, wanted: Location | None, namespace: str) -> None:
        self._locator, self._store, self._wanted, self._namespace = locator, locator.store, wanted, namespace

    def publish(self) -> None:
        if self._wanted:
            publish(self._store, self._wanted, self._namespace)

    def serve(self, stopping: threading.Event) -> None:
        """Make a pass whenever no process has begun one lately, until `stopping` is set."""
        seconds = 0.0
        while not stopping.wait(seconds):
            seconds = self._store.lease_seconds
            try:
                if location := self._locator.find(urgent=True):
                    seconds = min(seconds, location.grace_seconds / PASSES_PER_GRACE)
                    self._beat_if_due(location)
                    if self._is_due("collected", location.grace_seconds / PASSES_PER_GRACE):
                        collect(self._store, location, stopping.is_set)
                else:
                    self.publish()  # The store has lost its data.
            except BlobStoreUnavailable as error:
                log.warning("blobs cannot be collected", error=str(error))
            except StoreUnavailable:
                pass  # Others report an outage of the store.
            except Exception:
                log.exception("blobs cannot be collected")

    def _beat_if_due(self, location: Location) -> None:
        if self._is_due("beaten", min(copies.BEAT_SECONDS, location.grace_seconds / PASSES_PER_GRACE)):
            try:
                copies.beat(self._store, location)
            except BlobStoreUnavailable as error:  # If the disk is full, a pass may free some of it.
                log.warning("no heartbeat can be left in the blob store", error=str(error))
            if _is_shared(self._store, location):
                log.warning("blobs are not collected", error=_SHARED.format(location.url))

    def _is_due(self, job: str, seconds: float) -> bool:
        """Whether no process has begun the job in the last `seconds`. If so, this one now has."""
        if due := self._store.entry(SETTINGS, job) is None:
            self._store.put_entries(SETTINGS, {job: ""}, ttl=seconds)
        return due


def _is_shared(store: Store, location: Location) -> bool:
    return copies.seconds_since_other(store, location) < min(copies.LIVE_SECONDS, location.grace_seconds)


def collect(store: Store, location: Location, stopped: Callable[[], bool] = bool) -> None:
    if copies.seconds_since_other(store, location) < location.grace_seconds:
        return
    unheld = set(filter(_BLOB_PATH.fullmatch, location.backend.paths()))
    for path, entries in groupby(_entries(store), lambda entry: "/".join(entry[0].split("/")[:2])):
        if stopped():
            return
        unheld.discard(path)
        _judge(store, location, path, dict(entries))
    for path in sorted(unheld):
        if not stopped():
            store.put_entries(HOLDS, {path: repr(store.now())}, if_absent=True)


def erase(store: Store, location: Location, tenant_prefix: str) -> None:
    """Delete all of a tenant's blobs at once."""
    if _is_shared(store, location):
        raise OrchestratorError(
            f"The tenant is erased, except for its blobs. {_SHARED.format(location.url)} "
            f"Erase again {copies.LIVE_SECONDS // 60} minutes after that."
        )
    folder = folder_of(tenant_prefix)
    location.backend.delete(list(location.backend.paths(folder)))
    store.clear_entries(HOLDS, f"{folder}/")


def _entries(store: Store) -> Iterator[tuple[str, float]]:
    after = None
    while page := store.entries(HOLDS, after=after, limit=PAGE):
        yield from ((key, float(entry.text)) for key, entry in page.items())
        after = max(page)


def _judge(store: Store, location: Location, path: str, times: dict[str, float]) -> None:
    now = store.now()
    # A hold comes before its holder, and a writer gets at least a lease for the rest.
    long_ago = now - max(location.grace_seconds, store.lease_seconds)
    gone: list[str] = []
    for key in sorted(times.keys() - {path}, key=times.__getitem__):  # A writer's hold is the oldest.
        if _exists(store, json.loads(key.removeprefix(f"{path}/")), path):
            for outdated in [*gone, *({path} & times.keys())]:
                store.put_entries(HOLDS, {outdated: None})
            return
        gone += [key] if times[key] < long_ago else []
    if path not in times:
        store.put_entries(HOLDS, {path: repr(now)})
    elif max(times.values()) < long_ago:
        location.backend.delete([path])
        store.clear_entries(HOLDS, path)


def _exists(store: Store, holder: list[str], path: str) -> bool:
    """What cannot be read, or is of a kind that a newer release has added, counts as existing."""
    try:
        match holder:
            case ["run", run_id]:
                return store.run(run_id) is not None
            case ["attempt", run_id, task_id, attempt_id]:
                tasks = store.tasks(run_id, [task_id])
                return any(task.state == "running" and json.dumps(attempt_id) in task.spec for task in tasks)
            case ["transition", run_id, version]:
                return (run := store.run(run_id)) is not None and str(run.version) == version
            case ["value", run_id, value_id]:
                return store.sizes(run_id, [value_id]) != [0]
            case ["thread", space, thread, value_id]:
                return value_id in store.thread_values(space, thread, [value_id])
            case ["entry", table, key]:
                return (entry := store.entry(table, key)) is not None and path.partition("/")[2] in entry.text
    except UnreadableRecord:
        pass
    return True
