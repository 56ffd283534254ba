"""The context variables with which the code of each in-process run starts."""

from __future__ import annotations

import contextvars
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ..errors import UnreadableRecord
from ..store.roles import Store
from ..streams.isolation import copy_context

_SPARE = 64
"""The contexts of finished runs are dropped in batches of about this many."""


class RunContexts:
    """Keeps the context of the call that started each run. Any other run gets the context of the opener."""

    def __init__(self, store: Store, opener: contextvars.Context) -> None:
        self._store, self._opener = store, opener
        self._lock = threading.Lock()
        self._contexts: dict[str, contextvars.Context] = {}
        self._starting: list[str] = []
        self._tidy_at = _SPARE

    def of(self, run_id: str) -> contextvars.Context:
        return self._contexts.get(run_id, self._opener)

    @contextmanager
    def starting(self, run_id: str) -> Iterator[None]:
        """Wrap a call that sets the run going. A run that is under way keeps the context that it has."""
        with self._lock:
            if len(self._contexts) >= self._tidy_at:
                self._contexts = {run: each for run, each in self._contexts.items() if self._is_live(run)}
                self._tidy_at = 2 * len(self._contexts) + _SPARE
            if run_id not in self._contexts or not self._is_live(run_id):
                self._contexts[run_id] = copy_context()
            self._starting.append(run_id)
        try:
            yield
        finally:
            self._starting.remove(run_id)

    def _is_live(self, run_id: str) -> bool:
        if run_id in self._starting:
            return True
        with suppress(UnreadableRecord):
            run = self._store.run(run_id)
            return run is not None and not run.status.finished
        return False
