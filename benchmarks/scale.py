"""How time, memory and storage grow, and what a step costs each process."""

import time
from collections.abc import Callable, Iterator

from orchestrator import Client, Interrupted, Run, Status

from .figures import Figure, check, race, seconds
from .rig import cpu_seconds, megabytes, rig


def _fan_out(client: Client, graph: str, width: int) -> Callable[[], bool]:
    return lambda: client.submit(graph, list(range(width))).result() == width * (width + 1) // 2


def _runs(client: Client, count: int) -> Callable[[], bool]:
    return lambda: (
        [run.result() for run in [client.submit("steps_10", 0) for _ in range(count)]] == [10] * count
    )


def workers() -> Iterator[Figure]:
    for count, slots, width in [(1, 8, 32), (2, 8, 32), (1, 32, 512), (2, 32, 512), (4, 32, 512)]:
        with rig(count, slots) as ours:
            check(_fan_out(ours.client, "fan_out", 200)(), True)
            times = [
                seconds(_fan_out(ours.client, "naps", width), True) for _ in range(3 if width < 100 else 1)
            ]
        yield Figure(f"{width} nodes that wait 1 s", f"{count} x {slots} slots", "s", times)


def growth() -> Iterator[Figure]:
    workloads: dict[str, tuple[int, Callable[[Client, int], Callable[[], bool]]]] = {
        "Map width": (1000, lambda client, size: _fan_out(client, "fan_out", size)),
        "Steps": (500, lambda client, size: lambda: client.submit("loop", size).result() == 0),
        "Live runs": (100, _runs),
    }
    for work, (small, job) in workloads.items():
        with rig() as ours:
            check(job(ours.client, 50)(), True)
            processes = ours.processes()
            before = sum(map(megabytes, processes.values()))
            times: dict[int, list[float]] = {small: [], 10 * small: []}
            # The sizes take turns, and the small one goes more often, since a slow spell can cover all of it.
            for size in [small, 10 * small, small, small] * 3:
                times[size].append(seconds(job(ours.client, size), True))
                if len(times[size]) == 1:
                    grown = sum(map(megabytes, processes.values())) - before
                    yield Figure(f"{work}, memory added in all processes", f"{size:,}", "MB", [grown])
        for size, samples in times.items():
            yield Figure(f"{work}, time", f"{size:,}", "s", samples)


def storage() -> Iterator[Figure]:
    with rig(blob_threshold=2**24) as ours:  # So that every value stays in Redis.
        for steps in (1, 1000):
            run = ours.client.submit("loop", steps)
            check(run.result(), 0)
            yield Figure(
                "Steps that store nothing, stored", f"{steps:,}", "KB", [ours.stored_bytes(run.id) / 1000]
            )
        for steps in (200, 2000):
            run = ours.client.submit("appends", steps)
            check((run.result(), len(run.state()["lines"]), len(run.history())), (0, steps, steps + 1))
            yield Figure(
                "Steps that each append 1 KB, stored", f"{steps:,}", "KB", [ours.stored_bytes(run.id) / 1000]
            )
        run = ours.client.submit("readers", 50)
        check(run.result(), 50 * 10**6)
        yield Figure(
            "1 MB of state read by 50 tasks, stored", "Orchestrator", "KB", [ours.stored_bytes(run.id) / 1000]
        )


def capacity() -> Iterator[Figure]:
    with rig(task_events=True) as ours:
        processes, job = ours.processes(), _runs(ours.client, 100)
        race({"warm-up": job}, True, 0)
        samples: dict[str, list[float]] = {role: [] for role in processes}
        for _ in range(5):
            before = {role: cpu_seconds(process) for role, process in processes.items()}
            check(job(), True)
            for role, process in processes.items():
                samples[role].append(cpu_seconds(process) - before[role])
    for role, spent in samples.items():
        yield Figure("CPU for each step, task events on", role, "ms", spent)


def idle() -> Iterator[Figure]:
    with rig(task_events=True) as ours:
        processes = ours.processes()
        for paused in (200, 10_000):
            # The first round warms the processes up, and is cancelled.
            runs = [ours.client.submit("asks", number) for number in range(paused)]
            for run in runs:
                check(_pauses(run), True)
                if paused == 200:
                    run.cancel()
            label = f"Idle with {len(ours.client.runs(status=Status.PAUSED, limit=None)):,} paused runs"
            time.sleep(3)
            commands = ours.redis.info("stats")["total_commands_processed"]
            before = {role: cpu_seconds(process) for role, process in processes.items()}
            time.sleep(20)
            commands = ours.redis.info("stats")["total_commands_processed"] - commands
            yield Figure(label, "Redis", "commands/s", [commands / 20])
            for role in ("coordinator", "worker"):
                yield Figure(label, role, "% of a core", [(cpu_seconds(processes[role]) - before[role]) * 5])
                yield Figure(label, role, "MB", [megabytes(processes[role])])


def soak() -> Iterator[Figure]:
    """Ten minutes of mixed runs, which expire after 20 s."""
    with rig(task_events=True, retention_seconds=20) as ours:
        processes, began = ours.processes(), time.monotonic()
        for minute in (1, 5, 10):
            while time.monotonic() - began < 60 * minute:
                streamed = ours.client.submit("relays", [5, 0], stream=True)
                asked, appended = ours.client.submit("asks", 0), ours.client.submit("appends", 10)
                check(_fan_out(ours.client, "fan_out", 10)() and _pauses(asked), True)
                check((asked.resume(1).result(), appended.result(), len(list(streamed.stream()))), (1, 0, 5))
                time.sleep(0.2)
            for role, process in processes.items():
                yield Figure(f"Soak, minute {minute}", role, "MB", [megabytes(process)])
            blocks = ours.client.submit("blocks", None).result()
            yield Figure(f"Soak, minute {minute}", "worker", "live Python blocks", [blocks])


def _pauses(run: Run[object]) -> bool:
    try:
        run.result()
    except Interrupted:
        return True
    return False
