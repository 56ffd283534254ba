"""Counts what a scenario of `growth_scenarios` costs in one process, so that two sizes can be compared.

    cd tests && python -m support.growth 'dag_row*' --sizes 40 400 [--cpu] [--profile]

Each measurement has a forked process to itself, in which every thread is traced from its start.
"""

import argparse
import dataclasses
import faulthandler
import fnmatch
import json
import multiprocessing
import sys
import threading
import time
from collections import Counter
from collections.abc import Mapping
from concurrent.futures import ProcessPoolExecutor
from itertools import takewhile

from orchestrator import Client, MemoryStore
from orchestrator.protocol.records import MAX_LEASE_MESSAGES
from orchestrator.store.memory import inbox

from . import growth_waits  # noqa: F401 (adds its scenarios)
from .growth_scenarios import SCENARIOS

WARM_UP_SIZE = 4
DEADLINE_SECONDS = 150
COUNTS = ("calls", "lines", "read", "written")
"""Python calls, Python lines (which show loops that call nothing), and bytes from and to the store."""


class PacedStore(MemoryStore):
    """Orders a run as if its nodes were slow, which is the dearest order and keeps the counts steady.

    Each message that wakes the run gets a transition of its own, and no task starts while one is due.
    """

    def __init__(self):
        super().__init__(lease_seconds=3600)
        self._committed = threading.Condition()
        self._quiet = set()

    def claim(self, claim, *arguments, **keywords):
        with self._committed:
            self._committed.wait_for(lambda: not self._state.runs[claim.run_id].inbox)
            self._committed.notify()
        return super().claim(claim, *arguments, **keywords)

    def report(self, claim, *arguments, quiet=False, **keywords):
        if quiet:
            self._quiet.add(claim.token)
        return super().report(claim, *arguments, quiet=quiet, **keywords)

    def leases(self, graphs, wait, most, holder=""):
        with self._state as state:
            offered = [state.runs[next(iter(line))] for line in state.offered.values() if line]
            news = offered[0].news.values() if offered else ()
            quiet = sum(1 for _ in takewhile(lambda message: message.token in self._quiet, news))
            inbox.MAX_LEASE_MESSAGES = min(quiet + 1, MAX_LEASE_MESSAGES)  # The process is a fork.
            return inbox.take(state, graphs, 1, holder)

    def commit(self, lease, commit):
        sent = super().commit(lease, commit)
        with self._committed:
            self._committed.notify()
        return sent


class CountedStore(MemoryStore):
    """Counts, for each method, the bytes that would cross the network. What a watcher hears is read."""

    def __init__(self):
        self._inner = PacedStore()
        self.lease_seconds, self.clock = self._inner.lease_seconds, self._inner.clock
        self.read, self.written = Counter(), Counter()
        self._lock = threading.Lock()

    def __getattribute__(self, name):
        if name.startswith("_") or not callable(getattr(MemoryStore, name, None)):
            return object.__getattribute__(self, name)
        method = getattr(self._inner, name)

        def counted(*arguments, **keywords):
            if name.startswith("watch_"):
                arguments = [self._overheard(name, each) if callable(each) else each for each in arguments]
            elif name in ("commit", "release", "extend"):  # Of a lease, only its token goes back.
                self._add(self.written, name, arguments[1:])
            else:
                self._add(self.written, name, [arguments, keywords])
            result = method(*arguments, **keywords)
            self._add(self.read, name, result)
            return result

        return counted

    def _overheard(self, name, callback):
        def hear(*heard):
            self._add(self.read, name, heard)
            callback(*heard)

        return hear

    def _add(self, counter, name, thing):
        tracer = sys.gettrace()
        sys.settrace(None)
        size = _size(thing)
        with self._lock:
            counter[name] += size
        sys.settrace(tracer)


def _size(thing):
    if isinstance(thing, str):
        return len(thing)
    if isinstance(thing, Mapping):
        return sum(_size(key) + _size(value) for key, value in thing.items())
    if isinstance(thing, list | tuple | set | frozenset):
        return sum(map(_size, thing))
    if dataclasses.is_dataclass(thing):
        return sum(_size(getattr(thing, field.name)) for field in dataclasses.fields(thing))
    return 0 if thing is None else 4


def _run(name, size, store, begin=lambda: None):
    """Build the scenario, call `begin`, and run it. Gives the CPU seconds of the run alone."""
    faulthandler.dump_traceback_later(DEADLINE_SECONDS, exit=True)
    case = SCENARIOS[name](size)
    with Client.local(case.graph, store=store, slots=case.slots, handlers=case.handlers) as client:
        begin()
        began = time.process_time()
        case.job(client)
        return time.process_time() - began


def _counts(name, size):
    calls, lines = Counter(), Counter()

    def on_line(frame, event, argument):
        lines[frame.f_code] += 1
        return on_line

    def on_call(frame, event, argument):
        calls[frame.f_code] += 1
        return on_line

    threading.settrace(on_call)
    _run(name, WARM_UP_SIZE, CountedStore())
    store = CountedStore()
    _run(name, size, store, lambda: (calls.clear(), lines.clear(), sys.settrace(on_call)))
    sys.settrace(None)
    return {"calls": _named(calls), "lines": _named(lines), "read": store.read, "written": store.written}


def _named(by_code):
    named = Counter()
    for code, count in list(by_code.items()):
        named[f"{'/'.join(code.co_filename.split('/')[-2:])} {code.co_qualname}"] += count
    return named


def _cpu(name, size):
    _run(name, WARM_UP_SIZE, PacedStore())
    return _run(name, size, PacedStore())


def _forked(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(function, *arguments).result()


def counts(name, size):
    """For each of `COUNTS`, a `Counter` by function or by store method. The caller must have no threads."""
    return _forked(_counts, name, size)


def cpu_seconds(name, size):
    """The CPU time of a run in which nothing is counted. The caller must have no threads."""
    return _forked(_cpu, name, size)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("patterns", nargs="*", help="names of scenarios, with wildcards (default: list them)")
    parser.add_argument("--sizes", nargs=2, type=int, default=[20, 200])
    parser.add_argument("--cpu", action="store_true", help="measure CPU time too")
    parser.add_argument("--profile", action="store_true", help="show what grows faster than the size")
    parser.add_argument("--json", action="store_true", help="print one object for each scenario")
    arguments = parser.parse_args()
    if not arguments.patterns:
        print(*SCENARIOS, sep="\n")
    for pattern in arguments.patterns:
        for name in fnmatch.filter(SCENARIOS, pattern) or parser.error(f"no scenario matches {pattern}"):
            small, large = (counts(name, size) for size in arguments.sizes)
            totals = {kind: [small[kind].total(), large[kind].total()] for kind in COUNTS}
            if arguments.cpu:
                totals["cpu_ms"] = [1000 * cpu_seconds(name, size) for size in arguments.sizes]
            cells = [f"{kind} {new:>11,.0f} {new / old:5.1f}x" for kind, (old, new) in totals.items()]
            line = json.dumps({"name": name, **totals}) if arguments.json else f"{name:28}{'  '.join(cells)}"
            print(line, flush=True)
            if arguments.profile:
                _show_excess(small, large, arguments.sizes[1] / arguments.sizes[0])


def _show_excess(small, large, factor):
    for kind in COUNTS[1:]:
        excess = Counter({place: count - factor * small[kind][place] for place, count in large[kind].items()})
        for place, extra in excess.most_common(6):
            if extra > large[kind].total() / 40:
                print(f"    {kind:8}{small[kind][place]:>11,} -> {large[kind][place]:>13,}  {place}")


if __name__ == "__main__":
    main()
