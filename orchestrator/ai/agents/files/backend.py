"""What the file tools need from a place that keeps files."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Protocol

from orchestrator import Context

from ...errors import ToolError

MAX_FILE_BYTES = 20 * 2**20


class Files(Protocol):
    """The tree of files that a `FileBackend` opens for a task.

    A path is separated by slashes, and has no leading slash and no `..`. The top folder is `""`. A
    `ToolError` or an `OSError` from any method is reported to the model.
    """

    def read(self, path: str) -> bytes:
        """The content of the file at `path`. Raises `FileNotFoundError` if there is none."""

    def write(self, path: str, content: bytes) -> None:
        """Create or replace a file, and the folders that lead to it."""

    def update(self, path: str, change: Callable[[bytes], bytes]) -> None:
        """Replace a file's content with `change(content)`, without losing a concurrent write."""

    def list(self, path: str) -> Iterable[str]:
        """The names in a folder, those of folders ending in a slash. A missing folder has none."""

    def walk(self, path: str) -> Iterable[str]:
        """The paths of all files under the folder `path`, at any depth, or `path` itself if it is a file."""


class FileBackend(Protocol):
    """A place where `Filesystem` keeps files, such as `LocalFiles` or `RedisFiles`."""

    queue: str | None
    """The queue of the workers that can reach the files, or None if every worker can."""

    def open(self, ctx: Context) -> Files:
        """The files that the task with the context `ctx` may use."""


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
    """The error for a path that leads out of the top folder."""
    return ToolError(f"{path!r} is outside the folder that you may use.")


def check_size(path: str, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise ToolError(f"{path!r} has {size:,} bytes, and the limit for a file is {MAX_FILE_BYTES:,}.")
