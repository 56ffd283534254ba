"""`Schedule`, as a user writes one, and what a store keeps for it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from datetime import datetime, timedelta
from typing import Any, Literal, get_args

from ..errors import InvalidId, InvalidInput
from ..values.trees import digest
from .attributes import Attributes
from .format import write
from .messages import RunSpec
from .records import Joining
from .tenants import scoped
from .timing import Timing

Overlap = Literal["skip", "queue", "cancel", "allow"]
Missed = Literal["latest", "all", "skip"]

_NAME = re.compile(r"(?!.*\.\.)[A-Za-z0-9][A-Za-z0-9._:-]{0,63}")


@dataclass(frozen=True, eq=False)
class Schedule:
    """Starts a run of `graph` at each tick of a `cron` expression, or `every` so many seconds.

    Put one at the top level of the app's module, pass it to `Client.local`, or give it to
    `client.put_schedule`. Its runs have the label `schedule=NAME`. The arguments from `tenant` on are those
    of `client.submit`.
    """

    name: str
    """Unique within the tenant."""
    graph: Any
    """A compiled graph, or a graph's name."""
    _: KW_ONLY
    cron: str | None = None
    """Minute, hour, day of the month, month and day of the week, as in `0 3 * * *`."""
    zone: str = "UTC"
    """The time zone of `cron`, such as `Europe/Oslo`."""
    every: float | timedelta | None = None
    """The time between ticks. The first comes that long after the schedule is first stored."""
    until: datetime | None = None
    """No tick is later than this. After its last tick, the schedule is paused."""
    input: Any = None
    """The input of every run."""
    overlap: Overlap = "skip"
    """What a tick does while the previous run is unfinished: nothing, wait for it, cancel it, or run too."""
    missed: Missed = "latest"
    """Which of the ticks that an outage held up are run when it is over."""
    tenant: str | None = None
    labels: Mapping[str, str] | None = None
    priority: int = 0
    thread: str | None = None
    if_busy: Joining | None = None
    options: Mapping[str, Any] | None = None
    node_options: Mapping[str, Mapping[str, Any]] | None = None
    max_steps: int | None = None
    timeout: float | None = None
    then: Any = None
    webhook: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        check_name(self.name)
        timing_of(self).check()
        if self.if_busy not in (None, *get_args(Joining)):
            raise InvalidInput(
                f"A schedule's if_busy= takes enqueue, cancel or dismiss, not {self.if_busy!r:.80}."
            )
        for name, policy in (("overlap", Overlap), ("missed", Missed)):
            if (given := getattr(self, name)) not in get_args(policy):
                raise InvalidInput(f"{name}= takes one of {', '.join(get_args(policy))}, not {given!r:.80}.")


def check_name(name: object) -> None:
    if not (isinstance(name, str) and _NAME.fullmatch(name)):
        raise InvalidId(
            f"{name!r:.200} is not a valid name for a schedule. Use 1 to 64 letters, digits and ._:- with a "
            "letter or a digit first and no '..'."
        )


def timing_of(schedule: Schedule) -> Timing:
    every, until = schedule.every, schedule.until
    if until is not None and not (isinstance(until, datetime) and until.utcoffset() is not None):
        raise InvalidInput(f"until= takes a datetime with a time zone, not {until!r:.80}.")
    if until is not None and not 1970 < until.year < 9999:  # Or it might have no date in another zone.
        raise InvalidInput(f"until= takes a year from 1971 to 9998, not {until.year}.")
    seconds = every.total_seconds() if isinstance(every, timedelta) else every
    return Timing(schedule.cron, schedule.zone, seconds, until.timestamp() if until else None)


@dataclass(frozen=True)
class Definition:
    """A `Schedule` with its input encoded, so that any coordinator can start its runs."""

    name: str = ""
    graph: str = ""
    timing: Timing = field(default_factory=Timing)
    overlap: Overlap = "skip"
    missed: Missed = "latest"
    thread: str | None = None
    attributes: Attributes = field(default_factory=Attributes)
    spec: RunSpec = field(default_factory=RunSpec)
    values: dict[str, str] = field(default_factory=dict)
    if_busy: Joining = "enqueue"

    @property
    def id(self) -> str:
        return scoped(self.attributes.tenant, self.name)

    def digest(self) -> str:
        return digest(write(self))


@dataclass
class ScheduleState:
    """The text of a `ScheduleRecord`."""

    definition: Definition = field(default_factory=Definition)
    declared: str | None = None
    """If an app's code declares the schedule, the digest that its coordinators list while they are alive."""
    next: float | None = None
    """The first tick that has not been dealt with. None while the schedule is paused."""
    queued: list[float] = field(default_factory=list)
    """Ticks that wait for the previous run to end."""
    last_run: str | None = None
    last_tick: float | None = None
    """When `last_run` was due."""
    last_skipped: float | None = None
    """The latest tick that started no run."""
