"""Graphs that misbehave in the way that their input names, on a coordinator or on a worker."""

import ctypes
import re
import resource
import time

from orchestrator import END, START, Chain, Graph

NODE_SECONDS = 4
"""Longer than the chaos run's lease, so that a worker notices the node."""


def echo(how: str) -> str:
    return how


def decide(how: str) -> str:
    if how == "backtrack":
        re.fullmatch(r"(\w+\s?)+", "Please refund my order number 12345 as soon as you possibly can!")
    elif how == "crash":
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        ctypes.string_at(0)
    elif how == "hang":
        time.sleep(3600)
    while how == "spin":
        pass
    return END


async def decide_on_the_loop(how: str) -> str:
    return decide(how)


def overstay(how: str) -> str:
    time.sleep(NODE_SECONDS if how == "hang" else 0)
    return how


async def overstay_on_the_loop(how: str) -> str:
    return overstay(how)


def _branching(name, condition):
    graph = Graph(str, str).add_node("echo", echo).add_edge(START, "echo")
    return graph.add_branch("echo", condition, [END]).compile(name)


condition = _branching("hostile-condition", decide)
async_condition = _branching("hostile-async-condition", decide_on_the_loop)
node = Chain(str, str).append(overstay, timeout=NODE_SECONDS - 0.5).compile("hostile-node")
async_node = (
    Chain(str, str).append(overstay_on_the_loop, timeout=NODE_SECONDS - 0.5).compile("hostile-async-node")
)

DEEDS = [
    *((condition, how) for how in ("backtrack", "crash", "hang", "spin")),
    (async_condition, "hang"),
    (node, "hang"),
    (async_node, "hang"),
]
