"""Lets a test see into nodes and hold them up, in whichever process they run.

Everything is a file in a folder that belongs to the current test.
"""

import asyncio
import fcntl
import json
import os
import secrets
import time
from contextlib import contextmanager
from pathlib import Path

VARIABLE = "PROBE_FOLDER"
PATIENCE = 30
_POLL = 0.005


class TestIsOver(BaseException):
    """Ends a node that its test left at a gate, so that it writes nothing into the next test's folder."""


def record(name, value=None):
    """Note a call, with any JSON value. Gives how many calls have that name now: 1 for the first."""
    with (_folder() / "calls").open("a+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.write(json.dumps([name, value]) + "\n")
        file.seek(0)
        return sum(json.loads(line)[0] == name for line in file)


def calls():
    """The names that were recorded, in order."""
    return [name for name, _ in _records()]


def values(name):
    """The values that were recorded under a name, in order."""
    return [value for each, value in _records() if each == name]


def open_gate(name):
    record(name)


def wait(name, count=1):
    """Block until `name` has been opened as a gate, or recorded, `count` times."""
    for _ in _polls(name, count):
        time.sleep(_POLL)


async def await_(name, count=1):
    """`wait` for an async node."""
    for _ in _polls(name, count):
        await asyncio.sleep(_POLL)


@contextmanager
def fresh():
    """Give one test an empty folder."""
    current = Path(os.environ[VARIABLE], "current")
    folder = current.with_name(secrets.token_hex(6))
    folder.mkdir()
    (folder / "calls").touch()
    current.with_name("next").symlink_to(folder)
    current.with_name("next").replace(current)
    try:
        yield
    finally:
        (folder / "over").touch()


def _folder():
    return Path(os.environ[VARIABLE], "current").readlink()


def _records(folder=None):
    with ((folder or _folder()) / "calls").open() as file:
        fcntl.flock(file, fcntl.LOCK_SH)
        return [json.loads(line) for line in file]


def _polls(name, count):
    folder, deadline = _folder(), time.monotonic() + PATIENCE
    while (seen := [each for each, _ in _records(folder)]).count(name) < count:
        if (folder / "over").exists():
            raise TestIsOver
        assert time.monotonic() < deadline, f"Waited {PATIENCE} s for {name!r}, and saw only {seen}"
        yield
