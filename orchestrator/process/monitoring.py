"""The HTTP endpoints of a coordinator or a worker: /metrics, /healthz and /readyz."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from wsgiref.types import StartResponse, WSGIEnvironment

from prometheus_client import make_wsgi_app, start_http_server

from ..errors import OrchestratorError
from ..logs import log
from .settings import Settings

BUCKETS = (0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 60, 300, 1800)
"""Seconds, from a step that does nothing to a long call of a model."""


@contextmanager
def endpoints(
    settings: Settings, ready: Callable[[], bool], fault: Callable[[], str | None] = lambda: None
) -> Iterator[None]:
    """Serve the process's metrics, the user's own included, if the settings give a port.

    `fault` gives the reason, if there is one, why the process can do no work and should be restarted.
    """
    if settings.metrics_port is None:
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

    try:
        server, _ = start_http_server(settings.metrics_port, settings.metrics_address)
    except OSError as error:
        raise OrchestratorError(
            f"Cannot serve metrics on {settings.metrics_address}, port {settings.metrics_port}: "
            f"{error.strerror}. Give each process its own --metrics-port."
        ) from None
    server.set_app(route)
    log.info("serving metrics", address=settings.metrics_address, port=server.server_port)
    try:
        yield
    finally:
        server.shutdown()
        server.server_close()
