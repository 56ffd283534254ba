"""The research assistant, and agents for the tests that need real processes."""

import os
import runpy
from pathlib import Path

from support import probe

from orchestrator.ai import (
    Agent,
    ChatModel,
    DeepAgent,
    Filesystem,
    LocalFiles,
    Message,
    OpenAIChat,
    ParallelAgent,
    RedisFiles,
    ToolApproval,
    tool,
)
from orchestrator.ai.testing import ScriptedModel, tool_call

researcher = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "research_assistant.py"))[
    "researcher"
]


def scripted(*replies):
    return ScriptedModel(replies, by="turn")


def results(messages, options):
    return " ".join(message.text for message in messages if message.role == "tool")


def lookup(key: str) -> str:
    probe.record(key)
    if key == "slow":
        probe.wait("go on")
    return key.upper()


survivor = Agent("survivor", OpenAIChat("m"), [lookup], middleware=[Filesystem(RedisFiles())])


def pay(to: str, amount: int) -> str:
    probe.record("paid", to)
    return f"{to}:{amount}"


def _manager():
    payments = [tool_call("pay", to=to, amount=10) for to in ("ann", "bob", "cy")]
    clerk = Agent(
        "clerk", scripted(payments, results), [pay], description="Pays.", middleware=[ToolApproval()]
    )
    return Agent("manager", scripted(tool_call("clerk", request="Pay them."), results), [clerk])


def _director():
    pair = ParallelAgent("pair", [Agent(name, scripted(f"{name} here.")) for name in ("left", "right")])
    lead = Agent(
        "lead", scripted(tool_call("pair", request="Go"), results), [pair.as_tool(description="Two.")]
    )
    tasks = [tool_call("task", subagent_type=name, description="Go") for name in ("lead", "solo")]
    helpers = [lead, Agent("solo", scripted("Alone."))]
    return DeepAgent("director", scripted(tasks, results), agents=helpers, general_purpose=False)


manager, director = _manager(), _director()


class Talkative(ChatModel):
    def generate(self, messages, options, stream):
        yield Message.assistant(f"{len(messages)}:{os.urandom(500).hex()}")


chat = Agent("chat", Talkative())


@tool
def dump() -> str:
    return "x" * 200


archivist = Agent(
    "archivist",
    scripted([tool_call("dump"), tool_call("write_file", file_path="a", content="b")], results),
    [dump],
    middleware=[Filesystem(LocalFiles("archive", queue="disk"), offload_bytes=100)],
)
