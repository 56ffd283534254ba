"""Starts coordinators and workers by forking a process that has already imported them.

The imports take a second, which would be most of the time of a test with its own cluster. A child goes on
as `python -m orchestrator` does: it reads its own flags and variables, imports its app, and exits as usual.
"""

import atexit
import gc
import importlib
import json
import os
import select
import signal
import socket
import subprocess
import sys
import threading
from contextlib import suppress

MODULES = {"coordinator": "orchestrator.coordinator.process", "worker": "orchestrator.workers.worker"}


class ForkServer:
    """Each role has its own, so that a process has only its role's modules, and another hash seed."""

    def __init__(self, role, env):
        self._lock = threading.Lock()
        self._socket, theirs = socket.socketpair()
        with theirs:
            command = [sys.executable, "-P", __file__, MODULES[role]]
            self._process = subprocess.Popen(
                command, env=env, stdin=theirs, stdout=subprocess.DEVNULL, process_group=0
            )
        atexit.register(self.close)

    def start(self, arguments, env, cwd, output, process_group):
        request = json.dumps([arguments, env, str(cwd or os.getcwd()), process_group])
        ours, theirs = socket.socketpair()
        with self._lock, theirs:
            socket.send_fds(self._socket, [b"."], [theirs.fileno(), output.fileno()])
        ours.sendall(request.encode() + b"\n")
        return Forked(arguments, ours)

    def close(self):
        self._socket.close()
        self._process.wait()


class Forked:
    """The part of `Popen` that tests use. The link gives two lines: the process's id, and its exit code."""

    def __init__(self, arguments, link):
        self.args, self.returncode, self._lock = arguments, None, threading.Lock()
        with link:
            self._link = link.makefile("rb", buffering=0)
        self.pid = int(self._link.readline())

    def poll(self):
        with suppress(subprocess.TimeoutExpired):
            return self.wait(0)

    def wait(self, timeout=None):
        with self._lock:
            if self.returncode is None:
                (poller := select.poll()).register(self._link, select.POLLIN)
                if not poller.poll(None if timeout is None else 1000 * timeout):
                    raise subprocess.TimeoutExpired(self.args, timeout)
                with self._link:
                    self.returncode = int(self._link.readline())
            return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def _serve():
    """Exits when the tests do. Returns in each child, which is then ready to run its command."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    requests = socket.socket(fileno=0)
    while descriptors := socket.recv_fds(requests, 1, 2)[1]:
        if not os.fork():
            requests.detach()
            return _fork_and_report(*descriptors)
        for descriptor in descriptors:
            os.close(descriptor)
    os._exit(0)


def _fork_and_report(link, output):
    """This process stays behind as the child's parent, since only a parent learns an exit code."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(output, 1)
    os.dup2(output, 2)
    os.close(output)
    with open(link, closefd=False) as lines:
        arguments, env, cwd, process_group = json.loads(lines.readline())
    if pid := os.fork():
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        with suppress(OSError):
            os.write(link, b"%d\n" % code)
        os._exit(0)
    os.setpgid(0, process_group)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.argv = ["orchestrator", *arguments]
    sys.orig_argv = [sys.executable, "-P", "-m", *sys.argv]  # A process starts itself again from these.
    os.write(link, b"%d\n" % os.getpid())
    os.close(link)


if __name__ == "__main__":
    from orchestrator.cli import main

    importlib.import_module(sys.argv[1])
    gc.freeze()
    _serve()
    main()
