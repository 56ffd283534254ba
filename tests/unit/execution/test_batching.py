import threading
from concurrent.futures import ThreadPoolExecutor

from support.cluster import wait_until

from orchestrator.errors import StoreUnavailable
from orchestrator.execution.batching import Batcher
from orchestrator.streams.routines import run_sync


def behind_a_slow_request(send_many, requests):
    """The futures of requests that were made while another was on its way, and the batches that were sent."""
    batches, arrived = [], threading.Event()

    def send(batch):
        batches.append(sorted(batch))
        assert arrived.wait(30)
        return send_many(batch)

    batcher = Batcher(lambda request: f"{request} alone", send)
    with ThreadPoolExecutor(10) as pool:
        pool.submit(run_sync, batcher.call("first"))
        wait_until(lambda: batches)
        futures = [pool.submit(run_sync, batcher.call(request)) for request in requests]
        wait_until(lambda: len(batcher._waiting) == len(requests))
        arrived.set()
    return futures, batches


def test_requests_that_wait_go_together_and_a_refused_one_goes_again_alone():
    def send(batch):
        return [StoreUnavailable() if request == "b" else request.upper() for request in batch]

    futures, batches = behind_a_slow_request(send, "abc")
    assert batches == [["first"], ["a", "b", "c"]]
    assert [future.result() for future in futures] == ["A", "b alone", "C"]


def test_a_failed_round_trip_fails_each_request_and_no_later_batch():
    def send(batch):
        raise StoreUnavailable("down")

    futures, batches = behind_a_slow_request(send, "ab")
    assert len(batches) == 2
    assert [repr(future.exception()) for future in futures] == [repr(StoreUnavailable("down"))] * 2
