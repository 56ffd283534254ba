"""When a schedule's ticks are. Times are seconds since the epoch."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from datetime import datetime
from zoneinfo import ZoneInfo

from ..errors import InvalidInput
from .durations import MAX_WAIT_SECONDS

SHORTEST_INTERVAL = 0.1

_CRON_NAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * SUN",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


@dataclass(frozen=True)
class Timing:
    """Either `cron` in `zone`, or `every` so many seconds. No tick is later than `until`."""

    cron: str | None = None
    zone: str = "UTC"
    every: float | None = None
    until: float | None = None

    def check(self) -> None:
        from cronsim import CronSimError

        if (self.cron is None) == (self.every is None):
            raise InvalidInput("A schedule needs either cron= or every=, and not both.")
        if self.cron is None:
            if (
                type(self.every) not in (int, float)
                or not SHORTEST_INTERVAL <= (self.every or 0) <= MAX_WAIT_SECONDS
            ):
                raise InvalidInput(
                    f"every= takes seconds or a timedelta, from {SHORTEST_INTERVAL} s to 100 years, "
                    f"not {self.every!r:.80}."
                )
            if self.zone != "UTC":
                raise InvalidInput("zone= is for cron=. An interval is the same in every time zone.")
            return
        try:
            ZoneInfo(self.zone)
        except (LookupError, ValueError, TypeError, OSError):
            raise InvalidInput(
                f"There is no time zone {self.zone!r:.80}. Use one such as 'Europe/Oslo'."
            ) from None
        try:
            never = replace(self, until=None).after(0, 0) == math.inf
        except (CronSimError, AttributeError) as error:
            raise InvalidInput(
                f"{self.cron!r:.200} is not a cron expression such as '0 3 * * *': {error}."
            ) from None
        if never:
            raise InvalidInput(f"The cron expression {self.cron!r} matches no date.")

    def after(self, time: float, anchor: float) -> float:
        """The first tick after `time`, or infinity. An interval counts from `anchor`, which is any tick."""
        if self.every is not None:
            count = math.floor((time - anchor) / self.every)
            ticks = (round(anchor + (count + more) * self.every, 3) for more in range(3))
        else:
            from cronsim import CronSim

            cron = self.cron or ""
            cron = _CRON_NAMES.get(cron.strip().lower(), cron)
            moments = CronSim(cron, datetime.fromtimestamp(time, ZoneInfo(self.zone)))
            ticks = (moment.timestamp() for moment in moments)
        # In the hour that repeats as daylight saving time ends, a later local time can be an earlier moment.
        tick = next((tick for tick in ticks if tick > time), math.inf)
        return tick if self.until is None or tick <= self.until else math.inf

    def first(self, now: float) -> float | None:
        """The first tick of a schedule that begins now, if it has one."""
        tick = self.after(now if self.cron else round(now, 3), round(now, 3))
        return None if tick == math.inf else tick

    def latest(self, tick: float, now: float) -> float:
        """The last tick up to `now`, given an earlier one. The cost does not grow with the ticks between."""
        anchor, back = tick, 1.0
        while now - back > tick and self.after(now - back, anchor) > now:
            back *= 2
        later = self.after(max(now - back, tick), anchor)
        while later <= now:
            tick, later = later, self.after(later, anchor)
        return tick
