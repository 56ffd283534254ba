import json
from contextlib import closing

import celery
import pytest
import redis
from support.redis_server import RedisServer

from orchestrator.errors import StoreUnavailable
from orchestrator.process.broker import Broker, CeleryApp, queue_key
from orchestrator.process.settings import Settings
from orchestrator.process.task_message import run_id_of
from orchestrator.protocol.records import Dispatch


def dispatch(task="t", sent_at=1.0, urgent=False, queue="default"):
    return Dispatch("run.1:a", task, "words", ("sub", "count", ""), 3, queue, sent_at, urgent)


@pytest.fixture
def settings(redis_url, namespace):
    return Settings(redis_url=redis_url, namespace=namespace)


@pytest.fixture
def broker(settings):
    with closing(Broker(settings)) as broker:
        yield broker


def drain(settings, queue="default"):
    with CeleryApp(settings).connection() as connection:
        return list(iter(lambda: connection.default_channel.basic_get(queue, no_ack=True), None))


def take(settings, count):
    """Take messages as a worker does."""
    taken = []
    with CeleryApp(settings).connection() as connection:
        connection.default_channel.take_up_to(lambda: count - len(taken))
        connection.default_channel.basic_consume("default", True, taken.append, "tag")
        while len(taken) < count:
            connection.drain_events(timeout=10)
    return taken


def test_a_message_names_the_node_and_carries_only_ids(broker, settings):
    broker.send([dispatch()] * 2)
    message, double = take(settings, 2)
    assert message.headers["id"] != double.headers["id"] and message.delivery_tag != double.delivery_tag
    assert message.delivery_info["routing_key"] == "default"
    assert message.payload[0] == ["run.1:a", "t", "words", ["sub", "count", ""], 3]
    assert message.headers["shadow"] == "words.sub/count"
    assert message.headers["argsrepr"] == "run run.1:a, step 3"
    assert run_id_of(message.headers["id"]) == "run.1:a"


def test_a_worker_drops_what_is_no_message_and_keeps_a_whole_message_as_it_is(broker, settings, redis_url):
    headers = {"task": "orchestrator.task", "id": "run.0a", "shadow": "as sent"}
    properties = {"delivery_tag": "0a", "delivery_info": {"routing_key": "default"}}
    whole = json.dumps(
        {"body": '[["run","t","g",["n"],1],{},null]', "headers": headers, "properties": properties}
    )
    with redis.from_url(redis_url) as client:
        client.lpush(queue_key(settings.namespace, "default"), "hello", b"\xff", "[]", "{}", whole)
    broker.send([dispatch()])
    first, second = take(settings, 2)
    assert (first.headers, second.headers["shadow"]) == (headers, "words.sub/count")


def test_urgent_messages_go_ahead_of_the_backlog_in_order(broker, settings):
    broker.send([dispatch("a"), dispatch("b"), dispatch("c", urgent=True), dispatch("d", urgent=True)])
    assert [message.payload[0][1] for message in drain(settings)] == ["c", "d", "a", "b"]


def test_oldest_looks_past_urgent_messages_and_takes_none(broker, settings):
    assert broker.oldest("default") is None
    broker.send([dispatch(sent_at=5, urgent=True)])
    assert broker.oldest("default") == 5
    broker.send([dispatch(sent_at=2), dispatch(sent_at=3), dispatch(sent_at=1, queue="other")])
    assert broker.oldest("default") == 2
    assert len(drain(settings)) == 3


def test_the_backlog_is_one_plainly_named_list(broker, redis_url, namespace):
    broker.send([dispatch(queue="gpu: größe")])
    with redis.from_url(redis_url) as client:
        [message] = client.lrange(f"{namespace}:celery:gpu: größe", 0, -1)
    assert json.loads(message)["headers"]["sent_at"] == 1


def test_celery_variables_do_not_redirect_it(monkeypatch, settings, redis_url):
    for name in ("BROKER_URL", "BROKER_READ_URL", "BROKER_WRITE_URL", "RESULT_BACKEND"):
        monkeypatch.setenv(f"CELERY_{name}", redis_url.removesuffix("/0") + "/7")
    monkeypatch.setenv("CELERY_CONFIG_MODULE", "no_such_module")
    monkeypatch.setenv("CELERY_LOADER", "no_such_module:Loader")
    with closing(Broker(settings)) as broker:
        broker.send([dispatch()])
    app = CeleryApp(settings)
    app.set_current()
    assert celery._state._tls.current_app is not app
    assert app.backend.as_uri() == "disabled://"
    with redis.from_url(redis_url) as client:
        assert client.llen(queue_key(settings.namespace, "default")) == 1


def test_it_fails_while_redis_is_down_and_works_after():
    with RedisServer("--requirepass", "hunter2") as server:
        settings = Settings(redis_url=server.url.replace("//", "//:hunter2@"))
        with closing(Broker(settings)) as broker:
            broker.send([dispatch()])
            server.kill()
            for _ in range(2):
                with pytest.raises(StoreUnavailable) as caught:
                    broker.send([dispatch()])
                assert "hunter2" not in str(caught.value)
            server.restart()
            broker.send([dispatch(sent_at=7)])
            assert broker.oldest("default") == 7
