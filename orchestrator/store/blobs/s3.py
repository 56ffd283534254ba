"""Blobs in S3-compatible storage. Each is one request, so an upload that is cut short leaves nothing."""

from __future__ import annotations

import io
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit

from ...errors import OrchestratorError
from .backends import BlobStoreUnavailable

try:
    import boto3
    from botocore.config import Config
    from botocore.exceptions import BotoCoreError, ClientError
    from urllib3.exceptions import HTTPError
except ImportError:
    raise OrchestratorError("Blobs in S3 need an extra: pip install 'pregel-orchestrator[s3]'") from None

if TYPE_CHECKING:
    from types_boto3_s3 import S3Client

READ_BYTES = 4 * 2**20

_CONFIG = Config(
    connect_timeout=5,
    read_timeout=60,
    retries={"mode": "standard", "max_attempts": 2},
    max_pool_connections=64,
    # A blob's name has its hash. Not every S3-compatible server takes the checksums that boto3 would add.
    request_checksum_calculation="when_required",
    response_checksum_validation="when_required",
)


@cache
def _shared_by(url: SplitResult, login: object) -> tuple[dict[int, S3Client], threading.Lock]:
    """A client for each process id, and their lock. One takes 15 MB, so all roots under a URL share it."""
    return {}, threading.Lock()


class S3Backend:
    """The login comes from where boto3 looks for it, such as `AWS_ACCESS_KEY_ID`, and is never stored."""

    def __init__(self, url: SplitResult, root: str) -> None:
        self._options = dict(parse_qsl(url.query))
        has_login = "@" in url.netloc + urlsplit(self._options.get("endpoint_url", "")).netloc
        if not url.netloc or has_login or not self._options.keys() <= {"endpoint_url", "region"}:
            raise OrchestratorError(
                "An S3 blob URL is s3://bucket/prefix, and may have ?endpoint_url= and region=. Every client "
                "can read it, so the login goes in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
            )
        self._bucket, self._root = url.netloc, f"{unquote(url.path).strip('/')}/{root}/".lstrip("/")
        login = frozenset(item for item in os.environ.items() if item[0].startswith("AWS_"))
        self._clients, self._lock = _shared_by(url, login)

    def create(self) -> None:
        self.check()  # A prefix needs no making, but a wrong bucket or login should show at once.

    def check(self) -> None:
        with self._s3() as s3:
            s3.list_objects_v2(Bucket=self._bucket, Prefix=self._root, MaxKeys=1)

    def write(self, path: str, data: memoryview) -> None:
        with self._s3() as s3, _Reader(data) as body:
            s3.put_object(Bucket=self._bucket, Key=self._root + path, Body=io.BufferedReader(body))

    def read(self, path: str) -> bytearray | None:
        with self._s3() as s3:
            try:
                found = s3.get_object(Bucket=self._bucket, Key=self._root + path)
            except s3.exceptions.NoSuchKey:
                return None
            data, at = bytearray(found["ContentLength"]), 0
            with closing(found["Body"]) as body:
                for part in body.iter_chunks(READ_BYTES):
                    data[at : at + len(part)] = part
                    at += len(part)
            return data

    def paths(self, folder: str = "") -> Iterator[str]:
        prefix = self._root + (folder and f"{folder}/")
        with self._s3() as s3:
            for page in s3.get_paginator("list_objects_v2").paginate(Bucket=self._bucket, Prefix=prefix):
                yield from (each["Key"].removeprefix(self._root) for each in page.get("Contents", ()))

    def delete(self, paths: Sequence[str]) -> None:
        with self._s3() as s3:
            for path in paths:
                s3.delete_object(Bucket=self._bucket, Key=self._root + path)

    @contextmanager
    def _s3(self) -> Iterator[S3Client]:
        try:
            if (pid := os.getpid()) not in self._clients:  # A forked child must not share the connections.
                with self._lock:
                    endpoint, region = self._options.get("endpoint_url"), self._options.get("region")
                    self._clients[pid] = self._clients.get(pid) or boto3.Session().client(
                        "s3", region, endpoint_url=endpoint, config=_CONFIG
                    )
            yield self._clients[pid]
        except (BotoCoreError, ClientError, HTTPError, OSError, ValueError) as error:
            raise BlobStoreUnavailable(f"The blobs in s3://{self._bucket} cannot be used: {error}") from error


class _Reader(io.RawIOBase):
    """Bytes as a file. `io.BytesIO` would copy an array's."""

    def __init__(self, data: memoryview) -> None:
        self._data, self._at = data, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0, /) -> int:
        self._at = (0, self._at, len(self._data))[whence] + offset
        return self._at

    def readinto(self, into: Any, /) -> int:
        part = self._data[self._at : self._at + len(into)]
        into[: len(part)] = part
        self._at += len(part)
        return len(part)

    def close(self) -> None:
        self._data = memoryview(b"")  # The request may outlive the call in a reference cycle.
        super().close()
