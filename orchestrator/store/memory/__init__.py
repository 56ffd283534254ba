"""The store that lives in this process's memory."""

from .store import MemoryStore

__all__ = ["MemoryStore"]
