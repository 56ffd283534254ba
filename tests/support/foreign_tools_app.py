"""Our agents with the tools of LangChain and Pydantic AI. The user's text lists the calls, as JSON."""

import json
from dataclasses import dataclass
from typing import Annotated

import pydantic_ai
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, InjectedToolArg, InjectedToolCallId, ToolException
from langchain_core.tools import Tool as TextTool
from langchain_core.tools import tool as langchain_tool
from langgraph.prebuilt import InjectedState, ToolRuntime
from pydantic_ai import ApprovalRequired, BinaryContent, CallDeferred, FunctionToolset, ModelRetry, RunContext

from orchestrator import Retry
from orchestrator.ai import Agent, ToolApproval, tool
from orchestrator.ai.testing import ScriptedModel, tool_call
from orchestrator.integrations.pydantic_ai import with_deps

from . import probe


def obey(messages, options):
    if messages[-1].role == "user":
        return [tool_call(name, **arguments) for name, arguments in json.loads(messages[-1].text)]
    return "|".join(message.text for message in messages if message.role == "tool")


@dataclass
class Customer:
    name: str


@langchain_tool
def add(a: int, b: int = 1) -> int:
    """Add two numbers."""
    return a + b


@langchain_tool
async def shout(text: str) -> str:
    """Shout."""
    if not text:
        raise ToolException("Nothing to shout.")
    return text.upper()


class Whisper(BaseTool):
    name: str = "whisper"
    description: str = "Whisper."
    handle_tool_error: str = "Too quiet."

    def _run(self, text: str) -> str:
        if not text:
            raise ToolException
        return text.lower()


@langchain_tool(response_format="content_and_artifact")
def draw() -> tuple:
    """Draw."""
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,cG5n"}}
    return [{"type": "text", "text": "A dot."}, image], {"pixels": [1]}


@langchain_tool(return_direct=True)
def conclude(text: str) -> str:
    """End with this text."""
    return f"So: {text}"


@langchain_tool
def injected(
    call_id: Annotated[str, InjectedToolCallId],
    user: Annotated[str, InjectedToolArg],
    plan: Annotated[str, InjectedState("plan")],
    runtime: ToolRuntime[Customer],
    config: RunnableConfig,
) -> str:
    """Tell what was injected."""
    kinds = [message.type for message in runtime.state["messages"]]
    return json.dumps([call_id, user, plan, runtime.context.name, kinds, config["configurable"]["thread_id"]])


@langchain_tool
def flaky() -> str:
    """Fail once."""
    if probe.record("flaky") == 1:
        raise ConnectionError
    return "steady"


reverse = TextTool("reverse", lambda text: text[::-1], "Reverse.")
langchain_tools = [
    add,
    shout,
    Whisper(),
    draw,
    conclude,
    injected,
    reverse,
    tool(flaky, retry=Retry(delay=0)),
]
with_langchain = Agent("with_langchain", ScriptedModel(obey), langchain_tools)


def halve(n: int) -> dict:
    """Halve a number.

    Args:
        n: An even one.
    """
    if n % 2:
        raise ModelRetry("Give an even number.")
    return {"half": n // 2}


async def greet(ctx: RunContext[Customer]) -> str:
    return f"{ctx.deps.name} {ctx.tool_call_id} {len(ctx.messages)}"


def refund(amount: int) -> str:
    probe.record("refund", amount)
    return f"refunded {amount}"


def wire(ctx: RunContext, amount: int) -> str:
    if not ctx.tool_call_approved:
        raise ApprovalRequired({"why": "large"})
    return f"wired {amount}"


def locate() -> str:
    raise CallDeferred


def photo():
    picture = BinaryContent(b"png", media_type="image/png")
    return pydantic_ai.ToolReturn("A dot.", content=[picture], metadata={"pixels": [1]})


toolset = FunctionToolset([greet, wire, locate, photo])
pydantic_tools = [
    pydantic_ai.Tool(halve),
    pydantic_ai.Tool(refund, requires_approval=True),
    toolset,
    *with_deps(FunctionToolset([greet]).prefixed("own"), lambda ctx: Customer(ctx.tenant)),
]
with_pydantic = Agent("with_pydantic", ScriptedModel(obey), pydantic_tools)
asks_twice = Agent("asks_twice", ScriptedModel(obey), pydantic_tools, middleware=[ToolApproval(["refund"])])
