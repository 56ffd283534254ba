"""The three workloads on LangGraph, which runs in the caller's process."""

import operator
import sqlite3
import uuid
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Annotated, Any, TypedDict

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START, StateGraph
from langgraph.types import Send


class Count(TypedDict):
    number: int


class Spread(TypedDict):
    width: int
    numbers: Annotated[list[int], operator.add]
    total: int


class LangGraph:
    """With a checkpointer, in memory unless there is a `database` file."""

    def __init__(self, slots: int, database: str | None = None) -> None:
        self._slots = slots
        saver = (
            SqliteSaver(sqlite3.connect(database, check_same_thread=False)) if database else InMemorySaver()
        )
        self._lines = {steps: _line(steps).compile(saver) for steps in (10, 100)}
        spread = StateGraph(Spread)
        spread.add_node("item", lambda number: {"numbers": [number + 1]})
        spread.add_node("join", lambda state: {"total": sum(state["numbers"])})
        spread.add_conditional_edges(START, lambda state: [Send("item", n) for n in range(state["width"])])
        self._spread = spread.add_edge("item", "join").add_edge("join", END).compile(saver)

    def _invoke(self, graph: Any, state: dict[str, int]) -> Any:
        return graph.invoke(state, {"configurable": {"thread_id": uuid.uuid4().hex}, "recursion_limit": 1000})

    def runs(self, count: int, steps: int) -> list[int]:
        with ThreadPoolExecutor(self._slots) as pool:
            return list(
                pool.map(lambda _: self._invoke(self._lines[steps], {"number": 0})["number"], range(count))
            )

    def fan_out(self, width: int) -> int:
        return self._invoke(self._spread, {"width": width})["total"]


def _line(steps: int) -> Any:
    graph, keys = StateGraph(Count), [f"n{place}" for place in range(steps)]
    for key in keys:
        graph.add_node(key, lambda state: {"number": state["number"] + 1})
    for source, target in pairwise([START, *keys, END]):
        graph.add_edge(source, target)
    return graph
