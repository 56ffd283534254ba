"""A blob store in a dict, which has outages, and in whose calls a process may die or freeze."""

from contextlib import ExitStack, contextmanager
from unittest.mock import patch

from orchestrator.store.blobs import copies, location
from orchestrator.store.blobs.backends import BlobStoreUnavailable

BLOB_FAULTS = ["blob outage", "failed transfer"]


class BlobStore:
    """It is the backend of the root, and `Heartbeats` that of the folder beside it."""

    def __init__(self, before_read, before_delete):
        self.files, self.fleet, self._down_until = {}, None, 0
        self._before_read, self._before_delete = before_read, before_delete

    @contextmanager
    def installed(self):
        heartbeats = Heartbeats()
        with ExitStack() as patches:
            patches.enter_context(patch.object(location, "backend_at", lambda *_: self))
            patches.enter_context(patch.object(copies, "backend_at", lambda *_: heartbeats))
            yield

    def create(self):
        pass

    def write(self, path, data):
        self._reach()
        self.files[path] = bytes(data[:9])  # What a writer that is killed now leaves.
        self._reach()
        self.files[path] = bytes(data)
        self.fleet.tally["blobs written"] += 1

    def read(self, path):
        self._reach()
        self._before_read(path)
        return bytearray(self.files[path]) if path in self.files else None

    def paths(self, folder=""):
        self._reach(risky=False)  # Idle time would use up the faults.
        return [path for path in self.files if folder in ("", path.partition("/")[0])]

    def delete(self, paths):
        self._reach()
        for path in paths:
            self._before_delete(path)
            self.fleet.tally["blobs collected"] += self.files.pop(path, None) is not None

    def _reach(self, risky=True):
        fleet, scheduler = self.fleet, self.fleet.scheduler
        if risky:
            fleet.risk(scheduler.process, weight=0.3)
        fault = risky and fleet.fault(BLOB_FAULTS, 0.3)
        if fault == "blob outage":
            self._down_until = scheduler.now + fleet.a_while()
        if fault or scheduler.now < self._down_until:
            raise BlobStoreUnavailable("The simulated blob store is down.")


class Heartbeats:
    def __init__(self):
        self._paths = {}

    def write(self, path, _data):
        self._paths[path] = None

    def paths(self, _folder):
        return list(self._paths)

    def delete(self, paths):
        for path in paths:
            self._paths.pop(path, None)
