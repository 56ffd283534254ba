"""The commands that list runs and their open questions."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Annotated, Literal

import typer

from .. import ErrorInfo, RunSummary, Status
from ..process.settings import Settings
from .connecting import connect, find_run
from .filters import Filters, with_filters
from .options import CONNECTION, Json, Limit, with_settings
from .output import as_json, complain, moment, say_json, say_table
from .summaries import describe_error, error_fields, interrupt_fields, run_fields, say_runs

_WORD = re.compile(r"[\w-]+")


@with_settings(*CONNECTION)
@with_filters
def list_runs(
    settings: Settings,
    filters: Filters,
    before: Annotated[str | None, typer.Option(metavar="RUN", help="Only runs older than this one.")] = None,
    group_by: Annotated[
        Literal["error"] | None, typer.Option(help="Count the failed runs that have each error.")
    ] = None,
    limit: Limit = 50,
    json: Json = False,
) -> None:
    """List runs, newest first, with what each waits for or why it failed."""
    with connect(settings) as client:
        if before is not None:
            before = find_run(client, before, filters.get("tenant")).id
        if group_by:
            filters.setdefault("status", Status.FAILED)
            _say_errors(client.runs(**filters, before=before, limit=None), limit, json)
            return
        found = client.runs(**filters, before=before, limit=limit + 1)
    shown = found[:limit]
    if json:
        say_json([run_fields(run) for run in shown])
        return
    say_runs(shown)
    if len(found) > limit:
        complain(f"There are more. Add: --before {shown[-1].id}")


def _say_errors(runs: Sequence[RunSummary], limit: int, json: bool) -> None:
    groups: dict[object, list[tuple[RunSummary, ErrorInfo]]] = defaultdict(list)
    for run in runs:
        if error := run.error:
            groups[run.graph, error.node, error.type, _pattern(error.message, run.id)].append((run, error))
    rows = [(len(group), *group[0]) for group in sorted(groups.values(), key=len, reverse=True)[:limit]]
    if json:
        say_json(
            [
                {"count": count, "graph": run.graph, "example": run.id, "error": error_fields(error)}
                for count, run, error in rows
            ]
        )
        return
    say_table(
        ["RUNS", "GRAPH", "EXAMPLE", "ERROR"],
        ([count, run.graph, run.id, describe_error(error)] for count, run, error in rows),
    )
    if len(groups) > limit:
        complain(f"There are {len(groups):,} errors in all. Raise --limit to see the others.")


def _pattern(message: str, run_id: str) -> str:
    """The message without the ids and numbers that differ from one run to the next."""
    general = message.replace(repr(run_id), "#")
    return _WORD.sub(lambda word: "#" if any(map(str.isdigit, word[0])) else word[0], general)


@with_settings(*CONNECTION)
def interrupts(
    settings: Settings,
    graph: Annotated[str | None, typer.Option(help="Only those of this graph's runs.")] = None,
    tenant: Annotated[str | None, typer.Option(help="Only those of this tenant's runs.")] = None,
    limit: Limit = 100,
    json: Json = False,
) -> None:
    """List the questions that runs are waiting on."""
    with connect(settings) as client:
        found = client.interrupts(graph=graph, tenant=tenant, limit=limit)
    if json:
        say_json([interrupt_fields(each) for each in found])
    else:
        say_table(
            ["RUN", "INTERRUPT", "NODE", "DEADLINE", "INFO"],
            ([i.run_id, i.id, i.node, i.deadline and moment(i.deadline), as_json(i.info)] for i in found),
        )
