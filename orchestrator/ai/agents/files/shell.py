"""`Shell`: runs a model's commands, within a time limit and an output limit."""

from __future__ import annotations

import math
import os
import selectors
import signal
import subprocess
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator import Context, GraphError

from ...awaiting import await_if_needed
from ...errors import ToolError

_POLL_SECONDS = 0.05


@dataclass(frozen=True, kw_only=True)
class Shell:
    """How the `execute` tool of `Filesystem` runs a command.

    This is no sandbox: a command can do all that the worker's user can. A command gets the variables `PATH`
    and `LANG`, the folder as `HOME`, and `env`. It gets none of the worker's other variables, which may hold
    keys.

    A command is stopped after `timeout` seconds, and the first `max_output` bytes of its output are kept. If
    `allow(command)` is false, the command is refused.
    """

    timeout: float = 60
    max_output: int = 30_000
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    allow: Callable[[str], bool | Awaitable[bool]] | None = None

    def __post_init__(self) -> None:
        if not 0 < self.timeout < math.inf or self.max_output < 1:
            raise GraphError(f"{self} needs a timeout and a max_output above 0.")

    def run(self, command: str, folder: Path, ctx: Context) -> str:
        """Run `command` in `folder`, and return its output and errors, with its exit code unless that is 0.

        The command is stopped if the task of `ctx` is cancelled. Its whole process group is killed when it
        ends.
        """
        if self.allow and not await_if_needed(self.allow(command), ctx):
            raise ToolError("That command is not allowed.")
        env = {name: os.environ[name] for name in ("PATH", "LANG") if name in os.environ}
        with subprocess.Popen(
            ["/bin/sh", "-c", command],
            cwd=folder,
            env={**env, "HOME": str(folder), **self.env},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        ) as process:
            try:
                output, size = self._read(process, ctx)
                code = process.poll()
            finally:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
        lines = [output.decode(errors="replace").rstrip("\n")]
        if size > len(output):
            lines.append(f"[Output cut: {size - len(output):,} more bytes.]")
        if code != 0:
            lines.append(f"[Stopped after {self.timeout:g} s.]" if code is None else f"[Exit code {code}.]")
        return "\n".join(filter(None, lines)) or "[No output.]"

    def _read(self, process: subprocess.Popen[bytes], ctx: Context) -> tuple[bytes, int]:
        """Read until the shell ends, which may be before or after its pipe closes.

        Returns the output that is kept, and the size of all the output.
        """
        assert process.stdout
        output, size, deadline = b"", 0, time.monotonic() + self.timeout
        with selectors.DefaultSelector() as selector:
            selector.register(process.stdout, selectors.EVENT_READ)
            while time.monotonic() < deadline and not ctx.cancelled:
                ended = process.poll() is not None
                if not selector.select(0 if ended else _POLL_SECONDS):
                    if ended:
                        break
                elif data := os.read(process.stdout.fileno(), 65536):
                    output, size = output + data[: self.max_output - len(output)], size + len(data)
                else:
                    selector.unregister(process.stdout)
        return output, size
