"""No script or reply grows with a run, and work that is done in pages survives a crash between them."""

import itertools
from contextlib import contextmanager, suppress
from dataclasses import replace
from unittest.mock import patch

import pytest
from support.by_hand import ByHand
from support.promise import small_pages
from support.redis_server import RedisServer
from support.redis_store import begin, claimed, opened, task, until

from orchestrator import Chain, Context, Each, Status, StoreFull
from orchestrator.engine.stepper import RunStepper
from orchestrator.planner import each
from orchestrator.protocol.format import write
from orchestrator.protocol.messages import Request
from orchestrator.protocol.records import Cancellation, Claim, Commit, LimitSpec, Timer, Value
from orchestrator.store.redis import pages, transport
from orchestrator.store.redis.roles import scheduling

PAGE = 10


@pytest.fixture(scope="module")
def server():
    """Redis gives a small hash in one piece, whatever the page, so here no hash counts as small."""
    with RedisServer("--hash-max-ziplist-entries", "0") as server:
        yield server


@pytest.fixture
def own(server):
    with (
        small_pages(PAGE),
        patch.object(each, "ITEMS_PER_TRANSITION", PAGE),
        patch.object(scheduling, "MAX_LEASE_MESSAGES", PAGE),
        opened(server.url, window=4) as (store, client),
    ):
        yield store, client
        client.config_set("maxmemory", 0)
        client.flushall()


def leaves(reply):
    return sum(map(leaves, reply)) if isinstance(reply, list | tuple) else 1


@contextmanager
def largest_trip(client):
    """Gives the most commands that Redis ran in any round trip, and the most items sent and received."""
    most, exchange = [0, 0, 0], transport._exchange

    def processed():
        return client.info("stats")["total_commands_processed"]

    def measured(connection, commands, *rest, **options):
        before = processed()
        replies = exchange(connection, commands, *rest, **options)
        most[:] = map(max, most, (processed() - before, leaves(commands), leaves(replies)))
        return replies

    with patch.object(transport, "_exchange", measured):
        yield most


def asks(n: int, ctx: Context) -> str:
    return f"{n} {ctx.interrupt(timeout=3600, default='')}".ljust(300)


def life_of_a_wide_run(store, width):
    """Takes an `Each` through all that can happen to it, and yields the name of each stage after it."""
    graph = Chain(list[int], list[str]).append(Each(asks)).compile("wide")
    hand = ByHand(graph, list(range(width)), store)
    run, sent, stepper = hand.run, list(hand.store.tasks(hand.run.id)), RunStepper(store, hand.plans)
    assert len(sent) == width
    yield "start"

    def ask(kind, **fields):
        store.post(
            run.id, name := f"{kind}-{store.run(run.id).version}", write(Request(kind, name, **fields))
        )
        return advance()

    def advance():
        return [dispatch for lease in iter(hand.lease, None) for dispatch in stepper.advance(lease)]

    def work(dispatches):
        while dispatches:
            hand.runner.run(dispatches.pop())
            dispatches += advance()
        hand.runner.release_if_idle()

    assert f"({width} tasks)" in run.obstacles()[0]
    yield "show"
    ask("cancel")
    assert run.status() is Status.CANCELLED
    yield "cancel"
    work(ask("retry"))
    assert len(run.interrupts()) == width
    yield "retry, and ask"
    ask("cancel")
    assert run.status() is Status.CANCELLED
    ask("retry")
    yield "cancel and retry with timers"
    work(ask("resume", answers={interrupt.id: "yes" for interrupt in run.interrupts()}))
    assert [text.strip() for text in run.result(0)] == [f"{n} yes" for n in range(width)]
    yield "answer, and join"
    assert len(run.attempts(limit=None)) == 2 * width
    run.delete()
    yield "read the events, and delete"


def life_of_many_things(store, width):
    names = [str(n) for n in range(width)]
    chain = {f"~{n}": Value("patch", f"~{n - 1}" if n else None) for n in range(width)}
    begin(store, "r", thread="t", history=names, values=chain, records=dict.fromkeys(names, "record"))
    assert store.history("r") == names and len(store.records("r")) == width
    assert store.values("r", [f"~{width - 1}"]) == store.thread_values("g", "t", list(chain)) == chain
    yield "history, records and a chain of patches"

    def commit(status=Status.RUNNING, run_id="r", **fields):
        store.post(run_id, f"nudge {store.run(run_id).version}", "nudge")
        sent = store.commit(store.lease(["g"], 0), Commit(status, **fields))
        while lease := store.lease(["g"], 0):
            sent += store.commit(lease, Commit(status, suspended=fields.get("suspended", False)))
        return sent

    assert len(commit(start=[task(name, urgent=True) for name in names])) == width
    claims = [claimed(store, "r", name) for name in names]
    assert store.renew(claims) == []
    commit(suspended=True, evict=True)
    assert store.renew(claims) == claims
    yield "urgent tasks, their leases and their eviction"

    limits = [LimitSpec("api", 1, None, 1)]
    commit(start=[task(name, urgent=True, limits=limits) for name in names])
    holder = claimed(store, "r", "0")
    assert not any(store.claim(Claim("r", name, name), "w") for name in names[1:])
    commit(suspended=True)
    assert store.report(holder, 1, final=True)
    until(lambda: store.sweep() and not any(each.limit for each in store.tasks("r")))
    yield "the line at a limit"

    with patch.object(store, "lease_seconds", 0.001):
        commit(start=[task(name, urgent=True) for name in names])
    again = set()
    until(lambda: again.update(sent.task_id for sent in store.resend("q", None)) or len(again) == width)
    yield "re-sending"

    assert store.cancel(store.run("r"), Cancellation("summary", "entry", "rest", None))
    commit(Status.CANCELLED, hold_thread=False, retention=0)
    store.sweep()
    assert store.run("r") is None
    yield "a client's cancel, and expiry"

    for name in names:
        begin(store, name, thread="t", status=Status.SUCCEEDED, hold_thread=False)
    assert store.delete_thread("g", "t") and store.runs() == []
    yield "deleting a thread"


@pytest.mark.parametrize("life", [life_of_a_wide_run, life_of_many_things])
def test_no_round_trip_grows_with_the_size_of_a_run(own, life):
    store, client = own

    def costs(width):
        found = {}
        with largest_trip(client) as most:
            for name in life(store, width):
                found[name], most[:] = list(most), [0, 0, 0]

        return found

    narrow, wide = costs(4 * PAGE), costs(16 * PAGE)
    # How much HSCAN gives at once varies with the hash.
    assert {name: (narrow[name], most) for name, most in wide.items() if grew(narrow[name], most)} == {}


def grew(before, after):
    return any(new > 2 * old for old, new in zip(before, after, strict=True))


def test_large_values_and_events_travel_a_few_at_a_time(own):
    store, _ = own
    text, sizes, exchange = "x" * (pages.PAGE_BYTES // 2), [], transport._exchange
    values = {str(n): Value(text) for n in range(8)}

    def measured(connection, commands, *rest, **options):
        replies = exchange(connection, commands, *rest, **options)
        sizes.append(repr((commands, replies)).count(text))
        return replies

    begin(store, "events", log=[text] * 3 * PAGE)
    with patch.object(transport, "_exchange", measured):
        begin(store, "r", values=values)
        assert store.values("r", list(values)) == values
        assert max(sizes) == 2
        assert [entry.seq for entry in store.log("events", 0)] == list(range(1, 3 * PAGE + 1))
        assert max(sizes) == PAGE


class Crash(BaseException):
    """The process dies."""


@contextmanager
def crashing(trips):
    """The process dies after this many round trips."""
    exchange, count = transport._exchange, itertools.count()

    def dying(*arguments, **options):
        if next(count) >= trips:
            raise Crash
        return exchange(*arguments, **options)

    with patch.object(transport, "_exchange", dying), suppress(Crash):
        yield


NAMES = [str(n) for n in range(25)]
LARGE = Commit(
    Status.RUNNING,
    records=dict.fromkeys(NAMES, "new"),
    log=NAMES,
    drop=NAMES[:12],
    start=[replace(task(name), spec="new") for name in NAMES[6:]],
    timers=dict.fromkeys(NAMES),
)


def seen(store, run_id):
    specs = {each.id: each.spec for each in store.tasks(run_id)}
    return store.run(run_id).version, store.records(run_id), specs, len(store.log(run_id, 0))


@pytest.mark.parametrize("then", ["read", "sweep"])
def test_a_large_commit_is_whole_or_absent_wherever_its_coordinator_dies(own, then):
    store, client = own
    outcomes = set()
    for trips in itertools.count():
        begin(store, "r", *map(task, NAMES), timers=dict.fromkeys(NAMES, Timer(3600, "ring")))
        before = seen(store, "r")
        after = 2, LARGE.records, dict.fromkeys(NAMES[6:], "new"), len(NAMES)
        store.post("r", "first", "first")
        lease, sent = store.lease(["g"], 0), None
        with crashing(trips):
            sent = store.commit(lease, LARGE)
        store.post("r", "second", "second")
        if unfinished := client.exists(store._keys.key("committing")):
            assert store.lease(["g"], 0) is None
        if then == "sweep":
            store.sweep()
            assert not client.exists(store._keys.key("committing"), store._keys.key("staged", "r"))
        assert seen(store, "r") in (before, after)
        if applied := seen(store, "r") == after:
            assert [message.text for message in store.lease(["g"], 0).messages] == ["second"]
            assert store.backlog() == {"q": 19} and not client.exists(store._keys.key("due"))
        outcomes.add((applied, bool(unfinished)))
        assert store.cancel(store.run("r"), Cancellation("", "", "", None)) and store.delete("r")
        assert all(client.ttl(key) > 0 for key in client.scan_iter() if not key.endswith(b":graphs"))
        if sent:
            break
    assert [each.task_id for each in sent] == NAMES[6:10]
    assert outcomes == {(False, False), (True, True), (True, False)}


@pytest.mark.parametrize("then", ["claim", "report", "sweep"])
def test_a_halt_that_is_cut_short_lets_no_task_go_on(own, then):
    store, client = own
    names = [str(n) for n in range(100)]
    begin(store, "r", *(task(name, urgent=True) for name in names))
    while lease := store.lease(["g"], 0):
        store.commit(lease, Commit(Status.RUNNING))
    claims, record = [claimed(store, "r", name) for name in names[:50]], store.run("r")
    with crashing(1):
        store.cancel(record, Cancellation("summary", "entry", "rest", None))
    assert client.exists(store._keys.key("committing"))
    if then == "claim":
        assert not any(store.claim(Claim("r", name, name), "w") for name in names[50:])
    elif then == "report":
        assert not any(store.report(claim, 1, final=True) for claim in claims)
    else:
        store.sweep()
    assert store.backlog() == {} and store.renew(claims) == claims


def test_a_thread_whose_deletion_is_cut_short_keeps_its_state(own):
    store, client = own
    for name in NAMES:
        state = {"values": {"~v": Value(name)}, "thread_state": "~v"}
        begin(store, name, thread="t", status=Status.SUCCEEDED, hold_thread=False, **state)
    with crashing(2):
        store.delete_thread("g", "t")
    assert [run.id for run in store.runs()] == NAMES[:3:-1]
    assert store.thread_values("g", "t", [store.thread("g", "t").state]) == {"~v": Value(NAMES[-1])}
    assert store.delete_thread("g", "t")
    assert client.keys() == [store._keys.key("graphs").encode()]


def test_a_wide_damaged_run_is_deleted_in_pages(own):
    store, client = own
    names = [str(n) for n in range(30 * PAGE)]
    begin(store, "r", *map(task, names), timers=dict.fromkeys(names, Timer(3600, "ring")))
    client.hset(store._keys.key("run", "r"), "version", "many")
    with largest_trip(client) as most:
        assert store.delete("r")
    assert most[0] < len(names)
    assert client.keys() == [store._keys.key("graphs").encode()]


def test_a_full_redis_refuses_a_large_commit_at_its_first_page_or_not_at_all(own):
    store, client = own
    begin(store, "r", again=True)
    lease, exchange = store.lease(["g"], 0), transport._exchange
    client.config_set("maxmemory", 1)
    with pytest.raises(StoreFull):
        store.commit(lease, LARGE)
    assert client.keys("*stag*") == []

    def filling(*arguments, **options):
        replies = exchange(*arguments, **options)
        client.config_set("maxmemory", 1)
        return replies

    client.config_set("maxmemory", 0)
    with patch.object(transport, "_exchange", filling):
        assert len(store.commit(lease, LARGE)) == 4
