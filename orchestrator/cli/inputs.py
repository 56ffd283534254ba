"""Reads JSON from an argument, a file or standard input."""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from ..errors import OrchestratorError

FORMS = "JSON, @FILE, or - for standard input"
_STRICT = "JSON has no comments, trailing commas or code fences."

Input = Annotated[str, typer.Argument(metavar="INPUT", help=f"The input: {FORMS}.")]


def read_json(argument: str) -> Any:
    """Parse an argument that is JSON, `@FILE`, or `-` for standard input.

    A file may be in UTF-8, UTF-16 or UTF-32, with or without a byte order mark.
    """
    source: str | bytes = argument
    what, hint = "The argument", f"""Give {FORMS}. Text needs double quotes: '"some text"'."""
    if argument == "-":
        source, what, hint = sys.stdin.buffer.read(), "Standard input", _STRICT
    elif argument.startswith("@"):
        what, hint = f"The file {argument[1:]!r}", _STRICT
        try:
            source = Path(argument[1:]).read_bytes()
        except OSError as error:
            raise OrchestratorError(f"{what} cannot be read: {error.strerror}.") from None
    try:
        return json.loads(source, object_pairs_hook=_without_repeats)
    except UnicodeDecodeError:
        raise OrchestratorError(f"{what} is not Unicode text. Save it as UTF-8.") from None
    except RecursionError:
        raise OrchestratorError(f"{what} is nested too deeply.") from None
    except json.JSONDecodeError as error:
        if not error.doc.strip():
            raise OrchestratorError(f"{what} is empty. For no value, give null.") from None
        where = f"line {error.lineno}, column {error.colno}, at {error.doc[error.pos : error.pos + 12]!r}"
        raise OrchestratorError(f"{what} is not JSON: {error.msg} ({where}). {hint}") from None
    except ValueError as error:
        raise OrchestratorError(f"{what} cannot be used: {error}.") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"an object has the key {key!r} twice, and one value would be lost")
        found[key] = value
    return found
