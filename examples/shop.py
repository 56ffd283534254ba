"""A shop's back office, with a little of everything that the web console shows. It needs no API key.

python examples/shop.py    # Starts a cluster and some runs, and prints the console's address.
"""

import argparse
import signal
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Literal

from pydantic import BaseModel, Field

from orchestrator import END, START, Chain, Client, Context, Each, Limit, Retry, Schedule, StateGraph
from orchestrator.ai import (
    Agent,
    Message,
    ModelOptions,
    ModelUnavailable,
    Reasoning,
    ToolApproval,
    register_price,
    tool,
)
from orchestrator.ai.testing import ScriptedModel, tool_call
from orchestrator.cli.local_cluster import LocalCluster

HOUR = 3600

# An order: two checks side by side, a retry, and a subgraph with a loop.


class Order(BaseModel):
    customer: str = Field(description="The customer's name.")
    items: list[str] = Field(min_length=1, description="One product in each.")
    card: Literal["valid", "flaky", "declined"] = Field("valid", description="How the bank will treat it.")
    in_stock: bool = False
    risk: float | None = None
    paid: bool = False
    parcels: list[str] = []
    tracking: str = ""


class CardDeclined(Exception):
    pass


def check_stock(order: Order) -> None:
    time.sleep(0.3)
    order.in_stock = True


def score_risk(order: Order) -> None:
    time.sleep(0.5)
    order.risk = 0.04


def charge(order: Order, ctx: Context) -> None:
    time.sleep(0.3)
    if order.card == "declined":
        raise CardDeclined(f"The bank declined a charge of {19 * len(order.items)} dollars.")
    if order.card == "flaky" and ctx.attempt == 1:
        raise ConnectionError("The payment gateway did not answer.")
    order.paid = True


def pack(order: Order) -> None:
    time.sleep(0.2)
    order.parcels.append(order.items[len(order.parcels)])


def print_label(order: Order) -> None:
    time.sleep(0.2)
    order.tracking = f"NO-{len(order.customer):02}{len(order.items):04}"


shipping = StateGraph(Order).add_node("pack", pack).add_node("label", print_label).add_edge(START, "pack")
shipping.add_branch(
    "pack", lambda order: "pack" if len(order.parcels) < len(order.items) else "label", ["pack", "label"]
)
builder = StateGraph(Order).add_node("check_stock", check_stock).add_node("score_risk", score_risk)
builder.add_node(
    "charge", charge, retry=Retry(attempts=3, on=ConnectionError), limits=[Limit("bank", concurrency=4)]
)
builder.add_node("ship", shipping.compile())
builder.add_parallel(START, ["check_stock", "score_risk"], then="charge")
order = builder.add_edge("charge", "ship").add_edge("ship", END).compile(name="order")

# A refund, which waits for a manager and then for the parcel.


class Decision(BaseModel):
    approved: bool
    pay_as: Literal["card", "store credit"] = "card"
    note: str = Field("", description="The customer gets this with the decision.")


class Refund(BaseModel):
    order: str
    amount: float = Field(gt=0, description="In dollars.")
    reason: str = ""
    decision: Decision | None = None
    outcome: str = ""


def review(refund: Refund, ctx: Context) -> None:
    question = f"Refund ${refund.amount:,.2f} for order {refund.order}?"
    refund.decision = ctx.interrupt(
        {"question": question, "reason": refund.reason},
        type=Decision,
        timeout=(4 if refund.amount < 200 else 72) * HOUR,
        default=Decision(approved=False, note="Nobody answered."),
    )


def await_parcel(refund: Refund, ctx: Context) -> None:
    ctx.receive("returned", timeout=14 * 24 * HOUR)


def pay(refund: Refund) -> None:
    refund.outcome = "paid"


def decline(refund: Refund) -> None:
    refund.outcome = "declined"


builder = StateGraph(Refund).add_node("review", review).add_node("await_parcel", await_parcel)
builder.add_node("pay", pay).add_node("decline", decline).add_edge(START, "review")
builder.add_branch(
    "review",
    lambda refund: "await_parcel" if refund.decision.approved else "decline",
    ["await_parcel", "decline"],
)
refund = builder.add_edge("await_parcel", "pay").compile(name="refund")

# A map over the catalogue, in which a few items fail.


def list_products(count: int) -> list[int]:
    return list(range(count))


def describe(product: int) -> str:
    time.sleep(0.05 + product % 5 / 20)
    if product % 17 == 11:
        raise LookupError(f"Product {product} has no photo.")
    return f"Product {product}"


def publish(texts: list) -> str:
    return f"Published {sum(isinstance(text, str) for text in texts)} of {len(texts)} products."


catalogue = (
    Chain(int, str)
    .append(list_products, key="list_products")
    .append(Each(describe, on_error="collect"), key="describe", limits=[Limit("writer", 6, rate=50)])
    .append(publish, key="publish")
    .compile(name="catalogue")
)
nightly = Schedule("nightly-catalogue", catalogue, input=30, cron="0 3 * * *", zone="Europe/Oslo")
often = Schedule("spot-check", catalogue, input=8, every=300)

# An agent with a tool that needs approval, and a sub-agent. A script stands in for their model.


@tool
def find_order(number: str) -> dict:
    """Look an order up."""
    return {"number": number, "items": ["kettle"], "total": 49.0, "status": "delivered"}


@tool
def send_voucher(customer: str, dollars: int) -> str:
    """Send a customer a voucher."""
    return f"Sent {customer} a voucher for {dollars} dollars."


class StandIn(ScriptedModel):
    """Speaks at a model's pace. Told to "stumble", it breaks off once, and its text is retracted."""

    def generate(self, messages: list[Message], options: ModelOptions, stream: bool) -> Iterator[Message]:
        for chunk in super().generate(messages, options, stream):
            time.sleep(0.03)
            yield chunk


stumbled: set[int] = set()


def support_reply(messages: list[Message], options: ModelOptions) -> list:
    said = next(message.text for message in reversed(messages) if message.role == "user").lower()
    if messages[-1].role == "tool":
        found = messages[-1].blocks[-1]
        if found.name == "send_voucher":
            return [f"I could not send it. {found.text}" if found.is_error else f"Done. {found.text}"]
        return ["Order A-1041 was delivered, and a kettle has a two-year warranty. We will replace it."]
    if "voucher" in said:
        return ["I will ask for one.", tool_call("send_voucher", customer="A-1041", dollars=20)]
    if "kettle" in said:
        return [
            Reasoning(text="I need the order's status, and what the warranty says about kettles."),
            tool_call("find_order", number="A-1041"),
            tool_call("policy", request="What is the warranty on kettles?"),
        ]
    if "stumble" in said and len(messages) not in stumbled:
        stumbled.add(len(messages))
        return ["This sentence will be taken back, because the model is about to", ModelUnavailable("Cut.")]
    return ["I am a stand-in for a model. Ask me about a kettle or for a voucher, or tell me to stumble."]


register_price("stand-in", input=3, output=15)
policy = Agent(
    "policy",
    StandIn(lambda *_: "Kitchen appliances are covered for two years.", model="stand-in"),
    description="Knows the shop's terms.",
)
support = Agent(
    "support",
    StandIn(support_reply, model="stand-in"),
    [find_order, send_voucher, policy],
    middleware=[ToolApproval([send_voucher], timeout=24 * HOUR)],
)


def start_runs(client: Client) -> None:
    """Start some runs of every kind, and return once the last has come to rest."""
    orders = [("valid", "kettle"), ("declined", "lamp"), ("valid", "mug mug"), ("declined", "rug lamp")]
    for number, (card, items) in enumerate([*orders, ("flaky", "kettle mug teapot")], 1041):
        given = Order(customer=f"Customer {number}", items=items.split(), card=card)
        client.submit(order, given, run_id=f"order-{number}", labels={"channel": "web"})
    client.submit(catalogue, 36, run_id="catalogue-spring")
    for number, amount, reason in [(1017, 249, "The rug came torn."), (1022, 38.5, "It is the wrong size.")]:
        given = Refund(order=f"A-{number}", amount=amount, reason=reason)
        client.submit(refund, given, run_id=f"refund-{number}")
    for text in ("My kettle from order A-1041 leaks.", "Can I have a voucher for my trouble?"):
        turn = client.submit(support, text, thread="leaking-kettle", stream=True)
    list(turn.events())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--port", type=int, default=8000, help="the port to prefer")
    port = parser.parse_args().port
    if not 0 <= port <= 65535:
        parser.error("--port takes a number from 0 to 65535")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), LocalCluster(__file__, concurrency=8) as cluster:
        cluster.start_flower()
        url = cluster.start_server(port)
        start_runs(cluster.client())
        print(f"The console is at {url}/ and Ctrl-C stops it.", flush=True)
        while True:
            signal.pause()
