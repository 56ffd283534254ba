"""The structures that keep an operation's cost from growing with how much is stored."""

from __future__ import annotations

import heapq
import math
from bisect import bisect_left
from collections import OrderedDict
from typing import Any, Generic, TypeVar

from ..fair_line import FairLine

K = TypeVar("K", bound=str | tuple[str, ...])


class Deadlines(Generic[K]):
    """A time for each key. Equal times come out in the order of their keys."""

    __slots__ = ("_heap", "_times")

    def __init__(self) -> None:
        self._times: dict[K, float] = {}
        self._heap: list[tuple[float, K]] = []  # Also holds entries that were since moved or removed.

    def __len__(self) -> int:
        return len(self._times)

    def set(self, key: K, time: float | None) -> None:
        if time is None:
            self._times.pop(key, None)
        elif self._times.get(key) != time:
            self._times[key] = time
            heapq.heappush(self._heap, (time, key))
        if len(self._heap) > 2 * len(self._times) + 64:
            self._heap = sorted((time, key) for key, time in self._times.items())

    def first(self) -> float | None:
        heap = self._heap
        while heap and self._times.get(heap[0][1]) != heap[0][0]:
            heapq.heappop(heap)
        return heap[0][0] if heap else None

    def passed(self, now: float, most: float = math.inf) -> list[K]:
        """The keys whose time has come, earliest first. They stay until they are set again."""
        found: dict[K, float] = {}
        while len(found) < most and (time := self.first()) is not None and time <= now:
            found[heapq.heappop(self._heap)[1]] = time
        for key, time in found.items():
            heapq.heappush(self._heap, (time, key))
        return list(found)


class LimitState:
    """How much of one limit is in use, and which tasks wait for it."""

    def __init__(self) -> None:
        self.running = 0
        self.uses: Deadlines[str] = Deadlines()
        self.offers: Deadlines[tuple[str, str]] = Deadlines()
        """Until when a place is kept for each task that was offered one, by run and task."""
        self.parked: dict[str, OrderedDict[str, None]] = {}
        """Task ids by run."""
        self.line: FairLine[str] = FairLine()
        """The runs that have parked tasks."""


def set_sorted_membership(ordered: list[Any], item: Any, wanted: bool) -> None:
    """Make a sorted list hold `item`, or not hold it."""
    at = bisect_left(ordered, item)
    present = at < len(ordered) and ordered[at] == item
    if wanted and not present:
        ordered.insert(at, item)
    elif present and not wanted:
        del ordered[at]


def set_membership(groups: dict[Any, Any], group: Any, item: str, wanted: bool) -> None:
    """Add `item` to the end of a group, or take it out. No empty group is kept."""
    members = groups.get(group)
    if wanted:
        if members is None:
            members = groups[group] = OrderedDict()
        members[item] = None
    elif members is not None:
        members.pop(item, None)
        if not members:
            del groups[group]
