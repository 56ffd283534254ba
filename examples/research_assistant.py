"""A research assistant: it searches the web, notes its sources, and writes a report to a file.

export OPENAI_API_KEY=...                         # or RESEARCH_PROVIDER=ark and ARK_API_KEY
python examples/research_assistant.py "How do heat pumps fare below -20 C?"

It runs in this process, unless ORCHESTRATOR_REDIS_URL names a cluster that serves it, such as that of
`orchestrator dev -A examples/research_assistant.py`. RESEARCH_MODEL names another model, and
RESEARCH_FOLDER another folder than ./research for its files, which are on the worker's machine.
"""

import datetime
import os
import re
import sys
from contextlib import nullcontext

from orchestrator import Client, Context, OrchestratorError
from orchestrator.ai import (
    Agent,
    AgentRun,
    AgentTurn,
    ArkResponses,
    ChatModel,
    Filesystem,
    LocalFiles,
    ModelAttempt,
    ModelRetry,
    ModelUnavailable,
    OpenAIResponses,
    Reasoning,
    Runner,
    ServerToolCall,
    Text,
    WebSearch,
    tool,
)

INSTRUCTION = """You are a research assistant. Search the web for evidence on the user's question, and check
`today` before you call anything recent. Note each source that you rely on with `note_source`. Then write
report.md, ending in the list that `bibliography` gives, and reply with a short summary."""


@tool
def today() -> str:
    """Today's date."""
    return datetime.date.today().isoformat()


@tool
def note_source(url: str, finding: str, ctx: Context) -> str:
    """Note a source for the bibliography.

    Args:
        finding: What it shows, in one sentence.
    """
    # Calls run in parallel, each on a copy of the state. What they append to a list is merged in call order.
    ctx.state.values["sources"].append(f"{finding} <{url}>")
    return "Noted."


@tool
def bibliography(ctx: Context) -> str:
    """The sources noted so far, as a Markdown list."""
    return "\n".join(f"- {source}" for source in ctx.state.values["sources"]) or "None yet."


class Sources:
    """Middleware that brings the two tools, and the list that they share."""

    tools = (note_source, bibliography)

    def before_agent(self, turn: AgentTurn, ctx: Context) -> None:
        ctx.state.values.setdefault("sources", [])


def choose_model(provider: str, name: str | None) -> ChatModel:
    if provider == "openai":
        return OpenAIResponses(name or "gpt-5", reasoning_effort="low", server_tools=[WebSearch()])
    if provider == "ark":
        return ArkResponses(
            name or "doubao-seed-1-6-250615",
            server_tools=[WebSearch(limit=6)],
            extra_body={"thinking": {"type": "enabled"}},
            replay_reasoning=False,
        )
    sys.exit(f"RESEARCH_PROVIDER is {provider!r}. Set it to openai or ark.")


def unavailable(attempt: ModelAttempt) -> bool:
    return isinstance(attempt.error, ModelUnavailable)


model = choose_model(os.environ.get("RESEARCH_PROVIDER") or "openai", os.environ.get("RESEARCH_MODEL"))
researcher = Agent(
    "researcher",
    model.bind(max_tokens=2048),
    [today],
    INSTRUCTION,
    middleware=[Sources(), Filesystem(LocalFiles(os.environ.get("RESEARCH_FOLDER") or "research"))],
    retry=[ModelRetry.on_truncation(), ModelRetry(3, unavailable, delay=1)],
)


def show(run: AgentRun) -> None:
    """Print the run as it happens, with a label wherever the kind of text changes."""
    last = None

    def write(label: str, text: str, goes_on: bool = False) -> None:
        nonlocal last
        if text:
            head = "" if goes_on and label == last else f"\n[{label}] "
            # What the model read on the web must not steer the terminal.
            print(head + re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "", text), end="", flush=True)
            last = label

    for event in run:
        for block in event.data.blocks if event.kind == "chunk" else ():
            if isinstance(block, Reasoning):
                write("thinking", block.summary or block.text, goes_on=True)
            elif isinstance(block, ServerToolCall):
                write("search", block.arguments.get("action", {}).get("query", ""))
            elif isinstance(block, Text):
                write("reply", block.text, goes_on=True)
        if event.kind == "tool_result":
            write(event.data.name, event.text.partition("\n")[0][:100])
        elif event.kind == "retry":
            write("retry", event.data)
        elif event.kind == "retracted":
            write("retracted", "Ignore that last reply.")
    write("tokens", f"{run.usage().total_tokens}\n")


def main(question: str) -> None:
    cluster = Client() if os.environ.get("ORCHESTRATOR_REDIS_URL") else nullcontext()
    with cluster as client, Runner(researcher, client) as runner:
        show(run := runner.stream(question))
        run.result()


if __name__ == "__main__":
    try:
        main(" ".join(sys.argv[1:]) or "How do heat pumps fare below -20 C?")
    except OrchestratorError as error:
        sys.exit(error.args[0])
