"""The agents that the live cluster serves. The model is tiny, so their words are chosen with care."""

import os
from typing import Literal

from live.servers import PROGRAMS
from pydantic import BaseModel
from support import probe
from support.provider import claude

from orchestrator import Chain, Context
from orchestrator.ai import (
    Agent,
    Message,
    OpenAIChat,
    OpenAIResponses,
    Summarization,
    ToolApproval,
    ToolsNode,
    mcp_tools,
)

City = Literal["Oslo", "Paris"]
ROOT = os.environ["LIVE_MODEL_URL"]
OPTIONS = {"max_tokens": 80, "parallel_tool_calls": True}
chat = OpenAIChat("m", base_url=f"{ROOT}/v1", api_key="none", **OPTIONS)
responses = OpenAIResponses("m", base_url=f"{ROOT}/v1", api_key="none", **OPTIONS)


def weather(city: City, ctx: Context) -> str:
    """Weather."""
    probe.record(city, ctx.idempotency_key)
    if ctx.options.get("hold") == city:
        probe.wait("go on")
    return "rain" + " and rain" * ctx.options.get("more", 0)


class Place(BaseModel):
    city: City
    sky: Literal["rain", "sun"]


on_chat = Agent("chat", chat, [weather])
on_responses = Agent("responses", responses, [weather])
on_anthropic = Agent("anthropic", claude(ROOT, **OPTIONS), [weather])
typed = Agent("typed", chat, [weather], output=Place)
careful = Agent("careful", chat, [weather], middleware=[ToolApproval()])
summaries = Summarization(chat, prompt="Summarize the conversation in five words.")
brief = Agent("brief", chat.bind(max_tokens=40), [weather], middleware=[summaries])

remote = mcp_tools(os.environ["LIVE_MCP_URL"], only=["echo"])
local = mcp_tools([PROGRAMS / "mcp-server-filesystem", os.environ["LIVE_FILES"]], only=["read_text_file"])
tools = Chain(Message, list[Message]).append(ToolsNode([*remote, *local])).compile("tools")
echoing = Agent("echoing", chat, remote, return_directly=["echo"])
