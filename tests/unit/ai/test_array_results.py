"""A tool's arrays and tables reach the model whole, as JSON."""

import json
from dataclasses import dataclass

import numpy as np
import pytest
from pydantic import BaseModel

from orchestrator import Chain
from orchestrator.ai import Message, ToolsNode
from orchestrator.ai.testing import tool_call


def shown(value):
    def query() -> object:
        return value

    graph = Chain(Message, list[Message]).append(ToolsNode([query], on_error="fail")).compile()
    return json.loads(graph.invoke(Message.assistant(tool_call("query")))[0].text, parse_constant=pytest.fail)


@dataclass
class Stats:
    mean: object


class Report(BaseModel):
    rows: object


def test_numpy():
    scalars = {
        "count": np.int64(3),
        "ok": np.bool_(False),
        "share": np.float32(0.5),
        np.int64(7): np.str_("a"),
    }
    assert json.dumps(shown(scalars)) == '{"count": 3, "ok": false, "share": 0.5, "7": "a"}'
    assert shown(np.arange(3000).reshape(-1, 2)) == [[n, n + 1] for n in range(0, 3000, 2)]
    assert shown([Stats(np.int8(1)), Report(rows=np.array([2])), np.array([np.nan, np.inf])]) == [
        {"mean": 1},
        {"rows": [2]},
        [None, "Infinity"],
    ]
    assert shown(np.array(["2024-05-01T10:00"], "datetime64[ns]")) == ["2024-05-01T10:00:00.000000000"]


def test_pandas():
    pd = pytest.importorskip("pandas")
    assert shown(pd.DataFrame({"n": range(100)})) == [{"n": n} for n in range(100)]
    sales = pd.DataFrame(
        {
            "city": ["Oslo", "Rome"],
            "n": pd.array([1, None], "Int64"),
            "day": pd.to_datetime(["2024-05-01", None]),
        }
    )
    rows = [{"city": "Oslo", "n": 1, "day": "2024-05-01T00:00:00"}, {"city": "Rome", "n": None, "day": None}]
    assert shown(sales) == shown(sales.set_index("city")) == rows
    assert shown({"totals": sales.groupby("city")["n"].sum()}) == {"totals": {"Oslo": 1, "Rome": 0}}
    assert shown([sales["city"], sales.columns, pd.NA]) == [["Oslo", "Rome"], ["city", "n", "day"], None]
    assert shown(pd.Series([1, 2], ["a", "a"], name="n")) == [{"index": "a", "n": 1}, {"index": "a", "n": 2}]
    assert shown(pd.DataFrame([[1, 2]], columns=["a", "a"])) == {"columns": ["a", "a"], "data": [[1, 2]]}
    assert shown(sales.groupby("city").agg({"n": ["sum"]}))[0] == {"city,": "Oslo", "n,sum": 1}
