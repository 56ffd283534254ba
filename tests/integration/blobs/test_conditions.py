"""A condition or a route cannot tell whether its value is in a blob."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pytest
from support import blob_app, probe
from support.probe import PATIENCE

from orchestrator import END, START, Chain, Client, Each, Graph
from orchestrator.store.blobs.access import TenantBlobs

ARRAY, DATA = np.ones(3000), bytes(9999)


@dataclass
class Box:
    array: Any = None
    parts: dict = field(default_factory=dict)

    @property
    def is_real(self):
        return type(self.array) is np.ndarray

    def judge(self, box):
        return say(type(box.array) is np.ndarray)


BOX = Box(ARRAY, {"data": [1, DATA], "size": 2})


def say(truth):
    return "yes" if truth else "no"


def matches(box):
    match box:
        case Box(parts={"data": [_, bytes() as data]}):
            return say(type(data) is bytes)
    return "no"


def has_buffer(box):
    try:
        return say(memoryview(box.parts["data"][-1]))
    except TypeError:
        return "no"


def renames(box):
    other = box
    return say(type(other.array) is np.ndarray)


CONDITIONS = {
    "type": (lambda box: say(type(box.array) is np.ndarray), 1),
    "item": (lambda box: say(type(box.parts["data"][1]) is bytes), 1),
    "buffer": (has_buffer, 1),
    "method": (Box().judge, 1),
    "dict's method": (lambda box: say(type(box.parts.get("data")[1]) is bytes), 1),
    "match": (matches, 2),
    "property": (lambda box: say(box.is_real), 2),
    "variable": (renames, 2),
    "closure": (lambda box: say(all(type(box.array) is kind for kind in [np.ndarray])), 2),
    "locals": (lambda box: say(type(locals()["box"].array) is np.ndarray), 2),
    "partial": (partial(Box.judge, None), 2),
    "small parts": (lambda box: say(box.parts["size"] == 2 and box.parts["data"][0] == 1), 0),
    "none": (lambda box: say(box.array is not None) if box.parts["data"] is not None else "no", 0),
}


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setattr(TenantBlobs, "read", blob_app.noting_read)

    def run(builder, given, **options):
        graph = builder.compile(name="g")
        with Client.local(graph, blob_url=tmp_path, blob_threshold=blob_app.THRESHOLD) as client:
            return client.submit(graph, given, **options).result(PATIENCE)

    return run


def branching(condition, state=None):
    def first(value, ctx):
        if state:
            ctx.state = BOX
        return value

    graph = Graph(Box | bytes, str, state=state).add_node("first", first).add_edge(START, "first")
    for answer in ("yes", "no"):
        graph.add_node(answer, partial(lambda answer, _: answer, answer)).add_edge(answer, END)
    return graph.add_branch("first", condition, ["yes", "no"])


@pytest.mark.parametrize("name", CONDITIONS)
def test_a_condition_gets_the_real_data_of_what_it_can_reach_and_no_other_is_read(run, name):
    condition, reads = CONDITIONS[name]
    assert run(branching(condition), BOX) == "yes"
    assert len(probe.calls()) == reads


@pytest.mark.parametrize("stream", [False, True])
def test_so_does_a_condition_on_the_value_itself_or_on_the_state(run, stream):
    assert run(branching(lambda value: say(type(value) is bytes)), DATA, stream=stream) == "yes"
    on_state = branching(lambda _, state: say(type(state.array) is np.ndarray), Box)
    assert run(on_state, DATA, stream=stream) == "yes"
    assert len(probe.calls()) == 2


def test_so_does_a_route(run):
    nodes = {"yes": lambda _: "real", "no": lambda _: "other"}
    each = Each(nodes, route=lambda item: say(type(item) is np.ndarray))
    assert run(Chain(list, list).append(each), [ARRAY, 1]) == ["real", "other"]
