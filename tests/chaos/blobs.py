"""What the chaos run checks of blobs: no run misses one, and in the end none is left."""

import asyncio
from contextlib import suppress

from chaos.bulky_app import bulky, data
from chaos.havoc import insist, until

from orchestrator import UnknownRun

GRACE_SECONDS = 1


async def check_bulky_run(client, number):
    """Gives the number of its cache hits. The run is deleted, so the collector has work amid the faults."""
    run = await insist(client.submit, bulky, data(number), run_id=f"bulky-{number}", stream=number % 2 == 1)
    expected = [[data(each) for each in range(number % 3, 4)], data(number), data(number)]
    assert await insist(run.result) == expected, "Its result is wrong"
    hits = sum([event.data == {"cache": "hit"} async for event in run.events(kinds=["node_finished"])])
    await asyncio.sleep(number % 3 * 3 * GRACE_SECONDS)
    assert await insist(run.result) == expected, "Its result has changed"
    await insist(client.memory().delete, run.id)
    with suppress(UnknownRun):  # It was sent again after an outage, and the first got through.
        await insist(run.delete)
    return hits


async def check_none_is_left(folder, store, patience):
    """The cache's entries expire by themselves."""

    def left():
        return [*folder.glob("*/*/*/*"), *store.entries("blobs")]

    assert await until(lambda: not left(), patience), f"These were not collected: {left()}"
