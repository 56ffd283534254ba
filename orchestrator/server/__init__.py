"""The HTTP API. It keeps nothing of its own, and uses only the public client."""

from .access import Caller
from .app import App, create_app

__all__ = ["App", "Caller", "create_app"]
