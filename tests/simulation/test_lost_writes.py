"""Redis comes back without its last writes, as after a power cut or a failover, and the processes live on."""

import itertools
import queue
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass

import pytest
from support.by_hand import ByHand
from support.cluster import wait_until
from support.redis_server import RedisServer
from support.sketch import sketch

from orchestrator import Status, StreamRetracted
from orchestrator.store.redis import RedisStore
from orchestrator.store.redis.connection import connect


@pytest.fixture
def forgetful():
    """A store, a way to mark the last write that will last, and a way to lose the rest."""
    with RedisServer() as server, closing(RedisStore(server.url)) as store, connect(server.url) as admin:
        yield store, admin.save, server.restart


def same(value):
    return value


@dataclass
class Draw:
    number: int = 0


def test_a_result_that_redis_lost_is_not_taken_from_a_cache(forgetful):
    store, mark, forget = forgetful
    numbers = itertools.count(1)

    def draw(_, ctx):
        ctx.state.number = next(numbers)
        return str(ctx.state.number) * 5000

    def look(text, ctx):
        return [text[0], ctx.state.number]

    hand = ByHand(sketch("S>a>b>E", state=Draw, a=draw, b=look).compile("drawing"), "x", store=store)
    message = hand.sent["a"]
    mark()
    for lost in (True, False):
        hand.sent["a"] = message
        for node in "ab":
            hand.work(node)
            hand.advance()
        if lost:
            forget()
    assert hand.run.result(timeout=0) == ["2", 2] and hand.run.state().number == 2


@pytest.mark.parametrize("length", [1, 40], ids=["shorter", "longer"])
def test_a_reader_is_told_when_what_it_read_is_gone(forgetful, length):
    store, mark, forget = forgetful
    lengths = iter([20, length])

    def speak(_):
        yield from "." * next(lengths)

    hand = ByHand(sketch("S>a>E", a=speak).compile("speaking"), "x", store=store, stream=True)
    message = hand.sent["a"]
    mark()
    hand.work("a")
    hand.advance()
    with hand.run.stream() as chunks:
        assert len(list(itertools.islice(chunks, 20))) == 20
        forget()
        hand.sent["a"] = message
        hand.work("a")
        hand.advance()
        with pytest.raises(StreamRetracted, match="Redis has lost") as caught:
            next(chunks)
    assert list(caught.value.run.stream()) == ["."] * length


@pytest.mark.parametrize("lost", ["chunk", "other event"])
def test_a_consumer_misses_no_chunk(forgetful, lost):
    """A lost chunk leaves a hole in the stream. Any lost entry leaves the consumer ahead of the log."""
    store, mark, forget = forgetful
    heard, go = queue.Queue(), queue.Queue()

    def speak(_, ctx):
        for chunk in "abc":
            assert ctx.attempt > 1 or go.get(timeout=30)
            yield chunk

    def listen(chunks: Iterator[str]):
        return "".join(heard.put(chunk) or chunk for chunk in chunks)

    graph = sketch("S>speak>listen*>E S>other*>E", speak=speak, listen=listen, other=same)
    hand = ByHand(graph.compile("listening", trigger="all"), "x", store=store, stream=True)
    with ThreadPoolExecutor() as threads:

        def carry_on(*nodes):
            hand.advance()
            return [threads.submit(hand.work, node) for node in nodes if node in hand.sent]

        go.put(True)
        carry_on("speak")
        wait_until(lambda: carry_on("listen"))
        assert heard.get(timeout=30) == "a"
        mark()
        message = hand.sent["other"]
        if lost == "other event":
            hand.work("other")
        go.put(True)
        assert heard.get(timeout=30) == "b"
        forget()
        hand.sent["other"] = message
        go.put(True)
        wait_until(lambda: not carry_on("speak", "listen", "other") and hand.run.status().finished, 30)
    assert hand.run.result() == {"listen": "abc", "other": "x"}


def test_a_transition_that_read_a_lost_message_cannot_commit(forgetful):
    store, mark, forget = forgetful
    graph = sketch("S>a>E", a=lambda text: text * 5000).compile("straddling")
    hand = ByHand(graph, "x", store=store)
    message = hand.sent["a"]
    mark()
    hand.work("a")
    lease = hand.lease()
    forget()
    hand.advance(lease)
    assert hand.run.status() is Status.RUNNING
    hand.sent["a"] = message
    hand.work("a")
    hand.advance()
    assert hand.run.result(timeout=0) == "x" * 5000


def test_a_request_that_was_lost_before_its_answer_is_posted_again(forgetful):
    store, mark, forget = forgetful
    hand = ByHand(sketch("S>a>E", a=same).compile("asking"), "x", store=store)
    mark()
    (asker := threading.Thread(target=hand.run.cancel, daemon=True)).start()
    wait_until(hand.lease)
    forget()
    hand.advance(wait_until(hand.lease, 10))
    asker.join(10)
    assert hand.run.status() is Status.CANCELLED and not asker.is_alive()
