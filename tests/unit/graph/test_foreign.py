"""LangGraph and LangChain objects as nodes, against the real packages."""

from typing import Any, TypedDict

import langgraph.graph
import pytest
from langchain_core.output_parsers import JsonOutputParser
from langchain_core.runnables import RunnableGenerator, RunnableLambda

from orchestrator import Chain


class Count(TypedDict):
    n: int


counter = (
    langgraph.graph.StateGraph(Count)
    .add_node("add", lambda state: {"n": state["n"] + 1})
    .add_edge(langgraph.graph.START, "add")
    .compile()
)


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
