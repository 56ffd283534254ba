"""How the commands print a run's summary, an interrupt and a model's usage."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

from .. import ErrorInfo, Interrupt, Progress, RunSummary, Waiting
from ..error_text import without_passwords
from ..protocol import summaries
from .output import duration, moment, say_table

_WIDEST_MESSAGE = 120


def run_fields(run: RunSummary) -> dict[str, Any]:
    return asdict(run) | {"error": error_fields(run.error)}


def error_fields(error: ErrorInfo | None) -> dict[str, Any] | None:
    if error is None:
        return None
    fields = {"type": error.type, "message": without_passwords(error.message), "node": error.node}
    return fields | ({"traceback": without_passwords(error.traceback)} if error.traceback else {})


def interrupt_fields(interrupt: Interrupt) -> dict[str, Any]:
    return {name: getattr(interrupt, name) for name in ("id", "run_id", "node", "info", "deadline")}


def say_runs(runs: Iterable[RunSummary]) -> None:
    say_table(["RUN", "GRAPH", "STATUS", "CREATED", "TOOK", "THREAD", "TENANT", "DETAIL"], map(_row, runs))


def _row(run: RunSummary) -> list[str | None]:
    took = duration(run.updated - run.created) if run.status.finished else None
    detail = describe_error(run.error) if run.error else None
    if run.waiting:
        detail = f"waits for {describe_wait(run.waiting[0])}{', and more' if run.waiting[1:] else ''}"
    if run.progress:
        detail = "; ".join(filter(None, [f"items: {describe_progress(run.progress)}", detail]))
    return [run.id, run.graph, run.status, moment(run.created), took, run.thread, run.tenant, detail]


def describe_progress(progress: Progress) -> str:
    failed = f", {progress.failed:,} failed" if progress.failed else ""
    return f"{progress.succeeded + progress.failed:,} of {progress.total:,} finished{failed}"


def describe_error(error: ErrorInfo) -> str:
    message = without_passwords(error.message)  # Before the cut, which could hide that a text is a URL.
    if len(message) > _WIDEST_MESSAGE:
        message = message[:_WIDEST_MESSAGE] + "..."
    return f"{error.type}{f' at {error.node}' if error.node else ''}: {message}"


def describe_wait(wait: Waiting) -> str:
    return summaries.describe_wait(wait, moment)
