"""The graphs of the crash tests. With OLD_RELEASE set, they lack a graph and a node."""

import os
import signal
import time
from collections.abc import Iterator
from typing import Any

from support import probe
from support.sketch import appends, sketch

from orchestrator import END, Chain, Context, Each, RetryTask
from orchestrator.process.broker import Broker


def speaks(text: str, ctx: Context) -> Iterator[str]:
    """Each attempt has a gate of its own, and gives its own chunks."""
    yield f"{text}{ctx.attempt}"
    probe.record("speaks", os.getpid())
    probe.wait(f"go {ctx.attempt}")
    probe.record(f"woke {ctx.attempt}")
    yield f"!{ctx.attempt}"


def relay(chunks: Iterator[str]) -> Iterator[str]:
    yield from chunks


def kill_the_coordinator():
    os.kill(os.getppid(), signal.SIGKILL)  # Or the supervisor would replace this process.
    os._exit(9)


def dies_once(_: str) -> str:
    if probe.record("condition") == 1:
        kill_the_coordinator()
    return END


def poison(_: Any, ctx: Context) -> None:
    """It kills its process, and at first waits until the innocent task shares it."""
    if ctx.attempt <= 2:
        probe.wait("innocent", ctx.attempt)
    probe.record("poison")
    os._exit(9)


def innocent(_: Any, ctx: Context) -> int:
    if probe.record("innocent") <= 2:
        probe.wait("never")
    return ctx.attempt


def deaf(_: Any) -> None:
    probe.record("deaf", os.getpid())
    time.sleep(3600)


def timed(_: Any, ctx: Context) -> str:
    """It ends only after a sweep, which is what fires timers."""
    if ctx.carry is None:
        raise RetryTask(0.01, "swept")
    return ctx.carry


def only(name, node, **options):
    return Chain(Any, Any).append(node, key="work", **options).compile(name)


story = sketch("S>a>speaks>relay>z>E", speaks=speaks, relay=relay).compile("story")
_routed = sketch("S>a>b")
_routed.add_branch("b", dies_once, [END])
routed = _routed.compile("routed")
echo, swept = only("echo", appends("!")), only("swept", timed)
poisoned, bystander = only("poisoned", poison), only("bystander", innocent)
stuck, stuck_briefly = only("stuck", deaf), only("stuck_briefly", deaf, timeout=0.5)

if "OLD_RELEASE" in os.environ:
    changed = sketch("S>a>z>E").compile("changed")
else:
    changed = sketch("S>a>speaks>z>E", speaks=speaks).compile("changed")
    added = only("added", Each(appends("!")))

_send = Broker.send


def _die_before_sending(broker, dispatches):
    if any(task.graph == "routed" and task.step == 2 for task in dispatches) and probe.record("send") == 1:
        kill_the_coordinator()
    _send(broker, dispatches)


Broker.send = _die_before_sending
