"""Opens a client, and finds the run that a command names."""

from __future__ import annotations

from typing import Any

from .. import AsyncClient, Client, Run
from ..errors import UnknownRun
from ..process.settings import Settings


def connect(settings: Settings) -> Client:
    return Client(settings.url, namespace=settings.namespace, min_replicas=settings.min_replicas)


def connect_async(settings: Settings) -> AsyncClient:
    return AsyncClient(settings.url, namespace=settings.namespace, min_replicas=settings.min_replicas)


def has_blobs(settings: Settings) -> bool:
    """Whether the cluster has a blob store."""
    with connect(settings) as client:
        return client.status().blobs is not None


def find_run(client: Client, run_id: str, tenant: str | None) -> Run[Any]:
    try:
        return client.run(run_id, tenant=tenant)
    except UnknownRun:
        raise UnknownRun(
            f"There is no run {run_id!r}. It may have expired, or have another --tenant or --namespace."
        ) from None
