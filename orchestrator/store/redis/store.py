"""The store contract on Redis. Its methods are in roles/."""

from __future__ import annotations

from .roles.claiming import RedisClaiming
from .roles.fleet import RedisFleet
from .roles.reading import RedisReading
from .roles.schedules import RedisSchedules
from .roles.scheduling import RedisScheduling
from .roles.submitting import RedisSubmitting
from .roles.tables import RedisTables


class RedisStore(
    RedisReading, RedisSubmitting, RedisScheduling, RedisClaiming, RedisFleet, RedisSchedules, RedisTables
):
    """Connects on first use. Safe to share between threads, and to use after a fork, which drops watchers.

    A call is repeated for a few seconds if its connection breaks, and then raises `StoreUnavailable`.
    Watchers are called on one thread, which the first of them starts.
    """
