"""Turns any value into plain JSON data, for showing."""

from __future__ import annotations

import json
import math
from collections import deque
from dataclasses import fields, is_dataclass
from enum import Enum
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from .text import brief_str
from .trees import plain_object

_MAX_DECIMAL_BITS = 14_000


def to_jsonable(value: Any) -> Any:
    """A value as the command line and the HTTP API show it: data that `json.dumps` takes, with no NaN.

    Secrets are masked, bytes are base64, and an object that has no JSON form is its text.
    """
    if isinstance(value, Enum):
        return to_jsonable(value.value)
    if value is None or isinstance(value, str | bool):
        return value
    if isinstance(value, int):
        # Python refuses to print an int of thousands of digits.
        return value if value.bit_length() <= _MAX_DECIMAL_BITS else hex(value)
    if isinstance(value, float):
        return value if math.isfinite(value) else json.dumps(value)
    # Containers are walked here, since pydantic refuses some keys.
    if isinstance(value, dict):
        return {_key(key): to_jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset | deque):
        return [to_jsonable(item) for item in value]
    if is_dataclass(value):
        shown = [field.name for field in fields(value) if field.metadata.get("shown", True)]
        return {name: to_jsonable(getattr(value, name)) for name in shown}
    try:
        return to_jsonable(to_jsonable_python(value, bytes_mode="base64", fallback=plain_object))
    except Exception:
        return to_jsonable(dict(value)) if isinstance(value, BaseModel) else brief_str(value)


def _key(key: Any) -> str:
    plain = to_jsonable(key)
    if isinstance(plain, list):
        return ",".join(map(_key, plain))
    return plain if isinstance(plain, str) else "None" if plain is None else json.dumps(plain)
