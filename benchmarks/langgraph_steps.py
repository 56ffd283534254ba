"""What a step of an unchanged LangGraph graph costs on the fleet, beside LangGraph with its memory saver."""

import asyncio
import time
import uuid
from collections.abc import Iterator
from typing import TypedDict

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, StateGraph

from .figures import REPEATS, Figure, check
from .rig import cpu_seconds, rig

STEPS, RUNS = 200, 10
LANGGRAPH_STEP = "An empty LangGraph step"


class Count(TypedDict):
    number: int


def step(state: Count) -> Count:
    return {"number": state["number"] + 1}


_loop = StateGraph(Count).add_node(step).add_edge(START, "step")
_loop.add_conditional_edges("step", lambda state: END if state["number"] == STEPS else "step")
counting = _loop.compile()


def in_memory(asynchronous: bool) -> float:
    graph, began = _loop.compile(InMemorySaver()), time.process_time()
    for _ in range(RUNS):
        call = {"number": 0}, {"configurable": {"thread_id": uuid.uuid4().hex}}
        check(asyncio.run(graph.ainvoke(*call)) if asynchronous else graph.invoke(*call), {"number": STEPS})
    return time.process_time() - began


def langgraph_steps() -> Iterator[Figure]:
    with rig(app=__name__, task_events=True) as ours:
        processes = ours.processes().values()

        def on_fleet() -> float:
            """The worker's, the coordinator's and Redis's CPU together."""
            before = sum(map(cpu_seconds, processes))
            for _ in range(RUNS):
                run = ours.client.submit("counting", {"number": 0}, thread=uuid.uuid4().hex)
                check(run.result(), {"number": STEPS})
            return sum(map(cpu_seconds, processes)) - before

        jobs = {
            "Orchestrator": on_fleet,
            "LangGraph in memory, ainvoke": lambda: in_memory(True),
            "LangGraph in memory, invoke": lambda: in_memory(False),
        }
        rounds = [{name: job() for name, job in jobs.items()} for _ in range(REPEATS + 1)][1:]
    for name in jobs:
        yield Figure(LANGGRAPH_STEP, name, "ms of CPU", [1000 * each[name] / RUNS / STEPS for each in rounds])
