"""The `orchestrator` command."""

from .commands import main

__all__ = ["main"]
