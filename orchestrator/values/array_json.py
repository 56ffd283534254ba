"""A stored numpy array as nested lists of plain JSON, made without numpy. `arrays` describes the tree."""

from __future__ import annotations

import struct
from base64 import b64decode, b64encode
from datetime import date, datetime, timedelta
from math import isfinite, prod
from typing import Any

_STRUCT_CODES = {
    "b1": "?",
    "f2": "e",
    "f4": "f",
    "f8": "d",
    "i1": "b",
    "i2": "h",
    "i4": "i",
    "i8": "q",
    "u1": "B",
    "u2": "H",
    "u4": "I",
    "u8": "Q",
}
_NOT_A_TIME = -(2**63)
_EPOCH = datetime(1970, 1, 1)
_SECONDS = {"h": 3600, "m": 60, "s": 1}
_DECIMALS = {"ms": 3, "us": 6, "ns": 9, "ps": 12, "fs": 15, "as": 18}


def plain_array(tree: dict[str, Any]) -> Any:
    """The items of an array, or the one item of a scalar. An array with no bytes is `[]`."""
    return _nested(b64decode(tree["v"]), tree["dtype"], tree["shape"])


def _nested(data: bytes, dtype: Any, shape: list[int]) -> Any:
    if not data:
        return []
    items = _items(data, dtype, len(data) // prod(shape))
    for length in reversed(shape):
        items = [items[start : start + length] for start in range(0, len(items), length)]
    return items[0]


def _items(data: bytes, dtype: Any, size: int) -> list[Any]:
    if type(dtype) is str and (code := _STRUCT_CODES.get(dtype[1:])):
        numbers = struct.unpack(f"{'>' if dtype[0] == '>' else '<'}{len(data) // size}{code}", data)
        return [number if isfinite(number) else repr(number) for number in numbers]
    return [_item(data[start : start + size], dtype) for start in range(0, len(data), size)]


def _item(data: bytes, dtype: Any) -> Any:
    if type(dtype) is dict:
        fields = zip(dtype["names"], dtype["formats"], dtype["offsets"], strict=True)
        return {
            name: _nested(data[at : at + _size(inner)], *(inner if type(inner) is list else (inner, [])))
            for name, inner, at in fields
        }
    big_endian = dtype[0] == ">"
    match dtype[1]:
        case "c":
            half = len(data) // 2
            return str(complex(*map(float, _items(data, f"{dtype[0]}f{half}", half))))
        case "U":
            return data.decode("utf-32-be" if big_endian else "utf-32-le", "surrogatepass").rstrip("\0")
        case "S" if data.isascii():
            return data.decode().rstrip("\0")
        case "M" | "m":
            count = int.from_bytes(data, "big" if big_endian else "little", signed=True)
            if count == _NOT_A_TIME:
                return None
            return _moment(count, dtype[4:-1]) if dtype[1] == "M" else f"{count} {dtype[4:-1]}".strip()
    return b64encode(data).decode()


def _size(dtype: Any) -> int:
    if type(dtype) is dict:
        return int(dtype["itemsize"])
    if type(dtype) is list:
        return _size(dtype[0]) * int(prod(dtype[1]))
    return int(dtype[2:].partition("[")[0]) * (4 if dtype[1] == "U" else 1)


def _moment(count: int, unit: str) -> str:
    """ISO text for a number of units since 1970, where Python's calendar reaches that far."""
    try:
        if unit in ("Y", "M"):
            years, months = divmod(count * (12 if unit == "Y" else 1), 12)
            return date(1970 + years, months + 1, 1).isoformat()
        if unit in ("W", "D"):
            return (_EPOCH.date() + timedelta(days=count * (7 if unit == "W" else 1))).isoformat()
        if unit in _SECONDS:
            return (_EPOCH + timedelta(seconds=count * _SECONDS[unit])).isoformat()
        seconds, fraction = divmod(count, 10 ** _DECIMALS[unit])
        return f"{(_EPOCH + timedelta(seconds=seconds)).isoformat()}.{fraction:0{_DECIMALS[unit]}}"
    except (KeyError, OverflowError, ValueError):
        return f"{count} {unit} after 1970"
