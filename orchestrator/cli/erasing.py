"""The command that removes a tenant's data."""

from __future__ import annotations

from typing import Annotated

import typer

from ..process.settings import Settings
from .confirming import Yes, check_can_ask, confirm
from .connecting import connect
from .options import CONNECTION, Json, with_settings
from .output import complain, counted, say, say_json


@with_settings(*CONNECTION)
def erase(
    settings: Settings,
    tenant: Annotated[str, typer.Option(help="The tenant whose data goes.")],
    yes: Yes = False,
    json: Json = False,
) -> None:
    """Remove all of a tenant's data, even its unfinished runs. This cannot be undone."""
    check_can_ask(yes, "Erasing cannot be undone")
    with connect(settings) as client:
        # The counts show a misspelt name, which would otherwise be erased with success.
        runs, schedules = len(client.runs(tenant=tenant, limit=None)), client.schedules(tenant=tenant)
        what = f"the tenant {tenant!r}, with {counted(runs, 'run')} and {counted(len(schedules), 'schedule')}"
        confirm(yes, f"Erase all data of {what}", settings)
        client.erase(tenant=tenant)
    declared = [each.name for each in schedules if each.declared]
    if json:
        counts = {"runs": runs, "schedules": len(schedules), "declared_schedules": declared}
        say_json({"tenant": tenant, "status": "erased", **counts})
    else:
        say(f"Erased {what}.")
    for name in declared:
        complain(
            f"The schedule {name!r} comes back, and starts runs, while a coordinator's code declares it. "
            "Take it out of the code, deploy, and erase again."
        )
