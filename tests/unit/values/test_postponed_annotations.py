from __future__ import annotations

from dataclasses import dataclass, field
from datetime import date
from typing import TYPE_CHECKING, Annotated, NamedTuple, NotRequired, TypedDict

import pytest
from pydantic import BaseModel

from orchestrator.errors import InvalidInput
from orchestrator.values.codec import Codec
from orchestrator.values.merge import Merge, has_rules

if TYPE_CHECKING:
    from decimal import Context


def test_local_classes_find_each_other():
    class Pair(NamedTuple):
        day: date

    class Entry(TypedDict):
        pair: Pair
        note: NotRequired[str]

    class Model(BaseModel):
        later: Later

    @dataclass
    class Later:
        n: int

    @dataclass
    class State:
        entry: Entry
        model: Model
        unresolvable: Context | None = None
        total: Annotated[int, Merge.sum] = 0
        children: list[State] = field(default_factory=list)

    codec = Codec([State])
    data = {"entry": {"pair": ["2024-01-02"]}, "model": {"later": {"n": 1}}}
    state = codec.decode(codec.coerce({**data, "children": [data]}, State))
    assert state.children == [State({"pair": Pair(date(2024, 1, 2))}, Model(later=Later(1)))]
    assert has_rules(State)
    with pytest.raises(InvalidInput, match=r"entry\.pair: this field is required"):
        codec.coerce({**data, "entry": {}}, State)
