"""A Redis on loopback for a local cluster."""

from __future__ import annotations

import fcntl
import shutil
import socket
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from redis import RedisError

from ..errors import OrchestratorError
from ..store.redis.connection import connect
from .process_group import ProcessGroup, stop

START_SECONDS = 120


def redis_program() -> str | None:
    return shutil.which("redis-server") or shutil.which("valkey-server")


def free_port(preferred: int = 0) -> int:
    """`preferred` if it is free on loopback, or else any port that is."""
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", preferred))
        except OSError:
            probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def start_redis(group: ProcessGroup, cleanup: ExitStack, port: int, data: Path | None) -> str:
    """Start the Redis on PATH, or else fakeredis, and give its URL. A real one keeps its runs in `data`."""
    port = free_port(port)
    program = redis_program()
    if program is None:
        command = [sys.executable, "-P", str(Path(__file__).with_name("fake_redis.py")), str(port)]
    else:
        command = [program, "--bind", "127.0.0.1", "--port", str(port), "--maxmemory-policy", "noeviction"]
        folder = group.folder if data is None else _reserve(data, cleanup)
        command += ["--dir", str(folder), "--save", "", "--appendonly", "yes"]
    log = group.folder / "redis.log"
    with log.open("wb") as output:
        process = group.start(command, output=output)
    cleanup.callback(stop, [process], 10)

    url = f"redis://127.0.0.1:{port}/0"
    deadline = time.monotonic() + START_SECONDS
    with connect(url) as redis:
        while process.poll() is None and time.monotonic() < deadline:
            with suppress(RedisError):
                redis.ping()
                return url
            time.sleep(0.01)
    log_tail = " ".join(log.read_text(errors="replace").splitlines()[-2:])
    raise OrchestratorError(f"{program or 'fakeredis'} did not start. {log_tail}")


def _reserve(data: Path, cleanup: ExitStack) -> Path:
    """Create and lock the folder `data`. Two servers that appended to one file would ruin it."""
    try:
        data.mkdir(parents=True, exist_ok=True)
        lock = cleanup.enter_context((data / "lock").open("w"))
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise OrchestratorError(
            f"Another cluster is using {data}. Stop it, or choose another --data."
        ) from None
    except OSError as error:
        raise OrchestratorError(
            f"Cannot keep runs in {data}: {error.strerror}. Choose another --data."
        ) from None
    return data.absolute()
