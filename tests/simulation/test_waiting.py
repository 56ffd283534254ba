"""A sample of the schedules for runs that wait, and a fault in the product for each of their checks."""

from collections import Counter
from dataclasses import replace
from unittest.mock import patch

import pytest
from simulation.schedule import patched
from simulation.waiting import WaitingSchedule

from orchestrator.client import erasing
from orchestrator.engine import ticks
from orchestrator.planner import endings, lifecycle, waits
from orchestrator.planner.lists import RecordList
from orchestrator.store.memory import MemoryStore

pytestmark = pytest.mark.filterwarnings("ignore::orchestrator.errors.ClusterWarning")


def play(seeds, *where):
    with patched(*where) as make_store:
        return sum((WaitingSchedule(seed, make_store).play() for seed in seeds), Counter())


def test_waits_endings_and_ticks_keep_their_promises_through_faults():
    seen = ["receives that timed out", "repeated signals", "signals_unread", "run_cancelled", "run_failed"]
    seen += ["follow-up runs", "ticks", "refused changes of schedules", "erased tenants", "kill"]
    seen += ["dismissed turns"]
    assert not set(seen) - set(play(range(20)))


def test_they_keep_them_on_the_lua_scripts(redis_url):
    assert play(range(20, 24), redis_url)["ticks"]


def around(owner, name, wrapper):
    original = getattr(owner, name)
    return patch.object(owner, name, lambda *args, **options: wrapper(original, *args, **options))


def _halved(begin, transition, spec, asked):
    begin(transition, spec, replace(asked, timeout=asked.timeout and asked.timeout / 2))


def _announce_again(announce, lease, summary, *rest):
    summary.announced = False
    announce(lease, summary, *rest)


def _losers_start_runs(put, store, record, replaces, runs=()):
    if not (won := put(store, record, replaces, runs)):
        for run in runs:
            store.submit(replace(run, run_id=f"{run.run_id}-again"))
    return won


def _only_the_schedule(session, tenant):
    session.store.delete_schedule(f"{tenant}~doomed")


FAULTS = {
    "ended early|timed out early": around(waits, "begin", _halved),
    "A delay ended early": patch.object(lifecycle, "wait_for_start", lifecycle.end_delay),
    "out of order": around(waits, "_add", lambda add, *args: add(*args, at_front=True)),
    "counted the signals|out of order|A repeat was refused": patch.object(
        waits, "is_repeat", lambda *_: False
    ),
    "follow-up runs were for ..'": around(endings, "announce", _announce_again),
    "follow-up runs were for ..,": patch.object(endings, "announce", lambda *_: None),
    "A tick has no run": around(
        ticks, "take_due", lambda take, *args: [tick for tick in take(*args) if int(tick) % 3]
    ),
    "A tick has two runs": around(MemoryStore, "put_schedule", _losers_start_runs),
    "Two runs overlapped": around(ticks, "take_due", lambda take, state, now, _: take(state, now, False)),
    "A wait was left behind": around(
        RecordList, "remove", lambda remove, items, key: items._name == ("waits",) or remove(items, key)
    ),
    "An erased tenant": patch.object(erasing, "erase", _only_the_schedule),
}
"""By what the check says."""


@pytest.mark.parametrize("complaint", FAULTS)
def test_each_check_can_fail(complaint):
    with FAULTS[complaint], pytest.raises(AssertionError, match=complaint):
        play(range(40))
