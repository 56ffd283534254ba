"""Showing, editing and searching the text of files."""

from __future__ import annotations

import bisect
import fnmatch
import itertools
import re
from collections.abc import Iterable, Iterator

from ...errors import ToolError

MAX_LINE = 2000
MAX_SHOWN = 60_000
"""Characters in one result of `read_file`."""


def lines_of(content: bytes) -> list[str] | None:
    """Without their endings or a byte order mark. None if the content is not text."""
    wide = content[:2] in (b"\xff\xfe", b"\xfe\xff")
    text = content.decode("utf-16" if wide else "utf-8-sig", errors="replace")
    if "\0" in text:
        return None
    return text.replace("\r\n", "\n").removesuffix("\n").split("\n") if text else []


def numbered(lines: list[str], offset: int, limit: int, column: int) -> str:
    """A window on a file, which says how to see what it leaves out."""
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
    return "\n".join(shown)


def edited(content: bytes, old: str, new: str, everywhere: bool) -> bytes:
    """The content with `old` replaced. Its byte order mark, line endings and stray bytes stay as they are."""
    old, new = old.replace("\r\n", "\n"), new.replace("\r\n", "\n")
    if not old or old == new:
        raise ToolError("old_string must not be empty, and must differ from new_string.")
    encoding = {b"\xff\xfe": "utf-16-le", b"\xfe\xff": "utf-16-be"}.get(content[:2], "utf-8")
    errors = "surrogateescape" if encoding == "utf-8" else "surrogatepass"
    text = content.decode(encoding, errors)
    ending = "\r\n" if 2 * text.count("\r\n") > text.count("\n") else "\n"
    pattern = r"\r?\n".join(map(re.escape, old.split("\n")))
    text, count = re.subn(pattern, lambda _: new.replace("\n", ending), text)
    if count == 0:
        raise ToolError("old_string is not in the file. Read the file, and copy the text exactly.")
    if count > 1 and not everywhere:
        raise ToolError(f"old_string is in the file {count} times. Give more of its context, or replace_all.")
    return text.encode(encoding, errors)


def matches_glob(pattern: str, path: str) -> bool:
    """`*`, `?` and `[a-z]` stay within a name, `**` is any number of folders, and `{a,b}` is either."""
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


def matching_lines(pattern: re.Pattern[str], lines: list[str], multiline: bool) -> list[int]:
    """The indexes of the lines that a match touches."""
    if not multiline:
        return [index for index, line in enumerate(lines) if pattern.search(line)]
    ends = list(itertools.accumulate(len(line) + 1 for line in lines))
    found: set[int] = set()
    for match in pattern.finditer("\n".join(lines)) if lines else ():
        first, last = (bisect.bisect(ends, at) for at in (match.start(), max(match.start(), match.end() - 1)))
        found.update(range(first, last + 1))
    return sorted(found)


def in_context(
    path: str, lines: list[str], hits: Iterable[int], before: int, after: int, numbers: bool
) -> Iterator[str]:
    """As grep prints them: a colon after the place of a match, and a dash after that of its context."""
    matched = set(hits)
    near = {n for hit in matched for n in range(max(hit - before, 0), min(hit + after + 1, len(lines)))}
    for index in sorted(near):
        place = [path, str(index + 1)] if numbers else [path]
        yield (":" if index in matched else "-").join([*place, lines[index][:MAX_LINE]])
