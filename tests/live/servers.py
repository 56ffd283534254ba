"""The real servers that `set-up` has installed, on loopback.

As a program, it records the responses of `test_recorded` anew. Its arguments go to pytest.
"""

import os
import socket
import subprocess
import sys
import urllib.request
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from support.cluster import TESTS, wait_until

from orchestrator.cli.process_group import ProcessGroup

HERE = Path(__file__).parent
FOLDER = TESTS.parent / "build" / "live"
PROGRAMS = FOLDER / "node_modules" / ".bin"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def running(command, ready, **variables):
    """Run a server until the block ends, from when `ready(its output)` is true."""
    with closing(ProcessGroup()) as group:
        log = group.folder / "log"
        with log.open("wb") as output:
            process = group.start(
                list(map(str, command)), env=os.environ | variables, cwd=FOLDER, output=output
            )

        def started():
            assert process.poll() is None, log.read_text()
            return ready(log.read_text())

        wait_until(started, 120, what=command[0])
        yield process


@contextmanager
def model_server():
    """llama.cpp on one thread. Its context is small, so that filling it takes little time. Gives its URL."""
    url = f"http://127.0.0.1:{(port := free_port())}"

    def healthy(_):
        with suppress(OSError), urllib.request.urlopen(f"{url}/health"):
            return True

    command = [
        FOLDER / "llama/bin/llama-server",
        "--model",
        "model.gguf",
        "--host",
        "127.0.0.1",
        "--port",
        port,
    ]
    command += ["--threads", 1, "--threads-batch", 1, "--parallel", 1, "--ctx-size", 1024, "--temp", 0]
    with running([*command, "--no-webui", "--jinja", "--chat-template-file", HERE / "tools.jinja"], healthy):
        yield url


def everything_server(port):
    """The reference server `server-everything`, over Streamable HTTP."""
    command = [
        "node",
        "--require",
        HERE / "loopback.cjs",
        PROGRAMS / "mcp-server-everything",
        "streamableHttp",
    ]
    return running(command, lambda output: "bound to 127.0.0.1" in output, PORT=str(port))


if __name__ == "__main__":
    with model_server() as url:
        tests = [sys.executable, "-m", "pytest", TESTS / "integration/ai/test_recorded.py", "--timeout=900"]
        sys.exit(subprocess.call([*tests, *sys.argv[1:]], env=os.environ | {"RECORD_FROM": url}))
