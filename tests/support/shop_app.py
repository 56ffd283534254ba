"""A shop in two releases. With NEW_RELEASE set, its node has another key and the graph "legacy" is gone."""

import os

from orchestrator import Chain, Context

NEW = "NEW_RELEASE" in os.environ


def ask(seconds: float | None, ctx: Context) -> str:
    return ctx.interrupt("Ship it?", **({"timeout": seconds, "default": "too late"} if seconds else {}))


shop = Chain(float | None, str).append(ask, key="confirm" if NEW else "ask").compile(name="shop")
if not NEW:
    legacy = Chain(float | None, str).append(ask).compile(name="legacy")
