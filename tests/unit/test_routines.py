import asyncio

from orchestrator.streams.routines import at_once, run_async


def test_a_call_that_is_cancelled_before_it_gets_a_thread_is_not_made():
    queued, calls = [], []

    async def main():
        call = asyncio.create_task(run_async(at_once(lambda: calls.append(1)), queued.append))
        await asyncio.sleep(0)
        call.cancel()
        await asyncio.wait([call])

    asyncio.run(main())
    [step] = queued
    step()
    assert calls == []
