"""The format of a journal, which is the file of one run, one thread or the fleet.

    {"format":2,"generation":"..."}     changes whenever the file is rewritten
    CRC ["run",id,graph,thread,created] whose journal it is
    CRC [[table,key,row],...]           every row at the time of the rewrite
    CRC [[table,key,row],...]           one line for each operation since; a null row deletes

A last line without its newline is a write that was cut short, and never happened.
"""

from __future__ import annotations

import hashlib
import json
import uuid
import zlib
from collections.abc import Callable
from dataclasses import astuple
from pathlib import Path
from typing import Any, NamedTuple

from ...errors import UnreadableRecord
from ...protocol.format import FORMAT, OLDEST_FORMAT
from ..memory.rows import Entity, FleetEntity, RunEntity, ScheduleEntity, TableEntity, ThreadEntity
from . import formats
from .formats import Change, NewerContent

Identity = list[Any]

FLEET = "fleet.journal"

_KINDS: dict[str, tuple[Callable[..., Entity], int]] = {
    "run": (RunEntity, 4),
    "thread": (ThreadEntity, 2),
    "schedule": (ScheduleEntity, 1),
    "table": (TableEntity, 1),
    "fleet": (FleetEntity, 0),
}


class Position(NamedTuple):
    """How far a journal has been read or written."""

    header: bytes
    format: int
    base: int
    """Its size when it was last rewritten."""
    end: int


class Reading(NamedTuple):
    position: Position
    changes: list[Change]
    identity: Identity | None
    """Given if the changes start from nothing, and not from the earlier position."""


def file_name(kind: str, *ids: str) -> str:
    """A hash, so that no id is too long, leaves the folder, or meets another that differs only in case."""
    return f"{kind}-{hashlib.sha256(json.dumps(ids).encode()).hexdigest()}.journal"


def name_of(entity: Entity) -> str:
    if isinstance(entity, RunEntity):
        return file_name("run", entity.id)
    return FLEET if isinstance(entity, FleetEntity) else file_name(*identity_of(entity))


def identity_of(entity: Entity) -> Identity:
    if isinstance(entity, RunEntity):
        return ["run", entity.id, entity.graph, entity.thread, entity.created]
    if isinstance(entity, ThreadEntity):
        return ["thread", entity.space, entity.id]
    if isinstance(entity, FleetEntity):
        return ["fleet"]
    return ["schedule" if isinstance(entity, ScheduleEntity) else "table", entity.id]


def blank(identity: Identity) -> Entity:
    kind, *ids = identity
    make, most_ids = _KINDS[kind]
    if len(ids) > most_ids:
        raise NewerContent("a longer identity")
    return make(*ids)


def header(format: int, /, **fields: Any) -> bytes:
    return json.dumps({"format": format, **fields}, separators=(",", ":")).encode() + b"\n"


def parse_header(text: bytes, path: Path) -> dict[str, Any]:
    try:
        fields: dict[str, Any] = json.loads(text)
        if fields["format"] in range(OLDEST_FORMAT, FORMAT + 1):
            return fields
        newer = fields["format"] > FORMAT
    except (ValueError, TypeError, KeyError):
        newer = False
    if not newer:
        raise damaged(path)
    raise UnreadableRecord(
        f"{path} is in format {fields['format']}, and this release reads up to {FORMAT}. "
        "Upgrade Orchestrator to open it.",
        newer=True,
    )


def damaged(path: Path) -> UnreadableRecord:
    return UnreadableRecord(f"{path} is damaged. Restore it from a backup, or remove it to go on without it.")


def line(data: object) -> bytes:
    text = json.dumps(data, ensure_ascii=False, separators=(",", ":"), default=astuple)
    body = text.encode("utf-8", "surrogatepass")
    return b"%08x %s\n" % (zlib.crc32(body), body)


def parse_line(text: bytes) -> Any:
    body = text[9:-1]
    if text[:9] != b"%08x " % zlib.crc32(body) or not text.endswith(b"\n"):
        raise ValueError("The checksum does not match.")
    return json.loads(body)


def rows_of(entity: Entity) -> list[Change]:
    return [(table, key, row) for table in entity.TABLES for key, row in getattr(entity, table).items()]


def snapshot(entity: Entity, format: int) -> tuple[bytes, Position]:
    """A whole new journal."""
    first = header(format, generation=uuid.uuid4().hex)
    data = first + line(identity_of(entity)) + line(formats.encode(rows_of(entity), format))
    return data, Position(first, format, len(data), len(data))


def read(path: Path, since: Position | None) -> Reading:
    with path.open("rb") as file:
        first = file.readline()
        format = parse_header(first, path)["format"]
        try:
            identity, changes = None, []
            if since and since.header == first and since.end <= path.stat().st_size:
                base, end = since.base, file.seek(since.end)
            else:
                identity = parse_line(file.readline())
                if name_of(blank(identity)) != path.name:
                    raise ValueError("The file has another's name.")
                changes = formats.decode(parse_line(file.readline()), format)
                base = end = file.tell()
            for text in file:
                if text.endswith(b"\n"):
                    changes += formats.decode(parse_line(text), format)
                    end += len(text)
        except NewerContent as error:
            raise UnreadableRecord(
                f"{path} has {error}, which a newer release wrote. Upgrade Orchestrator to open it.",
                newer=True,
            ) from None
        except (ValueError, TypeError, LookupError) as error:
            raise damaged(path) from error
    return Reading(Position(first, format, base, end), changes, identity)
