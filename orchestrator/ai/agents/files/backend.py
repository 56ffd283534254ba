"""What the file tools need from a place that keeps files."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Protocol

from orchestrator import Context

from ...errors import ToolError

MAX_FILE_BYTES = 20 * 2**20


class Files(Protocol):
    """A tree of files. A path has slashes, no leading one and no `..`; the top is "".

    A `ToolError` or an `OSError` is reported to the model.
    """

    def read(self, path: str) -> bytes:
        """Raises `FileNotFoundError`."""

    def write(self, path: str, content: bytes) -> None:
        """Create or replace a file, and the folders that lead to it."""

    def update(self, path: str, change: Callable[[bytes], bytes]) -> None:
        """Replace a file with `change` of its content, losing no write that happens meanwhile."""

    def list(self, path: str) -> Iterable[str]:
        """The names in a folder, those of folders ending in a slash. A missing folder has none."""

    def walk(self, path: str) -> Iterable[str]:
        """The paths of all files in a folder, at any depth, or of the file itself."""


class FileBackend(Protocol):
    """Gives each task its files."""

    queue: str | None
    """The queue of the workers that can reach them, or None if all can."""

    def open(self, ctx: Context) -> Files: ...


def normal(path: str) -> str:
    """A path as a model wrote it, in the form that `Files` takes. `/` is the top."""
    parts: list[str] = []
    if "\0" in path:
        raise ToolError(f"{path!r} is not a path.")
    for part in path.split("/"):
        if part == "..":
            if not parts:
                raise outside(path)
            parts.pop()
        elif part not in ("", "."):
            parts.append(part)
    return "/".join(parts)


def outside(path: str) -> ToolError:
    return ToolError(f"{path!r} is outside the folder that you may use.")


def check_size(path: str, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise ToolError(f"{path!r} has {size:,} bytes, and the limit for a file is {MAX_FILE_BYTES:,}.")
