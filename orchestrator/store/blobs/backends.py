"""The places that can hold blobs. A path is `FOLDER/NAME` under the backend's root."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Protocol
from urllib.parse import urlsplit
from urllib.request import url2pathname

from ...errors import OrchestratorError, StoreUnavailable


class BlobStoreUnavailable(StoreUnavailable):
    """Unlike an outage of Redis, this holds up only the runs that need a blob."""


class Backend(Protocol):
    """Any method may raise `BlobStoreUnavailable`."""

    def create(self) -> None:
        """Make the root, if it needs making."""

    def check(self) -> None:
        """Return if this process can reach the root."""

    def write(self, path: str, data: memoryview) -> None:
        """The data is durable once this returns."""

    def read(self, path: str) -> bytearray | None:
        """None if there is no such blob."""

    def paths(self, folder: str = "") -> Iterator[str]:
        """The blobs in one folder or in all, including any that a killed process left unfinished."""

    def delete(self, paths: Sequence[str]) -> None: ...


def open_backend(url: str, root: str) -> Backend:
    """`root` is a relative path under `url`. This only checks the URL, and reaches nothing."""
    parts = urlsplit(url)
    if parts.scheme == "s3":
        from .s3 import S3Backend

        return S3Backend(parts, root)
    if parts.scheme != "file" or parts.netloc not in ("", "localhost") or not parts.path.startswith("/"):
        raise OrchestratorError("A blob URL is file:///absolute/folder or s3://bucket/prefix.")
    if parts.query or parts.fragment:
        raise OrchestratorError("In the folder of a blob URL, write ? as %3F and # as %23.")
    return FolderBackend(Path(url2pathname(parts.path), root))


class FolderBackend:
    """Only `create` makes the root. So a process that lacks the volume waits, and writes nowhere else."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def create(self) -> None:
        with self._disk():
            self._root.mkdir(parents=True, exist_ok=True)

    def check(self) -> None:
        with self._disk():
            os.listdir(self._root)

    def write(self, path: str, data: memoryview) -> None:
        target = self._root / path
        with self._disk():
            target.parent.mkdir(exist_ok=True)
            with target.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            for folder in (target.parent, self._root):
                descriptor = os.open(folder, os.O_RDONLY)
                try:
                    os.fsync(descriptor)
                finally:
                    os.close(descriptor)

    def read(self, path: str) -> bytearray | None:
        with self._disk():
            with suppress(FileNotFoundError), (self._root / path).open("rb") as file:
                data = bytearray(os.fstat(file.fileno()).st_size)
                file.readinto(data)
                return data
            self._root.stat()
        return None

    def paths(self, folder: str = "") -> Iterator[str]:
        with self._disk():
            for each in os.listdir(self._root):
                with suppress(FileNotFoundError, NotADirectoryError):
                    names = os.listdir(self._root / each) if folder in ("", each) else []
                    yield from (f"{each}/{name}" for name in names)

    def delete(self, paths: Sequence[str]) -> None:
        with self._disk():
            for path in paths:
                (self._root / path).unlink(missing_ok=True)
        for folder in {(self._root / path).parent for path in paths}:
            with suppress(OSError):  # It is not empty. A writer that loses it tries again.
                folder.rmdir()

    @contextmanager
    def _disk(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise BlobStoreUnavailable(
                f"The blobs in {self._root} cannot be used: {error.strerror}. "
                "Every client, coordinator and worker needs that folder, on a disk with room."
            ) from error
