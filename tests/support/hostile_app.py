"""Graphs whose code misbehaves on a coordinator, in the way that the run's input names."""

import ctypes
import os
import re
import resource
import signal
import subprocess
import threading
import time
from dataclasses import dataclass

from support import probe

from orchestrator import END, START, Chain, Each, Graph, StateGraph
from orchestrator.process.broker import Broker

if os.environ.get("SLOW_IMPORT"):
    time.sleep(0.5)
    probe.record("imported", os.getpid())


def act(how):
    probe.record(how, os.getpid())
    if how == "backtrack":
        re.fullmatch(r"(\w+\s?)+", "Please refund my order number 12345 as soon as you possibly can!")
    elif how == "crash":
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        ctypes.string_at(0)
    elif how == "crash with the supervisor":
        os.kill(os.getppid(), signal.SIGKILL)
        os.kill(os.getpid(), signal.SIGKILL)
    elif how == "spin":
        while True:
            pass
    elif how == "sleep":
        time.sleep(3600)
    elif how.startswith("run a program"):
        program = subprocess.Popen(["sh", "-c", "sleep 3600 & echo $!; wait"], stdout=subprocess.PIPE)
        for pid in (program.pid, int(program.stdout.readline())):
            probe.record("program", pid)
        act("crash") if how.endswith("and crash") else program.wait()
    elif how == "start a daemon":
        probe.record("daemon", subprocess.Popen(["sleep", "100"], start_new_session=True).pid)
        act("sleep")
    elif how == "leave a thread":
        threading.Thread(target=time.sleep, args=(3600,), daemon=False).start()
    elif how == "wait":
        probe.wait("go")
    return how


def echo(how: str) -> str:
    return how


def decide(how: str) -> str:
    if "mended" not in probe.calls():
        act(how)
    return END


async def decide_on_the_loop(how: str) -> str:
    return decide(how)


def branching(name, condition, **options):
    graph = Graph(str, str).add_node("echo", echo).add_edge(START, "echo")
    return graph.add_branch("echo", condition, [END]).compile(name=name, **options)


class Hooks:
    def on_end(self, info, output):
        if info.kind == "graph":
            act(output)


@dataclass
class Deed:
    how: str


def idle(state: Deed) -> None:
    pass


def merge(parent: Deed, branches) -> Deed:
    return Deed(act(parent.how))


def route(how: str) -> str:
    act(how)
    return "echo"


condition = branching("condition", decide)
async_condition = branching("async_condition", decide_on_the_loop)
bystander = branching("bystander", decide_on_the_loop)
handler = branching("handler", lambda how: END, handlers=[Hooks()])
merging = (
    StateGraph(Deed)
    .add_node("a", idle)
    .add_node("b", idle)
    .add_parallel(START, ["a", "b"], merge=merge)
    .compile(name="merging")
)
items = (
    Chain(list[str], list).append(Each({"echo": echo}, route=route, on_error="collect")).compile(name="items")
)
node = Chain(str, str).append(act, timeout=1).compile(name="node")
unsent = Chain(str, str).append(echo).compile(name="unsent")

_send = Broker.send


def _die_once_before_sending(broker, dispatches):
    if any(task.graph == "unsent" for task in dispatches) and probe.record("send") == 1:
        os._exit(9)
    _send(broker, dispatches)


Broker.send = _die_once_before_sending
