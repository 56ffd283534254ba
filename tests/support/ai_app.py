"""The tool-calling example, and tools on queues of their own."""

import os
import runpy
from pathlib import Path

from orchestrator import Chain
from orchestrator.ai import Message, ToolsNode, tool

assistant = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "tool_calling.py"))["assistant"]


@tool
def here():
    return os.getpid()


@tool(queue="payments")
def pay(amount: int, ctx):
    return f"{ctx.interrupt(amount)} on {os.getpid()}"


tools = Chain(Message, list[Message]).append(ToolsNode([here, pay]), key="tools").compile(name="tools")
