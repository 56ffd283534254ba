"""The commands that give something to one run: an answer, a signal or another state."""

from __future__ import annotations

from typing import Annotated, Any

import typer

from ..process.settings import Settings
from .connecting import connect, find_run
from .inputs import FORMS, read_json
from .options import CONNECTION, Follow, Json, RunId, RunTenant, with_settings
from .watching import report

State = Annotated[str | None, typer.Option(metavar="JSON", help=f"A new state: {FORMS}.")]


@with_settings(*CONNECTION)
def resume(
    settings: Settings,
    run_id: RunId,
    answer: Annotated[str | None, typer.Argument(help=f"The answer: {FORMS}.")] = None,
    interrupt: Annotated[str | None, typer.Option(metavar="ID", help="Which interrupt it answers.")] = None,
    state: State = None,
    by: Annotated[str | None, typer.Option(metavar="NAME", help="Who answers, for the run's log.")] = None,
    tenant: RunTenant = None,
    follow: Follow = False,
    json: Json = False,
) -> None:
    """Answer an interrupt, or carry on with a paused run."""
    values, options = [] if answer is None else [read_json(answer)], _state(state)
    if interrupt is not None:
        options["answers"] = {interrupt: values.pop() if values else None}
    with connect(settings) as client:
        report(find_run(client, run_id, tenant).resume(*values, by=by, **options), follow, json)


@with_settings(*CONNECTION)
def signal(
    settings: Settings,
    run_id: RunId,
    name: Annotated[str, typer.Argument(help="The name that the node gives to ctx.receive.")],
    value: Annotated[str, typer.Argument(help=f"The value: {FORMS}.")] = "null",
    id: Annotated[str | None, typer.Option(help="An id that makes repeating this command safe.")] = None,
    by: Annotated[str | None, typer.Option(metavar="NAME", help="Who sends it, for the run's log.")] = None,
    tenant: RunTenant = None,
    follow: Follow = False,
    json: Json = False,
) -> None:
    """Send a signal to a run, which keeps it until a node receives it."""
    sent = read_json(value)
    with connect(settings) as client:
        report(find_run(client, run_id, tenant).signal(name, sent, id=id, by=by), follow, json)


@with_settings(*CONNECTION)
def fork(
    settings: Settings,
    run_id: RunId,
    step: Annotated[int | None, typer.Argument(help="The step to carry on from.")] = None,
    failed: Annotated[
        bool, typer.Option("--failed", help="Run the failed items again, and reuse the others.")
    ] = False,
    state: State = None,
    tenant: RunTenant = None,
    follow: Follow = False,
    json: Json = False,
) -> None:
    """Start a new run from one of a run's steps, or for its failed items, and print its id."""
    if failed == (step is not None):
        raise typer.BadParameter("Give either a STEP or --failed.")
    options = _state(state)
    with connect(settings) as client:
        report(find_run(client, run_id, tenant).fork(step, failed=failed, **options), follow, json, new=True)


def _state(argument: str | None) -> dict[str, Any]:
    return {} if argument is None else {"state": read_json(argument)}
