"""Totals what many runs have used."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable

from ..errors import InvalidInput
from ..protocol.summaries import WEBHOOK_GRAPH, RunSummary
from ..protocol.usage import MODEL_COUNTER, RunUsage, usage_of
from .directory import PAGE, RunFilters, runs
from .session import Session


def totals(session: Session, by: str, filters: RunFilters) -> dict[str | None, RunUsage]:
    """In the order of the keys, with None last."""
    key_of = _grouping(by)
    found = [run for run in runs(session, filters, None, None) if run.graph != WEBHOOK_GRAPH]
    sums: dict[str | None, Counter[str]] = defaultdict(Counter)
    for start in range(0, len(found), PAGE):
        page = found[start : start + PAGE]
        for run, counters in zip(page, session.store.counters_of([run.id for run in page]), strict=True):
            sums[key_of(run)].update({k: n for k, n in counters.items() if k.startswith(MODEL_COUNTER)})
    return {key: usage_of(sums[key]) for key in sorted(sums, key=lambda key: (key is None, key))}


def _grouping(by: object) -> Callable[[RunSummary], str | None]:
    if by == "tenant":
        return lambda run: run.tenant
    if by == "graph":
        return lambda run: run.graph
    if isinstance(by, str) and by.startswith("label:") and (label := by.removeprefix("label:")):
        return lambda run: run.labels.get(label)
    raise InvalidInput(f"Usage is totalled by tenant, graph or label:KEY, and not by {by!r:.80}.")
