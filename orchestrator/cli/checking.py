"""The command that tries new code against the cluster's unfinished runs."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, redirect_stdout
from typing import Annotated

import typer

from ..client.schedules import declarations
from ..engine.stranding import misfit, unfinished_ids
from ..errors import UnknownGraph, UnreadableRecord
from ..graph.plan import Plan
from ..process.connect import open_store
from ..process.loading import load_app, load_plans
from ..process.settings import Settings
from ..protocol.summaries import WEBHOOK_GRAPH
from ..store.roles import Store
from .options import CONNECTION, Json, with_settings
from .output import counted, say, say_json, say_table


@with_settings("app", *CONNECTION, "webhook_prefixes")
def check(
    settings: Settings,
    graph: Annotated[
        list[str] | None, typer.Option(help="Check only this graph's runs. May be repeated.")
    ] = None,
    json: Json = False,
) -> None:
    """List the unfinished runs that this code could not continue. Exits with 1 if there are any."""
    with redirect_stdout(sys.stderr):  # What the module prints must not spoil the JSON.
        plans = load_plans(settings.app)
        with closing(open_store(settings)) as store:
            if unknown := sorted(set(graph or ()).difference(plans, store.graphs())):
                raise UnknownGraph(f"Neither the module nor the cluster has a graph named {unknown[0]!r}.")
            _check_schedules(store, plans, settings)
            verdicts = list(_verdicts(store, plans, graph))
    rows = [row for row in verdicts if row["reason"]]
    if json:
        say_json({"checked": len(verdicts), "stranded": rows})
    elif rows:
        say_table(["RUN", "GRAPH", "STATUS", "REASON"], (list(row.values()) for row in rows))
        say(f"\nThis code cannot continue {len(rows)} of {counted(len(verdicts), 'unfinished run')}.")
    else:
        say(f"Checked {counted(len(verdicts), 'unfinished run')}. This code strands none.")
    raise typer.Exit(1 if rows else 0)


def _check_schedules(store: Store, plans: Mapping[str, Plan], settings: Settings) -> None:
    """Raises if a coordinator would refuse the module's schedules, or nothing could run one."""
    prefixes = settings.allowed_webhooks or [
        prefix for member in store.members() for prefix in member.webhook_prefixes
    ]
    known = {None, *plans, *store.graphs()}
    for each in declarations(load_app(settings, runs_nodes=False).schedules, plans, prefixes):
        if unknown := {each.graph, each.attributes.then} - known:
            raise UnknownGraph(
                f"The schedule {each.name!r} names the graph {unknown.pop()!r}, "
                "which neither the module nor the cluster has."
            )


def _verdicts(
    store: Store, plans: Mapping[str, Plan], graphs: Sequence[str] | None
) -> Iterator[dict[str, str | None]]:
    for run_id in unfinished_ids(store):
        try:
            run = store.run(run_id)
        except UnreadableRecord as error:
            yield {"id": run_id, "graph": None, "status": None, "reason": str(error)}
            continue
        if run is None or run.status.finished or run.graph == WEBHOOK_GRAPH:
            continue
        if not graphs or run.graph in graphs:
            yield {
                "id": run_id,
                "graph": run.graph,
                "status": run.status,
                "reason": misfit(store, plans, run),
            }
