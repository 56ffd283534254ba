"""The commands that list and steer schedules."""

from __future__ import annotations

from typing import Annotated, Any

import typer

from .. import Schedule, ScheduleSummary
from ..process.settings import Settings
from ..protocol.records import Joining
from ..protocol.schedules import Missed, Overlap
from .connecting import connect
from .inputs import FORMS, read_json
from .options import CONNECTION, Follow, GraphName, Json, Limit, with_settings
from .output import complain, moment, one_line, say, say_json, say_table
from .submitting import with_run_options
from .times import read_duration
from .watching import report

Name = Annotated[str, typer.Argument(metavar="NAME", help="The schedule's name.")]
Tenant = Annotated[str | None, typer.Option(help="The schedule's tenant.")]


@with_settings(*CONNECTION)
def list_schedules(
    settings: Settings,
    tenant: Annotated[str | None, typer.Option(help="Only this tenant's schedules.")] = None,
    limit: Limit = 1000,
    json: Json = False,
) -> None:
    """List schedules, with the next tick and the last run of each."""
    with connect(settings) as client:
        found = client.schedules(tenant=tenant, limit=limit + 1)
    if json:
        say_json(found[:limit])
    else:
        say_table(
            ["SCHEDULE", "TENANT", "GRAPH", "WHEN", "STATUS", "NEXT", "LAST RUN"],
            (
                [s.name, s.tenant, s.graph, _when(s), s.status, s.next and moment(s.next), s.last_run]
                for s in found[:limit]
            ),
        )
    if len(found) > limit:
        complain("There are more. Raise --limit.")


@with_settings(*CONNECTION)
def show(settings: Settings, name: Name, tenant: Tenant = None, json: Json = False) -> None:
    """Show a schedule's timing, policies and ticks."""
    with connect(settings) as client:
        found = client.schedule(name, tenant=tenant).summary()
    if json:
        say_json(found)
        return
    say(one_line(f"Schedule {found.name} of {found.graph}: {found.status}"))
    facts = {
        "Tenant": found.tenant,
        "When": _when(found),
        "Source": "an app's code" if found.declared else "a client",
        "Overlap": found.overlap,
        "Missed": found.missed,
        "Next tick": found.next and moment(found.next),
        "Queued ticks": found.queued,
        "Last run": found.last_run,
        "Last tick": found.last_tick and moment(found.last_tick),
        "Last skipped": found.last_skipped and moment(found.last_skipped),
    }
    for fact, value in facts.items():
        if value:
            say(one_line(f"{fact}: {value}"))


@with_settings(*CONNECTION)
@with_run_options
def put(
    settings: Settings,
    run_options: dict[str, Any],
    name: Name,
    graph: GraphName,
    input: Annotated[str, typer.Argument(metavar="[INPUT]", help=f"Each run's input: {FORMS}.")] = "null",
    cron: Annotated[str | None, typer.Option(help="A cron expression, such as '0 3 * * *'.")] = None,
    zone: Annotated[str, typer.Option(help="The time zone of --cron, such as Europe/Oslo.")] = "UTC",
    every: Annotated[
        str | None, typer.Option(metavar="DURATION", help="The time between ticks, such as 90 or 15m.")
    ] = None,
    overlap: Annotated[Overlap, typer.Option(help="What a tick does while the last run goes on.")] = "skip",
    missed: Annotated[Missed, typer.Option(help="Which ticks run after an outage.")] = "latest",
    if_busy: Annotated[
        Joining | None, typer.Option(help="What to do if another turn holds the thread.")
    ] = None,
    json: Json = False,
) -> None:
    """Make a schedule, or replace the whole definition of the one that has this name and tenant."""
    if (cron is None) == (every is None):
        raise typer.BadParameter("Give either --cron or --every.")
    schedule = Schedule(
        name,
        graph,
        cron=cron,
        zone=zone,
        every=None if every is None else read_duration(every, "--every"),
        input=read_json(input),
        overlap=overlap,
        missed=missed,
        if_busy=if_busy,
        **run_options,
    )
    with connect(settings) as client:
        _report(client.put_schedule(schedule).summary(), json)


@with_settings(*CONNECTION)
def pause(settings: Settings, name: Name, tenant: Tenant = None, json: Json = False) -> None:
    """Start no more runs until the schedule is resumed. Runs that have started go on."""
    with connect(settings) as client:
        _report(client.schedule(name, tenant=tenant).pause().summary(), json)


@with_settings(*CONNECTION)
def resume(settings: Settings, name: Name, tenant: Tenant = None, json: Json = False) -> None:
    """Carry on from the next tick."""
    with connect(settings) as client:
        _report(client.schedule(name, tenant=tenant).resume().summary(), json)


@with_settings(*CONNECTION)
def trigger(
    settings: Settings, name: Name, tenant: Tenant = None, follow: Follow = False, json: Json = False
) -> None:
    """Start one extra run now, and print its id."""
    with connect(settings) as client:
        report(client.schedule(name, tenant=tenant).trigger(), follow, json, new=True)


@with_settings(*CONNECTION)
def delete(settings: Settings, name: Name, tenant: Tenant = None, json: Json = False) -> None:
    """Remove a schedule, and leave its runs."""
    with connect(settings) as client:
        client.schedule(name, tenant=tenant).delete()
    if json:
        say_json({"name": name, "tenant": tenant, "status": "deleted"})
    else:
        say(f"Schedule {name} is deleted.")


def describe_timing(cron: str | None, zone: str, every: float | None) -> str:
    return f"{cron} ({zone})" if every is None else f"every {every:.12g} s"


def _when(schedule: ScheduleSummary) -> str:
    return describe_timing(schedule.cron, schedule.zone, schedule.every)


def _report(schedule: ScheduleSummary, json: bool) -> None:
    if json:
        say_json(schedule)
    else:
        tick = "" if schedule.next is None else f" Its next tick is at {moment(schedule.next)}."
        say(f"Schedule {schedule.name} is {schedule.status}.{tick}")
