"""Asks before a command changes more than its user may have meant."""

from __future__ import annotations

import sys
from typing import Annotated

import typer

from ..process.settings import Settings

Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]


def check_can_ask(yes: bool, risk: str) -> None:
    if not yes and not (sys.stdin and sys.stdin.isatty()):
        raise typer.BadParameter(f"{risk}, and there is no terminal to ask on. Add --yes.")


def confirm(yes: bool, question: str, settings: Settings) -> None:
    if not yes:
        typer.confirm(f"{question}, in the namespace {settings.namespace}?", abort=True, err=True)
