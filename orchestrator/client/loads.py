"""Counts that are cheap to read again and again: of runs by status, and of tasks under each limit."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from ..graph.policies import Limit
from ..protocol.limit_names import stored_limit_name
from ..protocol.tenants import scoped
from .graphs import description_of
from .session import Session, checked_tenant
from .submissions import name_of


@dataclass(frozen=True, slots=True)
class LimitInfo:
    """A `Limit` that some graph declares, and how much of it is in use."""

    name: str
    concurrency: int | None
    rate: int | None
    per: float
    per_tenant: bool
    graphs: list[str]
    """The graphs that declare it with these numbers."""
    running: int
    """How many tasks hold a place."""
    started: int
    """How many tasks have started in the last `per` seconds, if it has a `rate`."""


def counts(session: Session, graph: Any) -> dict[str, int]:
    found = session.store.counts(None if graph is None else name_of(graph)[0])
    return {status.value: count for status, count in found.items()}


def limits(session: Session, tenant: str | None) -> list[LimitInfo]:
    prefix = scoped(checked_tenant(tenant))
    declared: dict[Limit, list[str]] = defaultdict(list)
    for graph in sorted(session.store.graphs()):
        for limit in description_of(session, graph).limits:
            declared[limit].append(graph)

    def info(limit: Limit) -> LimitInfo:
        use = session.store.limit_use(stored_limit_name(limit.name, limit.per_tenant, prefix))
        numbers = limit.concurrency, limit.rate, limit.per
        return LimitInfo(limit.name, *numbers, limit.per_tenant, declared[limit], *use)

    return [info(limit) for limit in sorted(declared, key=lambda limit: limit.name)]
