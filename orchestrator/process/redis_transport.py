"""kombu's Redis transport, on connections that follow the namespace's primary as the store's do."""

from __future__ import annotations

import weakref
from typing import Any

import redis
from kombu.transport import redis as kombu_redis

from ..store.redis.connection import connection_arguments, connection_class
from ..store.redis.primary import Primary

TRANSPORT = f"{__name__}:Transport"

_PRIMARIES: weakref.WeakValueDictionary[int, Primary] = weakref.WeakValueDictionary()


def primary_option(primary: Primary) -> dict[str, int]:
    """The transport option that names a primary, for as long as the caller keeps that alive.

    Celery shows its URL and its options in logs and to Flower, so neither holds the login.
    """
    _PRIMARIES[id(primary)] = primary
    return {"primary": id(primary)}


class Channel(kombu_redis.Channel):  # type: ignore[misc]
    def _get_client(self) -> Any:
        """kombu calls this as the channel opens, before it names any key."""
        primary = self._primary = _PRIMARIES[self.connection.client.transport_options["primary"]]
        if primary.clustered is None:
            primary.locate()
        self.global_keyprefix = f"{primary.prefix}:celery:"
        self.connection_class = connection_class(primary)
        return super()._get_client()

    def _get_pool(self, asynchronous: bool = False) -> redis.ConnectionPool:
        primary = self._primary
        self.keyprefix_fanout: str = self.keyprefix_fanout.format(db=primary.address.db)
        return redis.ConnectionPool(
            # kombu derives a class that tells its event loop when a connection ends.
            self._connparams(asynchronous)["connection_class"],
            health_check_interval=self.health_check_interval,
            **connection_arguments(primary, self.socket_timeout),
        )

    def _has_queue(self, queue: str, **_options: Any) -> bool:
        """kombu's own leaves the prefix off the key, which an ACL or a cluster refuses."""
        return bool(self._size(queue))


class Transport(kombu_redis.Transport):  # type: ignore[misc]
    Channel = Channel
