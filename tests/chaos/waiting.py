"""What the chaos run checks of sleeps, signals, follow-ups, webhooks, tenants, dismissals and a schedule.

None of it may be lost, because every Redis of the chaos run keeps each write that it has confirmed.
"""

import asyncio
import time
from contextlib import suppress

from chaos.havoc import insist, until
from chaos.waiting_app import ITEMS, SIGNALS_EACH, SLEEP_SECONDS, asking, follower, often, waiting
from support.wait_promise import audit_signals, audit_ticks, endings_of

import orchestrator as o
from orchestrator.protocol.attributes import tag

TENANTS = [None, "acme", "a tenant"]
SIGNALS = ITEMS * SIGNALS_EACH


async def check_waiting_run(client, receiver, number):
    """Gives the run's id and its events. Runs of different tenants share a `run_id` and a thread."""
    tenant, name = TENANTS[number % len(TENANTS)], f"waiting-{number // len(TENANTS)}"
    options = {"tenant": tenant, "run_id": name, "thread": name, "delay": number % 2 or None}
    webhook = f"{receiver.prefix}/500"  # The first delivery fails.
    run = await insist(client.submit, waiting, None, then=follower, webhook=webhook, **options)
    for value in range(SIGNALS):
        if value == 2 and number % 4 < 2:
            await _cancel_and_retry(run)
        await insist(run.signal, "job", value, id=str(value))
        await insist(run.signal, "job", -1, id=str(value // 2))
        await asyncio.sleep(number % 3 * 0.4)
    items = await insist(run.result)
    assert min(item["slept"] for item in items) >= SLEEP_SECONDS, f"A sleep ended early: {items}"
    events = [event async for event in run.events()]
    received = {item["task"]: [["job", value] for value in item["signals"]] for item in items}
    audit_signals(events, {"job": SIGNALS}, received)

    endings, followed = sorted(endings_of(events)), []
    for child in await insist(client.runs, parent=run.id):
        result = await insist((await insist(client.run, child.id)).result)
        followed += [result] if child.graph == follower.name else []
    assert sorted(followed) == [[run.id, each, tenant] for each in endings], f"{followed} followed {endings}"
    posted = {each.headers["webhook-id"]: each.summary["status"] for each in receiver.about(run)}
    assert sorted(posted.values()) == endings, f"{posted} was posted for {endings}"
    return run.id, events


async def _cancel_and_retry(run):
    await insist(run.cancel)
    with suppress(o.RunConflict):  # It was sent again after an outage, and the first got through.
        await insist(run.retry)


async def check_dismissed_turns(client, number):
    """Nobody answers these turns, so the last one ends only if its dismissal has reached the others."""
    thread, turns = f"dismissing-{number}", []
    for turn, if_busy in enumerate(["enqueue", "dismiss" if number % 2 else "enqueue", "dismiss"]):
        options = {"thread": thread, "run_id": f"{thread}-{turn}", "if_busy": if_busy}
        turns.append(await insist(client.submit, asking, turn < 2, **options))
        await asyncio.sleep(number % 3 * 0.4)
    results = [await insist(run.result) for run in reversed(turns)]
    assert results == [None, "dismissed", "dismissed"], f"They gave {results}"
    return len(turns) - 1


async def check_ticks(client, store, patience):
    """Stop the schedule once it has caught up with the clock. Gives the number of its runs."""
    now = time.time()

    def runs():
        return store.runs(tags=[tag("label", "schedule", often.name)], limit=10**6)

    def caught_up():
        return any(run.attributes.tick > now for run in runs())

    assert await until(caught_up, patience), "It has stopped ticking"
    client.schedule(often.name).pause()
    assert await until(lambda: all(run.status is o.Status.SUCCEEDED for run in runs()), patience)
    found = runs()
    audit_ticks(found, min(run.attributes.tick for run in found), often.every, overlaps=True, skips=False)
    return len(found)
