"""Varied LangGraph graphs, each with the turns of one thread. It is also an app that serves them.

A run with the label `crash` loses its attempt right after that many writes. With `crash=always`, every
attempt is lost, each one a write later than the last.
"""

import asyncio
import operator
from dataclasses import dataclass
from datetime import date
from enum import Enum
from typing import Annotated, Any, TypedDict

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, ModelCallLimitMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, RemoveMessage
from langchain_core.messages.ai import UsageMetadata
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langgraph.channels import DeltaChannel, UntrackedValue
from langgraph.config import get_stream_writer
from langgraph.func import entrypoint, task
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.managed import RemainingSteps
from langgraph.runtime import Runtime
from langgraph.types import Command, Overwrite, RetryPolicy, Send, interrupt
from pydantic import BaseModel

from orchestrator import NodeRecords, RetryTask
from orchestrator.integrations.langgraph import as_graph

CASES = {}
"""By name, a graph and its turns. A turn has an `input`, or any fields of a request."""


def case(name, graph, *turns):
    CASES[name] = graph, turns or [{"input": {"log": ["in"]}}]
    globals()[f"served_{name}"] = as_graph(graph, name)


_put, _writes = NodeRecords.aput, {}


async def _put_and_crash(self, values, events=()):
    await _put(self, values, events)
    spec = self._spec
    count = _writes[key] = _writes.get(key := (spec.uid, spec.task, spec.attempt), 0) + 1
    crash = spec.labels.get("crash")
    if (crash == str(count) and spec.attempt == 1) or (crash == "always" and count == spec.attempt):
        raise RetryTask


NodeRecords.aput = _put_and_crash


class Model(BaseChatModel):
    """Calls the tool `add` until it has `calls` results, and then answers in several tokens."""

    calls: int = 0
    model_name: str = "scripted"

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _reply(self, messages):
        turn = messages[max(at for at, each in enumerate(messages) if each.type == "human") :]
        done = sum(each.type == "tool" for each in turn)
        if done < self.calls:
            return "", [{"name": "add", "args": {"a": done, "b": 1}, "id": f"call-{len(messages)}"}]
        return f"I have read {len(messages)} messages", []

    def _generate(self, messages, stop=None, run_manager=None, **options):
        text, calls = self._reply(messages)
        reply = AIMessage(text, tool_calls=calls, usage_metadata=USED)
        return ChatResult(generations=[ChatGeneration(message=reply)])

    def _stream(self, messages, stop=None, run_manager=None, **options):
        text, calls = self._reply(messages)
        for word in text.split():
            yield ChatGenerationChunk(message=AIMessageChunk(f"{word} "))
        yield ChatGenerationChunk(message=AIMessageChunk("", tool_calls=calls, usage_metadata=USED))


USED = UsageMetadata(input_tokens=10, output_tokens=5, total_tokens=15)


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


class Log(TypedDict):
    log: Annotated[list, operator.add]


def says(word):
    def node(state):
        get_stream_writer()({"from": word})
        return {"log": [word]}

    return node


def quietly(word, pause=0):
    async def node(state):
        await asyncio.sleep(pause)  # So that writes fall between parallel nodes.
        return {"log": [word]}

    return node


def asks(*questions):
    return lambda state: {"log": [interrupt(question) for question in questions]}


def row(state=Log, **nodes):
    return StateGraph(state).add_sequence(list(nodes.items())).add_edge(START, next(iter(nodes)))


def side_by_side(state=Log, **nodes):
    builder = StateGraph(state).add_node("join", quietly("join"))
    for name, node in nodes.items():
        builder.add_node(name, node).add_edge(START, name)
    return builder.add_edge(list(nodes), "join")


IN, GO_ON = {"input": {"log": ["in"]}}, {}


def resume(value, **more):
    return {"command": {"resume": value, **more}}


case("row", row(a=says("a"), b=says("b"), c=quietly("c")).compile(), IN, IN)
case("silent", row(a=lambda state: None, b=lambda state: {}, c=says("c")).compile())
case("parallel", side_by_side(a=quietly("a"), b=quietly("b", 0.02), c=quietly("c", 0.04)).compile())
case("overwrite", row(a=says("a"), b=lambda state: {"log": Overwrite(["only"])}).compile())

sends = StateGraph(Log).add_node("work", lambda item: {"log": [item["n"] * 2]}).add_node("sum", says("sum"))
sends.add_conditional_edges(START, lambda state: [Send("work", {"n": n}) for n in range(4)], ["work"])
case("sends", sends.add_edge("work", "sum").compile())


def loop(state: Log) -> Command:
    return Command(update={"log": [len(state["log"])]}, goto="loop" if len(state["log"]) < 4 else END)


looping = StateGraph(Log).add_node(loop).add_edge(START, "loop").compile()
case("commands", looping)
case("unawaited_writes", looping, {"input": {"log": []}, "durability": "async"})
case("out_of_steps", looping, IN | {"config": {"recursion_limit": 2}}, GO_ON)


class Counting(Log):
    remaining_steps: RemainingSteps


def counts(state: Counting):
    return {"log": [state["remaining_steps"]]}


case(
    "remaining",
    row(Counting, a=counts, b=counts, c=counts).compile(),
    IN | {"config": {"recursion_limit": 9}},
)

three = row(a=says("a"), b=says("b"), c=says("c"))
case("before", three.compile(interrupt_before=["a", "c"]), IN, GO_ON, GO_ON)
case("after", three.compile(), IN | {"interrupt_after": "*"}, {"interrupt_after": ["b"]}, GO_ON)
case("edited", three.compile(interrupt_before=["b"]), IN, {"update_state": {"values": {"log": ["x"]}}}, GO_ON)
case("replayed", three.compile(), IN, {"back": 2}, IN | {"back": 1})
case("at_exit", three.compile(), IN | {"durability": "exit"}, IN | {"durability": "async"})
quiet = row(a=quietly("a"), b=quietly("b"), c=quietly("c", 0.02)).compile(interrupt_before=["b"])
case("goto", quiet, IN, {"command": {"goto": "c", "update": {"log": ["u"]}}})

asking = row(a=says("a"), ask=asks("one?", "two?"), z=says("z")).compile()
case("questions", asking, IN, resume("1", update={"log": ["u"]}), resume("2"))
case("ignored_question", asking, IN, IN, resume("1"))
case("answered_again", asking, IN, resume("1"), resume("2"), {"back": 2}, resume("other"))
both = side_by_side(p=asks("p?"), q=asks("q?"), slow=quietly("slow", 0.03)).compile()
case("parallel_questions", both, IN, {"answer": {"q?": "Q"}}, {"answer": {"p?": "P"}})

inner = row(x=says("x"), y=says("y")).compile()
case("subgraph", row(a=says("a"), sub=row(m=says("m"), deep=inner).compile(), z=says("z")).compile())
case("inline_subgraph", row(a=lambda state: inner.invoke(inner.invoke({"log": []})), z=says("z")).compile())
case("unsaved_subgraph", row(sub=row(x=says("x"), y=says("y")).compile(checkpointer=False)).compile())
two_asks = row(first=asks("first?"), mid=says("mid"), second=asks("second?")).compile()
case("subgraph_questions", row(sub=two_asks, z=says("z")).compile(), IN, resume("1"), resume("2"))


def asks_around(state):
    return {"log": [interrupt("before?"), two_asks.invoke({"log": []})["log"], interrupt("after?")]}


case("questions_around_subgraph", row(ask=asks_around).compile(), IN, *map(resume, "1234"))
stops = row(x=quietly("x"), y=quietly("y")).compile(interrupt_before=["y"])
case("subgraph_breakpoint", side_by_side(sub=stops, slow=quietly("slow", 0.05)).compile(), IN, GO_ON)
up = row(x=says("x"), up=lambda state: Command(update={"log": ["up"]}, goto="z", graph=Command.PARENT))
case("to_parent", row(sub=up.compile()).add_node("z", says("z")).compile())

remembering = row(x=quietly("x"), y=quietly("y")).compile(checkpointer=True)


async def calls_later(state):
    await asyncio.sleep(0.03)
    return {"log": [len((await remembering.ainvoke({"log": ["call"]}))["log"])]}


case("own_memory", side_by_side(quick=quietly("quick"), later=calls_later).compile(), IN, IN)


def fails(state):
    if "mended" not in state["log"]:
        raise ValueError("not yet")
    return {"log": ["passed"]}


mend = {"update_state": {"values": {"log": ["mended"]}, "as_node": "a"}}
case("failure", row(a=says("a"), b=fails).compile(), IN, mend, GO_ON)
retrying = RetryPolicy(max_attempts=2, initial_interval=0, jitter=False, retry_on=ValueError)
handled = StateGraph(Log).add_node("b", fails, retry_policy=retrying, error_handler=quietly("handled"))
case("handled_failure", handled.add_edge(START, "b").compile())


class Deltas(TypedDict):
    log: Annotated[list, DeltaChannel(lambda log, writes: sum(writes, log), snapshot_frequency=4)]


case("deltas", row(Deltas, a=quietly("a"), b=quietly("b")).compile(), IN, IN, IN | {"back": 1})


class Passing(Log):
    calls: Annotated[int, UntrackedValue]


def tally(state: Passing):
    return {"calls": state.get("calls", 0) + 1, "log": [state.get("calls", 0)]}


case("untracked", row(Passing, a=tally, b=tally, c=tally).compile(), IN, IN)


class Size(Enum):
    SMALL = "small"


@dataclass
class Order:
    size: Size
    due: date


class Typed(BaseModel):
    orders: Annotated[list[Order], operator.add] = []
    anything: Any = None


@dataclass
class Settings:
    name: str = "nobody"


def order(state: Typed, runtime: Runtime[Settings]):
    seen = [each.due.isoformat() + each.size.name for each in state.orders]
    return {"orders": [Order(Size.SMALL, date(2030, 1, 1))], "anything": {runtime.context.name: seen}}


typed = StateGraph(Typed, context_schema=Settings).add_sequence([("a", order), ("b", order)])
named = {"input": {}, "context": {"name": "ada"}}
case("typed", typed.add_edge(START, "a").compile(), named, named)


@task
async def double(n):
    await asyncio.sleep(0.01 * n)
    return 2 * n


@entrypoint()
async def functional_graph(numbers, *, previous=None):
    doubled = await asyncio.gather(*map(double, numbers))
    factor = interrupt(doubled)
    return {"total": factor * await double(1) * sum(doubled), "previous": previous}


case("functional", functional_graph, {"input": [1, 2, 3]}, resume(10), {"input": [1]}, resume(1))


def say(text):
    return {"input": {"messages": [{"role": "user", "content": text}]}}


def forget(state):
    return {"messages": [RemoveMessage(id=each.id) for each in state["messages"][:-3]]}


def chat(state):
    return {"messages": [Model().invoke(state["messages"])]}


case(
    "chat", row(MessagesState, chat=chat, forget=forget).compile(), say("a"), say("b"), say("c") | {"back": 4}
)
approving = create_agent(Model(calls=1), [add], middleware=[HumanInTheLoopMiddleware({"add": True})])
case("agent", approving, say("add"), resume({"decisions": [{"type": "approve"}]}))
limited = create_agent(Model(calls=6), [add], middleware=[ModelCallLimitMiddleware(run_limit=2)])
case("limited_agent", limited, say("add"))
case("nested_agent", row(MessagesState, agent=limited, chat=chat).compile(), say("add"))
