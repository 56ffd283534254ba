"""The three workloads on Temporal's dev server, with one activity for each node."""

import asyncio
import subprocess
import sys
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from datetime import timedelta
from typing import Any

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from orchestrator.cli.local_redis import free_port
from orchestrator.cli.process_group import ProcessGroup

LIMIT = timedelta(seconds=60)


@activity.defn
def increment(number: int) -> int:
    return number + 1


@workflow.defn
class Line:
    @workflow.run
    async def run(self, steps: int) -> int:
        number = 0
        for _ in range(steps):
            number = await workflow.execute_activity(increment, number, start_to_close_timeout=LIMIT)
        return number


@workflow.defn
class Spread:
    @workflow.run
    async def run(self, width: int) -> int:
        items = [workflow.execute_activity(increment, n, start_to_close_timeout=LIMIT) for n in range(width)]
        return sum(await asyncio.gather(*items))


class Temporal:
    def __init__(self, address: str, runner: asyncio.Runner) -> None:
        self._runner, self._client = runner, runner.run(Client.connect(address))

    def _all(self, name: str, argument: int, count: int) -> list[Any]:
        async def run() -> list[Any]:
            execute = self._client.execute_workflow
            return await asyncio.gather(
                *[execute(name, argument, id=uuid.uuid4().hex, task_queue="bench") for _ in range(count)]
            )

        return self._runner.run(run())

    def runs(self, count: int, steps: int) -> list[int]:
        return self._all("Line", steps, count)

    def fan_out(self, width: int) -> int:
        return self._all("Spread", width, 1)[0]


@contextmanager
def temporal(slots: int) -> Iterator[Temporal]:
    address = f"127.0.0.1:{(port := free_port())}"
    server = ["temporal", "server", "start-dev", "--ip", "127.0.0.1", "--port", str(port), "--headless"]
    server += ["--dynamic-config-value", "history.transferProcessorMaxPollRPS=10000"]
    health = ["temporal", "operator", "namespace", "describe", "-n", "default", "--address", address]
    with closing(ProcessGroup()) as group, asyncio.Runner() as runner:
        process = group.start(server, output=subprocess.DEVNULL)
        while subprocess.run(health, capture_output=True).returncode:
            if process.poll() is not None:
                raise SystemExit("Temporal's dev server did not start.")
            time.sleep(0.2)
        group.start([sys.executable, "-m", __name__, address, str(slots)])
        yield Temporal(address, runner)


async def _serve(address: str, slots: int) -> None:
    await Worker(
        await Client.connect(address),
        task_queue="bench",
        workflows=[Line, Spread],
        activities=[increment],
        activity_executor=ThreadPoolExecutor(slots),
        max_concurrent_activities=slots,
        workflow_runner=UnsandboxedWorkflowRunner(),
    ).run()


if __name__ == "__main__":
    asyncio.run(_serve(sys.argv[1], int(sys.argv[2])))
