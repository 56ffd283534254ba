"""Graphs that pass large values. The three queues let each node of `relay` have a worker of its own."""

import numpy as np

from orchestrator import Chain, Each

MB = 10**6
QUEUES = ("first", "second", "third")


def plus_one(array: np.ndarray) -> np.ndarray:
    """It makes a new array, so the node itself holds twice the value."""
    return array + 1


def shard(number: int) -> np.ndarray:
    return np.full(50 * MB, number, np.uint8)


def totals(shards: list[np.ndarray]) -> list[int]:
    return [int(each.sum(dtype=np.int64)) for each in shards]


_relay = Chain(np.ndarray, np.ndarray)
for _queue in QUEUES:
    _relay = _relay.append(plus_one, queue=_queue)
relay = _relay.compile(name="relay")

joined = Chain(list[int], list[int]).append(Each(shard, max_concurrency=4), queue="first")
join = joined.append(totals, queue="second").compile(name="join")
