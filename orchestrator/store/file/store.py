"""The memory store's logic over a folder."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from pathlib import Path

from ...protocol.records import Dispatch, Sweep
from ..memory import MemoryStore
from ..memory.watchers import Topic
from ..roles import Unsubscribe
from .state import FileState


class FileStore(MemoryStore):
    """Keeps runs in a folder on a local disk, which it creates. Each write is atomic and fsynced.

    Any number of processes and objects can have one folder open. When one is closed or killed, the others
    take over its work at their next `sweep`, and a new one does so on opening, without waiting out a lease.
    Watchers hear of what another object wrote when this one is next called. Each object holds the whole
    folder in memory. A run whose file is damaged or of a newer format is left out of lists, and raises
    `UnreadableRecord` when it is named. Needs `flock`, which Windows lacks.
    """

    _look_every = 0.05
    _state: FileState

    def __init__(
        self,
        directory: str | os.PathLike[str],
        *,
        lease_seconds: float = 10,
        window: int = 32,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._directory = Path(directory).expanduser().absolute()
        super().__init__(lease_seconds=lease_seconds, window=window, clock=clock)
        self._adopt()

    def _open(self, window: int, clock: Callable[[], float]) -> FileState:
        return FileState(self._directory, self.lease_seconds, window, clock)

    def _adopt(self) -> None:
        with self._state as state:
            state.adopt()

    def _watch(self, topic: Topic, callback: Callable[..., None]) -> Unsubscribe:
        with self._state:  # Catches up first, so that earlier writes are not passed on as new.
            return super()._watch(topic, callback)

    def sweep(self) -> Sweep:
        self._adopt()
        return super().sweep()

    def resend(self, queue: str, sent_before: float | None) -> list[Dispatch]:
        self._adopt()
        return super().resend(queue, sent_before)

    def close(self) -> None:
        """Leave unfinished work to the folder's other users. A later call opens the store again."""
        self._state.close()
