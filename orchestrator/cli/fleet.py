"""The commands that describe the cluster."""

from __future__ import annotations

from dataclasses import asdict, astuple
from typing import Annotated

import typer

from .. import FleetStatus
from ..process.settings import Settings
from ..store.redis.url import masked
from .connecting import connect
from .options import CONNECTION, Json, with_settings
from .output import counted, one_line, say, say_json, say_table


@with_settings(*CONNECTION)
def graphs(
    settings: Settings,
    graph: Annotated[
        str | None,
        typer.Argument(metavar="[GRAPH]", help="Print this graph's structure and schemas, as JSON."),
    ] = None,
    json: Json = False,
) -> None:
    """List the registered graphs. Shows how many live processes have each."""
    with connect(settings) as client:
        if graph is not None:
            return say_json(client.graph(graph))
        rows = [
            {"name": g.name, "coordinators": g.coordinators, "workers": g.workers} for g in client.graphs()
        ]
    if json:
        say_json(rows)
    else:
        say_table(["GRAPH", "COORDINATORS", "WORKERS"], (list(row.values()) for row in rows))


@with_settings(*CONNECTION)
def status(settings: Settings, json: Json = False) -> None:
    """List processes, queues, stranded runs and risks in Redis. Exits with 1 if work cannot be done."""
    with connect(settings) as client:
        fleet = client.status()
    if json:
        say_json({"redis": masked(settings.url), "namespace": settings.namespace} | asdict(fleet))
    else:
        say(f"Redis {masked(settings.url)}, namespace {settings.namespace}")
        _say_status(fleet)
    raise typer.Exit(1 if fleet.problems else 0)


def _say_status(fleet: FleetStatus) -> None:
    say("Runs: " + ", ".join(f"{count} {name}" for name, count in fleet.runs.items()))
    if blobs := fleet.blobs:
        say(one_line(f"Blobs: values above {blobs.threshold:,} bytes go to {blobs.url}"))
    if fleet.webhooks:
        planners, senders = fleet.webhooks["coordinators"], fleet.webhooks["workers"]
        say(f"Webhooks: allowed by {counted(planners, 'coordinator')} and {counted(senders, 'worker')}")
    say("")
    say_table(
        ["PROCESS", "ROLE", "SLOTS", "QUEUES", "GRAPHS"],
        (
            [m.id, m.role, m.slots or None, ",".join(m.queues) or None, ",".join(m.graphs)]
            for m in fleet.members
        ),
    )
    say("")
    say_table(["QUEUE", "WAITING", "SLOTS"], map(astuple, fleet.queues))
    remarks = [f"Problem: {text}" for text in fleet.problems] + [
        f"Warning: {text}" for text in fleet.warnings
    ]
    for line in ["", *remarks] if remarks else ():
        say(one_line(line))
