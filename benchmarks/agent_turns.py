"""What an agent's turn costs once its conversation is long, beside LangChain's agent with its memory saver.

A turn is one model call and one tool call with a result of 1 kB. The models and the tool do no work.
"""

import time
import uuid
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from orchestrator.ai import Agent, ChatModel, Message, ModelOptions, ModelRetry, Summarization, ToolCall

from .figures import Figure, check

TURN = 300
AROUND = 10
"""The figure is the mean of this many turns on each side of `TURN`."""
TURNS = TURN + AROUND + 1
REPEATS = 3
AGENT_TURN = f"An agent's turn {TURN}"
RESULT = "word " * 200


def look(turn: int) -> str:
    """Look something up."""
    return RESULT


class Looker(ChatModel):
    """Calls `look` in each of `TURNS` replies, and notes the process's CPU time at each."""

    def __init__(self) -> None:
        super().__init__()
        self.clock: list[float] = []

    def generate(self, messages: list[Message], options: ModelOptions, stream: bool) -> Iterator[Message]:
        self.clock.append(time.process_time())
        turn = len(messages) // 2
        call = ToolCall(id=f"call_{turn}", name="look", arguments=f'{{"turn": {turn}}}')
        yield Message.assistant(tool_calls=[call]) if turn < TURNS else Message.assistant("done")


def on_orchestrator(**options: Any) -> list[float]:
    model = Looker()
    check(Agent("looker", model, [look], max_iterations=TURNS + 1, **options).invoke("go").text, "done")
    return model.clock


def on_langchain() -> list[float]:
    from langchain.agents import create_agent
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import AIMessage
    from langchain_core.outputs import ChatGeneration, ChatResult
    from langgraph.checkpoint.memory import InMemorySaver

    clock: list[float] = []

    class Model(BaseChatModel):
        @property
        def _llm_type(self) -> str:
            return "looker"

        def bind_tools(self, tools: Any, **options: Any) -> Any:
            return self

        def _generate(self, messages: Any, *_: Any, **options: Any) -> ChatResult:
            clock.append(time.process_time())
            turn = len(messages) // 2
            call = {"id": f"call_{turn}", "name": "look", "args": {"turn": turn}}
            reply = AIMessage("", tool_calls=[call]) if turn < TURNS else AIMessage("done")
            return ChatResult(generations=[ChatGeneration(message=reply)])

    agent = create_agent(Model(), [look], checkpointer=InMemorySaver())
    config: Any = {"configurable": {"thread_id": uuid.uuid4().hex}, "recursion_limit": 10 * TURNS}
    check(
        agent.invoke({"messages": [{"role": "user", "content": "go"}]}, config)["messages"][-1].text, "done"
    )
    return clock


def milliseconds(job: Callable[[], list[float]]) -> float:
    clock = job()
    check(len(clock), TURNS + 1)
    return 1000 * (clock[TURN + AROUND] - clock[TURN - AROUND]) / (2 * AROUND)


def agent_turns() -> Iterator[Figure]:
    summarizing = partial(on_orchestrator, middleware=[Summarization(Looker())], retry=ModelRetry())
    jobs = {
        (AGENT_TURN, "Orchestrator"): on_orchestrator,
        (AGENT_TURN, "LangChain"): on_langchain,
        (f"{AGENT_TURN}, with retries and an idle summarization", "Orchestrator"): summarizing,
    }
    rounds = [{name: milliseconds(job) for name, job in jobs.items()} for _ in range(REPEATS)]
    for work, system in jobs:
        yield Figure(work, system, "ms of CPU", [times[work, system] for times in rounds])
