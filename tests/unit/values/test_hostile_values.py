"""A value that is huge once written out, or whose text is faulty, gives a short error at little cost."""

import tracemalloc
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import pytest
from pydantic import AfterValidator

from orchestrator import ConcatError, InvalidInput, LimitExceeded, UnencodableValue, limits, register_concat
from orchestrator.values.codec import Codec, dumps, plain
from orchestrator.values.concat import concat

MB = 2**20


@dataclass
class Row:
    context: str


def doubled(times):
    value = []
    for _ in range(times):
        value = [value, value]
    return value


@pytest.mark.parametrize(
    "make",
    [
        lambda text: [{"question": n, "context": text} for n in range(1000)],
        lambda text: [Row(text) for _ in range(1000)],
        lambda text: [{text: n} for n in range(1000)],
        lambda text: {(text,) * 1000: 1},
        lambda text: {(n, text) for n in range(1000)},
        lambda text: [text.encode()] * 1000,
        lambda text: [[1 / 3] * 1000] * 20_000,
        lambda text: doubled(60),
        lambda text: np.broadcast_to(0.0, (10**5, 10**5)),
    ],
)
def test_an_oversized_value_is_refused_before_it_is_built(make, monkeypatch):
    monkeypatch.setattr(limits, "MAX_VALUE_BYTES", 2 * MB)
    monkeypatch.setattr(limits, "MAX_STATE_BYTES", 8 * MB)
    monkeypatch.setattr("orchestrator.values.encoding._LARGE", 2**12)
    codec, value = Codec([Row]), make("x" * MB)
    tracemalloc.start()
    try:
        for encode in (codec.encode, codec.encode_input):
            with pytest.raises(LimitExceeded, match="takes more than"):
                encode(value)
        assert tracemalloc.get_traced_memory()[1] < 64 * MB
    finally:
        tracemalloc.stop()


def test_a_value_at_the_size_limit_is_stored_and_its_shared_parts_come_back_apart(monkeypatch):
    codec = Codec([Row])
    value = ["x" * MB, *[{"rows": [Row("y" * 300), (1, b"z"), {2: None}, np.int8(1)]}] * 3]
    monkeypatch.setattr(limits, "MAX_VALUE_BYTES", len(dumps(codec.encode(value))))
    back = codec.decode(codec.encode_input(value))
    assert back == value
    assert back[2]["rows"] is not back[3]["rows"]


class Mute(Exception):
    def __str__(self):
        raise RuntimeError

    __repr__ = __str__


class Wordy(Exception):
    def __str__(self):
        return "x" * MB

    __repr__ = __str__


@pytest.mark.parametrize("odd", [Mute, Wordy])
def test_an_object_with_faulty_text_still_gives_the_right_short_error(odd):
    def fail(_):
        raise odd

    chunk = type("Chunk", (), {})
    register_concat(chunk, fail)
    for error, call in [
        (UnencodableValue, lambda: Codec().encode({odd(): 1})),
        (InvalidInput, lambda: Codec().check({odd(): 1}, dict[str, int])),
        (InvalidInput, lambda: Codec().coerce(1, Annotated[int, AfterValidator(fail)])),
        (ConcatError, lambda: concat([chunk(), chunk()])),
        (ConcatError, lambda: concat([{(key := odd()): [1]}, {key: [2]}])),
    ]:
        with pytest.raises(error) as caught:
            call()
        assert len(str(caught.value)) < 3000


def test_a_key_too_long_to_print_gives_no_raw_error():
    assert plain(Codec().encode({10**5000: 1})) == {hex(10**5000): 1}
    with pytest.raises(UnencodableValue, match="unprintable int"):
        Codec().encode({10**5000: object()})
