"""Pydantic AI agents, written as their users write them. Every request and tool call goes to the probe."""

import asyncio
import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path

from fastmcp.client.transports import StdioTransport
from pydantic import BaseModel
from pydantic_ai import (
    Agent,
    ApprovalRequired,
    CallDeferred,
    DeferredToolRequests,
    FunctionToolset,
    ModelHTTPError,
    ModelRetry,
    RunContext,
    ToolApproved,
    UsageLimits,
)
from pydantic_ai.capabilities import HandleDeferredToolCalls, Hooks, ModelFallback
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import DeltaToolCall, FunctionModel
from pydantic_ai.usage import RequestUsage

from orchestrator import Budget, Chain, Each, Retry
from orchestrator.ai import register_price
from orchestrator.integrations.pydantic_ai import durable_agent

from . import probe

register_price("scripted", input=1_000, output=10_000)
SERVER = str(Path(__file__).with_name("pydantic_ai_mcp_server.py"))


def heard(messages):
    """What the model has been sent, as text."""
    contents = [part.content for message in messages if message.kind == "request" for part in message.parts]
    return ["".join(each) if isinstance(each, list) else str(each) for each in contents]


def scripted(*replies, name="scripted", first=0):
    """A model that gives reply n to a conversation with n replies, and costs 10 + 1 tokens unless it streams.

    A reply is a list of texts, calls as `(name, arguments)`, and async functions to await on the way. After
    the last, the model repeats what it has heard.
    """

    async def parts(messages):
        turn = sum(message.kind == "response" for message in messages)
        probe.record(f"request {turn + first}", heard(messages))
        for place, part in enumerate(replies[turn] if turn < len(replies) else ["|".join(heard(messages))]):
            if callable(part):
                await part()
            else:
                yield TextPart(part) if isinstance(part, str) else ToolCallPart(*part, f"call-{turn}-{place}")

    async def whole(messages, info):
        found = [part async for part in parts(messages)]
        texts = [TextPart("".join(part.content for part in found if isinstance(part, TextPart)))]
        calls = [part for part in found if isinstance(part, ToolCallPart)]
        usage = RequestUsage(input_tokens=10, output_tokens=1)
        return ModelResponse([*(texts if texts[0].content else []), *calls], usage=usage)

    async def streamed(messages, info):
        async for part in parts(messages):
            if isinstance(part, TextPart):
                yield part.content
            else:
                call = DeltaToolCall(part.tool_name, json.dumps(part.args), tool_call_id=part.tool_call_id)
                yield {part.tool_call_id: call}

    return FunctionModel(whole, stream_function=streamed, model_name=name)


def fails_once(name, error=ConnectionError("down")):  # noqa: B008
    async def fail():
        if probe.record(name) == 1:
            raise error

    return fail


def held_once(name):
    """Holds the first attempt that gets here, and tells the test which process that is."""

    async def hold():
        if probe.record(name, os.getpid()) == 1:
            await probe.await_("never")

    return hold


def pay(amount: int) -> str:
    probe.record("pay", amount)
    return f"paid {amount}"


# One failure

payer = Agent(scripted([("pay", {"amount": 5})], [fails_once("outage"), "done"]), tools=[pay])
retried = Chain(str, str).append(payer, retry=Retry(delay=0)).append(str.upper).compile("retried")


async def slow() -> str:
    await probe.await_("flaky")
    await asyncio.sleep(0.1)  # Long enough to be cancelled, if the sibling's failure did that.
    probe.record("slow")
    return "slow"


async def flaky() -> str:
    await fails_once("flaky")()
    return "flaky"


siblings = Agent(scripted([("slow", {}), ("flaky", {})]), tools=[slow, flaky])

forgiving = Hooks()


@forgiving.on.tool_execute_error
async def excuse(ctx, *, call, tool_def, args, error):
    return f"{type(error).__name__} {error}"


handled = Agent(
    scripted([("flaky", {})], [fails_once("outage"), "done"]), tools=[flaky], capabilities=[forgiving]
)

falling_back = Agent(
    scripted(
        [fails_once("first model", ModelHTTPError(503, "first")), "never"], [fails_once("outage"), "done"]
    ),
    tools=[pay],
    capabilities=[ModelFallback(scripted([("pay", {"amount": 2})], name="spare", first=100))],
)

# Lost workers

watching = Hooks()


@watching.on.after_tool_execute
async def returned(ctx, *, call, tool_def, args, result):
    probe.record("recorded")
    return result


kinds_of_toolset = Agent(
    scripted(
        ["Let ", "me. ", ("pay", {"amount": 1}), ("note", {}), ("remote", {}), ("made", {}), ("stuck", {})],
        ["All ", "is ", held_once("streaming"), "done."],
    ),
    name="busy",
    tools=[pay],
    capabilities=[watching],
    toolsets=[
        notes := FunctionToolset(),
        MCPToolset(StdioTransport(sys.executable, [SERVER], env=dict(os.environ), keep_alive=False)),
    ],
)


@notes.tool_plain
def note() -> str:
    probe.record("note")
    return "noted"


@kinds_of_toolset.tool_plain
async def stuck() -> str:
    await held_once("stuck")()
    return "unstuck"


@kinds_of_toolset.toolset
def dynamic(ctx):
    def made() -> str:
        probe.record("made")
        return "made"

    return FunctionToolset([made])


# Approvals

cautious = Agent(
    scripted(
        [
            ("refund", {"amount": 1}),
            ("refund", {"amount": 2}),
            ("wire", {"amount": 300}),
            ("pay", {"amount": 4}),
        ]
    ),
    tools=[pay],
)


@cautious.tool_plain(requires_approval=True)
def refund(amount: int) -> str:
    probe.record("refund", amount)
    return f"refunded {amount}"


@cautious.tool
def wire(ctx: RunContext, amount: int) -> str:
    if not ctx.tool_call_approved:
        raise ApprovalRequired({"why": "large"})
    probe.record("wire", amount)
    return f"wired {amount}"


@cautious.output_validator
def validated(output: str) -> str:
    return f"{output}!"


def locate() -> str:
    raise CallDeferred


def approve_small(ctx, requests):
    small = [call for call in requests.approvals if call.args_as_dict()["amount"] < 10]
    return requests.build_results(approvals={call.tool_call_id: ToolApproved() for call in small})


deferring = Agent(
    scripted([("locate", {}), ("refund", {"amount": 1}), ("refund", {"amount": 50})]),
    tools=[locate],
    output_type=[str, DeferredToolRequests],
    capabilities=[HandleDeferredToolCalls(approve_small)],
)
deferring.tool_plain(requires_approval=True)(refund)

partly_handled = Agent(
    scripted([("refund", {"amount": 1}), ("refund", {"amount": 50})]),
    capabilities=[HandleDeferredToolCalls(approve_small)],
)
partly_handled.tool_plain(requires_approval=True)(refund)

_asking = Agent(scripted(*[[("refund", {"amount": n})] for n in range(3)]))
_asking.tool_plain(requires_approval=True)(refund)
limited = durable_agent(_asking, "limited", usage_limits=UsageLimits(request_limit=2), approval_timeout=0)

# Threads

chat = Agent(scripted(), system_prompt="Be brief.")
stopped = Agent(
    scripted([("pay", {"amount": 5})], [fails_once("outage"), "done"]), tools=[pay], system_prompt="Pay."
)

# Deps, output and usage


@dataclass
class Customer:
    name: str


class Invoice(BaseModel):
    total: int


billing = Agent(
    scripted([("whose", {})], [("final_result", {"total": 0})], [("final_result", {"total": 7})]),
    deps_type=Customer,
    output_type=Invoice,
)


@billing.tool
def whose(ctx: RunContext[Customer]) -> str:
    probe.record("whose", ctx.deps.name)
    return ctx.deps.name


@billing.output_validator
def positive(invoice: Invoice) -> Invoice:
    if not invoice.total:
        raise ModelRetry("Not zero.")
    return invoice


async def tenants_customer(ctx):
    return Customer(ctx.tenant)


totals = (
    Chain(list[str], list[Invoice])
    .append(Each(durable_agent(billing, "tenants_billing", deps=tenants_customer)))
    .compile("totals")
)
billing.name = "billing"

_helper = Agent(scripted(["helped"], first=100))
delegating = Agent(scripted([("delegate", {})], [fails_once("outage"), ("spent", {})]))


@delegating.tool
async def delegate(ctx: RunContext) -> str:
    return (await _helper.run("Help.", usage=ctx.usage)).output


@delegating.tool
def spent(ctx: RunContext) -> str:
    return f"{ctx.usage.requests} requests"


_spender = Agent(scripted(*[[("pay", {"amount": n})] for n in range(5)]), tools=[pay])
two_requests = durable_agent(_spender, "two_requests", budget=Budget(model_calls=2))
two_calls = durable_agent(_spender, "two_calls", budget=Budget(tool_calls=2))
