"""`LocalFiles`: a folder on the worker's machine."""

from __future__ import annotations

import fcntl
import os
import secrets
import stat
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

from orchestrator import Context

from ...errors import ToolError
from .backend import check_size, outside


class LocalFiles:
    """A file backend on the folder `root` of the worker's machine, which all runs share.

    No path or symbolic link can lead out of `root`. With `queue`, the file tools run only on the workers that
    serve that queue. A missing `root` is created by the worker.
    """

    def __init__(self, root: str | os.PathLike[str], *, queue: str | None = None) -> None:
        self.root, self.queue = Path(root).expanduser().resolve(), queue

    def open(self, ctx: Context) -> Self:
        """Create `root` if it is missing, and return this object as the task's `Files`."""
        self.root.mkdir(parents=True, exist_ok=True)
        return self

    def read(self, path: str) -> bytes:
        """The content of the regular file at `path`."""
        file = self._find(path)
        status = file.stat()
        if not stat.S_ISREG(status.st_mode):  # Reading a pipe or a device might never end.
            raise ToolError(f"{path!r} is {'a folder' if file.is_dir() else 'not a regular file'}.")
        check_size(path, status.st_size)
        return file.read_bytes()

    def write(self, path: str, content: bytes) -> None:
        """Create or replace the file at `path`, and the folders that lead to it."""
        with self._locked():
            self._replace(path, content)

    def update(self, path: str, change: Callable[[bytes], bytes]) -> None:
        """Replace a file's content with `change(content)`, under a lock on `root`."""
        with self._locked():
            self._replace(path, change(self.read(path)))

    def list(self, path: str) -> Iterable[str]:
        """The names in the folder `path`. The names of folders end in a slash."""
        folder = self._find(path)
        entries = folder.iterdir() if folder.exists() else ()
        return [entry.name + "/" * entry.is_dir() for entry in entries if self._inside(entry)]

    def walk(self, path: str) -> Iterator[str]:
        """The paths of all files under the folder `path`, or `path` itself if it is a file."""
        top = self._find(path)
        if top.is_file():
            yield path
        for folder, _, names in os.walk(top):
            for file in (Path(folder, name) for name in names):
                if self._inside(file) and file.is_file():
                    yield Path(path, file.relative_to(top)).as_posix()

    def _find(self, path: str) -> Path:
        # macOS writes an accent as a character of its own (NFD). A model cannot see that, so try both forms.
        spellings = (path, unicodedata.normalize("NFD", path))
        path = next((each for each in spellings if os.path.lexists(self.root / each)), path)
        if not self._inside(self.root / path):
            raise outside(path)
        return Path(os.path.realpath(self.root / path))

    def _inside(self, path: Path) -> bool:
        # At a loop of links, realpath stops resolving and returns a path that may still hold links. Resolving
        # a second time detects that.
        real = os.path.realpath(path)
        return Path(real).is_relative_to(self.root) and os.path.realpath(real) == real

    def _replace(self, path: str, content: bytes) -> None:
        """Write a temporary file and rename it, so that a crash leaves the old content or the new."""
        file = self._find(path)
        check_size(path, len(content))
        if file.is_dir():
            raise ToolError(f"{path or '/'!r} is a folder.")
        if file.exists() and not os.access(file, os.W_OK):
            raise ToolError(f"{path!r} is read-only.")
        file.parent.mkdir(parents=True, exist_ok=True)
        draft = file.with_name(f".{secrets.token_hex(8)}.tmp")
        try:
            draft.write_bytes(content)
            with suppress(FileNotFoundError):
                draft.chmod(stat.S_IMODE(file.stat().st_mode))
            draft.replace(file)
        finally:
            draft.unlink(missing_ok=True)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        folder = os.open(self.root, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)
            yield
        finally:
            os.close(folder)
