"""Graphs with and without the tools of the MCP server at `MCP_URL`."""

import os

from orchestrator import Chain, Context
from orchestrator.ai import Agent, ToolApproval, mcp_tools
from orchestrator.ai.testing import ScriptedModel

# The model replies with the names of the tools that it was offered.
model = ScriptedModel(lambda _, options: " ".join(each.name for each in options.get("tools") or ()) or "none")
tools = mcp_tools(os.environ["MCP_URL"], queue="default")


def local_tool() -> str:
    """Does nothing."""
    return ""


def ask(text: str, ctx: Context) -> str:
    return model.invoke(text, ctx, tools=tools).text


healthy = Agent("healthy", model, [local_tool])
whole = Agent("whole", model, [local_tool, *tools], middleware=[ToolApproval(["plain"])])
by_hand = Chain(str, str).append(ask).compile("by_hand")
picked = Agent("picked", model, [each for each in tools if each.name.startswith("pl")])
