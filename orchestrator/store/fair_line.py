"""The order in which waiting work is served. lua/lib/fair_line.lua has the same rule.

Tenants take turns, one item each, and a newcomer joins at the back. A tenant has a *lane* for each priority,
and a turn goes to the highest. While several lanes wait, every `OVERDUE_TURN`th turn goes instead to the one
that has gone longest without service, so that none starves.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Hashable, Iterator
from typing import Generic, TypeVar

T = TypeVar("T", bound=Hashable)

OVERDUE_TURN = 10


class _Tenant(Generic[T]):
    def __init__(self) -> None:
        self.lanes: dict[int, OrderedDict[T, None]] = {}
        """By priority, starting with the lane that has gone longest without service."""
        self.turns = 0
        """How many turns in a row found several lanes waiting, modulo `OVERDUE_TURN`."""

    def next_lane(self) -> OrderedDict[T, None]:
        return self.lanes[next(iter(self.lanes)) if self.turns == OVERDUE_TURN - 1 else max(self.lanes)]


class FairLine(Generic[T]):
    """Holds each item at most once. Not thread-safe."""

    def __init__(self) -> None:
        self._tenants: OrderedDict[str, _Tenant[T]] = OrderedDict()
        self._places: dict[T, tuple[str, int]] = {}

    def __len__(self) -> int:
        return len(self._places)

    def __iter__(self) -> Iterator[T]:
        """In order of arrival."""
        return iter(self._places)

    def push(self, item: T, tenant: str, priority: int) -> None:
        """An item that is already in line keeps its place."""
        if item not in self._places:
            self._places[item] = tenant, priority
            if tenant not in self._tenants:
                self._tenants[tenant] = _Tenant()
            self._tenants[tenant].lanes.setdefault(priority, OrderedDict())[item] = None

    def peek(self) -> T:
        """The item whose turn it is."""
        if not self._places:
            raise IndexError("The line is empty.")
        return next(iter(next(iter(self._tenants.values())).next_lane()))

    def pop(self) -> T:
        item = self.peek()
        name, priority = self._places[item]
        tenant = self._tenants[name]
        tenant.turns = (tenant.turns + 1) % OVERDUE_TURN if len(tenant.lanes) > 1 else 0
        tenant.lanes[priority] = tenant.lanes.pop(priority)
        self._tenants.move_to_end(name)
        self.remove(item)
        return item

    def remove(self, item: T) -> None:
        """Take an item out of line, which uses up nobody's turn."""
        name, priority = self._places.pop(item)
        lanes = self._tenants[name].lanes
        del lanes[priority][item]
        if not lanes[priority]:
            del lanes[priority]
        if not lanes:
            del self._tenants[name]
