"""Tables of texts that outlive runs."""

import pytest
from support.promise import small_pages

from orchestrator.protocol.records import Entry

KEYS = ["", "a", "a/1", "a/2", "a/é", "a/\ud800", "a/😀", "a0", "b:*"]


@pytest.mark.parametrize("page", [500, 2])
def test_entries_are_listed_in_pages_and_cleared_by_prefix(bench, page):
    store = bench.store
    with small_pages(page):
        store.put_entries("t", {key: f"of {key}" for key in reversed(KEYS)})
        store.put_entries("t:1", {"a/3": "of another table"})
        assert list(store.entries("t").items()) == [(key, Entry(f"of {key}")) for key in KEYS]
        assert list(store.entries("t", "a/", after="")) == KEYS[2:7]
        assert list(store.entries("t", "a/", after="a/1", limit=3)) == KEYS[3:6]
        assert store.entries("t", "a/", after="b") == store.entries("t", limit=0) == store.entries("no") == {}
        store.clear_entries("t", "a/")
        store.put_entries("t", {"": None, "absent": None, "a": "changed"})
        store.put_entries("t", {"a": "left", "c": "new"}, if_absent=True)
        assert {key: entry.text for key, entry in store.entries("t").items()} == {
            "a": "changed",
            "a0": "of a0",
            "b:*": "of b:*",
            "c": "new",
        }
        assert (store.entry("t", "a"), store.entry("t", ""), store.tables()) == (
            Entry("changed"),
            None,
            ["t", "t:1"],
        )
        store.clear_entries("t")
    assert store.tables() == ["t:1"]


def test_an_entry_is_absent_once_it_has_expired_and_a_sweep_frees_it(bench):
    store = bench.store
    store.put_entries("t", {"long": "1"}, ttl=3600)
    store.put_entries("t", {"kept": "2"}, ttl=0.05)
    store.put_entries("t", {"kept": "3"})
    for table in ("t", "u"):
        store.put_entries(table, {"brief": "4"}, ttl=0.05)
    assert store.entry("t", "long").expires == pytest.approx(bench.now() + 3600, abs=10)
    bench.until(lambda: store.entry("u", "brief") is None)
    assert list(store.entries("t", limit=1)) == ["kept"]
    bench.sweep_until(lambda: store.tables() == ["t"])
    assert list(store.entries("t")) == ["kept", "long"]


@pytest.mark.parametrize("tasks", ["a", "ab"])
def test_only_a_current_claim_can_write(bench, tasks):
    bench.begin(*tasks)
    assert not bench.store.put_entries("t", {"k": "unclaimed"}, claim=bench.attempt("a"))
    first = bench.claim("a")
    assert bench.store.put_entries("t", {"k": "first"}, claim=first)
    bench.commit(start=[bench.task("a")])
    second = bench.claim("a")
    assert not bench.store.put_entries("t", {"k": None}, claim=first)
    assert bench.finish(second)
    assert not bench.store.put_entries("t", {"k": "late"}, claim=second)
    assert not bench.store.put_entries("t", {"k": "no run"}, claim=second._replace(run_id="gone"))
    assert bench.store.entry("t", "k") == Entry("first")


def test_a_write_that_expects_other_texts_writes_nothing(bench):
    store = bench.store
    assert store.put_entries("t", {"a": "1"}, expected={"a": None})
    for wrong in ({"a": None}, {"a": "2"}, {"a": "1", "b": ""}):
        assert not store.put_entries("t", {"a": "wrong", "b": "wrong"}, expected=wrong)
    assert store.put_entries("t", {"a": "2"}, expected={"a": "1", "b": None})
    assert store.entries("t") == {"a": Entry("2")}
