"""Printing. Users' text is never read as markup or escapes, and passwords are masked."""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Iterable, Sequence
from typing import Any

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from .. import to_jsonable
from ..error_text import without_passwords
from ..errors import OrchestratorError
from ..process.log_output import printable


def say(text: str, end: str = "\n") -> None:
    """Print to standard output, with control characters and unencodable characters escaped."""
    encoding = sys.stdout.encoding
    print(printable(text).encode(encoding, "backslashreplace").decode(encoding), end=end, flush=True)


def complain(text: str) -> None:
    """Print to standard error, with passwords masked and control characters escaped."""
    print(printable(without_passwords(text)), file=sys.stderr, flush=True)


def as_json(value: Any) -> str:
    """One line of JSON. Text stays readable unless the terminal would act on it or cannot show it."""
    plain = to_jsonable(value, by_alias=True)
    text = json.dumps(plain, ensure_ascii=False)
    readable = sys.stdout.encoding.lower() == "utf-8" and printable(text) == text
    return text if readable else json.dumps(plain).replace("\x7f", "\\u007f")


def say_json(value: Any) -> None:
    print(as_json(value), flush=True)


def say_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Aligned columns. No cell is cut short or wrapped, so ids can be copied and lines can be searched."""
    lines = [headings, *(["-" if cell is None else one_line(str(cell)) for cell in row] for row in rows)]
    widths = [max(cell_len(line[column]) for line in lines) for column in range(len(headings))]
    for line in lines:
        say("  ".join(set_cell_size(cell, width) for cell, width in zip(line, widths, strict=True)).rstrip())


def progress_bars() -> Progress:
    """Bars on standard error, which are drawn only if that is a terminal."""
    console = Console(file=sys.stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
    return Progress(
        *columns, TimeElapsedColumn(), console=console, redirect_stdout=False, disable=not console.is_terminal
    )


def one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n").replace("\t", "\\t")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def moment(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))


def error_line(error: OrchestratorError) -> str:
    return " ".join(str(error.args[0]).split())


def duration(seconds: float | None) -> str | None:
    if seconds is None:
        return None
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:.1f} s"
