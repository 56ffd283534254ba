"""The chaos run's graphs that sleep, receive signals, follow other runs and tick."""

import time
from typing import Any

from chaos.mixed_app import *  # noqa: F403 (served too)
from chaos.mixed_app import note

from orchestrator import Chain, Context, Each, RunSummary, Schedule

SLEEP_SECONDS, ITEMS, SIGNALS_EACH = 1.5, 2, 2


def begin(_: Any, ctx: Context) -> list[float]:
    time.sleep(note(ctx))
    return [time.time()] * ITEMS


def collect(began: float, ctx: Context) -> dict[str, Any]:
    time.sleep(note(ctx))
    first = ctx.receive("job", type=int)
    ctx.sleep(SLEEP_SECONDS)
    slept = time.time() - began
    assert ctx.receive("never", timeout=0.2, default="nothing") == "nothing"
    return {"task": ctx._spec.task, "slept": slept, "signals": [first, ctx.receive("job", type=int)]}


def follow(ended: RunSummary, ctx: Context) -> list[Any]:
    time.sleep(note(ctx))
    return [ended.id, ended.status.value, ctx.tenant]


def ask(asks: bool, ctx: Context) -> Any:
    time.sleep(note(ctx))
    return ctx.interrupt(default="dismissed") if asks else None


def tick(_: Any, ctx: Context) -> float | None:
    return ctx.tick


waiting = Chain(Any, Any).append(begin).append(Each(collect)).compile("waiting")
follower = Chain(RunSummary, Any).append(follow).compile("follower")
asking = Chain(bool, Any).append(ask).compile("asking")
ticking = Chain(Any, Any).append(tick).compile("ticking")
often = Schedule("often", ticking, every=1, overlap="allow", missed="all")
