"""Where a store's blobs are. The store itself says so, and every process learns it from there."""

from __future__ import annotations

import hashlib
import math
import secrets
import time
from dataclasses import dataclass, replace
from functools import cache
from os import PathLike
from pathlib import Path

from ... import limits
from ...errors import OrchestratorError, StoreUnavailable
from ...protocol.format import read, write
from ...protocol.records import DEFAULT_BLOB_GRACE_SECONDS, DEFAULT_BLOB_THRESHOLD
from ..roles import Store
from .backends import Backend, open_backend

SETTINGS = "settings"
"""The table whose entry "blobs" is the `Location`."""

backend_at = cache(open_backend)


@dataclass(frozen=True)
class Location:
    url: str = ""
    threshold: int = DEFAULT_BLOB_THRESHOLD
    grace_seconds: float = DEFAULT_BLOB_GRACE_SECONDS
    root: str = ""
    """The namespace and a random id. So two stores with one URL never collect each other's blobs."""

    @property
    def backend(self) -> Backend:
        return backend_at(self.url, self.root)


def wanted_location(url: str | PathLike[str] | None, threshold: int, grace_seconds: float) -> Location | None:
    """Checks the settings, without reaching the blob store."""
    if not limits.MIN_BLOB_THRESHOLD <= threshold <= limits.MAX_BLOB_THRESHOLD:
        raise OrchestratorError(
            f"The blob threshold is from {limits.MIN_BLOB_THRESHOLD:,} to {limits.MAX_BLOB_THRESHOLD:,} "
            f"bytes, not {threshold!r}."
        )
    if not 0 < grace_seconds < math.inf:
        raise OrchestratorError(f"The grace period of blobs must be above 0 seconds, not {grace_seconds!r}.")
    if url is None:
        return None
    if isinstance(url, PathLike):
        url = Path(url).resolve().as_uri()
    elif not isinstance(url, str):
        raise OrchestratorError(f"A blob URL is a text or a folder's Path, not a {type(url).__name__}.")
    open_backend(url, "")
    return Location(url, threshold, grace_seconds)


def folder_of(tenant_prefix: str) -> str:
    """A tenant's folder of blobs. The digest keeps `Acme` from `acme` on a disk that ignores case."""
    digest = hashlib.sha256(tenant_prefix.encode()).hexdigest()[:12]
    return f"{tenant_prefix.removesuffix('~') or 'none'}-{digest}"


def publish(store: Store, wanted: Location, namespace: str) -> None:
    """Tell every process to use a blob store. A store keeps its `root`, whatever the URL becomes."""
    if (entry := store.entry(SETTINGS, "blobs")) is None:
        first = replace(wanted, root=f"{namespace}/{secrets.token_hex(8)}")
        first.backend.create()
        store.put_entries(SETTINGS, {"blobs": write(first)}, if_absent=True)
        return publish(store, wanted, namespace)
    if (
        text := write(replace(wanted, root=read(Location, entry.text, skip_unknown=True).root))
    ) != entry.text:
        read(Location, text).backend.create()
        store.put_entries(SETTINGS, {"blobs": text})


class Locator:
    """Remembers a store's `Location` for a lease. `own_url` is this process's way there, if that differs."""

    def __init__(self, store: Store, own_url: str | None = None) -> None:
        self.store, self._own_url = store, own_url
        self._found: Location | None = None
        self._stale_at = 0.0

    def find(self, *, urgent: bool = False) -> Location | None:
        """With `urgent`, an answer of None is never an old one."""
        if time.monotonic() < self._stale_at and (self._found or not urgent):
            return self._found
        try:
            entry = self.store.entry(SETTINGS, "blobs")
        except StoreUnavailable:
            if self._found is None:
                raise
            return self._found
        found = read(Location, entry.text, skip_unknown=True) if entry else None
        self._found = replace(found, url=self._own_url or found.url) if found else None
        self._stale_at = time.monotonic() + min(self.store.lease_seconds, 10)
        return self._found
