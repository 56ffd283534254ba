"""Timing, and the figures that come of it."""

import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

REPEATS = 5


@dataclass
class Figure:
    work: str
    system: str
    unit: str
    samples: list[float]

    @property
    def median(self) -> float:
        return statistics.median(self.samples)

    def __str__(self) -> str:
        spread = f"{shown(min(self.samples))} to {shown(max(self.samples))}" if self.samples[1:] else ""
        return f"| {self.work} | {self.system} | {shown(self.median)} {self.unit} | {spread} |"


def shown(number: float) -> str:
    return f"{number:,.0f}" if abs(number) >= 100 else f"{number:.3g}"


def check(got: object, expected: object) -> None:
    if got != expected:
        raise SystemExit(f"Wrong result: {got!r:.200}, and not {expected!r:.200}")


def seconds(job: Callable[[], object], expected: object) -> float:
    began = time.perf_counter()
    result = job()
    took = time.perf_counter() - began
    check(result, expected)
    return took


def race(
    jobs: Mapping[str, Callable[[], object]], expected: object, repeats: int = REPEATS
) -> dict[str, list[float]]:
    """Each job's times after one warm-up. They take turns, so that a slow spell of the machine hits all."""
    rounds = [{name: seconds(job, expected) for name, job in jobs.items()} for _ in range(repeats + 1)]
    return {name: [times[name] for times in rounds[1:]] for name in jobs}
