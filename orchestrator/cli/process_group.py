"""Child processes that cannot outlive their parent, however it ends."""

from __future__ import annotations

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

Process = subprocess.Popen[bytes]

ORCHESTRATOR = (sys.executable, "-P", "-m", "orchestrator")

# The program of the guard process, which leads the group. Its standard input closes when the parent ends,
# even by SIGKILL, and it then kills the group.
_GUARD = """
import os, shutil, signal, sys
signal.signal(signal.SIGHUP, signal.SIG_IGN)
sys.stdin.read()
shutil.rmtree(sys.argv[1], ignore_errors=True)
os.killpg(0, signal.SIGKILL)
"""


class ProcessGroup:
    """Child processes and a temporary `folder`, which last no longer than this process.

    Closing the group, or the end of this process, kills the children and their own children, and removes the
    folder. The terminal's Ctrl-C does not reach the children, so the parent decides the order in which they
    stop.
    """

    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="orchestrator-"))
        self._guard = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _GUARD, self.folder], stdin=subprocess.PIPE, process_group=0
        )
        self._processes: list[Process] = []

    def start(
        self,
        command: Sequence[str],
        *,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
        output: IO[Any] | int | None = None,
    ) -> Process:
        """Start a process. Without `output`, all that it prints goes to standard error."""
        process = subprocess.Popen(
            command,
            env=env,
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            stdout=2 if output is None else output,
            stderr=output,
            process_group=self._guard.pid,
        )
        self._processes.append(process)
        return process

    def close(self) -> None:
        self._guard.communicate()
        for process in self._processes:
            process.kill()
            process.wait()


def stop(processes: Iterable[Process], seconds: float) -> None:
    """Send SIGTERM, and wait for up to `seconds` in all."""
    processes = list(processes)
    for process in processes:
        process.terminate()
    deadline = time.monotonic() + seconds
    for process in processes:
        with suppress(subprocess.TimeoutExpired):
            process.wait(deadline - time.monotonic())
