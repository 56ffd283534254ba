"""The store that lives in a folder."""

from .store import FileStore

__all__ = ["FileStore"]
