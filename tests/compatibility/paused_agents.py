"""Agents that pause for a person, and the tool that stores their paused runs as a sample.

To add a release's sample, run this module with that release installed:

    PYTHONPATH=tests python -m compatibility.paused_agents tests/compatibility/agents/VERSION

A sample stands for what users have stored, so it never changes, and an edit here must suit the old samples.
"""

import json
import sys
from pathlib import Path

from orchestrator import Context, FileStore
from orchestrator.ai import (
    Agent,
    DeepAgent,
    LoopAgent,
    Message,
    ParallelAgent,
    PlanExecuteAgent,
    Runner,
    Summarization,
    SupervisorAgent,
    ToolApproval,
)
from orchestrator.ai.testing import ScriptedModel, tool_call

CENTURY = 100 * 365 * 24 * 3600


def pay(amount: int, ctx: Context) -> str:
    """Pay an amount."""
    ctx.state.values["paid"] = amount
    return f"paid {amount}"


def balance() -> str:
    """Give the balance."""
    return "balance 10"


def model(*replies):
    return ScriptedModel(replies, by="turn")


def repeat_last(messages, options):
    return messages[-1].text


def payer(name, *other_calls):
    return Agent(
        name,
        model([*other_calls, tool_call("pay", amount=5)], repeat_last),
        [pay, balance],
        description="Pays.",
        middleware=[ToolApproval(["pay"])],
    )


class ConfirmModelCall:
    def before_model(self, turn, ctx):
        ctx.interrupt("Go on?")


summarizer = ScriptedModel(lambda messages, options: "Earlier talk.")
todo = {"content": "Pay", "status": "in_progress"}

AGENTS = {
    agent.name: agent
    for agent in (
        payer("approval", tool_call("balance")),
        SupervisorAgent(
            "team",
            Agent("boss", model(tool_call("transfer_to_agent", agent_name="clerk"), repeat_last)),
            [payer("clerk")],
        ),
        LoopAgent(
            "loop",
            [ParallelAgent("both", [Agent("greeter", model("Hello")), payer("clerk")])],
            max_iterations=1,
        ),
        PlanExecuteAgent(
            "plan",
            model(tool_call("plan", steps=["Pay"])),
            payer("clerk"),
            replanner=model(tool_call("respond", response="All paid")),
        ),
        DeepAgent(
            "deep",
            model(
                tool_call("write_todos", todos=[todo]),
                tool_call("task", subagent_type="clerk", description="Pay"),
                repeat_last,
            ),
            agents=[payer("clerk")],
        ),
        Agent(
            "summary",
            model(lambda messages, options: messages[0].text),
            middleware=[Summarization(summarizer, max_tokens=1, keep=1), ConfirmModelCall()],
        ),
    )
}
ANSWERS = {
    "approval": "paid 5",
    "team": "For context: [clerk] said: paid 5",
    "loop": "Hello\n\npaid 5",
    "plan": "All paid",
    "deep": "paid 5",
    "summary": "A summary of the conversation so far:\nEarlier talk.",
}
"""What each agent answers once it is resumed."""


def outline(run):
    """The agent events of a run up to its pause or its end, as one line each."""
    return [f"{event.kind} {'/'.join(event.path)} {event.text}".strip() for event in run]


def write(folder):
    seen = {}
    for name, agent in AGENTS.items():
        with Runner(agent, store=FileStore(folder / name), retention_seconds=CENTURY) as runner:
            run = runner.run([Message.user("Good morning."), Message.user("Pay the bill.")], run_id=name)
            seen[name] = {
                "shape": agent.plan.shape,
                "events": outline(run),
                "tokens": run.usage().total_tokens,
            }
    (folder / "seen.json").write_text(json.dumps(seen, indent=1) + "\n")


if __name__ == "__main__":
    write(Path(sys.argv[1]))
