"""Pages of the runs that pass some filters."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator, Sequence

from .rows import RunEntity
from .state import Filter, StoreState


def newest_first(
    state: StoreState, filters: Sequence[Filter], since: float, until: float
) -> Iterator[RunEntity]:
    """Walks the index that has the fewest runs in the span of time, and looks each run up in the others."""
    indexes = [state.by_age.get(each, []) for each in filters]
    spans = [(range(bisect_left(index, (since,)), bisect_left(index, (until,))), index) for index in indexes]
    span, shortest = min(spans, key=lambda each: len(each[0]))
    for at in reversed(span):
        entry = shortest[at]
        if all(index[(found := bisect_left(index, entry)) : found + 1] == [entry] for index in indexes):
            yield state.runs[entry[1]]
