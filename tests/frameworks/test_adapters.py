"""How another framework's objects are found, shown with a framework that the test makes up."""

import sys
from types import SimpleNamespace
from typing import Any

import pytest

from orchestrator import Chain, Each, GraphError, OrchestratorError, Route, adapters
from orchestrator.process.loading import load_graphs


class Flow:
    __module__ = "flowlib.core"

    def __init__(self, name=None, parts=(), broken=False):
        self.name, self.parts, self.broken = name, parts, broken


def as_graph(flow, name):
    if flow.broken:
        raise TypeError("it is broken.")
    return Chain(Any, Any).append(lambda value: value + 1).compile(name)


@pytest.fixture(autouse=True)
def flowlib(monkeypatch):
    module = SimpleNamespace(
        as_node=lambda flow: as_graph(flow, None),
        as_graph=as_graph,
        own_name=lambda flow: flow.name,
        parts=lambda flow: flow.parts,
    )
    monkeypatch.setitem(sys.modules, "orchestrator.integrations.flowlib", module)
    monkeypatch.setitem(adapters.GRAPHS, ("flowlib", "Flow"), adapters.Adapter("flowlib", "flows"))


@pytest.fixture
def served(monkeypatch):
    def load(**variables):
        monkeypatch.setattr(sys, "path", list(sys.path))
        monkeypatch.setitem(sys.modules, "flow_app", SimpleNamespace(__spec__=None, **variables))
        return sorted(load_graphs("flow_app"))

    return load


def ours(node, name="ours"):
    return Chain(Any, Any).append(node).compile(name)


def test_an_object_or_a_subclass_is_a_node_anywhere():
    class Special(Flow):
        pass

    assert ours(Special()).invoke(1) == 2
    assert ours(Each({"x": Route(Flow())}, route=lambda item: "x")).invoke([1, 2]) == [2, 3]


def test_a_missing_extra_is_named(monkeypatch, served):
    monkeypatch.delitem(sys.modules, "orchestrator.integrations.flowlib")
    with pytest.raises(GraphError, match=r"Node 'node_0'.*pregel-orchestrator\[flows\]"):
        ours(Flow())
    with pytest.raises(OrchestratorError, match=r"flow in flow_app .*pregel-orchestrator\[flows\]"):
        served(flow=Flow())
    assert served(flow=Flow(), graph=ours(str)) == ["ours"]


def test_an_object_is_served_under_its_own_name_or_its_first_public_variable(served):
    plain = Flow()
    assert served(a=Flow("own"), _b=plain, c=plain, d=plain, _private=Flow()) == ["c", "own"]


def test_a_part_of_another_is_served_only_if_it_has_a_name(served):
    inner, named, node, wrapped = Flow(), Flow("named"), Flow(), Flow()
    graph = Chain(Any, Any).append(node).append(lambda value: wrapped.name).compile("ours")
    outer = Flow(parts=[inner, named])
    names = served(inner=inner, named=named, outer=outer, node=node, wrapped=wrapped, graph=graph)
    assert names == ["named", "ours", "outer"]


def test_what_cannot_be_served_stops_only_an_app_that_has_no_graph_of_ours(served):
    assert served(graph=ours(str), a=Flow("ours"), b=Flow(broken=True)) == ["ours"]
    with pytest.raises(OrchestratorError, match="b in flow_app cannot be served: it is broken"):
        served(a=Flow(), b=Flow(broken=True))
    with pytest.raises(OrchestratorError, match="another graph is named 'same'"):
        served(a=Flow("same"), b=Flow("same"))
