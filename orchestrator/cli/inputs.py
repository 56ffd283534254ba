"""Reads JSON from an argument, a file or standard input."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import IO, Annotated, Any

import typer

from .. import limits
from ..errors import LimitExceeded, OrchestratorError

FORMS = "JSON, @FILE, or - for standard input"
_STRICT = "JSON has no comments, trailing commas or code fences."
_BLOCK_BYTES = 2**20
_MAX_PADDING = 4
"""How many times larger than its value a file may be, through indentation, escapes and wide encodings."""

Input = Annotated[str, typer.Argument(metavar="INPUT", help=f"The input: {FORMS}.")]


def read_json(argument: str, has_blobs: Callable[[], object] = bool) -> Any:
    """Parse an argument that is JSON, `@FILE`, or `-` for standard input.

    A file may be in UTF-8, UTF-16 or UTF-32, with or without a byte order mark. `has_blobs` says whether
    the value can go to a blob store. It is asked only about a value that is too large for Redis.
    """
    source: str | bytearray = argument
    what, hint = "The argument", f"""Give {FORMS}. Text needs double quotes: '"some text"'."""
    if argument == "-":
        what, hint = "Standard input", _STRICT
        if sys.stdin is None:
            raise OrchestratorError(f"{what} is closed. Give {FORMS}.")
        source = _read(sys.stdin.buffer, what, has_blobs)
    elif argument.startswith("@"):
        what, hint = f"The file {argument[1:]!r}", _STRICT
        try:
            with Path(argument[1:]).open("rb") as file:
                source = _read(file, what, has_blobs)
        except OSError as error:
            raise OrchestratorError(f"{what} cannot be read: {error.strerror}.") from None
    try:
        return json.loads(source, object_pairs_hook=_without_repeats)
    except UnicodeDecodeError:
        raise OrchestratorError(f"{what} is not Unicode text. Save it as UTF-8.") from None
    except RecursionError:
        raise OrchestratorError(f"{what} is nested too deeply.") from None
    except MemoryError:
        raise LimitExceeded(f"{what} is too large for this process's memory.") from None
    except json.JSONDecodeError as error:
        if not error.doc.strip():
            raise OrchestratorError(f"{what} is empty. For no value, give null.") from None
        where = f"line {error.lineno}, column {error.colno}, at {error.doc[error.pos : error.pos + 12]!r}"
        raise OrchestratorError(f"{what} is not JSON: {error.msg} ({where}). {hint}") from None
    except ValueError as error:
        raise OrchestratorError(f"{what} cannot be used: {error}.") from None


def read_labels(arguments: list[str] | None) -> dict[str, str] | None:
    """Parse the values of `--label KEY=VALUE`."""
    labels: dict[str, str] = {}
    for argument in arguments or ():
        key, equals, value = argument.partition("=")
        if not equals:
            raise typer.BadParameter(f"Give KEY=VALUE, not {argument!r}.", param_hint="--label")
        if labels.setdefault(key, value) != value:
            raise typer.BadParameter(f"A run has only one value for {key!r}.", param_hint="--label")
    return labels or None


def _read(file: IO[bytes], what: str, has_blobs: Callable[[], object]) -> bytearray:
    """The file's bytes. Reading stops as soon as it is clear that the value would be too large to store."""
    data, content, most = bytearray(), 0, limits.MAX_VALUE_BYTES
    while block := file.read(_BLOCK_BYTES):
        data += block
        # The zero bytes of UTF-16 and UTF-32 do not count, and nor does most of an escape such as \u00e9.
        bare = block.translate(None, b" \t\r\n\0")
        content += len(bare) - 5 * bare.count(b"\\u")
        while content > most or len(data) > _MAX_PADDING * most:
            too_large = f"{what} is too large: the limit for one value is {most:,} bytes."
            if most == limits.MAX_BLOB_JSON_BYTES:
                raise LimitExceeded(f"{too_large} Split it into parts.")
            if not has_blobs():
                raise LimitExceeded(
                    f"{too_large} With --blob-url on the coordinators, an input may be larger."
                )
            most = limits.MAX_BLOB_JSON_BYTES
    return data


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"an object has the key {key!r} twice, and one value would be lost")
        found[key] = value
    return found
