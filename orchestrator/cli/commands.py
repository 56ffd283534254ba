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
from . import fleet, local, processes, runs
from .output import as_json, complain, one_line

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
    for command in (local.dev, local.run, processes.coordinator, processes.worker):
        root.command()(command)
    root.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})(
        processes.flower
    )

    for command in (runs.submit, runs.interrupts, fleet.graphs, fleet.status, fleet.check):
        root.command()(command)

    of_runs = _group("Look at and steer runs.")
    of_runs.command("list")(runs.list_runs)
    for command in (runs.show, runs.watch, runs.resume, runs.cancel, runs.retry, runs.fork, runs.delete):
        of_runs.command()(command)
    root.add_typer(of_runs, name="runs")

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
        complain("error: " + " ".join(str(error.args[0]).split()))
        if isinstance(error, NodeFailed) and error.traceback:
            complain(error.traceback.rstrip())
        sys.exit(UNAVAILABLE if isinstance(error, StoreUnavailable) else FAILED)
