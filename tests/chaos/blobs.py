"""What the chaos run checks of blobs: no run or pruned thread misses one, and in the end none is left."""

import asyncio
from contextlib import suppress

from chaos.bulky_app import bulky, chat, data, replied
from chaos.havoc import insist, until

from orchestrator import ThreadBusy, ThreadPruned, UnknownRun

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


async def check_pruned_chat(client, number):
    """Gives the number of versions that were freed. Each prune races with the next turn."""
    thread, messages, freed = client.thread(chat, f"chat-{number}"), [], 0

    async def take_turn(turn, said):
        options = {"thread": thread.id, "run_id": f"{thread.id}-{turn}", "if_busy": "enqueue"}
        run = await insist(client.submit, chat, {"messages": [said]}, **options)
        with suppress(ThreadPruned):
            await insist(run.result)

    for turn in range(3):
        said = data(turn).decode()
        count, _ = await asyncio.gather(_when_idle(thread.prune, turn % 2), take_turn(turn, said))
        freed, messages = freed + count, replied([*messages, said])
        await asyncio.sleep(turn * 2 * GRACE_SECONDS)
        assert (await insist(thread.state)).messages == messages, "Its state is wrong"
    await _when_idle(thread.delete)
    return freed


async def _when_idle(call, *arguments):
    while True:
        with suppress(ThreadBusy):
            return await insist(call, *arguments)
        await asyncio.sleep(0.1)


async def check_none_is_left(folder, store, patience):
    """The cache's entries expire by themselves."""

    def left():
        return [*folder.glob("*/*/*/*"), *store.entries("blobs")]

    assert await until(lambda: not left(), patience), f"These were not collected: {left()}"
