"""Removes all of a tenant's data."""

from __future__ import annotations

from ..errors import InvalidId
from ..execution.caching import CACHE
from ..execution.memory import MEMORY
from ..protocol.attributes import tag
from ..protocol.tenants import scoped
from ..store.blobs import collector
from . import directory, schedules
from .cancelling import delete_tagged
from .keys import KEYS, ApiKeys
from .session import Session, checked_tenant


def erase(session: Session, tenant: str) -> None:
    """Each step can be repeated, so a call that is cut short is simply made again."""
    if checked_tenant(tenant) is None:
        raise InvalidId("erase needs the name of a tenant.")
    store, keys = session.store, ApiKeys(session)
    for key in keys.list():
        if key.tenant == tenant:
            store.put_entries(KEYS, {key.name: None})
    for record in list(schedules.records(session, tenant)):  # First, so that no run starts meanwhile.
        store.delete_schedule(record.id)
    delete_tagged(session, tag("tenant", tenant))
    for graph in store.graphs():
        for thread in directory.threads(session, graph, tenant, None, None):
            directory.ThreadHandle(session, graph, thread, tenant).delete(forks=False)
    store.delete_attached(prefix := scoped(tenant))
    for table in (MEMORY, CACHE):
        store.clear_entries(prefix + table)
    if location := session.locator and session.locator.find(urgent=True):
        collector.erase(store, location, prefix)
