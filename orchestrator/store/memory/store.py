"""The store contract over a `StoreState`. Its methods are in roles/.

The clock is the only source of time, apart from how long `lease` blocks, so the same calls at the same times
give the same results. Watchers are called by the thread that wrote, after it has let go of the store, so the
entries of two racing writes may reach a watcher out of order.
"""

from __future__ import annotations

from .roles.claiming import MemoryClaiming
from .roles.fleet import MemoryFleet
from .roles.reading import MemoryReading
from .roles.schedules import MemorySchedules
from .roles.scheduling import MemoryScheduling
from .roles.submitting import MemorySubmitting
from .roles.tables import MemoryTables


class MemoryStore(
    MemoryReading,
    MemorySubmitting,
    MemoryScheduling,
    MemoryClaiming,
    MemoryFleet,
    MemorySchedules,
    MemoryTables,
):
    """Keeps runs and threads in this process's memory, until the process ends.

    `Client.local` makes one by default. Pass your own as `store=` to keep runs from one local client to the
    next, or to share them between clients. It is safe to share between threads, and starts none. Its
    methods are the engine's: read and change runs through a `Client`.

    Args:
        lease_seconds: How long a silent task or transition keeps its claim before it is given to another.
        window: How many tasks of one run may be sent and unclaimed in each queue.
        clock: Gives the time in seconds, for timers, leases and retention. Tests can pass their own.

    Raises:
        ValueError: If `lease_seconds` is not above 0, or `window` is below 1.
    """
