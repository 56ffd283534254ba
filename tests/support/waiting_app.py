"""Graphs and agents that wait. `APP` names the app, which has a graph and a schedule of its own."""

import os

from orchestrator import Chain, Context, Limit, Schedule
from orchestrator.ai import Agent, Filesystem, RedisFiles
from orchestrator.ai.testing import ScriptedModel, tool_call

APP = os.environ.get("APP", "one")
RATES = [Limit("rate", rate=100_000, per=3600, per_tenant=own) for own in (True, False)]


def tick(_, ctx: Context):
    return ctx.tick


def wait(seconds, ctx: Context):
    ctx.sleep(seconds)
    return ctx.receive("news")


ticking = Chain(object, object).append(tick, limits=RATES).compile(f"ticking-{APP}")
often = Schedule(APP, ticking, every=0.25, overlap="allow", missed="all")
waiting = Chain(object, object).append(wait).compile("waiting")


def await_payment(order: str, ctx: Context) -> str:
    ctx.sleep(0.05)
    return f"{order}: {ctx.receive('paid', type=int)}"


def _note(messages, options):
    return tool_call("write_file", file_path="/note", content=messages[0].text)


clerk = Agent(
    "clerk",
    ScriptedModel(
        [_note, tool_call("await_payment", order="pen"), lambda messages, _: messages[-1].text], by="turn"
    ),
    [await_payment],
    middleware=[Filesystem(RedisFiles())],
)
