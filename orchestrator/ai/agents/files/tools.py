"""The file tools. Their docstrings are written for the model."""

from __future__ import annotations

import itertools
import mimetypes
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from orchestrator import Context

from ...blocks import Media
from ...errors import ToolError
from . import text
from .backend import FileBackend, Files, normal
from .matcher import matcher

Positive = Annotated[int, Field(ge=1)]
Count = Annotated[int, Field(ge=0)]

_MEDIA = ("image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf")
_TYPES = {
    "python": "py,pyi",
    "py": "py,pyi",
    "js": "js,jsx,mjs,cjs",
    "ts": "ts,tsx",
    "rust": "rs",
    "c": "c,h",
    "cpp": "cpp,cc,cxx,hpp,h",
    "markdown": "md,markdown",
    "yaml": "yaml,yml",
}


@dataclass(frozen=True)
class FileTools:
    backend: FileBackend
    media: bool

    @contextmanager
    def _files(self, path: str, ctx: Context) -> Iterator[Files]:
        """Open the task's files. An `OSError` names the model's path, and hides the path on the worker."""
        try:
            yield self.backend.open(ctx)
        except OSError as error:
            raise ToolError(f"{path!r}: {error.strerror or type(error).__name__}.") from None

    def ls(self, ctx: Context, path: str = "/") -> str:
        """List a folder. The names of folders end in a slash."""
        with self._files(path, ctx) as files:
            return "\n".join(sorted(files.list(normal(path)))) or "No files."

    def read_file(
        self, ctx: Context, file_path: str, offset: Positive = 1, limit: Positive = 2000, column: Positive = 1
    ) -> str | Media:
        """Read a file. Each line comes after its number and a tab, which are not part of the file.

        Args:
            offset: The number of the first line to show.
            limit: The most lines to show.
            column: The first character to show of each line, for lines that are too long.
        """
        with self._files(file_path, ctx) as files:
            content = files.read(path := normal(file_path))
        if self.media and (kind := mimetypes.guess_type(path)[0]) in _MEDIA:
            return Media.from_bytes(content, kind, path.rpartition("/")[2])
        if (lines := text.lines_of(content)) is None:
            raise ToolError(f"{file_path!r} is not text. It has {len(content):,} bytes.")
        return text.numbered(lines, offset, limit, column)

    def write_file(self, ctx: Context, file_path: str, content: str) -> str:
        """Create a file, or replace all of one. Missing folders are made."""
        with self._files(file_path, ctx) as files:
            files.write(normal(file_path), content.encode())
        return f"Wrote {file_path}."

    def edit_file(
        self, ctx: Context, file_path: str, old_string: str, new_string: str, replace_all: bool = False
    ) -> str:
        """Replace text in a file.

        Args:
            old_string: The exact text to replace. Unless `replace_all`, it must occur once.
        """

        def change(content: bytes) -> bytes:
            return text.edited(content, old_string, new_string, replace_all)

        with self._files(file_path, ctx) as files:
            ctx.once("edit_file", lambda: files.update(normal(file_path), change))
        return f"Edited {file_path}."

    def glob(self, ctx: Context, pattern: str, path: str = "/") -> str:
        """Find files by name, and give their whole paths.

        Args:
            pattern: Such as `*.md` or `src/**/*.{js,ts}`.
            path: The folder from which the pattern starts.
        """
        with self._files(path, ctx) as files:
            found = sorted(files.walk(top := normal(path)))
        return "\n".join(f for f in found if text.matches_glob(pattern, _below(top, f))) or "No files."

    def grep(
        self,
        ctx: Context,
        pattern: str,
        path: str = "/",
        glob: str = "",
        type: str = "",
        output_mode: Literal["files_with_matches", "content", "count"] = "files_with_matches",
        before: Count = 0,
        after: Count = 0,
        context: Count = 0,
        line_numbers: bool = True,
        ignore_case: bool = False,
        multiline: bool = False,
        head_limit: Count = 0,
        offset: Count = 0,
    ) -> str:
        """Search the text of files.

        Args:
            pattern: A regular expression, in Python's syntax.
            path: A file, or a folder to search at any depth.
            glob: Only files that match this, such as `*.md`.
            type: Only files of this type or extension, such as `py`.
            before: Lines to show before each match, with the mode `content`.
            after: Lines to show after each match.
            context: Lines to show on both sides.
            multiline: Let a match span lines, and `.` match a line break.
            head_limit: The most lines of output, or 0 for all.
            offset: Lines of output to skip.
        """
        try:
            flags = re.IGNORECASE * ignore_case | (re.DOTALL | re.MULTILINE) * multiline
            wanted = re.compile(text.composed(pattern), flags)
        except re.error as error:
            raise ToolError(f"{pattern!r} is not a regular expression: {error}.") from None
        filters = [glob if "/" in glob else f"**/{glob or '*'}"]
        filters += [f"**/*.{{{_TYPES.get(type, type)},{type}}}"] if type else []

        def search(files: Files, top: str, match: Callable[[list[str]], list[int]]) -> Iterator[str]:
            for file in sorted(files.walk(top)):
                lines = None
                if not ctx.cancelled and all(text.matches_glob(each, _below(top, file)) for each in filters):
                    with suppress(OSError, ToolError):  # Skip a file that is too large or unreadable.
                        lines = text.lines_of(files.read(file))
                try:
                    if not lines or not (hits := match([text.composed(line) for line in lines])):
                        continue
                except TimeoutError:
                    raise ToolError(
                        f"Matching {pattern!r} in {file!r} took too long. Leave out nested repeats."
                    ) from None
                if output_mode == "content":
                    yield from text.in_context(
                        file, lines, hits, before or context, after or context, line_numbers
                    )
                else:
                    yield f"{file}:{len(hits)}" if output_mode == "count" else file

        with self._files(path, ctx) as files, matcher(wanted, multiline) as match:
            end = offset + head_limit if head_limit else None
            found = itertools.islice(search(files, normal(path), match), offset, end)
            return "\n".join(found) or "No matches."


def _below(top: str, path: str) -> str:
    """`path` relative to the folder `top`, or the file's name if `top` is that file."""
    return path[len(top) :].lstrip("/") or path.rpartition("/")[2]
