"""Reads JSON from an argument, a file or standard input."""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from ..errors import OrchestratorError

FORMS = "JSON, @FILE, or - for standard input"

Input = Annotated[str, typer.Argument(metavar="INPUT", help=f"The input: {FORMS}.")]


def read_json(argument: str) -> Any:
    """Files may be in UTF-8, UTF-16 or UTF-32, with or without a byte order mark."""
    source: str | bytes = argument
    what, hint = "The argument", f"""Give {FORMS}. Text needs double quotes: '"some text"'."""
    if argument == "-":
        source, what, hint = sys.stdin.buffer.read(), "Standard input", ""
    elif argument.startswith("@"):
        what, hint = f"The file {argument[1:]!r}", ""
        try:
            source = Path(argument[1:]).read_bytes()
        except OSError as error:
            raise OrchestratorError(f"{what} cannot be read: {error.strerror}.") from None
    try:
        return json.loads(source)
    except UnicodeDecodeError:
        raise OrchestratorError(f"{what} is not Unicode text. Save it as UTF-8.") from None
    except RecursionError:
        raise OrchestratorError(f"{what} is nested too deeply.") from None
    except ValueError as error:
        raise OrchestratorError(f"{what} is not JSON: {error}. {hint}") from None
