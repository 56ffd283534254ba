"""Serves an ASGI app on loopback, and reads server-sent events."""

import json
import socket
import threading
from contextlib import contextmanager
from typing import Any, NamedTuple

import httpx2
import uvicorn
from support.cluster import wait_until
from support.fork_server import MODULES
from support.probe import PATIENCE

from orchestrator.cli.process_group import ORCHESTRATOR

MODULES["serve"] = "orchestrator.cli.serving"  # What the process that forks servers imports first.


@contextmanager
def serving(app):
    """Gives an HTTP client of the app."""
    config = uvicorn.Config(app, log_config=None, lifespan="off", ws="none", proxy_headers=False)
    server = uvicorn.Server(config)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            with http_client(f"http://127.0.0.1:{listener.getsockname()[1]}") as http:
                yield http
        finally:
            server.should_exit = True
            thread.join()


def start_server(cluster, *flags, env=None):
    """Gives an `orchestrator serve` process of the cluster, and its URL."""
    node = cluster.start("server", [*ORCHESTRATOR, "serve", "--port=0", *flags], env, "serve")
    wait_until(lambda: node.logs("server ready") or not node.alive)
    assert node.alive, node.output()
    return node, f"http://127.0.0.1:{node.logs('server ready')[0]['port']}"


def http_client(url):
    return httpx2.Client(base_url=url, timeout=PATIENCE, trust_env=False, verify=False)


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


class Sent(NamedTuple):
    id: str | None
    event: str
    data: Any


def events_of(response):
    """The events of an open response. A heartbeat is given as an event of that name."""
    fields = {}
    for line in response.iter_lines():
        name, _, value = line.partition(": ")
        if line.startswith(":"):
            yield Sent(None, value, None)
        elif line:
            fields[name] = value
        else:
            if "data" in fields:
                yield Sent(fields.get("id"), fields["event"], json.loads(fields["data"]))
            fields = {}
