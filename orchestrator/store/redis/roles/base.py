"""What all the roles of a `RedisStore` share."""

from __future__ import annotations

import threading
from typing import Any

from ....streams.forking import ForkAware
from ..connection import reply_seconds
from ..keys import Keys
from ..primary import primary_of
from ..scripts import script
from ..subscriber import Subscriber
from ..transport import Command, Refused, Transport
from ..wire import Argument, micros

UNREPLICATED = {
    "renew",
    "extend",
    "release",
    "release_all",
    "note",
    "resend",
    "register",
    "read_members",
    "commit_page",
}
"""Scripts that wait for no replica, like `lease`. If a failover loses one, no caller has been misled."""


class RedisBase(ForkAware):
    def __init__(
        self,
        url: str,
        *,
        namespace: str = "orchestrator",
        lease_seconds: float = 10,
        window: int = 32,
        min_replicas: int = 0,
    ) -> None:
        if not lease_seconds > 0:
            raise ValueError(f"lease_seconds must be more than 0, not {lease_seconds!r}.")
        if window < 1:
            raise ValueError(f"window must be at least 1, not {window!r}.")
        self.lease_seconds = lease_seconds
        self._primary, self._min_replicas = primary_of(url, namespace), min_replicas
        self._window, self._just_leased = window, False
        self._open()
        self._watch_forks()

    @property
    def connection_epoch(self) -> int:
        return self._transport.connection_epoch

    def _after_fork_in_child(self) -> None:
        """A child has none of its parent's threads, and must not get its watchers."""
        self._open()

    def _open(self) -> None:
        self._page_lock = threading.Lock()
        self._transport = Transport(
            self._primary, min_replicas=self._min_replicas, reply_seconds=reply_seconds(self.lease_seconds)
        )
        self._keys = keys = Keys(self._transport.prefix, self._primary.address.db)
        self._subscriber = Subscriber(self._transport.new_connection, lambda: keys.channel_prefix)

    def _script(self, name: str, *arguments: Argument) -> Command:
        common = self._keys.prefix, self._keys.channel_prefix, micros(self.lease_seconds), self._window
        return (script(name), *common, *arguments)

    def _call(self, name: str, *arguments: Argument) -> Any:
        return self._transport.send(self._script(name, *arguments), replicated=name not in UNREPLICATED)[0]

    def _call_on(self, run_id: str, name: str, *arguments: Argument) -> Any:
        return self._send_on(run_id, self._script(name, run_id, *arguments), name not in UNREPLICATED)

    def _send_on(self, run_id: str, command: Command, replicated: bool = True) -> Any:
        while True:
            try:
                return self._transport.send(command, run_id=run_id, replicated=replicated)[0]
            except Refused as refusal:
                if not is_committing(refusal):
                    raise
            self._complete_commit(run_id)

    def _complete_commit(self, run_id: str) -> None:
        """Apply the pages that are left of the run's last commit. See lua/lib/commits.lua."""
        more = True
        while more:
            # Other clients wait behind every page that is on its way, so a process sends one at a time.
            with self._page_lock:
                more = self._call_on(run_id, "commit_page")

    def _page(self, key: str, after: str | None, limit: int) -> list[str]:
        start = "-" if after is None else f"({after}"
        return list(self._transport.send(("ZRANGEBYLEX", key, start, "+", "LIMIT", 0, max(limit, 0)))[0])

    def close(self) -> None:
        self._subscriber.close()
        self._transport.close()


def is_committing(reply: object) -> bool:
    return isinstance(reply, Refused) and "the run is committing" in str(reply)
