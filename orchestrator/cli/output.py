"""Printing. Users' text is never read as markup or escapes, and passwords are masked."""

from __future__ import annotations

import json
import sys
from typing import Any

from pydantic_core import to_jsonable_python

from ..logs import printable, without_passwords


def say(text: str, end: str = "\n") -> None:
    encoding = sys.stdout.encoding
    print(printable(text).encode(encoding, "backslashreplace").decode(encoding), end=end, flush=True)


def complain(text: str) -> None:
    print(printable(without_passwords(text)), file=sys.stderr, flush=True)


def as_json(value: Any) -> str:
    """One line of JSON. Text stays readable unless the terminal would act on it or cannot show it."""
    plain = to_jsonable_python(value, bytes_mode="base64", inf_nan_mode="strings", fallback=str)
    text = json.dumps(plain, ensure_ascii=False)
    readable = sys.stdout.encoding.lower() == "utf-8" and printable(text) == text
    return text if readable else json.dumps(plain).replace("\x7f", "\\u007f")


def say_json(value: Any) -> None:
    print(as_json(value), flush=True)
