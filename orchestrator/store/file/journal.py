"""The format of a journal, which is the file of one run, one thread or the fleet.

    {"format":1,"generation":"..."}     changes whenever the file is rewritten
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
from ...protocol.format import FORMAT
from ...protocol.records import LimitSpec, LogEntry, Member, Status, Value
from ..memory.rows import Alarm, Fleet, Head, Inbox, Listing, Note, Run, Sheet, Task, Thread, Turns, Use

Change = tuple[str, str | int, Any]
Identity = list[Any]

FLEET = "fleet.journal"


class Position(NamedTuple):
    """How far a journal has been read or written."""

    header: bytes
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


def name_of(sheet: Sheet) -> str:
    if isinstance(sheet, Run):
        return file_name("run", sheet.id)
    return file_name("thread", sheet.graph, sheet.id) if isinstance(sheet, Thread) else FLEET


def identity_of(sheet: Sheet) -> Identity:
    if isinstance(sheet, Run):
        return ["run", sheet.id, sheet.graph, sheet.thread, sheet.created]
    return ["thread", sheet.graph, sheet.id] if isinstance(sheet, Thread) else ["fleet"]


def blank(identity: Identity) -> Sheet:
    kinds: dict[str, Callable[..., Sheet]] = {"run": Run, "thread": Thread, "fleet": Fleet}
    return kinds[identity[0]](*identity[1:])


def header(**fields: Any) -> bytes:
    return json.dumps({"format": FORMAT, **fields}, separators=(",", ":")).encode() + b"\n"


def parse_header(text: bytes, path: Path) -> dict[str, Any]:
    try:
        fields: dict[str, Any] = json.loads(text)
        if fields["format"] == FORMAT:
            return fields
        newer = fields["format"] > FORMAT
    except (ValueError, TypeError, KeyError):
        newer = False
    if not newer:
        raise damaged(path)
    raise UnreadableRecord(
        f"{path} is in format {fields['format']}, and this release reads format {FORMAT}. "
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


def snapshot(sheet: Sheet) -> tuple[bytes, Position]:
    """A whole new journal."""
    first = header(generation=uuid.uuid4().hex)
    rows = [(table, key, row) for table in sheet.TABLES for key, row in getattr(sheet, table).items()]
    data = first + line(identity_of(sheet)) + line(rows)
    return data, Position(first, len(data), len(data))


def read(path: Path, since: Position | None) -> Reading:
    with path.open("rb") as file:
        first = file.readline()
        parse_header(first, path)
        try:
            identity, changes = None, []
            if since and since.header == first and since.end <= path.stat().st_size:
                base, end = since.base, file.seek(since.end)
            else:
                identity = parse_line(file.readline())
                if name_of(blank(identity)) != path.name:
                    raise ValueError("The file has another's name.")
                changes = _decode(file.readline())
                base = end = file.tell()
            for text in file:
                if text.endswith(b"\n"):
                    changes += _decode(text)
                    end += len(text)
        except (ValueError, TypeError, LookupError) as error:
            raise damaged(path) from error
    return Reading(Position(first, base, end), changes, identity)


def _decode(text: bytes) -> list[Change]:
    return [(table, key, None if row is None else _ROWS[table](row)) for table, key, row in parse_line(text)]


def _head(row: list[Any]) -> Head:
    head = Head(*row)
    return head._replace(status=Status(head.status))


def _task(row: list[Any]) -> Task:
    task = Task(*row)
    return task._replace(node=tuple(task.node), quotas=tuple(map(LimitSpec._make, task.quotas)))


def _turns(row: list[Any]) -> Turns:
    turns = Turns(*row)
    return turns._replace(queued=tuple(turns.queued))


_ROWS: dict[str, Callable[[Any], object]] = {
    "heads": _head,
    "tasks": _task,
    "turns": _turns,
    "inbox": Inbox._make,
    "timers": Alarm._make,
    "news": Note._make,
    "values": Value._make,
    "log": LogEntry._make,
    "uses": Use._make,
    "members": lambda row: Listing(Member(*row[0]), row[1]),
    **dict.fromkeys(("questions", "records", "history", "replies"), str),
    **dict.fromkeys(("requests", "graphs"), bool),
}
