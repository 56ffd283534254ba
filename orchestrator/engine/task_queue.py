"""The tasks that wait for a slot in this process, in the order in which a cluster's workers take them."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain

from ..protocol.records import Dispatch
from ..protocol.tenants import prefix_of
from ..store.fair_line import FairLine


class TaskQueue:
    def __init__(self) -> None:
        self._urgent: deque[Dispatch] = deque()
        self._line: FairLine[Dispatch] = FairLine()

    def __len__(self) -> int:
        return len(self._urgent) + len(self._line)

    def __iter__(self) -> Iterator[Dispatch]:
        return chain(self._urgent, self._line)

    def extend(self, tasks: Iterable[Dispatch]) -> None:
        for task in tasks:
            if task.urgent:
                self._urgent.append(task)
            else:
                self._line.push(task, prefix_of(task.run_id), task.priority)

    def pop(self) -> Dispatch:
        return self._urgent.popleft() if self._urgent else self._line.pop()
