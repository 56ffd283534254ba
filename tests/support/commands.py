"""Running the `orchestrator` command as a user would."""

import io
import os
import re
import subprocess
import sys
import sysconfig
import urllib.error
import urllib.request
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import pytest
from support.cluster import clean_environment, wait_until

from orchestrator.cli import main

SCRIPTS = Path(sysconfig.get_path("scripts"))
COMMAND = str(SCRIPTS / "orchestrator")
APP = "support.process_graphs"


def orchestrator(*arguments, cwd=None, stdin=b"", command=COMMAND, **variables):
    """Run the command to its end. Its `stdout` and `stderr` are text."""
    done = subprocess.run(
        [command, *map(str, arguments)],
        input=stdin,
        capture_output=True,
        cwd=cwd,
        env=clean_environment(**variables),
        timeout=100,
    )
    done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
    print(*arguments, done.stdout, done.stderr, sep="\n")
    return done


def in_process(*arguments, stdin=b"", **variables):
    """Like `orchestrator`, without the cost of a process. For commands that set no signal or log handler."""
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    with (
        mock.patch.dict(os.environ, clean_environment(**variables), clear=True),
        mock.patch.multiple(sys, argv=[COMMAND, *map(str, arguments)], path=list(sys.path)),
        mock.patch.multiple(sys, stdin=io.TextIOWrapper(io.BytesIO(stdin), "utf-8"), stdout=out, stderr=err),
        pytest.raises(SystemExit) as ended,
    ):
        main()
    texts = [stream.buffer.getvalue().decode() for stream in (out, err)]
    print(*arguments, *(text[-5000:] for text in texts), sep="\n")
    return subprocess.CompletedProcess(arguments, ended.value.code, *texts)


def http(url, data=None, headers=None):
    """The status and the text of a reply, by way of no proxy."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        reply = opener.open(urllib.request.Request(url, data, headers or {}), timeout=60)
    except urllib.error.HTTPError as refusal:
        reply = refusal
    with reply:
        return reply.status, reply.read().decode()


def error_of(done, code=1):
    """The one line with which a command failed."""
    assert done.returncode == code
    [line] = done.stderr.splitlines()
    assert line.startswith("error: ")
    return line


@contextmanager
def terminal(folder, *arguments, command=COMMAND, **variables):
    """The command in a session of its own, as a shell starts it. Gives it and a reader of its output."""
    log = folder / "terminal.log"
    with log.open("wb") as output:
        process = subprocess.Popen(
            [command, *arguments],
            cwd=folder,
            env=clean_environment(TMPDIR=folder, **variables),
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        yield process, log.read_text
    finally:
        process.kill()
        process.wait()
        print(log.read_text())


def announced_url(process, output):
    wait_until(lambda: "Ready." in output() or process.poll() is not None)
    return re.search(r"Redis: +(\S+)", output())[1]


def assert_nothing_is_left(process, folder):
    wait_until(lambda: not session_members(process.pid))
    assert not list(folder.glob("orchestrator-*"))


def session_members(session):
    """The ids of the live processes in a session."""
    found = []
    listing = subprocess.run(["ps", "-A", "-o", "pid=,stat="], capture_output=True, text=True, check=True)
    for pid, state in map(str.split, listing.stdout.splitlines()):
        try:
            if os.getsid(int(pid)) == session and not state.startswith("Z"):
                found.append(int(pid))
        except OSError:
            continue
    return found
