"""The command that removes a tenant's data."""

from __future__ import annotations

import sys
from typing import Annotated

import typer

from ..process.settings import Settings
from .connecting import connect
from .options import CONNECTION, Json, with_settings
from .output import counted, say, say_json


@with_settings(*CONNECTION)
def erase(
    settings: Settings,
    tenant: Annotated[str, typer.Option(help="The tenant whose data goes.")],
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
    json: Json = False,
) -> None:
    """Remove all of a tenant's data, even its unfinished runs. This cannot be undone."""
    if not yes and not (sys.stdin and sys.stdin.isatty()):
        raise typer.BadParameter("Erasing cannot be undone, and there is no terminal to ask on. Add --yes.")
    with connect(settings) as client:
        # The counts show a misspelt name, which would otherwise be erased with success.
        runs, schedules = len(client.runs(tenant=tenant, limit=None)), len(client.schedules(tenant=tenant))
        what = f"the tenant {tenant!r}, with {counted(runs, 'run')} and {counted(schedules, 'schedule')}"
        if not yes:
            typer.confirm(
                f"Erase all data of {what}, in the namespace {settings.namespace}?", abort=True, err=True
            )
        client.erase(tenant=tenant)
    if json:
        say_json({"tenant": tenant, "status": "erased", "runs": runs, "schedules": schedules})
    else:
        say(f"Erased {what}.")
