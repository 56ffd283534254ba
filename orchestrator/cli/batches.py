"""Does one thing to each of many runs, a few at a time."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import typer

from .. import AsyncRun
from ..errors import OrchestratorError, StoreUnavailable
from ..process.settings import Settings
from .connecting import connect_async
from .output import complain, counted, error_line, progress_bars, say, say_json

AT_ONCE = 32
"""Enough to fill two of a coordinator's batches, and few enough to leave it time for other runs."""

Action = Callable[[AsyncRun[Any]], Awaitable[str]]
"""Changes a run, and gives the run's new status."""


def apply_to_all(
    settings: Settings, run_ids: Sequence[str], tenant: str | None, action: Action, verb: str, json: bool
) -> None:
    """Print a line for each run, and a summary. Exits with 1 if any run refused. `verb` is as in "Retried".

    Only Ctrl-C, or a Redis that is unavailable, keeps the remaining runs from being tried.
    """
    left, begun, done, refused = iter(run_ids), 0, 0, 0
    progress = progress_bars()
    bar = progress.add_task(verb, total=len(run_ids))
    # A line on standard output would be drawn over the bar, so on a terminal those lines come afterwards.
    held: list[tuple[str, str]] = []

    def announce(run_id: str, status: str) -> None:
        if json:
            say_json({"id": run_id, "status": status})
        else:
            say(f"Run {run_id} is {status}.")

    async def work(find: Callable[[str], AsyncRun[Any]]) -> None:
        nonlocal begun, done, refused
        for run_id in left:
            begun += 1
            try:
                status = await action(run := find(run_id))
            except StoreUnavailable:
                raise
            except OrchestratorError as error:
                refused, reason = refused + 1, error_line(error)
                complain(f"error: {reason}" if repr(run_id) in reason else f"error: Run {run_id!r}: {reason}")
            else:
                done += 1
                if progress.disable:
                    announce(run.id, status)
                else:
                    held.append((run.id, status))
            progress.advance(bar)

    async def work_together() -> None:
        async with connect_async(settings) as client:
            try:
                async with asyncio.TaskGroup() as group:
                    for _ in range(AT_ONCE):
                        group.create_task(work(lambda run_id: client.run(run_id, tenant=tenant)))
            except ExceptionGroup as errors:
                raise errors.exceptions[0] from None

    try:
        with progress:
            asyncio.run(work_together())
    finally:
        for each in held:
            announce(*each)
        if len(run_ids) != 1:
            others = {"refused": refused, "under way, which may have changed": begun - done - refused}
            remarks = "".join(f" {count:,} {what}." for what, count in others.items() if count)
            complain(f"{verb} {done:,} of {counted(len(run_ids), 'run')}.{remarks}")
    if refused:
        raise typer.Exit(1)
