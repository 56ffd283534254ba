"""The commands that take either runs' ids or the filters of `runs list`."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, Any

import typer

from .. import AsyncRun, RunSummary, Status
from ..errors import OrchestratorError, UnreadableRecord
from ..process.settings import Settings
from ..protocol.summaries import WEBHOOK_GRAPH
from .batches import apply_to_all
from .confirming import Yes, check_can_ask, confirm
from .connecting import connect, find_run
from .filters import Filters, with_filters
from .options import CONNECTION, Follow, Json, with_settings
from .output import complain, counted, say_json
from .summaries import run_fields, say_runs
from .watching import report

OneRun = Annotated[str | None, typer.Argument(metavar="[RUN]", help="The run's id. Or else give filters.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="List the runs, and change nothing.")]

# The second look at running runs finds those that were resumed meanwhile.
_UNFINISHED = (Status.PENDING, Status.RUNNING, Status.PAUSED, Status.RUNNING)
_FINISHED = (Status.SUCCEEDED, Status.FAILED, Status.CANCELLED)


@with_settings(*CONNECTION)
@with_filters
def cancel(
    settings: Settings,
    filters: Filters,
    run_id: OneRun = None,
    dry_run: DryRun = False,
    json: Json = False,
    yes: Yes = False,
) -> None:
    """Stop a run and its tasks, or every unfinished run that passes the filters."""
    named = _named(run_id, filters)
    if run_id is not None and not dry_run:
        with connect(settings) as client:
            report(find_run(client, run_id, filters.get("tenant")).cancel(), False, json)
        return
    _check_status(filters, _UNFINISHED, "Only a pending, running or paused run can be cancelled.")
    runs = _choose(settings, named, filters, _UNFINISHED, deliveries=False)
    _confirm_whole_tenant(yes or dry_run, "Cancel", runs, filters, settings)

    async def action(run: AsyncRun[Any]) -> str:
        await run.cancel()
        return Status.CANCELLED

    if dry_run:
        _preview(runs, "cancel", json)
    else:  # The newest go first, so that a thread's queued turns do not start as the earlier ones end.
        apply_to_all(settings, [run.id for run in runs], None, action, "Cancelled", json)


@with_settings(*CONNECTION)
@with_filters
def retry(
    settings: Settings,
    filters: Filters,
    run_id: OneRun = None,
    dry_run: DryRun = False,
    follow: Follow = False,
    json: Json = False,
    yes: Yes = False,
) -> None:
    """Carry on with a failed or cancelled run, or with every failed run that passes the filters.

    Tasks that finished do not run again.
    """
    named = _named(run_id, filters)
    if run_id is not None and not dry_run:
        with connect(settings) as client:
            report(find_run(client, run_id, filters.get("tenant")).retry(), follow, json)
        return
    if follow:
        raise typer.BadParameter("It needs the id of one run, and no --dry-run.", param_hint="--follow")
    _check_status(filters, _FINISHED[1:], "Only a failed or cancelled run can be retried.")
    runs = _choose(settings, named, filters, [Status.FAILED], deliveries=False)
    _confirm_whole_tenant(yes or dry_run, "Retry", runs, filters, settings)
    if dry_run:
        _preview(runs, "retry", json)
        return
    with connect(settings) as client:
        fleet = client.status()
    served = {graph for each in fleet.members if each.role == "coordinator" for graph in each.graphs}
    served |= {WEBHOOK_GRAPH} if fleet.webhooks and fleet.webhooks["coordinators"] else set()
    graphs = {run.id: run.graph for run in reversed(runs)}

    async def action(run: AsyncRun[Any]) -> str:
        if graphs[run.id] not in served:  # The request would wait for ever, and hold up the other runs.
            raise OrchestratorError(f"No coordinator that has the graph {graphs[run.id]!r} is alive.")
        return await (await run.retry()).status()

    apply_to_all(settings, list(graphs), None, action, "Retried", json)


@with_settings(*CONNECTION)
@with_filters
def delete(
    settings: Settings,
    filters: Filters,
    run_ids: Annotated[
        list[str] | None, typer.Argument(metavar="[RUN]...", help="The runs' ids. Or else give filters.")
    ] = None,
    dry_run: DryRun = False,
    json: Json = False,
    force: Annotated[bool, typer.Option("--force", help="Cancel and remove unfinished runs too.")] = False,
    yes: Yes = False,
) -> None:
    """Remove finished runs, with their events and values: those named, or all that pass the filters."""
    named = _named(run_ids, filters)
    if not force:
        _check_status(filters, _FINISHED, "Add --force to delete runs that are not finished.")
    if not named and not dry_run:
        check_can_ask(yes, "Deleting by filters cannot be undone")

    async def action(run: AsyncRun[Any]) -> str:
        with suppress(UnreadableRecord):  # A run whose own record is damaged can still be removed.
            await run
        await run.delete(force=force)
        return "deleted"

    if named and not dry_run:
        apply_to_all(settings, named, filters.get("tenant"), action, "Deleted", json)
        return
    runs = _choose(settings, named, filters, [None] if force else _FINISHED, deliveries=True)
    if dry_run:
        _preview(runs, "delete", json)
    else:
        confirm(yes or not runs, f"Delete {counted(len(runs), 'run')}", settings)
        apply_to_all(settings, [run.id for run in runs], None, action, "Deleted", json)


def _named(given: str | list[str] | None, filters: Filters) -> list[str]:
    """The ids that were given. Refuses a command that has both ids and filters, or neither."""
    named = [given] if isinstance(given, str) else list(dict.fromkeys(given or ()))
    if not named and not filters:
        raise typer.BadParameter("Give a run's id, or a filter such as --status or --graph.")
    if named and filters.keys() - {"tenant"}:
        raise typer.BadParameter("Give either a run's id or filters. Only --tenant can go with an id.")
    return named


def _confirm_whole_tenant(
    yes: bool, verb: str, runs: Sequence[RunSummary], filters: Filters, settings: Settings
) -> None:
    """`--tenant` alone may be a command for one run, whose id the shell has expanded to nothing."""
    if filters.keys() == {"tenant"}:
        check_can_ask(yes, "With no id, this takes the whole tenant's runs")
        confirm(yes or not runs, f"{verb} {counted(len(runs), 'run')} of {filters['tenant']!r}", settings)


def _check_status(filters: Filters, allowed: Sequence[Status], rule: str) -> None:
    if "status" in filters and filters["status"] not in allowed:
        raise typer.BadParameter(rule, param_hint="--status")


def _choose(
    settings: Settings,
    named: list[str],
    filters: Filters,
    statuses: Sequence[Status | None],
    deliveries: bool,
) -> list[RunSummary]:
    """All the runs to act on, newest first. `statuses` apply unless the filters have one.

    Without `deliveries`, webhook deliveries are chosen only by their graph's name. They share their run's
    tenant, but to cancel one loses the news of an ending, and to retry one posts old news.
    """
    with connect(settings) as client:
        if named:
            return [find_run(client, run_id, filters.get("tenant")).summary() for run_id in named]
        queries = [filters] if "status" in filters else [filters | {"status": each} for each in statuses]
        found = {run.id: run for query in queries for run in client.runs(**query, limit=None)}
    runs = [run for run in found.values() if deliveries or "graph" in filters or run.graph != WEBHOOK_GRAPH]
    if spared := len(found) - len(runs):
        complain(f"Left out {counted(spared, 'run')} of {WEBHOOK_GRAPH}. Choose deliveries with --graph.")
    return sorted(runs, key=lambda run: run.created, reverse=True)


def _preview(runs: Sequence[RunSummary], verb: str, json: bool) -> None:
    if json:
        for run in runs:
            say_json(run_fields(run))
    else:
        say_runs(runs)
    complain(f"Would {verb} {counted(len(runs), 'run')}. Nothing has changed.")
