"""The flags that choose runs, which `runs list`, `usage` and the bulk commands share."""

from __future__ import annotations

from typing import Annotated, Any

import typer

from .. import Status
from ..errors import OrchestratorError
from .inputs import read_labels
from .options import with_flags_of
from .times import read_past

Filters = dict[str, Any]
"""The keyword arguments of `client.runs` whose flags were given."""


def _read(
    status: Annotated[Status | None, typer.Option(help="Only runs that have this status.")] = None,
    graph: Annotated[str | None, typer.Option(help="Only runs of this graph.")] = None,
    thread: Annotated[str | None, typer.Option(help="Only turns of this thread. Needs --graph.")] = None,
    tenant: Annotated[str | None, typer.Option(help="Only runs of this tenant.")] = None,
    label: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=VALUE", help="Only runs with this label. May be repeated."),
    ] = None,
    parent: Annotated[
        str | None, typer.Option(metavar="RUN", help="Only this run's forks, follow-up runs and deliveries.")
    ] = None,
    since: Annotated[
        str | None, typer.Option(metavar="TIME", help="Only runs created since an ISO time, or an age: 2h.")
    ] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="Only runs created before then.")] = None,
) -> Filters:
    if thread is not None and graph is None:
        raise OrchestratorError("A thread belongs to a graph. Give --graph as well.")
    filters = {
        "status": status,
        "graph": graph,
        "thread": thread,
        "tenant": tenant,
        "labels": read_labels(label),
        "parent": parent,
        "since": None if since is None else read_past(since, "--since"),
        "until": None if until is None else read_past(until, "--until"),
    }
    return {name: value for name, value in filters.items() if value is not None}


with_filters = with_flags_of(_read, "filters")
