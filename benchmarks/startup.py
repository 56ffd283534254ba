"""What comes before the first run: the import, and compiling a large graph."""

import subprocess
import sys
from collections.abc import Iterator

from . import compile_graph
from .figures import REPEATS, Figure

TIMED = "import time; began = time.perf_counter(); {}; print(1000 * (time.perf_counter() - began))"
IMPORTS = (
    "import orchestrator",
    "from orchestrator import Client",
    "import asyncio; from pydantic import BaseModel, SecretStr",
)


def startup() -> Iterator[Figure]:
    commands = [[sys.executable, "-c", TIMED.format(statement)] for statement in IMPORTS]
    rounds = [[float(subprocess.check_output(command)) for command in commands] for _ in range(3 * REPEATS)]
    for statement, samples in zip(IMPORTS, zip(*rounds, strict=True), strict=True):
        yield Figure("Import, in a new process", statement, "ms", list(samples))
    for build in compile_graph.BUILDS:
        times = [1000 * compile_graph.seconds(build, 2000) for _ in range(REPEATS)]
        yield Figure("Build and compile 2,000 nodes", build.__name__, "ms", times)
