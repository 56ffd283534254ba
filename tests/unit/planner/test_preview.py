"""A preview cannot change the run, whatever the actions do to it."""

import dataclasses
from collections import deque
from collections.abc import Iterator
from unittest.mock import patch

import pytest
from support.by_hand import ByHand
from support.sketch import sketch

from orchestrator import StoreUnavailable
from orchestrator.planner import pipelining
from orchestrator.protocol.format import write
from orchestrator.protocol.messages import Outcome


def spell(text: str) -> Iterator[str]:
    yield from text


def upper(chunks: Iterator[str]) -> Iterator[str]:
    yield from map(str.upper, chunks)


def mutable_parts(value, found):
    """By id, every container and unfrozen record that `value` leads to."""
    if isinstance(value, dict):
        inside = value.values()
    elif isinstance(value, list | deque | set):
        inside = value
    elif dataclasses.is_dataclass(value) and not value.__dataclass_params__.frozen:
        inside = [getattr(value, each.name) for each in dataclasses.fields(value)]
    else:
        return found
    if id(value) not in found:
        found[id(value)] = value
        for each in inside:
            mutable_parts(each, found)
    return found


def test_a_preview_shares_nothing_mutable_with_the_real_transition():
    inner = sketch("S>a>b>E", a=spell, b=upper).compile()
    hand = ByHand(sketch("S>sub>c>E", sub=inner, c=upper).compile("previewed"), "xy", stream=True)
    shared, wanted, make_preview = [], set(), pipelining._fresh_preview

    def watched(transition, streams):
        preview = make_preview(transition, streams)
        real, own = mutable_parts(vars(transition), {}), mutable_parts(vars(preview), {})
        # A task that the preview asks for gets the run's trace context, which nobody changes.
        shared.extend(own[key] for key in own.keys() & real.keys() - {id(transition.run_spec.trace)})
        wanted.update(preview.wanted)
        return preview

    assert hand.store.report(hand.claim("a"), 1, message=write(Outcome("opened")))
    with patch.object(pipelining, "_fresh_preview", watched):
        hand.advance()
        assert hand.store.report(hand.claim("b"), 1, message=write(Outcome("opened")))
        hand.advance()
    assert wanted == {"/1:sub/2:b", "/2:c"} and shared == []


def test_an_outage_during_a_preview_commits_nothing():
    inner = sketch("S>a>b>E", a=spell, b=upper).compile()
    hand = ByHand(sketch("S>sub>E", sub=inner).compile("previewed"), "xy", stream=True)
    assert hand.store.report(hand.claim("a"), 1, message=write(Outcome("opened")))
    records = hand.store.records

    def failing(run_id, names=None):
        if names == ["scope:/1:sub"]:
            raise StoreUnavailable("Redis is away")
        return records(run_id, names)

    with patch.object(hand.store, "records", failing), pytest.raises(StoreUnavailable):
        hand.advance()
