"""Where Orchestrator's Flower differs from the stock one, which has no hooks, so its classes are patched."""

from __future__ import annotations

import asyncio
import ipaddress
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlsplit

from flower.api import BaseApiHandler
from flower.views import BaseHandler
from flower.views.monitor import Metrics
from tornado import web
from tornado.httputil import HTTPServerRequest
from tornado.options import define, options

from ..process.broker import Broker

define("trust_own_pages", False, bool, "Without a login, let the buttons of Flower's pages work on loopback.")

NEEDS_LOGIN = "Flower's buttons and its /api need a login. Start it with FLOWER_BASIC_AUTH=user:password."


def apply(broker: Broker) -> None:
    BaseHandler.get_broker = lambda _handler: _QueueLengths(broker)
    BaseApiHandler.prepare = _check_api_access
    Metrics.get = web.authenticated(Metrics.get)  # The metrics name graphs and workers.


def is_loopback(address: str) -> bool:
    try:
        return ipaddress.ip_address(address).is_loopback
    except ValueError:
        return address == "localhost"


class _QueueLengths:
    """Flower's own reader ignores the database of a Unix or Sentinel URL, and follows no failover."""

    def __init__(self, broker: Broker) -> None:
        self._broker = broker

    async def queues(self, names: Sequence[str]) -> list[dict[str, Any]]:
        length = self._broker.length
        return [{"name": name, "messages": await asyncio.to_thread(length, name)} for name in names]


def _check_api_access(handler: Any) -> None:
    """If there is a login, each of Flower's handlers goes on to check it."""
    own_page = options.trust_own_pages and _from_own_page(handler.request)
    if not (options.basic_auth or options.auth or handler.unauthenticated_api or own_page):
        raise web.HTTPError(401, NEEDS_LOGIN)


def _from_own_page(request: HTTPServerRequest) -> bool:
    """A browser names the page that sent a request. The host must be loopback by name too, or another site
    could make its own name resolve to this machine."""
    page = urlsplit(request.headers.get("Origin") or request.headers.get("Referer") or "")
    return page.netloc == request.host and is_loopback(page.hostname or "")
