"""State fields that a subgraph shares with the enclosing graph, and what else agents need of the runtime."""

import asyncio
from typing import Annotated

from pydantic import BaseModel

from orchestrator import Chain, Context, Each, Merge, Shared


class Ledger(BaseModel):
    spent: Annotated[int, Shared, Merge.sum] = 100
    notes: Annotated[list[str], Shared] = []
    own: str = "outer"


class Purse(BaseModel):
    spent: Annotated[int, Shared] = 0
    notes: list[str] = []
    own: Annotated[str, Shared] = "inner"


def spend(amount: int, ctx: Context) -> str:
    seen = f"{ctx.state.spent} {ctx.state.own}"
    ctx.state.spent += amount
    ctx.state.notes.append("private")
    ctx.state.own = "changed"
    return seen


def waits(text: str, ctx: Context) -> str:
    return ctx.wait(asyncio.sleep(0, f"{text} in {ctx.graph}"))


purse = Chain(int, str, state=Purse).append(spend)
ledger = Chain(list[int], list[str], state=Ledger).append(Each(purse)).compile(name="shared.ledger")
waiting = Chain(str, str).append(Chain(str, str).append(waits)).compile(name="shared.waiting")


def test_only_a_field_that_both_states_mark_is_shared_and_it_merges_back(backend):
    run = backend.submit(ledger, [1, 2])
    assert run.result(timeout=30) == ["100 inner", "100 inner"]
    assert run.state() == Ledger(spent=103)


def test_a_sync_node_can_await_and_knows_its_top_graph(backend):
    assert backend.invoke(waiting) == "x in shared.waiting"
