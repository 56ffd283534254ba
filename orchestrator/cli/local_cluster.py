"""A whole cluster of real processes on this machine."""

from __future__ import annotations

import os
import secrets
import socket
import threading
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any, Self

from .. import Client
from ..client.schedules import declarations
from ..errors import OrchestratorError, StoreUnavailable
from ..logs import log
from ..process.connect import open_store
from ..process.loading import load_app, queues_of
from ..process.membership import member_id
from ..process.settings import Settings, variable
from .local_redis import free_port, redis_program, start_redis
from .process_group import ORCHESTRATOR, Process, ProcessGroup, stop

DRAIN_SECONDS = 3


class LocalCluster:
    """Coordinators and workers for the graphs in `app`, and a Redis unless `redis_url` names one.

        with LocalCluster("graphs.py", workers=2, concurrency=8) as cluster:
            cluster.client().submit("words", "a b").result()

    `app` is the module with the graphs, as a dotted name or a file. `workers` and `coordinators` are how many
    processes of each kind to start. If the cluster starts a Redis, `port` is the port to prefer, and `data`
    is a folder in which the runs outlast the cluster. Other keywords are settings, and override the
    `ORCHESTRATOR_*` variables.

    The workers serve every queue that the graphs name, and a process that crashes is replaced. Leaving the
    `with` block, or the end of this process, stops them all.
    """

    def __init__(
        self,
        app: str | os.PathLike[str],
        workers: int = 2,
        *,
        coordinators: int = 1,
        port: int = 0,
        data: Path | None = None,
        **settings: Any,
    ) -> None:
        self.settings = Settings.read(app=os.fspath(app), **settings)
        loaded = load_app(self.settings)
        self.plans = loaded.plans | loaded.waiting
        self.schedules = declarations(loaded.schedules, self.plans, self.settings.allowed_webhooks)
        self._update(queues=",".join(queues_of(self.plans.values())))
        if "log_level" not in self.settings.model_fields_set:
            self._update(log_level="warning")
        self._roles = ["coordinator"] * coordinators + ["worker"] * workers
        self._port, self._data, self._cwd = port, data, Path.cwd()
        self._members: dict[str, tuple[str, Process]] = {}
        self._started = {"coordinator": 0, "worker": 0}
        self._cleanup = ExitStack()

    @property
    def url(self) -> str:
        """The URL of the cluster's Redis. If the cluster starts that Redis, read this inside `with`."""
        return self.settings.url

    @property
    def namespace(self) -> str:
        """The prefix of the cluster's keys in Redis."""
        return self.settings.namespace

    @property
    def workers(self) -> dict[str, int]:
        """Each worker's process id, by the worker's id as events show it."""
        return {
            name: process.pid for name, (role, process) in list(self._members.items()) if role == "worker"
        }

    def client(self) -> Client:
        """A new `Client` of the cluster, which is closed when the cluster stops."""
        client = Client(self.url, namespace=self.namespace, min_replicas=self.settings.min_replicas)
        return self._cleanup.enter_context(client)

    def start_flower(self, port: int = 0) -> str:
        """Start Flower on loopback, on `port` if that is free. Returns its URL without waiting for it."""
        port = free_port(port)
        process = self._start("flower", "--address=127.0.0.1", f"--port={port}", "--trust-own-pages")
        self._cleanup.callback(stop, [process], 0)
        url = f"http://127.0.0.1:{port}"
        self._update(flower_url=self.settings.flower_url or url)
        return url

    def start_server(self, port: int = 0) -> str:
        """Start the HTTP API and the console on loopback, on `port` if that is free. Returns their URL."""
        port = free_port(port)
        process = self._start("serve", f"--port={port}")
        self._cleanup.callback(stop, [process], DRAIN_SECONDS)
        while process.poll() is None:
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                return f"http://127.0.0.1:{port}"
            time.sleep(0.02)
        raise OrchestratorError(f"The HTTP server ended as it started, with status {process.returncode}.")

    def __enter__(self) -> Self:
        with ExitStack() as cleanup:
            self._group = cleanup.enter_context(closing(ProcessGroup()))
            if self.settings.redis_url is None:
                self._update(redis_url=start_redis(self._group, cleanup, self._port, self._data))
                folder = self._data if self._data and redis_program() else self._group.folder
                self._update(blob_url=self.settings.blob_url or (folder.resolve() / "blobs").as_uri())
            self._store = cleanup.enter_context(closing(open_store(self.settings)))
            self._store.members()
            cleanup.callback(lambda: stop([process for _, process in self._members.values()], DRAIN_SECONDS))
            for role in self._roles:
                self._add(role)
            self._await_members()

            closed = threading.Event()
            watcher = threading.Thread(target=self._replace_crashed, args=(closed,), daemon=True)
            watcher.start()
            cleanup.callback(watcher.join)
            cleanup.callback(closed.set)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_error: object) -> None:
        self._cleanup.close()

    def _update(self, **settings: Any) -> None:
        self.settings = self.settings.model_copy(update=settings)

    def _start(self, *arguments: str) -> Process:
        # Settings go in variables, because every user can read a command line and its passwords.
        env = os.environ | self.settings.environment()
        env.pop(variable("metrics_port"), None)  # The processes cannot all listen on one port.
        if arguments[0] != "worker":
            env.pop(variable("webhook_secret"), None)
        return self._group.start([*ORCHESTRATOR, *arguments], env=env, cwd=self._cwd)

    def _add(self, role: str) -> None:
        self._started[role] += 1
        name = member_id(role, f"{role}-{self._started[role]}-{secrets.token_hex(2)}")
        self._members[name] = role, self._start(role, "--name", name)

    def _listed(self) -> set[str]:
        return {member.id for member in self._store.members()}

    def _await_members(self) -> None:
        while waiting := self._members.keys() - self._listed():
            for name in waiting:
                role, process = self._members[name]
                if process.poll() is not None:
                    raise OrchestratorError(
                        f"A {role} ended as it started, with status {process.returncode}."
                    )
            time.sleep(0.02)

    def _replace_crashed(self, closed: threading.Event) -> None:
        while not closed.wait(0.5):
            for name, (role, process) in list(self._members.items()):
                if process.poll():
                    with suppress(StoreUnavailable):
                        # A process that never registered would fail in the same way again.
                        replace = name in self._listed()
                        log.warning(
                            f"a {role} crashed", name=name, status=process.returncode, replaced=replace
                        )
                        self._store.retire(name)
                        del self._members[name]
                        if replace:
                            self._add(role)
