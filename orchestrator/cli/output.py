"""Printing. Users' text is never read as markup or escapes, and passwords are masked."""

from __future__ import annotations

import json
import math
import sys
import time
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import fields, is_dataclass
from enum import Enum
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python
from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from ..errors import OrchestratorError
from ..process.log_output import printable, without_passwords
from ..values.text import brief_str
from ..values.trees import plain_object

_MAX_DECIMAL_BITS = 14_000


def say(text: str, end: str = "\n") -> None:
    """Print to standard output, with control characters and unencodable characters escaped."""
    encoding = sys.stdout.encoding
    print(printable(text).encode(encoding, "backslashreplace").decode(encoding), end=end, flush=True)


def complain(text: str) -> None:
    """Print to standard error, with passwords masked and control characters escaped."""
    print(printable(without_passwords(text)), file=sys.stderr, flush=True)


def as_json(value: Any) -> str:
    """One line of JSON. Text stays readable unless the terminal would act on it or cannot show it."""
    plain = _plain(value)
    text = json.dumps(plain, ensure_ascii=False)
    readable = sys.stdout.encoding.lower() == "utf-8" and printable(text) == text
    return text if readable else json.dumps(plain).replace("\x7f", "\\u007f")


def _plain(value: Any) -> Any:
    """The value as strict JSON data. Containers are walked here, since pydantic refuses some keys."""
    if isinstance(value, Enum):
        return _plain(value.value)
    if value is None or isinstance(value, str | bool):
        return value
    if isinstance(value, int):
        # Python refuses to print an int of thousands of digits.
        return value if value.bit_length() <= _MAX_DECIMAL_BITS else hex(value)
    if isinstance(value, float):
        return value if math.isfinite(value) else json.dumps(value)
    if isinstance(value, dict):
        return {_key(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset | deque):
        return [_plain(item) for item in value]
    if is_dataclass(value):
        return {field.name: _plain(getattr(value, field.name)) for field in fields(value)}
    try:
        return _plain(to_jsonable_python(value, bytes_mode="base64", fallback=plain_object))
    except Exception:
        return _plain(dict(value)) if isinstance(value, BaseModel) else brief_str(value)


def _key(key: Any) -> str:
    plain = _plain(key)
    if isinstance(plain, list):
        return ",".join(map(_key, plain))
    return plain if isinstance(plain, str) else "None" if plain is None else json.dumps(plain)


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
