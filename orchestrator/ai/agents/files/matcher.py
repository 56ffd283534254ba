"""Matches a model's regular expression, in a process of its own.

A pattern such as `(\\w+ ?)+:` can backtrack for years, and `re` holds the interpreter meanwhile. In the
worker's process that would stop every other task, and the renewal of their leases. The child runs this file
as a script, so it imports only the standard library.
"""

from __future__ import annotations

import bisect
import itertools
import json
import re
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

SECONDS_PER_FILE = 10.0


@contextmanager
def matcher(pattern: re.Pattern[str], multiline: bool) -> Iterator[Callable[[list[str]], list[int]]]:
    """Start the child, and yield a function from a file's lines to the indexes of the lines that match.

    The function raises `TimeoutError` if one file takes more than `SECONDS_PER_FILE` of CPU time.
    """
    child = subprocess.Popen(
        [sys.executable, "-I", "-S", __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )

    def match(lines: list[str]) -> list[int]:
        assert child.stdin and child.stdout
        request = [pattern.pattern, pattern.flags, multiline, SECONDS_PER_FILE, lines]
        child.stdin.write(json.dumps(request).encode() + b"\n")
        child.stdin.flush()
        if not (reply := child.stdout.readline()):
            raise TimeoutError
        hits: list[int] = json.loads(reply)
        return hits

    with child:
        try:
            yield match
        finally:
            child.kill()


def _matching_lines(pattern: re.Pattern[str], lines: list[str], multiline: bool) -> list[int]:
    if not multiline:
        return [index for index, line in enumerate(lines) if pattern.search(line)]
    ends = list(itertools.accumulate(len(line) + 1 for line in lines))
    found: set[int] = set()
    for match in pattern.finditer("\n".join(lines)):
        first, last = (bisect.bisect(ends, at) for at in (match.start(), max(match.start(), match.end() - 1)))
        found.update(range(first, last + 1))
    return sorted(found)


def _serve() -> None:
    for request in sys.stdin.buffer:
        pattern, flags, multiline, seconds, lines = json.loads(request)
        # The timer's signal ends this process, even if the worker has died.
        signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
        print(json.dumps(_matching_lines(re.compile(pattern, flags), lines, multiline)), flush=True)


if __name__ == "__main__":
    _serve()
