"""Checks mixed runs while their processes and Redis fail. Exits with 1 if any broke the promise."""

import argparse
import logging
import random
import sys
import time
import warnings
from collections import Counter
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

from chaos.servers import KINDS
from chaos.trial import Trial

from orchestrator.errors import ClusterWarning

LOG = Path("build/chaos.log")


def main():
    parser = argparse.ArgumentParser(prog="chaos", description=__doc__)
    parser.add_argument("-n", "--runs", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="the order of the faults")
    parser.add_argument("--no-fencing", action="store_true", help="accept any attempt's writes")
    parser.add_argument("--redis", nargs="+", choices=KINDS, default=KINDS, help="these share the runs")
    options = parser.parse_args()
    warnings.simplefilter("ignore", ClusterWarning)
    logging.getLogger("orchestrator").setLevel("ERROR")
    say, began = partial(print, file=sys.stdout, flush=True), time.monotonic()
    say(f"Seed {options.seed}. The processes' logs go to {LOG}.")
    tally, problems = Counter(), []
    LOG.parent.mkdir(exist_ok=True)
    with LOG.open("w") as log, redirect_stdout(log):
        for place, kind in enumerate(options.redis):
            runs = len(range(place, options.runs, len(options.redis)))
            say(f"{runs:,} runs on Redis as {kind!r}:")
            trial = Trial(runs, options.seed, redis=kind, fencing=not options.no_fencing, say=say)
            trial.play()
            tally += trial.tally
            problems += [f"{kind}: {problem}" for problem in trial.problems]
    for name, count in sorted(tally.items()):
        say(f"{count:>10,} {name}")
    for problem in problems:
        say(problem)
    say(f"{len(problems):,} problems in {options.runs:,} runs ({time.monotonic() - began:.0f} s).")
    return bool(problems)


if __name__ == "__main__":
    sys.exit(main())
