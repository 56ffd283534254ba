"""Real coordinator and worker processes for a test.

with Cluster(APP_FILE, redis_url, namespace, lease_seconds=1) as cluster:
    cluster.add_coordinator(wait=False)
    worker = cluster.add_worker(slots=2)
    run = cluster.client().submit("words", "a b")
    worker.kill()
"""

import json
import os
import secrets
import signal
import time
from contextlib import ExitStack, closing, suppress
from functools import cache
from pathlib import Path

from orchestrator import Client
from orchestrator.cli.process_group import ORCHESTRATOR, ProcessGroup
from orchestrator.process.connect import open_store
from orchestrator.process.settings import Settings

from .fork_server import ForkServer

TESTS = Path(__file__).parents[1]


def wait_until(condition, timeout=60, what=None):
    """Poll until `condition()` is true, and give what it returned."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"Timed out after {timeout} s waiting for {what or condition}"
        time.sleep(0.02)
    return result


def clean_environment(**variables):
    """This process's variables without any that would redirect a child, and with `support` importable."""
    foreign = ("ORCHESTRATOR_", "CELERY_", "FLOWER_", "OTEL_")
    foreign += ("PYTHONDONTWRITEBYTECODE",)  # Or every child would compile the package again.
    env = {name: value for name, value in os.environ.items() if not name.startswith(foreign)}
    env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(TESTS), env.get("PYTHONPATH")]))
    return env | {name: str(value) for name, value in variables.items()}


def _read_at_start(env):
    """The variables that Python, or a library as it is imported, has read before a fork."""
    return {name: value for name, value in env.items() if name.startswith(("PYTHON", "OTEL_"))}


_SERVERS_ENV = clean_environment()
_fork_server = cache(lambda role: ForkServer(role, _SERVERS_ENV))


class Node:
    """One process. `id` is its name in the fleet and in events."""

    def __init__(self, id, process, log_file):
        self.id, self.process, self.pid, self._log_file = id, process, process.pid, log_file

    @property
    def alive(self):
        return self.process.poll() is None

    @property
    def monitor(self):
        """The address of its /metrics, /healthz and /readyz, if it was given a `metrics_port`."""
        return next((f"http://127.0.0.1:{record['port']}" for record in self.logs("serving metrics")), None)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def freeze(self):
        """Stop the process, with a coordinator's children, though not those of a prefork pool."""
        self._signal(signal.SIGSTOP)

    def thaw(self):
        self._signal(signal.SIGCONT)

    def children(self):
        """The process ids of its children."""
        with suppress(FileNotFoundError):
            return [
                int(pid) for pid in Path(f"/proc/{self.pid}/task/{self.pid}/children").read_text().split()
            ]
        return []

    def _signal(self, number):
        self.process.send_signal(number)
        for pid in self.children() if self.id.startswith("coordinator") and self.alive else ():
            with suppress(ProcessLookupError):
                os.kill(pid, number)

    def terminate(self):
        """Ask it to drain. `wait` gives its exit code."""
        self.process.terminate()

    def wait(self, timeout=60):
        return self.process.wait(timeout)

    def output(self):
        return self._log_file.read_text(errors="replace")

    def logs(self, event=None):
        """Its JSON log records so far, or those of one event."""
        lines = self.output().splitlines(keepends=True)
        records = [json.loads(line) for line in lines if line.startswith("{") and line.endswith("}\n")]
        return [record for record in records if event in (None, record.get("event"))]


class Cluster:
    """`app` is a file or a dotted name, such as `support.graphs`. Other keywords are settings.

    Closing it kills every process and prints their output, which pytest shows for a test that failed.
    """

    def __init__(self, app, redis_url, namespace, *, env=None, cwd=None, **settings):
        self.url, self.namespace = redis_url, namespace
        self.settings = Settings(app=str(app), redis_url=redis_url, namespace=namespace, **settings)
        self.nodes = []
        self._env, self._cwd = env or {}, cwd
        self._starting, self._processes = [], []
        self._cleanup = ExitStack()
        self._cleanup.callback(self._reap)
        self._group = self._cleanup.enter_context(closing(ProcessGroup()))
        self._cleanup.callback(self._print_output)
        self.store = self._cleanup.enter_context(closing(open_store(self.settings)))

    def add_coordinator(self, *, app=None, env=None, wait=True):
        """Start a coordinator. With `wait=False`, the next `add_*` or `wait_ready` waits for it too."""
        return self._add("coordinator", [], app, env, wait)

    def add_worker(self, slots=4, queues=("default",), pool="threads", *, app=None, env=None, wait=True):
        queues = queues if isinstance(queues, str) else ",".join(queues)
        return self._add("worker", ["-c", str(slots), "-Q", queues, "--pool", pool], app, env, wait)

    def start(self, name, command, env=None, role=None):
        """Start any command with the cluster's settings in its environment. That of a `role` is forked."""
        variables = clean_environment(**self.settings.environment() | self._env | (env or {}))
        log_file = self._group.folder / f"{len(self.nodes)}.log"
        with log_file.open("wb") as output:
            if role and _read_at_start(variables) == _read_at_start(_SERVERS_ENV):
                arguments, group = command[len(ORCHESTRATOR) :], self._group._guard.pid
                process = _fork_server(role).start(arguments, variables, self._cwd, output, group)
            else:
                process = self._group.start(command, env=variables, cwd=self._cwd, output=output)
        self._processes.append(process)
        self.nodes.append(Node(name, process, log_file))
        return self.nodes[-1]

    def wait_ready(self):
        """Wait until every coordinator and worker that was added has joined the fleet."""
        while self._starting:
            node = self._starting.pop()

            def ready(node=node):
                alive = node.alive
                joined = (
                    node.logs("worker ready") or node.logs("coordinator ready") or node.id in self.members()
                )
                assert joined or alive, f"{node.id} ended as it started:\n{node.output()}"
                return joined

            wait_until(ready, what=f"{node.id} to start")

    def members(self):
        return {member.id: member for member in self.store.members()}

    def client(self):
        """A new client, which is closed with the cluster."""
        return self._cleanup.enter_context(
            Client(self.url, namespace=self.namespace, min_replicas=self.settings.min_replicas)
        )

    wait_until = staticmethod(wait_until)

    def close(self):
        self._cleanup.close()

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self.close()

    def _add(self, role, flags, app, env, wait):
        name = f"{role}-{len(self.nodes)}-{secrets.token_hex(2)}@test"
        flags = [*flags, "--name", name, *(["-A", str(app)] if app else [])]
        node = self.start(name, [*ORCHESTRATOR, role, *flags], env, role)
        self._starting.append(node)
        if wait:
            self.wait_ready()
        return node

    def _reap(self):
        for process in self._processes:
            process.kill()
            process.wait()

    def _print_output(self):
        for node in self.nodes:
            print(f"--- {node.id} (exit code {node.process.poll()})\n{node.output()[-20_000:]}")
