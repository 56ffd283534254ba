"""Schedules that a client makes. `unit/schedules` has the policies, on a clock that skips."""

from itertools import pairwise

import pytest
from support.cluster import wait_until
from support.probe import PATIENCE

from orchestrator import Chain, Context, Schedule, UnknownGraph, UnknownSchedule


def report(given: str, ctx: Context) -> list:
    return [given, ctx.options, ctx.tick.timestamp()]


reporter = Chain(str, list).append(report).compile(name="schedules.reporter")


def test_each_tick_starts_one_run_until_the_schedule_is_paused(backend, namespace):
    client, large = backend.client, "x" * 5000
    options = {"tenant": namespace, "labels": {"team": "data"}, "options": {"large": large}}
    schedule = client.put_schedule(
        Schedule("often", reporter, every=0.1, input=large, overlap="allow", missed="all", **options)
    )
    wait_until(lambda: len(client.runs(tenant=namespace)) >= 3)
    summary, runs = schedule.pause().summary(), client.runs(tenant=namespace)
    assert (summary.status, summary.next, summary.last_run) == ("paused", None, runs[0].id)
    assert all(each.labels == {"team": "data", "schedule": "often"} for each in runs)
    results = [client.run(each.id).result(PATIENCE) for each in reversed(runs)]
    assert all(result[:2] == [large, {"large": large}] for result in results)
    assert {round(later[2] - earlier[2], 3) for earlier, later in pairwise(results)} == {0.1}

    assert schedule.trigger().result(PATIENCE)[0] == large
    assert len(client.runs(tenant=namespace)) == len(runs) + 1
    assert schedule.resume().summary().next > summary.last_tick + 0.1
    wait_until(lambda: len(client.runs(tenant=namespace)) > len(runs) + 1)
    schedule.delete()
    for call in (schedule.summary, schedule.pause, schedule.trigger, schedule.delete):
        with pytest.raises(UnknownSchedule, match="'often' of the tenant"):
            call()


def test_tenants_may_use_the_same_name_and_a_change_keeps_the_pause(backend):
    client = backend.client
    for tenant in (None, "a", "a.b"):
        client.put_schedule(
            Schedule("nightly", reporter, cron="0 3 1 1 *", input=f"of {tenant}", tenant=tenant)
        )
    client.schedule("nightly", tenant="a").pause()
    client.put_schedule(Schedule("nightly", "schedules.reporter", every=99, input="changed", tenant="a"))
    assert [(each.every, each.status) for each in client.schedules(tenant="a")] == [(99, "paused")]
    assert {each.tenant for each in client.schedules()} == {None, "a", "a.b"}
    inputs = [
        client.schedule("nightly", tenant=each).trigger().result(PATIENCE)[0] for each in (None, "a", "a.b")
    ]
    assert inputs == ["of None", "changed", "of a.b"]
    with pytest.raises(UnknownGraph):
        client.put_schedule(Schedule("lost", "nowhere", every=1))
