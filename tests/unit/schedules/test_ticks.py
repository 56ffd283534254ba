"""When schedules tick, and what their policies make of outages and of slow runs."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from support.cluster import wait_until

from orchestrator import (
    Chain,
    Client,
    Context,
    FileStore,
    GraphError,
    InvalidId,
    InvalidInput,
    LimitExceeded,
    MemoryStore,
    Schedule,
    ScheduleConflict,
)
from orchestrator.protocol.timing import Timing
from orchestrator.testing import Clock

OSLO, HOUR = ZoneInfo("Europe/Oslo"), 3600
MIDNIGHT = datetime(2027, 1, 1, 0, 0, 5, tzinfo=UTC)


def work(seconds, ctx: Context):
    ctx.sleep(seconds or 0)
    return ctx.tick


job = Chain(object, datetime).append(work).compile(name="job")
other = Chain(object, datetime).append(work).compile(name="other")


def hourly(graph=job, **options):
    return Schedule("hourly", graph, cron="0 * * * *", **options)


def hours(client, **filters):
    return [int(run.id.partition("T")[2][:2]) for run in reversed(client.runs(**filters))]


@pytest.mark.parametrize(
    ("day", "cron", "expected"),
    [
        ((2027, 3, 27), "30 2 * * *", ["27 02:30 +01", "28 03:00 +02", "29 02:30 +02"]),
        ((2027, 10, 30), "30 2 * * *", ["30 02:30 +02", "31 02:30 +02", "01 02:30 +01"]),
        (
            (2027, 10, 30),
            "0 * 31 * *",
            [*(f"31 0{h}:00 +02" for h in range(3)), *(f"31 {h:02}:00 +01" for h in range(2, 24))],
        ),
    ],
)
def test_a_time_that_daylight_saving_skips_or_repeats_has_one_run(day, cron, expected):
    clock = Clock(datetime(*day, tzinfo=OSLO))
    with Client.local(Schedule("s", job, cron=cron, zone="Europe/Oslo"), clock=clock) as client:
        clock.advance(timedelta(days=2, hours=12))
        ticks = [client.run(run.id).result() for run in reversed(client.runs())]
    assert [f"{tick.astimezone(OSLO):%d %H:%M %z}"[:-2] for tick in ticks] == expected


def test_from_inside_the_repeated_hour_the_next_tick_is_tomorrows():
    second_time = datetime(2027, 10, 31, 2, 10, tzinfo=OSLO, fold=1).timestamp()
    tick = Timing("30 2 * * *", "Europe/Oslo").after(second_time, 0)
    assert tick == datetime(2027, 11, 1, 2, 30, tzinfo=OSLO).timestamp()


@pytest.mark.parametrize(
    ("overlap", "started", "statuses"),
    [
        ("skip", [1, 4], ["succeeded", "running"]),
        ("queue", [1, 2], ["succeeded", "running"]),
        ("cancel", [1, 2, 3, 4, 5], ["cancelled"] * 4 + ["running"]),
        ("allow", [1, 2, 3, 4, 5], ["succeeded"] * 2 + ["running"] * 3),
    ],
)
def test_the_policies_for_a_run_that_outlasts_its_period(overlap, started, statuses):
    clock = Clock(MIDNIGHT)
    with Client.local(hourly(input=2.5 * HOUR, overlap=overlap), clock=clock) as client:
        clock.advance(5.2 * HOUR)
        assert hours(client) == started
        assert [run.status for run in reversed(client.runs())] == statuses
        [summary] = client.schedules()
    assert summary.queued == (3 if overlap == "queue" else 0)
    assert (summary.last_skipped is not None) == (overlap == "skip")


@pytest.mark.parametrize("overlap", ["skip", "allow"])
@pytest.mark.parametrize(
    ("missed", "late", "started"),
    [("latest", 600, [1, 5]), ("all", 600, [1, 2, 3, 4, 5]), ("skip", 600, [1]), ("skip", 20, [1, 5])],
)
def test_the_policies_for_ticks_that_an_outage_missed(tmp_path, overlap, missed, late, started):
    clock, schedule = Clock(MIDNIGHT), hourly(missed=missed, overlap=overlap)
    with Client.local(schedule, store=FileStore(tmp_path, clock=clock)):
        clock.advance(HOUR)
    clock.advance(4 * HOUR + late)
    with Client.local(schedule, store=FileStore(tmp_path, clock=clock)) as client:
        clock.advance(HOUR)
        assert hours(client, status="succeeded") == [*started, 6]


@pytest.mark.parametrize("timing", [{"every": 0.1}, {"cron": "* * * * * *"}])
def test_a_long_outage_costs_no_more_than_a_short_one(timing):
    store = MemoryStore(clock=(clock := Clock()))
    with Client.local(job, store=store) as client:
        client.put_schedule(Schedule("often", job, input=999, **timing))
    clock.advance(timedelta(days=3650))
    with Client.local(job, store=store) as client:
        clock.advance(0)
        assert client.schedule("often").summary().next == pytest.approx(clock(), abs=30)


def test_a_backlog_of_missed_ticks_larger_than_a_batch_is_run_whole():
    store = MemoryStore(clock=(clock := Clock(MIDNIGHT)))
    with Client.local(schedule := hourly(missed="all", overlap="allow"), store=store):
        pass
    clock.advance(130 * HOUR)
    with Client.local(schedule, store=store) as client:
        clock.advance(0)
        assert len(client.runs(limit=None)) == 130


def test_a_declared_schedule_ticks_while_any_live_process_declares_it():
    store = MemoryStore(clock=(clock := Clock(MIDNIGHT)), lease_seconds=1200)
    with Client.local(job, store=store) as bystander:
        with Client.local(hourly(missed="skip"), store=store):
            with Client.local(hourly(missed="skip"), store=store):
                clock.advance(2 * HOUR)
            clock.advance(HOUR)
            with pytest.raises(ScheduleConflict, match="declares the schedule 'hourly'"):
                bystander.schedule("hourly").delete()
            with pytest.raises(ScheduleConflict):
                bystander.put_schedule(hourly())
        clock.advance(2.5 * HOUR)
        assert hours(bystander) == [1, 2, 3]
        assert [(each.status, each.next) for each in bystander.schedules()] == [("undeclared", None)]
        with Client.local(hourly(missed="skip"), store=store):
            clock.advance(HOUR)
        assert hours(bystander) == [1, 2, 3, 6]
        bystander.schedule("hourly").delete()
        assert bystander.schedules() == []


def test_the_newest_code_defines_a_schedule_until_it_is_rolled_back_and_no_other_graph_takes_its_name(caplog):
    store = MemoryStore(lease_seconds=0.2)
    with Client.local(hourly(), store=store) as client:
        schedule = client.schedule("hourly").pause()
        with Client.local(hourly(overlap="allow"), store=store), Client.local(hourly(other), store=store):
            summary = schedule.summary()
            assert (summary.graph, summary.overlap, summary.status) == ("job", "allow", "paused")
            assert "a schedule of the graph 'job' has its name" in caplog.text
        wait_until(lambda: schedule.summary().overlap == "skip")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "either cron= or every="),
        ({"cron": "* * * * *", "every": 1}, "either cron= or every="),
        ({"cron": "61 * * * *"}, "not a cron expression.*Bad minute"),
        ({"cron": 3}, "not a cron expression"),
        ({"cron": "0 0 30 2 *"}, "Bad day-of-month"),
        ({"cron": "0 3 * * *", "zone": "Mars/Olympus"}, "no time zone"),
        ({"cron": "0 3 * * *", "zone": "../etc"}, "no time zone"),
        ({"every": 0}, "from 0.1 s"),
        ({"every": "5"}, "from 0.1 s"),
        ({"every": 5, "zone": "Europe/Oslo"}, "zone= is for cron="),
        ({"every": 5, "overlap": "never"}, "overlap= takes one of skip"),
        ({"every": 5, "missed": "some"}, "missed= takes one of latest"),
    ],
)
def test_a_wrong_schedule_is_refused_as_it_is_made(options, cause):
    with pytest.raises(InvalidInput, match=cause):
        Schedule("s", job, **options)


def test_wrong_names_and_sizes_are_refused():
    with pytest.raises(InvalidId, match="not a valid name"):
        Schedule("acme~s", job, every=5)
    with pytest.raises(GraphError, match="Two schedules are named 'hourly'"):
        Client.local(hourly(), hourly(input=1))
    with pytest.raises(LimitExceeded, match="262,144"):
        Client.local(hourly(input="x" * 2**18))


def test_a_schedule_that_this_process_cannot_work_out_holds_up_no_other(caplog):
    """Its time zone stands for one that only the client's database has."""
    store = MemoryStore(clock=(clock := Clock(MIDNIGHT)), lease_seconds=1200)
    with Client.local(job, store=store) as client:
        client.put_schedule(Schedule("far", job, cron="30 * * * *", zone="Europe/Oslo"))
        far = store.schedule("far")
        store.put_schedule(far._replace(version="2", text=far.text.replace("Oslo", "Atlantis")), far.version)
        client.put_schedule(hourly())
        clock.advance(2 * HOUR)
        assert hours(client) == [1, 2]
    assert caplog.text.count("schedule cannot tick") == 1 and "Europe/Atlantis" in caplog.text


@pytest.mark.parametrize(
    ("name", "hours"), [("@hourly", 1), ("@Daily", 24), ("@weekly", 72), ("@monthly", 744), ("@yearly", 8760)]
)
def test_a_cron_expression_may_be_a_name(name, hours):
    assert Timing(name).first(0) == hours * 3600


def test_no_tick_is_later_than_until():
    clock = Clock(MIDNIGHT)
    with Client.local(job, clock=clock) as client:
        schedule = client.put_schedule(
            hourly(until=MIDNIGHT + timedelta(hours=2), missed="all", overlap="allow")
        )
        clock.advance(5 * HOUR)
        assert (hours(client), schedule.resume().summary().status) == ([1, 2], "paused")
    for wrong in (datetime(2030, 1, 1), datetime.max.replace(tzinfo=UTC)):
        with pytest.raises(InvalidInput, match="until="):
            hourly(until=wrong)


@pytest.mark.parametrize("size", [1, 5000])
def test_a_stored_schedule_gives_its_definition_back(size):
    given = {"until": MIDNIGHT, "input": ["x" * size], "options": {"o": "x" * size}, "labels": {"a": "b"}}
    given |= {"node_options": {"work": {"n": 1}}, "thread": "t", "if_busy": "dismiss", "tenant": "acme"}
    given |= {
        "priority": 2,
        "max_steps": 3,
        "timeout": 4,
        "then": "other",
        "overlap": "queue",
        "missed": "all",
    }
    with Client.local(job, other) as client:
        assert vars(client.put_schedule(hourly("job", **given)).definition()) == vars(hourly("job", **given))
