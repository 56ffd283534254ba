"""The commands for what outlives runs: memory, and cached results."""

from __future__ import annotations

import warnings
from typing import Annotated

import typer

from ..errors import ClusterWarning, OrchestratorError
from ..process.settings import Settings
from .connecting import connect, has_blobs
from .inputs import FORMS, read_json
from .options import CONNECTION, Json, Limit, with_settings
from .output import as_json, complain, one_line, say, say_json, say_table
from .times import read_duration

Key = Annotated[str, typer.Argument(metavar="KEY", help="The value's key.")]
Tenant = Annotated[str | None, typer.Option(help="Whose memory. Without it, that of runs with no tenant.")]

_ABSENT = object()
_SHOWN_CHARACTERS = 100


@with_settings(*CONNECTION)
def get(settings: Settings, key: Key, tenant: Tenant = None, json: Json = False) -> None:
    """Print a value as JSON."""
    with connect(settings) as client:
        value = client.memory(tenant).get(key, _ABSENT)
    if value is _ABSENT:
        raise OrchestratorError(
            f"Memory has no key {key!r}. It may have expired, or have another --tenant or --namespace."
        )
    say_json(value)


@with_settings(*CONNECTION)
def put(
    settings: Settings,
    key: Key,
    value: Annotated[str, typer.Argument(metavar="VALUE", help=f"The value: {FORMS}.")],
    tenant: Tenant = None,
    ttl: Annotated[
        str | None, typer.Option(metavar="DURATION", help="Remove it after a duration such as 7d.")
    ] = None,
    json: Json = False,
) -> None:
    """Set a key's value."""
    given = read_json(value, lambda: has_blobs(settings))
    seconds = None if ttl is None else read_duration(ttl, "--ttl")
    with connect(settings) as client:
        client.memory(tenant).put(key, given, seconds)
    _say_done(key, "stored", json)


@with_settings(*CONNECTION)
def delete(settings: Settings, key: Key, tenant: Tenant = None, json: Json = False) -> None:
    """Remove a key, if it is there."""
    with connect(settings) as client:
        client.memory(tenant).delete(key)
    _say_done(key, "deleted", json)


@with_settings(*CONNECTION)
def list_keys(
    settings: Settings,
    prefix: Annotated[str, typer.Argument(metavar="[PREFIX]", help="What the keys start with.")] = "",
    tenant: Tenant = None,
    after: Annotated[str | None, typer.Option(metavar="KEY", help="The last key of the page before.")] = None,
    limit: Limit = 100,
    json: Json = False,
) -> None:
    """List keys in order, each with the start of its value. With --json, the values are whole."""
    with connect(settings) as client:
        found = list(client.memory(tenant).list(prefix, after=after, limit=limit + 1).items())
    if json:
        say_json([{"key": key, "value": value} for key, value in found[:limit]])
    else:
        say_table(["KEY", "VALUE"], ([key, _start_of(as_json(value))] for key, value in found[:limit]))
    if len(found) > limit:
        complain("There are more. Raise --limit, or pass the last key as --after.")


@with_settings(*CONNECTION)
def clear(
    settings: Settings,
    graph: Annotated[str | None, typer.Argument(metavar="[GRAPH]", help="Only this graph's results.")] = None,
    node: Annotated[
        str | None, typer.Argument(metavar="[NODE]", help="Only those of this node and the nodes inside it.")
    ] = None,
    tenant: Annotated[str | None, typer.Option(help="Only this tenant's. Without it, everybody's.")] = None,
    json: Json = False,
) -> None:
    """Remove cached results, so that their nodes run again."""
    with connect(settings) as client, warnings.catch_warnings(action="ignore", category=ClusterWarning):
        found = client.clear_cache(graph, node, tenant=tenant)
    if json:
        say_json({"graph": graph, "node": node, "tenant": tenant, "status": "cleared" if found else "empty"})
    elif found:
        say("The cached results are removed.")
    else:
        say("No cached result matches." + (" Check the node's name." if node else ""))


def _say_done(key: str, status: str, json: bool) -> None:
    if json:
        say_json({"key": key, "status": status})
    else:
        say(one_line(f"Key {key} is {status}."))


def _start_of(text: str) -> str:
    return text if len(text) <= _SHOWN_CHARACTERS else f"{text[:_SHOWN_CHARACTERS]}..."
