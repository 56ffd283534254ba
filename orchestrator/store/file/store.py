"""The memory store's logic over a folder.

An object learns of other objects' writes when it is next called, and only then calls its watchers. It takes
over the work of objects that are gone when it opens, sweeps or re-sends.
"""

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
    """Keeps runs and threads in a folder on a local disk, so that they outlive the process without Redis.

    Pass one as `store=` to `Client.local`. Each write is atomic and is flushed to the disk. Any number of
    processes can have one folder open. When one of them closes or is killed, the others take over its work
    without waiting for a lease to run out. Each holds the whole folder in memory.

    A run whose file is damaged, or of a newer format, is left out of listings, and raises `UnreadableRecord`
    when it is asked for. The store needs `flock`, which Windows lacks. Its methods are the engine's: read and
    change runs through a `Client`.

    Args:
        directory: The folder, which is created if it is missing.
        lease_seconds: How long a silent task or transition keeps its claim before it is given to another.
        window: How many tasks of one run may be sent and unclaimed in each queue.
        clock: Gives the time in seconds, for timers, leases and retention. Tests can pass their own.

    Raises:
        StoreUnavailable: If the folder cannot be created or written.
        ValueError: If `lease_seconds` is not above 0, or `window` is below 1.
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

    def _after_fork_in_child(self) -> None:
        """The child is simply another user of the folder, and must not keep its parent's claims alive."""
        self._state.reset_after_fork()
        self._state.close()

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
