"""Showing and editing the text of files, and matching their names."""

from __future__ import annotations

import fnmatch
import re
import unicodedata
from collections.abc import Iterable, Iterator

from ...errors import ToolError

MAX_LINE = 2000
MAX_SHOWN = 60_000
"""Characters in one result of `read_file`."""

_ENDING = r"(?:\r\n|\r(?!\n)|(?<!\r)\n)"
_STRAY = "[\udc80-\udcff]"
"""What the bytes that are not UTF-8 are decoded to."""


def _codec(content: bytes) -> tuple[str, str]:
    """An encoding and an error handler with which decoding and encoding give the same bytes back."""
    wide = {b"\xff\xfe": "utf-16-le", b"\xfe\xff": "utf-16-be"}.get(content[:2])
    return (wide, "surrogatepass") if wide else ("utf-8", "surrogateescape")


def lines_of(content: bytes) -> list[str] | None:
    """A file's lines, without their endings or a byte order mark. None if the content is not text."""
    text = content.decode(_codec(content)[0], errors="replace").removeprefix("\ufeff")
    if "\0" in text:
        return None
    return _unix(text).removesuffix("\n").split("\n") if text else []


def _unix(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def composed(text: str) -> str:
    """The text with each accent joined to its letter (NFC). macOS writes the two apart."""
    return unicodedata.normalize("NFC", text)


def numbered(lines: list[str], offset: int, limit: int, column: int) -> str:
    """The lines that `read_file` shows, numbered, with hints on how to read what is left out."""
    if offset > len(lines):
        return f"The file has {len(lines)} lines." if lines else "The file is empty."
    shown: list[str] = []
    room, width = MAX_SHOWN, MAX_SHOWN if limit == 1 else MAX_LINE
    for number, line in enumerate(lines[offset - 1 : offset - 1 + limit], offset):
        end = column - 1 + width
        more = f" [Line cut. Go on with offset={number}, limit=1, column={end + 1}.]" * (len(line) > end)
        entry = f"{number:6}\t{line[column - 1 : end]}{more}"
        if shown and len(entry) > room:
            break
        shown.append(entry)
        room -= len(entry) + 1
    if (following := offset + len(shown)) <= len(lines):
        shown.append(f"[The file has {len(lines)} lines. Go on with offset={following}.]")
    if any("\ufffd" in entry for entry in shown):
        shown.append("[\ufffd stands for bytes that are not UTF-8. Writing the whole file would lose them.]")
    return "\n".join(shown)


def edited(content: bytes, old: str, new: str, everywhere: bool) -> bytes:
    """The content with `old` replaced. Its byte order mark, line endings and stray bytes stay as they are."""
    old, new = _unix(old), _unix(new)
    if not old or old == new:
        raise ToolError("old_string must not be empty, and must differ from new_string.")
    text = content.decode(*_codec(content))
    if not (old + new).isascii() and re.search(_STRAY, text):
        raise ToolError("The file is not UTF-8, so old_string and new_string can only be ASCII.")
    ending = max(("\n", "\r\n", "\r"), key=re.findall(_ENDING, text).count)
    forms = dict.fromkeys([old, composed(old), unicodedata.normalize("NFD", old)])
    pattern = "|".join(_ENDING.join(map(re.escape, form.split("\n"))) for form in forms)
    result, count = re.subn(pattern, lambda _: new.replace("\n", ending), text)
    if count == 0 and old.strip() and " ".join(old.split()) in " ".join(text.split()):
        raise ToolError(
            "old_string is in the file only with other white space, such as tabs, spaces at the end of a "
            "line or no-break spaces. Copy it exactly, or give a shorter part."
        )
    if count == 0:
        raise ToolError("old_string is not in the file. Read the file, and copy the text exactly.")
    if count > 1 and not everywhere:
        raise ToolError(f"old_string is in the file {count} times. Give more of its context, or replace_all.")
    return result.encode(*_codec(content))


def matches_glob(pattern: str, path: str) -> bool:
    """`*`, `?` and `[a-z]` stay within a name, `**` is any number of folders, and `{a,b}` is either.

    Case is ignored, so that `*.pdf` finds a scanner's `SCAN.PDF`.
    """
    pattern, path = composed(pattern).lower(), composed(path).lower()
    if braces := re.search(r"\{([^{}]*,[^{}]*)\}", pattern):
        before, after = pattern[: braces.start()], pattern[braces.end() :]
        return any(matches_glob(before + choice + after, path) for choice in braces[1].split(","))
    names, reached = path.split("/"), {0}
    for part in (part for part in pattern.split("/") if part not in ("", ".")):
        if part == "**":
            reached = set(range(min(reached, default=len(names) + 1), len(names) + 1))
        else:
            reached = {n + 1 for n in reached if n < len(names) and fnmatch.fnmatchcase(names[n], part)}
    return len(names) in reached


def in_context(
    path: str, lines: list[str], hits: Iterable[int], before: int, after: int, numbers: bool
) -> Iterator[str]:
    """The matching lines and their context, in grep's form: `path:1:match` and `path-2-context`."""
    matched = set(hits)
    near = {n for hit in matched for n in range(max(hit - before, 0), min(hit + after + 1, len(lines)))}
    for index in sorted(near):
        place = [path, str(index + 1)] if numbers else [path]
        yield (":" if index in matched else "-").join([*place, lines[index][:MAX_LINE]])
