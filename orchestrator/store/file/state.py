"""The memory store's state, as a cache of a folder: each operation reads what is new, then saves its puts."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, Self

from ...errors import StoreUnavailable, UnreadableRecord
from ...protocol.format import FORMAT
from ..memory.inbox import WOKEN
from ..memory.rows import Entity, FleetEntity, RunEntity, ScheduleEntity, TableEntity, ThreadEntity
from ..memory.state import StoreState
from ..memory.threads import thread_of
from ..memory.watchers import Call, deliver
from . import formats, journal
from .folder import Folder, Write
from .formats import Change
from .journal import Position

SLACK = 2**16
"""A journal is rewritten once it is this many bytes past twice its size after the last rewrite."""


class FileState(StoreState):
    def __init__(self, path: Path, lease_seconds: float, window: int, clock: Callable[[], float]) -> None:
        super().__init__(lease_seconds, window, clock)
        self._folder = Folder(path)
        self._entities: dict[str, Entity] = {}
        self._positions: dict[str, Position] = {}
        self._faults: dict[str, UnreadableRecord] = {}
        self._unsaved: dict[Entity, list[Change]] = {}
        self._replaying = False
        self._held: dict[tuple[Entity, str, str | int], str] = {}
        """The owner of each row that is leased, sent or running."""
        self._current: AbstractContextManager[None]
        with self._disk():
            self._folder.create()

    def __enter__(self) -> Self:
        operation = self._operation()
        operation.__enter__()
        self._current = operation
        return self

    def __exit__(self, *error: Any) -> None:
        self._current.__exit__(*error)

    @contextmanager
    def _operation(self) -> Iterator[None]:
        calls: list[Call] = []
        try:
            with self._lock, self._disk(), self._folder.locked():
                try:
                    self._catch_up()
                    calls += self.watchers.take()
                    self.owner = self._folder.join()
                    self.now = self._clock()
                    yield
                    self._save()
                    calls += self.watchers.take()
                finally:
                    self._abandon()
        finally:
            deliver(calls)

    @contextmanager
    def _disk(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StoreUnavailable(
                f"The store in {self._folder.path} cannot be used: {error}. "
                "It needs a folder that can be written, on a disk with room."
            ) from error

    def close(self) -> None:
        with self._lock:
            self._folder.leave()

    def adopt(self) -> None:
        """End, as of now, the leases and the waits of every owner that is gone."""
        gone = {owner for owner in set(self._held.values()) - {self.owner} if not self._folder.alive(owner)}
        for (entity, table, key), owner in list(self._held.items()):
            if owner in gone:
                row = getattr(entity, table)[key]
                self.put(entity, table, key, WOKEN if table == "inbox" else row._replace(until=0, owner=None))

    def is_older(self, owner: str | None) -> bool:
        return owner != self.owner and owner in self._older_owners()

    def _older_owners(self) -> dict[str, int]:
        """Once the fleet's journal is upgraded no older process can register, so none has any work."""
        return {} if self._format_of(self.fleet) == FORMAT else self._folder.older_owners()

    def _format_of(self, entity: Entity) -> int:
        """The format of the journal on disk, or 0 if there is none."""
        at = self._positions.get(journal.name_of(entity))
        return at.format if at else 0

    # Finding entities

    def run(self, run_id: str) -> RunEntity | None:
        if self._faults and run_id not in self.runs:
            self._check(journal.file_name("run", run_id), f"Run {run_id!r}", run_id=run_id)
        return super().run(run_id)

    def thread(self, space: str, thread: str) -> ThreadEntity | None:
        if self._faults and (space, thread) not in self.threads:
            self._check(journal.file_name("thread", space, thread), f"Thread {thread!r}")
        return super().thread(space, thread)

    def schedule(self, schedule_id: str) -> ScheduleEntity | None:
        if self._faults and schedule_id not in self.schedules:
            self._check(journal.file_name("schedule", schedule_id), f"Schedule {schedule_id!r}")
        return super().schedule(schedule_id)

    def table(self, name: str) -> TableEntity | None:
        if self._faults and name not in self.tables:
            self._check(journal.file_name("table", name), f"Table {name!r}")
        return super().table(name)

    def _check(self, name: str, subject: str, **where: str) -> None:
        if name in self._faults:
            self._refresh(list(self._faults))  # The file may have been restored or removed.
        if fault := self._faults.get(name):
            raise UnreadableRecord(f"{subject} cannot be read: {fault}", newer=fault.newer, **where)

    # Writing

    def put(self, entity: Entity, table: str, key: str | int, row: Any) -> None:
        if row is None and key not in getattr(entity, table):
            return
        if not self._replaying:
            self._unsaved.setdefault(entity, []).append((table, key, row))
        if owner := getattr(row, "owner", None):
            self._held[entity, table, key] = owner
        else:
            self._held.pop((entity, table, key), None)
        super().put(entity, table, key, row)

    def _save(self) -> None:
        if self._unsaved:
            chosen = self._choose_formats()
            self._folder.write([self._plan(entity, format) for entity, format in chosen.items()])
            self._unsaved.clear()

    def _choose_formats(self) -> dict[Entity, int]:
        """The journals to write, each with its format. Writing to a journal upgrades it.

        A process of an older release cannot see an upgraded journal: it would lose its claims, and miscount
        limits. So while one has the folder open, whatever fits its format is written in its format.
        """
        shared = min(self._older_owners().values(), default=FORMAT)
        if shared == FORMAT and self._format_of(self.fleet) < FORMAT and journal.FLEET not in self._faults:
            self._unsaved.setdefault(self.fleet, [])  # Keeps older releases out from here on.
        chosen: dict[Entity, int] = {}
        for entity, changes in self._unsaved.items():
            format = max(shared, self._format_of(entity))
            chosen[entity] = format if formats.fits(changes, format) else FORMAT
        # An older process that could read a thread, but not one of its turns, would drop that turn.
        for entity, format in list(chosen.items()):
            thread = thread_of(self, entity) if isinstance(entity, RunEntity) else None
            if thread and chosen.get(thread, self._format_of(thread)) < format:
                chosen[thread] = format
        return chosen

    def _plan(self, entity: Entity, format: int) -> Write:
        name = journal.name_of(entity)
        if fault := self._faults.get(name):
            raise UnreadableRecord(str(fault), newer=fault.newer)
        if not isinstance(entity, FleetEntity) and not getattr(entity, entity.TABLES[0]):
            self._entities.pop(name, None)
            self._positions.pop(name, None)
            return Write(name, None)
        self._entities[name] = entity
        at = self._positions.get(name)
        frees_values = any(
            table == "values" and row is None for table, _, row in self._unsaved.get(entity, ())
        )
        if at and (at.format != format or frees_values):
            at = None
        # A file of another size has a torn tail, or was changed by something other than a store.
        if at and at.end <= 2 * at.base + SLACK and at.end == self._folder.size(name):
            data = journal.line(formats.encode(self._unsaved.get(entity, []), format))
            self._positions[name] = at._replace(end=at.end + len(data))
            return Write(name, data, at.end)
        data, self._positions[name] = journal.snapshot(entity, format)
        return Write(name, data)

    def _abandon(self) -> None:
        """Have whatever was changed and not saved read again from its file."""
        for entity in self._unsaved:
            name = journal.name_of(entity)
            self._entities[name] = entity
            self._positions.pop(name, None)
        if self._unsaved:
            self._folder.forget()
            self.watchers.take()
            self._unsaved.clear()
            self.touched_limits.clear()

    # Reading

    def _catch_up(self) -> None:
        names = self._folder.changed()
        if names is None:
            names = sorted({*self._folder.journals(), *self._entities, *self._faults})
        if names:
            self._refresh(names)

    def _refresh(self, names: Iterable[str]) -> None:
        self._replaying = True
        try:
            for name in names:
                self._read(name)
            if self._faults:
                self._set_aside_threads()
                self._set_aside_turns()
        except BaseException:
            self._positions.clear()
            self._folder.forget()
            raise
        finally:
            self._replaying = False

    def _read(self, name: str) -> None:
        self._faults.pop(name, None)
        try:
            position, changes, identity = journal.read(self._folder.path / name, self._positions.get(name))
        except FileNotFoundError:
            self._unload(name)
        except UnreadableRecord as fault:
            self._unload(name)
            # The fleet's journal holds nothing that its processes do not register again.
            if fault.newer or name != journal.FLEET:
                self._faults[name] = fault
        else:
            if identity is not None:
                changes = _difference(self._entity(name, identity), changes)
            for change in changes:
                self.put(self._entities[name], *change)
            self._positions[name] = position

    def _entity(self, name: str, identity: journal.Identity) -> Entity:
        if name in self._entities and journal.identity_of(self._entities[name]) != identity:
            self._unload(name)
        return self._entities.setdefault(
            name, self.fleet if name == journal.FLEET else journal.blank(identity)
        )

    def _unload(self, name: str) -> None:
        self._positions.pop(name, None)
        if entity := self._entities.pop(name, None):
            self.remove(entity)

    def _set_aside_threads(self) -> None:
        """A thread with a turn of a newer format is left alone, or that turn would be taken for missing."""
        if not any(fault.newer for fault in self._faults.values()):
            return
        for thread in list(self.threads.values()):
            for turn in filter(None, (thread.head.turn, *thread.head.queued)):
                if (fault := self._faults.get(journal.file_name("run", turn))) and fault.newer:
                    self._unload(journal.name_of(thread))
                    self._faults[journal.name_of(thread)] = fault

    def _set_aside_turns(self) -> None:
        """A run whose thread cannot be read has lost its state, and must not be advanced without it."""
        if not any(name.startswith("thread-") for name in self._faults):
            return
        for run in [run for run in self.runs.values() if run.thread is not None]:
            if fault := self._faults.get(journal.file_name("thread", run.space, run.thread or "")):
                self._unload(journal.name_of(run))
                self._faults[journal.name_of(run)] = fault


def _difference(entity: Entity, history: list[Change]) -> list[Change]:
    """The puts that make `entity` what `history` makes a blank one, so that watchers hear only of those."""
    wanted: dict[tuple[str, str | int], Any] = {}
    for table, key, row in history:
        if row is None:
            wanted.pop((table, key), None)
        else:
            wanted[table, key] = row
    present = {(table, key): row for table in entity.TABLES for key, row in getattr(entity, table).items()}
    return [
        *((*place, None) for place in present if place not in wanted),
        *((*place, row) for place, row in wanted.items() if present.get(place) != row),
    ]
