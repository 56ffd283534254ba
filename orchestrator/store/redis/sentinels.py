"""Listens to the sentinels, because a primary that they have replaced takes writes for ten more seconds."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import redis

from .nodes import CONNECT_SECONDS, ask, connected_to, fields
from .url import Address, Node

POLL_SECONDS = 0.5
"""How often a sentinel is asked when it announces nothing."""

STRAGGLER_SECONDS = 0.25
"""How long the first search for the primary waits for the other sentinels, once one has answered."""

HOLD_SECONDS = 3.0
"""The longest that a promotion which does not finish keeps processes off a primary that still works."""

_EVENTS = "+failover-state-select-slave", "+promoted-slave", "+switch-master"
_PROMOTING = "select_slave", "send_slaveof_noone", "wait_promotion"


class Promoting(redis.ConnectionError):
    """The old primary must be left, and the new one is not ready."""


class _View(NamedTuple):
    epoch: int
    """Rises with each failover, so it tells which of two sentinels is up to date."""
    promoting: bool
    """A replica is about to stop copying this primary, so whatever is written now would be lost."""
    primary: Node


class SentinelWatch:
    """Keeps each sentinel's view of one service up to date, with a thread for each sentinel.

    `on_view` is called after every answer. The threads end for good once `wanted` gives false.
    """

    def __init__(self, address: Address, on_view: Callable[[], None], wanted: Callable[[], bool]) -> None:
        username, password = (address.options.get(f"sentinel_{name}") for name in ("username", "password"))
        self._address = replace(address, db=0, username=username, password=password)
        self._on_view, self._wanted = on_view, wanted
        self._changed = threading.Condition()
        self._views: dict[Node, _View | str] = {}
        """For a sentinel that gave no view, the reason."""
        self._settled_at = time.monotonic() + 2 * CONNECT_SECONDS
        self.stopped = False

    def start(self) -> None:
        for node in set(self._address.hosts):
            threading.Thread(
                target=self._watch, args=(node,), name="orchestrator-sentinel", daemon=True
            ).start()

    def primary(self) -> Node:
        """Raises `redis.ConnectionError` if no server may be used just now."""
        with self._changed:
            while len(self._views) < len(set(self._address.hosts)):
                if (left := self._settled_at - time.monotonic()) <= 0:
                    break
                self._changed.wait(left)
            answers = list(self._views.values())
        newest = max((view for view in answers if isinstance(view, _View)), default=None)
        if newest is None:
            reasons = "; ".join(map(str, answers)) or "no answer"
            raise redis.ConnectionError(f"No sentinel names a primary for {self._address.name!r}: {reasons}")
        if newest.promoting:
            raise Promoting("Sentinel is promoting a replica")
        return newest.primary

    def _watch(self, node: Node) -> None:
        while self._goes_on():
            try:
                with connected_to(self._address, node) as asking, connected_to(self._address, node) as events:
                    self._follow(node, asking, events)
            except (redis.RedisError, OSError) as error:
                self._note(node, str(error).rstrip("."))
                time.sleep(POLL_SECONDS)

    def _follow(self, node: Node, asking: Any, events: Any) -> None:
        service, hold_until = self._address.name, None
        events.send_command("SUBSCRIBE", *_EVENTS)
        while self._goes_on():
            state = fields(ask(asking, "SENTINEL", "MASTER", service))
            # Unlike the state, this names the new primary from the moment of its promotion.
            host, port = ask(asking, "SENTINEL", "GET-MASTER-ADDR-BY-NAME", service) or (None, 0)
            if host is None:
                raise redis.ConnectionError("The service has been removed")
            now = time.monotonic()
            hold_until = (
                (hold_until or now + HOLD_SECONDS) if state.get("failover-state") in _PROMOTING else None
            )
            self._note(node, _View(int(state["config-epoch"]), now < (hold_until or 0), (host, int(port))))
            if events.can_read(POLL_SECONDS):
                with suppress(redis.ResponseError):  # If the subscription is forbidden, polling must do.
                    events.read_response()

    def _note(self, node: Node, view: _View | str) -> None:
        with self._changed:
            self._views[node] = view
            if isinstance(view, _View):
                self._settled_at = min(self._settled_at, time.monotonic() + STRAGGLER_SECONDS)
            self._changed.notify_all()
        self._on_view()

    def _goes_on(self) -> bool:
        self.stopped = self.stopped or not self._wanted()
        return not self.stopped
