"""The app of the durability tests. With NEW_RELEASE set, each `deploy.*` graph has its change."""

import base64
import os

from support.releases import COMPATIBLE, INCOMPATIBLE, release
from support.samples import Ledger, chat, dag, pregel  # noqa: F401

from orchestrator import END, START, Context, Graph


def append(left: int, ctx: Context) -> int:
    ctx.state.lines.append(base64.b64encode(os.urandom(750)).decode())
    return left - 1


appends = Graph(int, int, state=Ledger).add_node("append", append).add_edge(START, "append")
appends = appends.add_branch("append", lambda left: "append" if left else END, ["append", END])
appends = appends.compile("appends", max_steps=1000)

for change in COMPATIBLE | INCOMPATIBLE:
    globals()[change] = release(change, change if "NEW_RELEASE" in os.environ else None)
