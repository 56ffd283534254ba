"""A cluster that says what its Redis spent on each job that it is given, a line of JSON for a line.

It runs as a script, with any release of the repository on its path, and so uses only what all of them have.
"""

import json
import sys

from benchmarks.figures import check
from benchmarks.rig import Rig, rig


def spent(ours: Rig) -> list[float]:
    """Commands, those inside scripts included; bytes of the append-only file; milliseconds of CPU."""
    info = ours.redis.info()
    cpu = 1000 * (info["used_cpu_sys"] + info["used_cpu_user"])
    return [info["total_commands_processed"], info["aof_current_size"], cpu]


if __name__ == "__main__":
    with rig(task_events=True) as ours:
        ours.redis.config_set("auto-aof-rewrite-percentage", 0)
        for count, steps in map(json.loads, sys.stdin):
            before = spent(ours)
            runs = [ours.client.submit(f"steps_{steps}", 0) for _ in range(count)]
            check([run.result() for run in runs], [steps] * count)
            costs = [(end - start) / count / steps for start, end in zip(before, spent(ours), strict=True)]
            print(json.dumps(costs), flush=True)
