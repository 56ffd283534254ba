"""The HTTP endpoints of a coordinator or a worker: /metrics, /healthz and /readyz."""

from __future__ import annotations

import socket
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from socketserver import ThreadingMixIn
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer
from wsgiref.types import StartResponse, WSGIEnvironment

from prometheus_client import make_wsgi_app

from ..errors import OrchestratorError
from ..logs import log
from .settings import Settings

BUCKETS = (0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 60, 300, 1800)
"""Seconds, from a step that does nothing to a long call of a model."""


class _Server(ThreadingMixIn, WSGIServer):
    daemon_threads = True

    def __init__(self, address: str, port: int) -> None:
        self.address_family = socket.getaddrinfo(address or None, port, flags=socket.AI_PASSIVE)[0][0]
        super().__init__((address, port), _QuietHandler)
        self.socket.settimeout(0.1)  # Another process that shares the port may take a connection first.


class _QuietHandler(WSGIRequestHandler):
    def log_message(self, format: str, *args: object) -> None:
        """Probes come every few seconds."""


def bind(settings: Settings) -> WSGIServer | None:
    """Open the port, if the settings give one. This starts no thread, so forked children can serve it."""
    if settings.metrics_port is None:
        return None
    try:
        server = _Server(settings.metrics_address, settings.metrics_port)
    except OSError as error:
        raise OrchestratorError(
            f"Cannot serve metrics on {settings.metrics_address}, port {settings.metrics_port}: "
            f"{error.strerror}. Give each process its own --metrics-port."
        ) from None
    log.info("serving metrics", address=settings.metrics_address, port=server.server_port)
    return server


@contextmanager
def endpoints(
    settings: Settings,
    ready: Callable[[], bool],
    fault: Callable[[], str | None] = lambda: None,
    *,
    server: WSGIServer | None = None,
) -> Iterator[None]:
    """Serve the process's metrics, the user's own included, if the settings give a port.

    `fault` gives the reason, if there is one, why the process can do no work and should be restarted.
    `server` is from `bind`, if the port is open already.
    """
    if (server := server or bind(settings)) is None:
        yield
        return
    metrics = make_wsgi_app()

    def route(request: WSGIEnvironment, respond: StartResponse) -> Iterable[bytes]:
        path = request["PATH_INFO"]
        if path == "/metrics":
            return list(metrics(request, respond))
        reason = None
        if path not in ("/healthz", "/readyz"):
            status = "404 Not Found"
        elif (reason := fault()) or (path == "/readyz" and not ready()):
            status = "503 Service Unavailable"
        else:
            status = "200 OK"
        respond(status, [("Content-Type", "text/plain; charset=utf-8")])
        return [f"{line}\n".encode(errors="replace") for line in (status, reason) if line]

    server.set_app(route)
    threading.Thread(target=server.serve_forever, name="endpoints", daemon=True).start()
    try:
        yield
    finally:
        server.shutdown()
        server.server_close()
