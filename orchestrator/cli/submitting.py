"""The command that starts a run, and the flags that it shares with `schedules put`."""

from __future__ import annotations

from typing import Annotated, Any, Literal

import typer

from ..execution import tracing
from ..process.settings import Settings
from .connecting import connect, has_blobs
from .inputs import FORMS, Input, read_json, read_labels
from .options import CONNECTION, Follow, GraphName, Json, with_flags_of, with_settings
from .times import read_delay
from .watching import report


def _read(
    tenant: Annotated[str | None, typer.Option(help="Whose run it is.")] = None,
    label: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="A label for the run. May be repeated.")
    ] = None,
    priority: Annotated[int, typer.Option(help="From -100 to 100. Higher goes first in a tenant.")] = 0,
    thread: Annotated[str | None, typer.Option(help="The thread that the run is a turn of.")] = None,
    options: Annotated[
        str | None, typer.Option(metavar="JSON", help=f"What nodes read as ctx.options: {FORMS}.")
    ] = None,
    node_options: Annotated[
        str | None, typer.Option(metavar="JSON", help="Further options for single nodes, by their paths.")
    ] = None,
    max_steps: Annotated[int | None, typer.Option(min=1, help="Replaces the graph's step limit.")] = None,
    timeout: Annotated[float | None, typer.Option(min=0.001, help="Fail after this many seconds.")] = None,
    then: Annotated[
        str | None, typer.Option(metavar="GRAPH", help="A graph to start when the run ends.")
    ] = None,
    webhook: Annotated[
        str | None, typer.Option(metavar="URL", help="Where to post the run's summary when it ends.")
    ] = None,
) -> dict[str, Any]:
    return {
        "tenant": tenant,
        "labels": read_labels(label),
        "priority": priority,
        "thread": thread,
        "options": None if options is None else read_json(options),
        "node_options": None if node_options is None else read_json(node_options),
        "max_steps": max_steps,
        "timeout": timeout,
        "then": then,
        "webhook": webhook,
    }


with_run_options = with_flags_of(_read, "run_options")


@with_settings(*CONNECTION)
@with_run_options
def submit(
    settings: Settings,
    run_options: dict[str, Any],
    graph: GraphName,
    input: Input,
    run_id: Annotated[str | None, typer.Option(help="An id that makes repeating this command safe.")] = None,
    stream: Annotated[bool, typer.Option("--stream", help="Make every node's chunks events.")] = False,
    if_busy: Annotated[
        Literal["enqueue", "reject", "cancel", "dismiss"] | None,
        typer.Option(help="What to do if another turn holds the thread."),
    ] = None,
    delay: Annotated[
        str | None, typer.Option(metavar="TIME", help="Start after a duration such as 2h, or at an ISO time.")
    ] = None,
    by: Annotated[str | None, typer.Option(metavar="NAME", help="Who submits, for the run's log.")] = None,
    follow: Follow = False,
    json: Json = False,
) -> None:
    """Start a run on the cluster and print its id."""
    value = read_json(input, lambda: has_blobs(settings))
    start = None if delay is None else read_delay(delay, "--delay")
    tracing.export("client")
    with connect(settings) as client:
        run = client.submit(
            graph, value, run_id=run_id, stream=stream, if_busy=if_busy, delay=start, by=by, **run_options
        )
        report(run, follow, json, new=True)
