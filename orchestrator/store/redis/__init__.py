"""The store that a cluster shares."""

from .store import RedisStore

__all__ = ["RedisStore"]
