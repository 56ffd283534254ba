"""The folder: one operation at a time across processes, and writes that survive a crash.

*.journal        one for each run, thread, schedule and table, and one for the fleet; see `journal`
store.lock       locked for each operation; lists the journals that were written last
store.pending    a write to several journals, kept until all of them have it
store.scratch    a file on its way to an atomic rename
owner-*.lock     locked for as long as one store object is open; names the format that the object writes
"""

from __future__ import annotations

import os
import re
import uuid
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from ...errors import UnreadableRecord
from ...protocol.format import FORMAT
from . import journal

JOURNAL = re.compile(r"((run|thread|schedule|table)-[0-9a-f]{64}|fleet)\.journal")
OWNER = re.compile(r"owner-([0-9a-f]{32})\.lock")

RECENT = 32
"""How many journals the lock file lists. A process that is further behind looks at them all."""

SHARED_FORMAT = 1
"""The format of store.lock and store.pending, which processes of every release must be able to read."""


class Write(NamedTuple):
    name: str
    data: bytes | None
    """None removes the file."""
    offset: int = 0
    """Where to append. 0 replaces the file."""


def _flock(descriptor: int, *flags: str) -> None:
    import fcntl  # Here, so that a system without it can import the package and use the other stores.

    fcntl.flock(descriptor, sum(getattr(fcntl, flag) for flag in flags))


class Folder:
    """The files of one store. Call every method but `create`, `locked` and `leave` inside `locked`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = path / "store.lock"
        self._pending = path / "store.pending"
        self._scratch = path / "store.scratch"
        self._descriptor = -1
        self._seen: bytes | None = None
        self._recent_writes: dict[str, Any] = {}
        self._owner = ""
        self._pid = 0
        self._presence: weakref.finalize[..., Folder] | None = None

    def create(self) -> None:
        missing = [path for path in (self.path, *self.path.parents) if not path.exists()]
        self.path.mkdir(parents=True, exist_ok=True)
        for path in missing:
            _sync_folder(path.parent)

    @contextmanager
    def locked(self) -> Iterator[None]:
        # Opened each time, because a forked child would share the lock of a descriptor that stayed open.
        descriptor = os.open(self._lock, os.O_RDWR | os.O_CREAT, 0o666)
        try:
            _flock(descriptor, "LOCK_EX")
            self._descriptor = descriptor
            yield
        finally:
            _flock(descriptor, "LOCK_UN")
            os.close(descriptor)

    # What others wrote

    def changed(self) -> list[str] | None:
        """The journals written since the last call, or None if any may have been.

        First completes a write that was cut short.
        """
        if self._pending.exists():
            self._complete(self._read_pending())
        text = os.pread(self._descriptor, 2**16, 0)
        if text == self._seen:
            return []
        self._scratch.unlink(missing_ok=True)
        before, self._seen = self._recent_writes if self._seen is not None else {}, None
        try:
            recent_writes = journal.parse_header(text.partition(b"\n")[0], self._lock)
            current = (
                recent_writes["epoch"] == before.get("epoch") and recent_writes["floor"] <= before["count"]
            )
            names = [name for name, at in recent_writes["recent"].items() if current and at > before["count"]]
        except (UnreadableRecord, KeyError):
            # The list is only a shortcut. A new epoch makes every process read all journals.
            self._list_writes({"epoch": uuid.uuid4().hex, "count": 0, "floor": 0, "recent": {}})
            return None
        self._recent_writes, self._seen = recent_writes, text
        return names if current else None

    def forget(self) -> None:
        """Make the next `changed` give None."""
        self._seen = None

    def journals(self) -> list[str]:
        return [name for name in os.listdir(self.path) if JOURNAL.fullmatch(name)]

    def size(self, name: str) -> int | None:
        try:
            return (self.path / name).stat().st_size
        except FileNotFoundError:
            return None

    def _list_writes(self, recent_writes: dict[str, Any]) -> None:
        text = journal.header(SHARED_FORMAT, **recent_writes)
        os.pwrite(self._descriptor, text, 0)
        os.ftruncate(self._descriptor, len(text))
        self._recent_writes, self._seen = recent_writes, text

    # Writing

    def write(self, writes: Sequence[Write]) -> None:
        """Make all of these durable. After a crash, the next process finds all or none."""
        count, floor, recent = (
            self._recent_writes["count"] + 1,
            self._recent_writes["floor"],
            dict(self._recent_writes["recent"]),
        )
        for write in writes:
            recent.pop(write.name, None)
            recent[write.name] = count
            if len(recent) > RECENT:
                floor = recent.pop(next(iter(recent)))
        # Before the writes: a crash in between costs the others a needless look, and not a missed one.
        self._list_writes({**self._recent_writes, "count": count, "floor": floor, "recent": recent})
        if len(writes) == 1:
            self._apply(writes[0])
            return
        plain = [(name, data and data.decode("utf-8", "surrogatepass"), at) for name, data, at in writes]
        self._apply(Write(self._pending.name, journal.header(SHARED_FORMAT) + journal.line(plain)))
        self._complete(writes)

    def _read_pending(self) -> list[Write]:
        first, _, rest = self._pending.read_bytes().partition(b"\n")
        journal.parse_header(first, self._pending)
        try:
            plain = journal.parse_line(rest)
        except ValueError as error:
            raise journal.damaged(self._pending) from error
        if not all(JOURNAL.fullmatch(name) for name, _, _ in plain):
            raise journal.damaged(self._pending)
        # An append has nothing to follow in a journal that was removed or cut since.
        return [
            Write(name, text and text.encode("utf-8", "surrogatepass"), at)
            for name, text, at in plain
            if at <= (self.size(name) or 0)
        ]

    def _complete(self, writes: Sequence[Write]) -> None:
        for write in writes:
            self._apply(write)
        self._apply(Write(self._pending.name, None))

    def _apply(self, write: Write) -> None:
        """Safe to repeat."""
        path = self.path / write.name
        if write.data is None:
            path.unlink(missing_ok=True)
        elif write.offset:
            _write_at(path, write.offset, write.data)
            return
        else:
            _write_at(self._scratch, 0, write.data)
            os.replace(self._scratch, path)
        _sync_folder(self.path)

    # Who has the folder open

    def join(self) -> str:
        """This object's id, which is `alive` until it leaves or its process ends, however it ends."""
        if self._presence is None or not self._presence.alive or self._pid != os.getpid():
            for name in os.listdir(self.path):
                if match := OWNER.fullmatch(name):
                    self.alive(match[1])
            self._owner, self._pid = uuid.uuid4().hex, os.getpid()
            path = self.path / f"owner-{self._owner}.lock"
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
            self._presence = weakref.finalize(self, _depart, path, descriptor, self._pid)
            _flock(descriptor, "LOCK_EX")
            os.write(descriptor, journal.header(FORMAT))
        return self._owner

    def alive(self, owner: str) -> bool:
        """Whether that store object is open. Also clears away the file of an owner that is gone."""
        name = f"owner-{owner}.lock"
        if not OWNER.fullmatch(name):
            return False
        try:
            with (self.path / name).open("r+b") as file:
                _flock(file.fileno(), "LOCK_EX", "LOCK_NB")
                (self.path / name).unlink()
        except BlockingIOError:
            return True
        except FileNotFoundError:
            pass
        return False

    def older_owners(self) -> dict[str, int]:
        """The live store objects of older releases, with the format that each writes."""
        formats = {}
        for name in os.listdir(self.path):
            if (match := OWNER.fullmatch(name)) and match[1] != self._owner and self.alive(match[1]):
                # An owner leaves without the folder's lock, and a newer owner's header does not parse.
                with suppress(FileNotFoundError, UnreadableRecord):
                    path = self.path / name
                    formats[match[1]] = journal.parse_header(path.read_bytes(), path)["format"]
        return {owner: format for owner, format in formats.items() if format < FORMAT}

    def leave(self) -> None:
        if self._presence:
            self._presence()


def _depart(path: Path, descriptor: int, pid: int) -> None:
    if pid == os.getpid():  # A forked child that exits does not speak for its parent.
        path.unlink(missing_ok=True)
    os.close(descriptor)


def _write_at(path: Path, offset: int, data: bytes) -> None:
    with path.open("r+b" if offset else "wb") as file:
        file.seek(offset)
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def _sync_folder(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
