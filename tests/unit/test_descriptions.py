"""How a coordinator writes its graphs' descriptions to the store."""

from typing import Annotated

import pytest
from pydantic import Field

from orchestrator import Chain, MemoryStore, limits
from orchestrator.engine.descriptions import GRAPHS, publish


class CountingStore(MemoryStore):
    writes = 0

    def put_entries(self, *arguments, **options):
        self.writes += 1
        return super().put_entries(*arguments, **options)


def plan(characters):
    described = Annotated[str, Field(description="x" * characters)]
    return Chain(described, str).append(lambda text: text).compile().plan


@pytest.mark.parametrize(("graphs", "characters", "writes"), [(50, 1, 1), (450, 1, 3), (4, 600_000, 2)])
def test_descriptions_are_written_in_pages(graphs, characters, writes):
    plans = dict.fromkeys(map(str, range(graphs)), plan(characters))
    publish(store := CountingStore(), plans)
    assert store.writes == writes and store.entries(GRAPHS, limit=1000).keys() == plans.keys()


def test_a_description_that_is_too_large_keeps_no_other_out(monkeypatch):
    monkeypatch.setattr(limits, "MAX_VALUE_BYTES", 5000)
    wide = Chain(str, str)
    for number in range(200):
        wide.append(lambda text: text, key=f"node-{number}")
    publish(store := MemoryStore(), {"a": plan(1), "wide": wide.compile().plan, "z": plan(1)})
    assert list(store.entries(GRAPHS)) == ["a", "z"]
