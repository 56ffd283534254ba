"""The order in which a worker's channel takes the messages of tenants and priorities."""

import random
from contextlib import closing, contextmanager

import pytest
import redis
from support.redis_acl import documented_user
from support.redis_server import RedisServer

from orchestrator.errors import StoreUnavailable
from orchestrator.process.broker import Broker, CeleryApp, queue_key
from orchestrator.process.lanes import tokens_key
from orchestrator.process.settings import Settings
from orchestrator.protocol.records import Dispatch
from orchestrator.store.fair_line import FairLine


def dispatch(task, tenant="", priority=0, *, sent_at=1.0, urgent=False, queue="default"):
    return Dispatch(f"{tenant}run", str(task), "g", ["n"], 1, queue, sent_at, urgent, priority)


class Queues:
    """A broker, and a consumer like a worker's."""

    def __init__(self, broker, connection, server, namespace):
        self.broker, self.server, self.namespace = broker, server, namespace
        self.channel, self._connection = connection.default_channel, connection
        self._taken, self._wanted = [], 0
        self.channel.take_up_to(lambda: self._wanted - len(self._taken))
        for queue in ("default", "other"):
            self.channel.basic_consume(queue, True, self._note, queue)

    def _note(self, message):
        self._taken.append(message.payload[0][1])

    def send(self, *dispatches):
        self.broker.send(dispatches)

    def take(self, count):
        self._taken, self._wanted = [], count
        while len(self._taken) < count:
            self._connection.drain_events(timeout=10)
        return self._taken

    def keys(self):
        return self.server.keys(f"{self.namespace}:*")

    def tokens(self):
        return self.server.llen(tokens_key(self.namespace, "default"))


@contextmanager
def opened(url, namespace):
    settings = Settings(redis_url=url, namespace=namespace)
    with (
        closing(Broker(settings)) as broker,
        CeleryApp(settings).connection() as connection,
        redis.from_url(url) as server,
    ):
        yield Queues(broker, connection, server, namespace)


@pytest.fixture
def queues(redis_url, namespace):
    with opened(redis_url, namespace) as queues:
        yield queues


@pytest.mark.parametrize("seed", range(4))
def test_lua_and_python_serve_in_the_same_order_and_leave_no_key(queues, seed):
    rng, line = random.Random(seed), FairLine()
    tenants = [[""], ["", "a~"], ["a~", "b~"], ["", "a~", "b~", "c~"]][seed]
    for number in range(150):
        if rng.random() < 0.5:
            lane = rng.choice(tenants), rng.choice([0, 0, -100, 7, 10])
            names = [f"{number}.{each}" for each in range(rng.randint(1, 6))]
            queues.send(*(dispatch(name, *lane) for name in names))
            for name in names:
                line.push(name, *lane)
        else:
            expected = [line.pop() for _ in range(min(len(line), rng.randint(1, 6)))]
            assert queues.take(len(expected)) == expected
        assert queues.broker.length("default") == len(line)
    assert queues.take(len(line)) == [line.pop() for _ in range(len(line))]
    assert queues.keys() == []


@pytest.mark.parametrize(("flood", "newcomer"), [("a~", "b~"), ("", "b~"), ("a~", "")])
def test_a_newcomer_is_second_behind_any_flood(queues, flood, newcomer):
    queues.send(*(dispatch(number, flood) for number in range(1200)))
    queues.send(dispatch("new", newcomer))
    assert queues.take(3) == ["0", "new", "1"]


def test_urgent_messages_come_first_and_a_negative_priority_after_the_plain_list(queues):
    queues.send(dispatch("low", "", -1), dispatch("a"), dispatch("b"), dispatch("now", "a~", urgent=True))
    assert queues.take(4) == ["now", "a", "b", "low"]


def test_a_trickle_of_high_priority_does_not_starve_the_plain_list(queues):
    queues.send(*(dispatch(name) for name in "abc"))
    taken = []
    for _ in range(10):
        queues.send(dispatch("high", "", 1))
        taken += queues.take(1)
    assert taken == ["high"] * 9 + ["a"]


def test_a_flood_of_tokens_does_not_hold_up_another_queue(queues):
    queues.send(*(dispatch(number, "a~") for number in range(50)), dispatch("new", queue="other"))
    assert "new" in queues.take(1) + queues.take(1)


def test_oldest_sees_every_lane_and_replaces_lost_tokens(queues):
    queues.send(dispatch("a", "a~", 5, sent_at=4), dispatch("b", "a~", sent_at=2.5), dispatch("c", sent_at=3))
    assert queues.tokens() == 2
    queues.server.delete(tokens_key(queues.namespace, "default"))
    assert (queues.broker.oldest("default"), queues.tokens()) == (2.5, 2)
    assert queues.take(2) == ["c", "a"] and queues.broker.oldest("default") == 2.5
    assert queues.take(1) == ["b"] and queues.broker.oldest("default") is None


def test_surplus_tokens_and_lost_lists_leave_nothing_behind(queues):
    queues.send(dispatch("lost"), dispatch("lost", "a~"), dispatch("kept", "b~"))
    queues.server.delete(
        queue_key(queues.namespace, "default"), *queues.server.keys(f"{queues.namespace}*:a~:0")
    )
    queues.server.lpush(tokens_key(queues.namespace, "default"), *[""] * 9)
    assert queues.take(1) == ["kept"]
    assert queues.keys() == []


def test_a_full_redis_refuses_messages_and_still_gives_them_out(namespace):
    with RedisServer() as server, opened(server.url, namespace) as queues:
        queues.send(dispatch("a", "a~"), dispatch("b", "a~"), dispatch("c", "b~"))
        queues.server.config_set("maxmemory", 1)
        with pytest.raises(StoreUnavailable, match="maxmemory"):
            queues.send(dispatch("d", "c~"))
        assert queues.take(3) == ["a", "c", "b"]
        assert queues.keys() == []


def test_the_documented_user_may_use_lanes():
    with RedisServer() as server, redis.from_url(server.url) as admin:
        admin.execute_command(*documented_user("team", "hunter2"))
        with opened(server.url.replace("//", "//orchestrator:hunter2@"), "team") as queues:
            queues.send(dispatch("a", "a~"), dispatch("b", "a~", 1), dispatch("c"), dispatch("d", "a~"))
            assert (queues.broker.oldest("default"), queues.broker.length("default")) == (1, 4)
            assert queues.take(4) == ["c", "b", "a", "d"]
        assert admin.acl_log() == []


def test_finding_lost_messages_costs_the_same_for_any_number_of_tenants(namespace):
    with RedisServer() as server, opened(server.url, namespace) as queues:
        costs = []
        for tenants in (2, 2, 2000):  # The first round loads the script.
            queues.send(*(dispatch("t", f"{number}~") for number in range(tenants)))
            before = queues.server.info()["total_commands_processed"]
            assert queues.broker.oldest("default") == 1
            costs.append(queues.server.info()["total_commands_processed"] - before)
        assert costs[1] == costs[2]
