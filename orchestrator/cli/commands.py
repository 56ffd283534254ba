"""The command tree, and how an error ends a command."""

from __future__ import annotations

import os
import signal
import sys
import warnings
from importlib.metadata import version
from typing import Annotated

import typer

from ..errors import Interrupted, NodeFailed, OrchestratorError, StoreUnavailable
from . import (
    bulk,
    checking,
    erasing,
    fleet,
    keys,
    listing,
    local,
    memory,
    processes,
    schedules,
    showing,
    steering,
    submitting,
    threads,
    usage,
)
from .options import as_default
from .output import as_json, complain, error_line, one_line

FAILED, PAUSED, UNAVAILABLE = 1, 3, 4


def _group(summary: str) -> typer.Typer:
    return typer.Typer(
        help=summary,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )


def _show_version(wanted: bool) -> None:
    if wanted:
        print(version("pregel-orchestrator"))
        raise typer.Exit


def _root(
    _version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Durable graphs and agents on Celery and Redis.

    Exit codes: 0 success, 1 an error or a failed run, 2 wrong usage, 3 a paused run, 4 Redis is unavailable.
    """


def _build() -> typer.Typer:
    root = _group(_root.__doc__ or "")
    root.callback()(_root)
    for command in (local.dev, local.run, processes.coordinator, processes.worker, processes.serve):
        root.command()(command)
    root.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})(
        processes.flower
    )

    for command in (submitting.submit, listing.interrupts, usage.usage, erasing.erase):
        root.command()(command)
    for command in (fleet.graphs, fleet.status, checking.check):
        root.command()(command)

    of_runs = _group("Look at and steer runs.")
    of_runs.command("list")(listing.list_runs)
    for command in (showing.show, showing.watch, showing.failures):
        of_runs.command()(command)
    for command in (steering.resume, steering.signal, steering.fork):
        of_runs.command()(command)
    for command in (bulk.cancel, bulk.retry, bulk.delete):
        of_runs.command()(command)
    root.add_typer(of_runs, name="runs")

    of_schedules = _group("List and steer schedules. Without a command, list them.")
    of_schedules.callback(invoke_without_command=True)(as_default(schedules.list_schedules))
    of_schedules.command("list")(schedules.list_schedules)
    for command in (schedules.show, schedules.put, schedules.pause, schedules.resume):
        of_schedules.command()(command)
    for command in (schedules.trigger, schedules.delete):
        of_schedules.command()(command)
    root.add_typer(of_schedules, name="schedules", no_args_is_help=False)

    of_threads = _group("List, prune and delete threads.")
    of_threads.command("list")(threads.list_threads)
    of_threads.command()(threads.prune)
    of_threads.command()(threads.delete)
    root.add_typer(of_threads, name="threads")

    of_memory = _group("Read and change what nodes keep in ctx.memory.")
    of_memory.command("list")(memory.list_keys)
    for command in (memory.get, memory.put, memory.delete):
        of_memory.command()(command)
    root.add_typer(of_memory, name="memory")

    of_cache = _group("Clear cached results.")
    of_cache.command()(memory.clear)
    root.add_typer(of_cache, name="cache")

    of_keys = _group("Make, list and revoke the keys of the HTTP API.")
    of_keys.command()(keys.create)
    of_keys.command("list")(keys.list_keys)
    of_keys.command()(keys.revoke)
    root.add_typer(of_keys, name="keys")

    graph = _group("Look at a graph's code.")
    graph.command()(local.draw)
    root.add_typer(graph, name="graph")
    return root


def main() -> None:
    """Run the command line. An `OrchestratorError` becomes a message on standard error and an exit code."""
    if os.getpid() == 1:
        signal.signal(signal.SIGTERM, processes.exit_at_once)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_where, **_more: complain(f"warning: {message}")
            _build()(prog_name="orchestrator")
    except Interrupted as paused:
        asked = "".join(f" {each.node} asks {as_json(each.info)}." for each in paused.interrupts[:3])
        advice = f"To go on: orchestrator runs resume {paused.run_id} [ANSWER]"
        complain(one_line(f"Run {paused.run_id} is paused.{asked} {advice}"))
        sys.exit(PAUSED)
    except OrchestratorError as error:
        complain("error: " + error_line(error))
        if isinstance(error, NodeFailed) and error.traceback:
            complain(error.traceback.rstrip())
        sys.exit(UNAVAILABLE if isinstance(error, StoreUnavailable) else FAILED)
