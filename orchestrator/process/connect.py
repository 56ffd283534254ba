"""Opens the store that the settings name."""

from __future__ import annotations

from ..store.redis import RedisStore
from ..store.roles import Store
from .settings import Settings


def open_store(settings: Settings) -> Store:
    return RedisStore(
        settings.url,
        namespace=settings.namespace,
        lease_seconds=settings.lease_seconds,
        window=settings.window,
    )
