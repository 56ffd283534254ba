"""A model that calls tools, as a plain graph. It works with any server that speaks Chat Completions.

export OPENAI_BASE_URL=http://localhost:11434/v1 OPENAI_MODEL=qwen3    # or only OPENAI_API_KEY
python examples/tool_calling.py "How many days is it until 2030?"
orchestrator run -A examples/tool_calling.py assistant '{"question": "What day is it?"}'

prompt -> model -> END
           ^  |
           |  v
           tools
"""

import datetime
import os
import sys

from pydantic import BaseModel

from orchestrator import END, START, Client, Graph, OrchestratorError, Retry
from orchestrator.ai import ChatTemplate, Message, ModelUnavailable, OpenAIChat, ToolsNode, tool


@tool
def today() -> str:
    """Today's date and weekday."""
    return f"{datetime.date.today():%Y-%m-%d, %A}"


@tool(timeout=5)
def days_between(start: datetime.date, end: datetime.date) -> int:
    """Count the days from one date to another.

    Args:
        start: The earlier date.
        end: The later date.
    """
    return (end - start).days


class Chat(BaseModel):
    messages: list[Message] = []


def with_history(new: list[Message], state: Chat) -> list[Message]:
    state.messages += new
    return state.messages


def remember(reply: Message, state: Chat) -> Message:
    state.messages.append(reply)
    return reply


def next_step(reply: Message) -> str:
    return "tools" if reply.tool_calls else END


tools = [today, days_between]
prompt = ChatTemplate(("system", "Answer briefly. Use the tools for dates."), ("user", "{question}"))
model = OpenAIChat(os.environ.get("OPENAI_MODEL", "gpt-4.1-mini")).bind_tools(tools)

graph = Graph(dict[str, str], Message, state=Chat)
graph.add_node("prompt", prompt)
graph.add_node("model", model, before=with_history, retry=Retry(on=ModelUnavailable), timeout=300)
graph.add_node("tools", ToolsNode(tools), before=remember)
graph.add_edge(START, "prompt")
graph.add_edge("prompt", "model")
graph.add_branch("model", next_step, targets=["tools", END])
graph.add_edge("tools", "model")
assistant = graph.compile(name="assistant", max_steps=20)


def main(question: str) -> None:
    # For a running cluster, use Client() and keep the rest.
    with Client.local(assistant) as client:
        run = client.submit(assistant, {"question": question}, stream=True)
        for event in run.events(kinds=["chunk", "attempt_retracted"]):
            if event.kind == "attempt_retracted":
                print("\n[trying again]")
            elif event.node == "model":
                print(event.data.text, end="", flush=True)
            elif event.node != "prompt":
                print(f"[{event.data.name}: {event.data.text}]")
        run.result()
        print()


if __name__ == "__main__":
    try:
        main(" ".join(sys.argv[1:]) or "How many days is it until 2030?")
    except OrchestratorError as error:
        sys.exit(error.args[0])
