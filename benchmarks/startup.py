"""What comes before the first run: the import, and compiling a large graph."""

import subprocess
import sys
from collections.abc import Iterator

from . import compile_graph
from .figures import REPEATS, Figure

IMPORT = "import time; began = time.perf_counter(); import orchestrator; print(time.perf_counter() - began)"


def startup() -> Iterator[Figure]:
    times = [1000 * float(subprocess.check_output([sys.executable, "-c", IMPORT])) for _ in range(REPEATS)]
    yield Figure("import orchestrator", "Orchestrator", "ms", times)
    for name in ("line_with_branches", "wide_dag", "state_graph", "chain", "workflow"):
        times = [1000 * compile_graph.seconds(getattr(compile_graph, name), 2000) for _ in range(REPEATS)]
        yield Figure("Build and compile 2,000 nodes", name, "ms", times)
