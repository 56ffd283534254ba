"""Plays many schedules, and prints what happened in them. Exits with 1 if any broke the promise."""

import argparse
import logging
import sys
import time
import traceback
import warnings
from collections import Counter
from contextlib import nullcontext

from simulation.schedule import OffloadingSchedule, Schedule, patched
from simulation.storage import StorageSchedule
from simulation.waiting import WaitingSchedule
from support.redis_server import RedisServer

from orchestrator.errors import ClusterWarning

SHOWN = 10
KINDS = {each.kind: each for each in (Schedule, WaitingSchedule, StorageSchedule, OffloadingSchedule)}


def main():
    parser = argparse.ArgumentParser(prog="simulation", description=__doc__)
    parser.add_argument("-n", "--schedules", type=int, default=10_000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--kind", nargs="+", choices=KINDS, default=list(KINDS), help="these take turns")
    parser.add_argument("--redis", action="store_true", help="use the Lua scripts on a real Redis")
    parser.add_argument("--no-fencing", action="store_true", help="on Redis, accept any attempt's writes")
    options = parser.parse_args()
    warnings.simplefilter("ignore", ClusterWarning)  # Runs are stranded on purpose.
    logging.getLogger("orchestrator").setLevel("ERROR")
    tally, failed, began = Counter(), [], time.monotonic()
    with (
        RedisServer() if options.redis or options.no_fencing else nullcontext() as server,
        patched(server and server.url, fencing=not options.no_fencing) as make_store,
    ):
        for seed in range(options.first, options.first + options.schedules):
            try:
                tally += KINDS[options.kind[seed % len(options.kind)]](seed, make_store).play()
            except Exception as error:
                failed.append(seed)
                if len(failed) <= SHOWN:
                    traceback.print_exc()
                print(f"Seed {seed}: {error!r:.150}", flush=True)
    for name, count in sorted(tally.items()):
        print(f"{count:>10,} {name}")
    seconds = f"{time.monotonic() - began:.0f} s, {time.process_time():.0f} s of CPU"
    print(f"{len(failed):,} of {options.schedules:,} schedules broke the promise ({seconds}).")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
