"""A tool's result as JSON text. Arrays and tables go whole, where their own `str` would leave out rows."""

from __future__ import annotations

import json
import math
import sys
from typing import Any

from pydantic_core import to_jsonable_python


def json_text(value: Any) -> str:
    # Pydantic's own writer refuses the lone surrogates in a file name that is not UTF-8.
    return json.dumps(
        _without_gaps(to_jsonable_python(value, fallback=_plain)), ensure_ascii=False, separators=(",", ":")
    )


def _plain(value: Any) -> Any:
    """The Python form of a value that pydantic does not know. The libraries are never imported here."""
    if pandas := sys.modules.get("pandas"):
        if value is pandas.NA:
            return None
        if isinstance(value, pandas.DataFrame | pandas.Series):
            return _table(value.astype(object).where(value.notna(), None), pandas)
    if (
        getattr(getattr(value, "dtype", None), "kind", None) in ("M", "m")
        and type(value).__module__ == "numpy"
    ):
        return value.astype(str).tolist()  # `tolist` alone gives a bare number for nanoseconds.
    for method in ("tolist", "to_dicts", "to_pylist", "to_list"):  # numpy and torch, polars, pyarrow
        if callable(convert := getattr(type(value), method, None)):
            return plain if type(plain := convert(value)) is not type(value) else str(value)
    return str(value)


def _table(table: Any, pandas: Any) -> Any:
    """A series as a list, or by its labels. A frame as a list of rows, with an index that means something."""
    numbered = table.index.names == [None] and table.index.equals(pandas.RangeIndex(len(table)))
    if isinstance(table, pandas.Series) and (numbered or table.index.is_unique):
        return table.tolist() if numbered else table.to_dict()
    frame = pandas.DataFrame(table)
    frame = frame if numbered else frame.reset_index(allow_duplicates=True)
    if frame.columns.is_unique:
        return frame.to_dict("records")
    return {"columns": frame.columns, "data": frame.to_numpy()}


def _without_gaps(tree: Any) -> Any:
    """JSON has no NaN, which stands for a missing value, and no infinity."""
    if isinstance(tree, dict):
        return {key: _without_gaps(item) for key, item in tree.items()}
    if isinstance(tree, list):
        return [_without_gaps(item) for item in tree]
    if isinstance(tree, float) and not math.isfinite(tree):
        return None if math.isnan(tree) else json.dumps(tree)
    return tree
