"""The commands for the keys of the HTTP API."""

from __future__ import annotations

from typing import Annotated, Literal

import typer

from ..process.settings import Settings
from .connecting import connect
from .options import CONNECTION, Json, with_settings
from .output import moment, say, say_json, say_table

Name = Annotated[str, typer.Argument(metavar="NAME", help="The key's name, by which its caller is known.")]


@with_settings(*CONNECTION)
def create(
    settings: Settings,
    name: Name,
    role: Annotated[
        Literal["viewer", "user", "admin"],
        typer.Option(help="A viewer reads, a user also submits and answers, and an admin does all."),
    ],
    tenant: Annotated[str | None, typer.Option(help="The only tenant whose data the key reaches.")] = None,
) -> None:
    """Make a key and print it. It cannot be shown again."""
    with connect(settings) as client:
        say(client.keys.create(name, role=role, tenant=tenant))


@with_settings(*CONNECTION)
def list_keys(settings: Settings, json: Json = False) -> None:
    """List the keys' names, roles and tenants."""
    with connect(settings) as client:
        found = client.keys.list()
    if json:
        say_json(found)
    else:
        say_table(
            ["NAME", "ROLE", "TENANT", "CREATED"],
            ([k.name, k.role, k.tenant, moment(k.created)] for k in found),
        )


@with_settings(*CONNECTION)
def revoke(settings: Settings, name: Name) -> None:
    """Remove a key. Every server refuses it from now on."""
    with connect(settings) as client:
        client.keys.revoke(name)
    say(f"Key {name} is revoked.")
