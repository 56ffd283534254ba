"""LangGraph and LangChain objects as nodes, against the real packages."""

from typing import Any, TypedDict

import langgraph.graph
import pytest
from langchain_core.output_parsers import JsonOutputParser
from langchain_core.runnables import RunnableGenerator, RunnableLambda
from langgraph.func import entrypoint

from orchestrator import END, START, Chain, Each, Graph, Route, StateGraph, Workflow


class Count(TypedDict):
    n: int


counter = (
    langgraph.graph.StateGraph(Count)
    .add_node("add", lambda state: {"n": state["n"] + 1})
    .add_edge(langgraph.graph.START, "add")
    .compile()
)


def around(builder, node):
    return builder.add_node("a", node).add_edge(START, "a").add_edge("a", END)


@pytest.mark.parametrize(
    "builder",
    [
        around(Graph(Any, Any), counter),
        around(Workflow(Any, Any), counter),
        around(StateGraph(Count), counter),
        Chain(Any, Any).append(counter),
        Chain(Any, Any).append(counter.with_config(tags=["x"])),
        Chain(Any, Any).append(entrypoint()(lambda state: state)),
        Chain(Any, Any).append(Each(counter)),
        Chain(Any, Any).append(Each({"x": Route(counter)}, route=lambda item: "x")),
        Chain(Any, Any).append_parallel({"x": counter, "y": lambda state: state}),
    ],
)
def test_a_langgraph_graph_is_refused_as_a_node_with_the_remedy(builder, problems):
    (problem,) = problems(builder)
    assert "a LangGraph graph cannot be a node" in problem
    assert "lambda state: graph.invoke(state)" in problem


@pytest.mark.parametrize(
    ("chunks", "node", "result"),
    [
        ([{"n": 1}], lambda state: counter.invoke(state), {"n": 2}),
        ([{"n": 1}], counter.invoke, {"n": 2}),
        ([{"n": 1}], counter.with_retry(), {"n": 2}),
        ([{"n": 1}], counter | counter, {"n": 3}),
        ([{"n": 1}, {"m": 2}], RunnableLambda(lambda value: value), {"n": 1, "m": 2}),
        (['{"a": "h', "el", 'lo"}'], JsonOutputParser(), {"a": "hello"}),
    ],
)
def test_a_runnable_gives_the_same_value_in_a_run_that_streams(chunks, node, result):
    def produce(_):
        yield from chunks

    chain = Chain(Any, Any).append(produce).append(node).append(lambda whole: whole).compile()
    assert chain.invoke(0) == result
    assert list(chain.stream(0)) == [result]


def test_a_runnable_that_works_chunk_by_chunk_still_streams():
    def shout(chunks):
        for chunk in chunks:
            yield chunk.upper()

    chain = Chain(Any, Any).append(RunnableGenerator(shout) | RunnableGenerator(shout)).compile()
    assert list(chain.transform(["a", "b"])) == ["A", "B"]
