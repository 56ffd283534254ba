"""Opens the store that the settings name, and checks its server."""

from __future__ import annotations

from contextlib import closing

from ..store.redis import RedisStore
from ..store.redis.checks import check_permissions
from ..store.redis.primary import primary_of
from ..store.redis.transport import Transport
from ..store.roles import Store
from .settings import Settings


def open_store(settings: Settings) -> Store:
    return RedisStore(
        settings.url,
        namespace=settings.namespace,
        lease_seconds=settings.lease_seconds,
        window=settings.window,
        min_replicas=settings.min_replicas,
    )


def check_server(settings: Settings, *patterns: str) -> None:
    """Raise `StoreUnavailable` if Redis cannot be reached, is too old, or forbids what a process needs.

    `patterns` are those of `broker.py` that the process subscribes to.
    """
    primary = primary_of(settings.url, settings.namespace)
    with closing(Transport(primary, min_replicas=settings.min_replicas)) as transport:
        check_permissions(transport, [pattern.format(db=primary.address.db) for pattern in patterns])
