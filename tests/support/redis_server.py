"""A real redis-server for one test or one session."""

import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

DURABLE = "--appendonly", "yes", "--appendfsync", "always"
"""For a server whose data must outlive `kill`. With `everysec`, Redis holds writes back on a slow disk."""


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class RedisServer:
    """Starts on a free loopback port, in a folder of its own. It persists nothing unless `extra_args` say so.

    `config` is the text of a configuration file, which Sentinel needs.
    """

    def __init__(self, *extra_args, config=""):
        self._binary = shutil.which("redis-server")
        assert self._binary, "These tests need redis-server on PATH. Install it: apt-get install redis-server"
        self._extra_args = [str(arg) for arg in extra_args]
        self.folder = Path(tempfile.mkdtemp(prefix="redis-"))
        (self.folder / "redis.conf").write_text(config)
        # Another process can take the port between the probe and the server's bind.
        for _ in range(3):
            self.port = free_port()
            if self._start():
                return
        raise AssertionError(f"redis-server did not start:\n{self._log.read_text()}")

    @property
    def url(self):
        return f"redis://127.0.0.1:{self.port}/0"

    @property
    def _log(self):
        return self.folder / "redis.log"

    def _start(self):
        command = [self._binary, str(self.folder / "redis.conf"), "--port", str(self.port)]
        command += ["--bind", "127.0.0.1", "--dir", str(self.folder)]
        if "--sentinel" not in self._extra_args:
            command += ["--save", ""]
        with self._log.open("w") as log:
            self.process = subprocess.Popen([*command, *self._extra_args], stdout=log, stderr=log)
        deadline = time.monotonic() + 30
        while self.process.poll() is None and time.monotonic() < deadline:
            text = self._log.read_text().lower()
            if "ready to accept connections" in text or "sentinel id is" in text:
                return True
            time.sleep(0.005)
        self.kill()
        return False

    def kill(self):
        """End the server with SIGKILL. Its files stay for `restart`."""
        self.process.kill()
        self.process.wait()

    def restart(self):
        """Start again on the same port and files, killing the server first if it is running."""
        self.kill()
        assert self._start(), f"redis-server did not restart:\n{self._log.read_text()}"

    def stop(self):
        """End the server and remove its files."""
        self.kill()
        shutil.rmtree(self.folder, ignore_errors=True)

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self.stop()
