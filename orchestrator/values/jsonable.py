"""Turns any value into plain JSON data, for showing."""

from __future__ import annotations

import json
import math
from collections import deque
from dataclasses import fields, is_dataclass
from enum import Enum
from functools import partial
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from .text import brief_str
from .trees import plain_object

_MAX_DECIMAL_BITS = 14_000


def to_jsonable(value: Any, *, by_alias: bool = False) -> Any:
    """A value, such as a summary or an event, as data that `json.dumps` takes, with no NaN.

    Secrets are masked, and an object that has no JSON form is its text. A model's fields go by their names,
    unless `by_alias`. Bytes outside a model are URL-safe base64.
    """
    convert = partial(to_jsonable, by_alias=by_alias)
    if isinstance(value, Enum):
        return convert(value.value)
    if value is None or isinstance(value, str | bool):
        return value
    if isinstance(value, int):
        # Python refuses to print an int of thousands of digits.
        return value if value.bit_length() <= _MAX_DECIMAL_BITS else hex(value)
    if isinstance(value, float):
        return value if math.isfinite(value) else json.dumps(value)
    # Containers are walked here, since pydantic refuses some keys.
    if isinstance(value, dict):
        keys = list(map(_key, value))
        if len(set(keys)) < len(keys):  # Keys such as 1 and "1" have one spelling in JSON.
            keys = [repr(key) if isinstance(key, str | bytes | tuple) else _key(key) for key in value]
        return dict(zip(keys, map(convert, value.values()), strict=True))
    if isinstance(value, list | tuple | set | frozenset | deque):
        return list(map(convert, value))
    if is_dataclass(value):
        shown = [field.name for field in fields(value) if field.metadata.get("shown", True)]
        return {name: convert(getattr(value, name)) for name in shown}
    try:
        return convert(
            to_jsonable_python(value, by_alias=by_alias, bytes_mode="base64", fallback=plain_object)
        )
    except Exception:
        if not isinstance(value, BaseModel):
            return brief_str(value)
        excluded = {name for name, field in type(value).model_fields.items() if field.exclude}
        return {name: convert(item) for name, item in value if name not in excluded}


def _key(key: Any) -> str:
    plain = to_jsonable(key)
    if isinstance(plain, list):
        return ",".join(map(_key, plain))
    return plain if isinstance(plain, str) else "None" if plain is None else json.dumps(plain)
