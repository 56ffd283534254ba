"""Uses Orchestrator under gevent. The argument, "early" or "late", says when gevent patches the process."""

# ruff: noqa: E402

import sys

from gevent import monkey

if sys.argv[1] == "late":  # As under `gunicorn --preload -k gevent`.
    import orchestrator  # noqa: F401
monkey.patch_all()

import asyncio
import time

import gevent

from orchestrator import Chain, Client, Context, NodeFailed, resource


@resource
async def suffix():
    yield "!"


async def shout(text: str, ctx: Context) -> str:
    await asyncio.sleep(0.01)
    time.sleep(0.001)  # Switches to other greenlets in the middle of a task.
    return await asyncio.to_thread(str.upper, text) + await ctx.aresource(suffix)


async def spell(text: str):
    for letter in text:
        yield letter


def own_loop(text: str) -> str:
    """Django's ORM makes the same check for a running loop that `asyncio.run` makes."""
    return asyncio.run(asyncio.sleep(0, text))


async def nested(text: str) -> str:
    return graph.invoke(text)


async def endless(text: str) -> str:
    await asyncio.Event().wait()


graph = Chain(str, str).append(shout).append(own_loop).append(spell).compile(name="shout")
print([graph.invoke(text, timeout=30) for text in "abc"])
calls = [gevent.spawn(graph.invoke, f"x{n}", timeout=30) for n in range(20)]
print([call.get() for call in calls] == [f"X{n}!" for n in range(20)])
print(list(graph.stream("d", timeout=30)), asyncio.run(graph.ainvoke("e", timeout=30)))
print(Chain(str, str).append(nested).compile().invoke("f", timeout=30))
with Client.local(graph) as client:
    print(client.submit(graph, "g").result(30))
try:
    Chain(str, str).append(endless, timeout=0.05).compile().invoke("")
except NodeFailed as error:
    print(error.type)
