"""Running the `orchestrator` command as a user would."""

import os
import subprocess
import sysconfig
from pathlib import Path

from support.cluster import clean_environment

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


def error_of(done, code=1):
    """The one line with which a command failed."""
    assert done.returncode == code
    [line] = done.stderr.splitlines()
    assert line.startswith("error: ")
    return line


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
