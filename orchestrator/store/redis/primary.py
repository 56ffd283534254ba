"""Where a namespace's primary is now, for a plain Redis, for Sentinel and for cluster mode."""

from __future__ import annotations

import threading
import time
import weakref
from contextlib import suppress
from typing import Protocol
from urllib.parse import quote

import redis
from redis.crc import key_slot

from ...streams.forking import ForkAware
from .nodes import Unsuitable, connected_to, greet, slot_owner
from .sentinels import Promoting, SentinelWatch
from .url import Node, masked, parse

LINGER_SECONDS = 2.0
"""How long the sentinels are still watched when no connection is open."""


class Follower(Protocol):
    """A connection that goes wherever the primary is."""

    busy: bool

    def cut(self) -> None: ...


class Primary(ForkAware):
    """Finds the primary for each new connection, and cuts the open ones when it has moved.

    Get it from `primary_of`, so that what one connection finds out serves the store, the broker and the files
    alike. Safe to share between threads, and to use after a fork.
    """

    def __init__(self, url: str, namespace: str) -> None:
        self.address, self.shown = parse(url), masked(url)
        self._namespace = quote(namespace, safe="")
        self.clustered: bool | None = False if self.address.scheme == "sentinel" else None
        """None until a server has said."""
        self.reached = False
        """Whether the URL has ever led to a server."""
        self._candidates = list(self.address.hosts)
        """The nodes that can be asked, the most promising first."""
        self._node: Node | None = None
        self._reset()
        self._watch_forks()

    def _after_fork_in_child(self) -> None:
        self._reset()

    def _reset(self) -> None:
        """Start without connections and threads. After a fork, those there were are the parent's."""
        self._lock = threading.RLock()
        self._followers: weakref.WeakSet[Follower] = weakref.WeakSet()
        self._watch: SentinelWatch | None = None
        self._located_at = 0.0

    @property
    def prefix(self) -> str:
        """What the namespace's keys and channels start with. Valid once `clustered` is known.

        A cluster hashes only what is between the braces, so they keep a namespace in one hash slot.
        """
        assert self.clustered is not None
        return f"{{{self._namespace}}}" if self.clustered else self._namespace

    def locate(self) -> Node:
        """Raises a `redis.RedisError` if there is no primary to be found just now."""
        if self.address.scheme == "sentinel":
            with self._lock:
                self._located_at = time.monotonic()
                if self._watch is None or self._watch.stopped:
                    self._watch = SentinelWatch(self.address, self._hear_sentinels, self._wants_sentinels)
                    self._watch.start()
                watch = self._watch
            node = watch.primary()
        else:
            node = self.address.hosts[0] if self.clustered is False else self._ask_nodes()
        self._move_to(node)
        return node

    def join(self, follower: Follower, node: Node) -> None:
        with self._lock:
            if node != self._node:
                raise redis.ConnectionError("The primary has just moved")
            self._followers.add(follower)

    def leave(self, follower: Follower) -> None:
        with self._lock:
            self._followers.discard(follower)

    def distrust(self, node: Node) -> None:
        """Ask other nodes first next time. This node has failed, and the one that named it may be stale."""
        with self._lock:
            rotated = self._candidates[1:] + self._candidates[:1]
            self._candidates = sorted(rotated, key=lambda candidate: candidate == node)

    def cut_idle(self, witness: Follower) -> None:
        """What silenced one connection, or left it on a replica, has most likely hit the others too.

        Otherwise each would find that out by a timeout of its own. A busy connection is spared, because it
        may be carrying a large value over a slow link.
        """
        with self._lock:
            if witness in self._followers:  # Or else it was cut itself, and the others are newer.
                self._cut([follower for follower in self._followers if not follower.busy])

    def _ask_nodes(self) -> Node:
        failure: Exception | None = None
        for candidate in list(self._candidates):
            try:
                with connected_to(self.address, candidate) as connection:
                    clustered = greet(connection).clustered
                    if not clustered and len(self.address.hosts) > 1:
                        raise Unsuitable("it is not in cluster mode, so the URL may name only one host")
                    self.clustered = clustered
                    if not self.clustered:
                        return candidate
                    owner, nodes = slot_owner(connection, key_slot(self.prefix.encode()))
            except redis.RedisError as error:
                failure = failure or error
                with self._lock:
                    self._candidates = sorted(self._candidates, key=lambda node: node == candidate)
                continue
            with self._lock:
                known = {*nodes, *self.address.hosts}
                kept = [node for node in self._candidates if node in known]
                self._candidates = list(dict.fromkeys([*kept, *nodes]))
            return owner
        assert failure
        raise failure

    def _hear_sentinels(self) -> None:
        # While no sentinel answers, open connections carry on: there is no better place to go.
        with suppress(redis.ConnectionError):
            try:
                self._move_to(self._watch.primary() if self._watch else None)
            except Promoting:
                self._move_to(None)

    def _wants_sentinels(self) -> bool:
        return bool(self._followers) or time.monotonic() < self._located_at + LINGER_SECONDS

    def _move_to(self, node: Node | None) -> None:
        with self._lock:
            self.reached = True
            if node != self._node:
                self._node = node
                self._cut(list(self._followers))

    def _cut(self, followers: list[Follower]) -> None:
        for follower in followers:
            self._followers.discard(follower)
            follower.cut()


_PRIMARIES: weakref.WeakValueDictionary[tuple[str, str], Primary] = weakref.WeakValueDictionary()


def primary_of(url: str, namespace: str) -> Primary:
    """Connects to nothing yet. Raises `StoreUnavailable` if the URL is malformed."""
    return _PRIMARIES.setdefault((url, namespace), Primary(url, namespace))
