"""A sample of the schedules for blobs, the cache, memory and pruning, and a fault for each check."""

from collections import Counter
from contextlib import ExitStack
from types import SimpleNamespace
from unittest.mock import patch

import pytest
from simulation.blob_store import BLOB_FAULTS
from simulation.schedule import OffloadingSchedule, patched
from simulation.storage import StorageSchedule
from simulation.test_waiting import around

from orchestrator.client import pruning
from orchestrator.execution import caching
from orchestrator.execution.invocation import NodeInvocation
from orchestrator.planner import offloading, state
from orchestrator.store.blobs import collector
from orchestrator.store.memory import MemoryStore

pytestmark = pytest.mark.filterwarnings("ignore::orchestrator.errors.ClusterWarning")


def play(seeds, *where, kind=StorageSchedule):
    with patched(*where) as make_store:
        return sum((kind(seed, make_store).play() for seed in seeds), Counter())


def test_blobs_the_cache_memory_and_pruning_keep_their_promises_through_faults():
    seen = ["blobs collected", "cache hits", "refused writes of entries", "pruned versions", "forks", "kill"]
    assert not {*seen, *BLOB_FAULTS, "offloaded calls"} - set(play(range(6)))


def test_they_keep_them_on_the_lua_scripts(redis_url):
    assert play([6], redis_url)["blobs collected"]


def test_a_seed_decides_everything():
    assert play([7]) == play([7])


def test_offloading_changes_nothing_in_any_graph():
    assert play(range(15), kind=OffloadingSchedule)["offloaded calls"]


def _ignoring(kind):
    return around(collector, "_exists", lambda exists, *args: args[1][0] != kind and exists(*args))


def _saving_a_failure(take, invocation, chunks):
    try:
        take(invocation, chunks)
    except Exception:
        invocation._save_result(None)
        raise


def _unfenced(put, store, table, texts, claim=None, **options):
    return put(store, table, texts, **options)


NO_TURN_NEEDS_ANY = patch.object(pruning, "_versions", lambda *_: [])
FAULTS = {
    "needed by ..a value": [_ignoring("value")],
    "needed by .*the thread": [_ignoring("thread")],
    "needed by ..the table": [_ignoring("entry")],
    "to a blob that is gone|is missing": [_ignoring("attempt")],
    "Not collected": [patch.object(collector, "_exists", lambda *_: True)],
    "An attempt that was over wrote": [around(MemoryStore, "put_entries", _unfenced)],
    "A call that did not finish": [around(NodeInvocation, "_take", _saving_a_failure)],
    "Another tenant's result": [patch.object(caching, "prefix_of", lambda _: "")],
    "A kept turn was pruned": [NO_TURN_NEEDS_ANY],
    "The latest state was pruned": [
        NO_TURN_NEEDS_ANY,
        patch.object(state, "stored_whole", lambda *_, version: version),
    ],
    "A coordinator read": [
        patch.object(offloading, "Blobs", SimpleNamespace(refusing=lambda call, **_: call()))
    ],
}
"""By what the check says."""


@pytest.mark.parametrize("complaint", FAULTS)
def test_each_check_can_fail(complaint):
    with ExitStack() as patches, pytest.raises(AssertionError, match=complaint):
        for fault in FAULTS[complaint]:
            patches.enter_context(fault)
        play(range(20))
