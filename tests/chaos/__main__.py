"""Checks mixed runs while their processes and Redis fail. Exits with 1 if any broke the promise."""

import argparse
import logging
import random
import sys
import time
import warnings
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

from chaos.trial import Trial

from orchestrator.errors import ClusterWarning

LOG = Path("build/chaos.log")


def main():
    parser = argparse.ArgumentParser(prog="chaos", description=__doc__)
    parser.add_argument("-n", "--runs", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="the order of the faults")
    parser.add_argument("--no-fencing", action="store_true", help="accept any attempt's writes")
    options = parser.parse_args()
    warnings.simplefilter("ignore", ClusterWarning)
    logging.getLogger("orchestrator").setLevel("ERROR")
    say, began = partial(print, file=sys.stdout, flush=True), time.monotonic()
    trial = Trial(options.runs, options.seed, fencing=not options.no_fencing, say=say)
    say(f"Seed {options.seed}. The processes' logs go to {LOG}.")
    LOG.parent.mkdir(exist_ok=True)
    with LOG.open("w") as log, redirect_stdout(log):
        trial.play()
    for name, count in sorted(trial.tally.items()):
        say(f"{count:>10,} {name}")
    for problem in trial.problems:
        say(problem)
    say(f"{len(trial.problems):,} problems in {options.runs:,} runs ({time.monotonic() - began:.0f} s).")
    return bool(trial.problems)


if __name__ == "__main__":
    sys.exit(main())
