"""A run's counters and its graph's totals, on every store."""

from orchestrator.protocol.records import MAX_TOTALS, Charge


def test_a_charge_counts_once_and_not_at_a_ceiling(bench):
    bench.submit()
    store, ceilings = bench.store, {"absent": 1, "calls": 2}
    replies = [store.charge("r", Charge(id, {"calls": 1, "cost": 10**12}, ceilings)) for id in "aabcb"]
    assert replies == [None, None, None, "calls", None]
    store.charge("r", Charge("refund", {"calls": -1}))
    assert store.counters("r") == {"calls": 1, "cost": 2 * 10**12}
    assert store.charge("r", Charge("c", {"calls": 1}, ceilings)) is None


def test_a_run_that_is_gone_takes_no_charge(bench):
    assert bench.store.charge("r", Charge("a", {"model calls m": 1})) is None
    assert bench.store.counters("r") == bench.store.totals("g") == {}


def test_totals_have_the_models_of_all_runs_up_to_a_limit(bench):
    store, many = bench.store, {f"model calls {number}": 1 for number in range(MAX_TOTALS)}
    for run_id, amounts in (("r", {**many, "budget": 1}), ("s", {"model calls 0": 2, "model calls late": 1})):
        bench.submit(run_id)
        store.charge(run_id, Charge("a", amounts))
        assert store.counters(run_id) == amounts
    assert store.totals("g") == many | {"model calls 0": 3}


def test_the_counters_of_many_runs_are_read_together(bench):
    amounts = {"r": {"calls": 2}, "wide": {f"model calls {number}": 1 for number in range(1500)}, "idle": {}}
    for run_id, each in amounts.items():
        bench.submit(run_id)
        bench.store.charge(run_id, Charge("a", each))
    assert bench.store.counters_of([]) == []
    assert bench.store.counters_of([*["gone"] * 600, *amounts]) == [*[{}] * 600, *amounts.values()]
