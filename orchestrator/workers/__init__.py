"""The Celery worker. `celery -A orchestrator.workers worker` starts one from `ORCHESTRATOR_*` variables."""

from __future__ import annotations

from functools import cache
from typing import Any


@cache
def _app() -> Any:
    from ..process.settings import Settings
    from .worker import WorkerApp

    return WorkerApp(Settings.read())


def __getattr__(name: str) -> Any:
    if name == "app":
        return _app()
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
