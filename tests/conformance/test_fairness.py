"""Tenants take turns at slots and at limits, and priorities order a tenant's work."""

from contextlib import closing
from typing import Any

import pytest
from support import probe
from support.backend import SINGLE
from support.cluster import wait_until

from orchestrator import Chain, Each, GraphError, Limit, Status
from orchestrator.process.broker import Broker


def only(name, node, **options):
    return Chain(Any, Any).append(node, key="work", **options).compile(f"fairness.{name}")


def call(name: Any) -> Any:
    if probe.record("call", name) == 1:
        probe.wait("go")
    return name


def hold(name: Any) -> Any:
    probe.record("hold", name)
    probe.wait("go")
    return name


single = only("single", call, queue=SINGLE)
limited = only("limited", call, limits=[Limit("fairness.one", concurrency=1)])
wide = only("wide", Each(hold))
capped = only("capped", Each(hold), limits=[Limit("fairness.each", concurrency=2, per_tenant=True)])


def order_of(backend, graph, *jobs, ready):
    """The order in which jobs start, after all have waited behind a task that has the only place."""
    runs = [backend.submit(graph, "first")]
    probe.wait("call")
    for count, name, options in jobs:
        runs.extend(backend.submit(graph, name, **options) for _ in range(count))
        wait_until(lambda: ready(len(runs) - 1))
    probe.open_gate("go")
    for run in runs:
        run.result(timeout=60)
    return probe.values("call")[1:]


def order_at_the_slot(backend, *jobs):
    def ready(count):
        if backend.cluster is None:
            return not backend.client.runs(status=Status.PENDING, limit=1)
        with closing(Broker(backend.cluster.settings)) as broker:
            return broker.length(SINGLE) == count

    return order_of(backend, single, *jobs, ready=ready)


def parked(backend):
    store = backend.client._session.store
    tasks = [task for run in store.runs(status=Status.RUNNING) for task in store.tasks(run.id)]
    return [task.limit for task in tasks if task.limit]


@pytest.mark.parametrize(
    ("flood", "other", "size"), [("big", "small", 200), (None, "small", 10), ("big", None, 10)]
)
def test_a_run_does_not_wait_behind_another_tenants_backlog(one_slot, flood, other, size):
    order = order_at_the_slot(one_slot, (size, "flood", {"tenant": flood}), (1, "other", {"tenant": other}))
    assert order.index("other") == 1 and len(order) == size + 1


@pytest.mark.parametrize("tenant", [None, "acme"])
def test_the_highest_priority_goes_first_and_none_starves(one_slot, tenant):
    sizes = {-1: 2, 0: 2, 5: 12}
    jobs = [(size, priority, {"tenant": tenant, "priority": priority}) for priority, size in sizes.items()]
    assert order_at_the_slot(one_slot, *jobs) == [5] * 9 + [-1] + [5] * 3 + [0, 0, -1]


def test_a_priority_gives_a_tenant_no_more_turns(one_slot):
    jobs = (3, "pushy", {"tenant": "a", "priority": 100}), (2, "meek", {"tenant": "b", "priority": -100})
    assert order_at_the_slot(one_slot, *jobs) == ["pushy", "meek", "pushy", "meek", "pushy"]


def test_a_lone_tenant_gets_every_slot_and_the_rest_of_its_tasks_count_as_waiting(backend):
    run = backend.submit(wide, list(range(100)), tenant="acme")
    probe.wait("hold", 16)
    wait_until(lambda: backend.client._session.store.backlog() == {"default": 84})
    probe.open_gate("go")
    assert run.result(timeout=60) == list(range(100))


def test_a_limits_places_go_by_tenant_and_then_by_priority(backend):
    jobs = (4, "big", {"tenant": "big"}), (1, "high", {"tenant": "big", "priority": 1}), (2, "none", {})
    order = order_of(backend, limited, *jobs, ready=lambda count: len(parked(backend)) == count)
    assert order == ["high", "none", "big", "none", "big", "big", "big"]


def test_each_tenant_has_its_own_count_of_a_limit_per_tenant(backend):
    tenants = ["a", "a", "b", None]
    runs = [backend.submit(capped, [str(tenant)] * 3, tenant=tenant) for tenant in tenants]
    wait_until(lambda: parked(backend) == ["fairness.each"] * 6)
    probe.wait("hold", 6)
    assert sorted(probe.values("hold")) == ["None", "None", "a", "a", "b", "b"]
    probe.open_gate("go")
    assert [len(run.result(timeout=30)) for run in runs] == [3] * 4


def test_per_tenant_is_not_a_tenants_name():
    with pytest.raises(GraphError, match="True or False for per_tenant"):
        Limit("api", concurrency=1, per_tenant="acme")
