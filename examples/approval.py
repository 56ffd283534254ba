"""A refund that waits for a person, for as long as that takes, while holding no worker.

orchestrator dev -A examples/approval.py                                       # in one terminal
orchestrator submit refund '{"order": "A-17", "amount": 250}' --run-id A-17    # in a second
orchestrator interrupts
orchestrator runs resume A-17 '{"approved": true, "by": "finance"}' --follow

review -> pay -> END
     `--> decline -> END
"""

from pydantic import BaseModel, Field

from orchestrator import END, START, Context, StateGraph

NEEDS_APPROVAL = 100
THREE_DAYS = 3 * 24 * 3600


class Decision(BaseModel):
    approved: bool
    by: str


class Refund(BaseModel):
    order: str
    amount: int = Field(gt=0)
    decision: Decision | None = None
    outcome: str = ""


def review(refund: Refund, ctx: Context) -> None:
    if refund.amount < NEEDS_APPROVAL:
        refund.decision = Decision(approved=True, by="policy")
        return
    question = f"Refund {refund.amount} for order {refund.order}?"
    # The node runs again from its top when the answer comes, and `once` keeps this to one notice.
    ctx.once("notice", lambda: ctx.log.info("approval needed", question=question))
    unanswered = Decision(approved=False, by="deadline")
    refund.decision = ctx.interrupt(question, type=Decision, timeout=THREE_DAYS, default=unanswered)


def route(refund: Refund) -> str:
    return "pay" if refund.decision and refund.decision.approved else "decline"


def pay(refund: Refund, ctx: Context) -> None:
    # A payment service that is given this key pays once, even if this worker dies and the node runs again.
    ctx.log.info("paying", amount=refund.amount, idempotency_key=ctx.idempotency_key)
    refund.outcome = "paid"


def decline(refund: Refund) -> None:
    refund.outcome = "declined"


builder = StateGraph(Refund).add_node("review", review).add_node("pay", pay).add_node("decline", decline)
builder.add_edge(START, "review").add_branch("review", route, targets=["pay", "decline"])
graph = builder.add_edge("pay", END).add_edge("decline", END).compile(name="refund")
