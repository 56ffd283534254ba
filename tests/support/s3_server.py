"""A real S3-compatible server, SeaweedFS, with every port on loopback and its telemetry off.

As a script it prints a blob URL and the variables to use it with, as JSON, and serves until its input ends.
"""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

BUCKET, KEY, SECRET = "blobs", "dummy-key", "dummy-secret"
ENVIRONMENT = {
    "AWS_ACCESS_KEY_ID": KEY,
    "AWS_SECRET_ACCESS_KEY": SECRET,
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "no_proxy": "127.0.0.1",
}
_PORTS = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]


def blob_url(port, prefix="some/prefix", bucket=BUCKET):
    return f"s3://{bucket}/{prefix}?endpoint_url=http://127.0.0.1:{port}&region=us-east-1"


class S3Server:
    """It has one bucket, and checks signatures. `s3` is a boto3 client of it."""

    def __init__(self):
        self._binary = shutil.which("weed")
        assert self._binary, "These tests need SeaweedFS's weed on PATH. `make test-s3` fetches it."
        self._folder = Path(tempfile.mkdtemp(prefix="seaweed-"))
        with ExitStack() as held:
            probes = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in _PORTS]
            self._ports = {name: each.getsockname()[1] for name, each in zip(_PORTS, probes, strict=True)}
        self.port = self._ports["s3.port"]
        login = {
            "name": "test",
            "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
            "actions": ["Admin"],
        }
        (self._folder / "s3.json").write_text(json.dumps({"identities": [login]}))
        self.s3 = boto3.Session(KEY, SECRET, region_name="us-east-1").client(
            "s3",
            endpoint_url=f"http://127.0.0.1:{self.port}",
            config=Config(retries={"total_max_attempts": 1}, proxies={}, defaults_mode="legacy"),
        )
        self.start()

    def start(self):
        """Start, or start again on the same ports and files. Returns once it takes writes."""
        flags = self._ports | {
            "dir": self._folder,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "master.telemetry": "false",
            "master.peers": "none",
            "master.volumeSizeLimitMB": 1024,
            "volume.max": 100,
            "volume.minFreeSpace": "100MiB",
            "filer.localSocket": self._folder / "filer.sock",
            "s3": "true",
            "s3.config": self._folder / "s3.json",
            "s3.port.iceberg": 0,
            "s3.localSocket": self._folder / "s3.sock",
        }
        command = [self._binary, "-logtostderr", "server", *(f"-{name}={flags[name]}" for name in flags)]
        with (log_file := self._folder / "log").open("w") as log:
            self.process = subprocess.Popen(command, cwd=self._folder, stdout=log, stderr=log, env={})
        deadline = time.monotonic() + 90
        while self.process.poll() is None and time.monotonic() < deadline:
            with suppress(BotoCoreError, ClientError):
                if not self.s3.list_buckets()["Buckets"]:
                    self.s3.create_bucket(Bucket=BUCKET)
                self.s3.put_object(Bucket=BUCKET, Key="ready", Body=bytes(9999))
                return
            time.sleep(0.1)
        self.kill()
        raise AssertionError(f"SeaweedFS did not start:\n{log_file.read_text()[-5000:]}")

    def keys(self, prefix=""):
        pages = self.s3.get_paginator("list_objects_v2").paginate(Bucket=BUCKET, Prefix=prefix)
        return [each["Key"] for page in pages for each in page.get("Contents", ())]

    def kill(self):
        self.process.kill()
        self.process.wait()
        for name, port in self._ports.items():  # It has no flag to put these elsewhere.
            Path(f"/tmp/seaweedfs-{name.partition('.')[0]}-grpc-{port}.sock").unlink(missing_ok=True)

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self.kill()
        self.s3.close()
        shutil.rmtree(self._folder, ignore_errors=True)


if __name__ == "__main__":
    with S3Server() as server:
        print(json.dumps([blob_url(server.port), ENVIRONMENT]), flush=True)
        sys.stdin.read()
